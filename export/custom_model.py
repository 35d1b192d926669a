"""A user's own PyTorch model, put behind the inputs that an artifact has."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn

from subframes.errors import InputError
from subframes.export.checkpoint import load_tensors


class CustomModel(nn.Module):
    """Wraps a module from measurement `(N, H, W)` and mask `(N, T, H, W)` to frames `(N, T, H, W)`."""

    def __init__(self, module: nn.Module, subframes: int, size_multiple: int) -> None:
        super().__init__()
        self.module, self.subframes, self.size_multiple = module.eval(), subframes, size_multiple

    def forward(self, measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Tensor:
        # The exporter would drop an input that is not used.
        return self.module(measurement, mask) + 0 * (ceiling.reshape(-1, 1, 1, 1) + mask[:, :1, :1, :1])


def load_custom_model(factory: str, weights: Path | None, subframes: int, size_multiple: int) -> CustomModel:
    """`factory` is `module:function`. The working folder is searched too."""
    module_name, _, function = factory.partition(":")
    sys.path.append(str(Path.cwd()))
    state = load_tensors(weights) if weights else None
    mask = torch.ones(1, subframes, 4 * size_multiple, 8 * size_multiple)
    try:
        module = getattr(import_module(module_name), function)()
        if state is not None:
            module.load_state_dict(state)
        shape = module.eval()(mask.sum(1), mask).shape
    except Exception as error:
        raise InputError(
            f"{factory}: {type(error).__name__}: {' '.join(str(error).split())[:400]}"
        ) from error
    if shape != mask.shape:
        raise InputError(
            f"{factory}: gives {tuple(shape)} for a mask of {tuple(mask.shape)}, but should give the same"
        )
    return CustomModel(module, subframes, size_multiple)
