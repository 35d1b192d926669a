"""A user's own or a published PyTorch model, put behind the inputs that an artifact has."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from subframes.errors import InputError
from subframes.export.checkpoint import load_tensors

_WEIGHT_KEYS = ("model_state_dict", "state_dict", "model")


class _ShufflesOnFourAxes(TorchFunctionMode):
    """ONNX shuffles pixels on four axes only, so any more are folded into the batch."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (torch.pixel_shuffle, torch.pixel_unshuffle) or args[0].ndim == 4:
            return function(*args, **kwargs or {})
        values, *others = args
        shuffled = function(values.reshape(-1, *values.shape[-3:]), *others, **kwargs or {})
        return shuffled.reshape(*values.shape[:-3], *shuffled.shape[1:])


class CustomModel(nn.Module):
    """Wraps `forward(y, Phi)` or `forward(y, Phi, Phi_s)`, which gives frames or a list that ends in them.

    `Phi` is the mask `(N, T, H, W)`, and `Phi_s` its sum over time, with 1 where that is 0. `y` and `Phi_s`
    are `(N, H, W)`, or with `has_channel` `(N, 1, H, W)`.
    """

    def __init__(self, module: nn.Module, subframes: int, size_multiple: int, has_channel: bool) -> None:
        super().__init__()
        self.module, self.subframes, self.size_multiple = module.eval(), subframes, size_multiple
        self._has_channel, self._takes_sum = has_channel, _takes_sum(module)

    def forward(self, measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Tensor:
        # The exporter would drop an input that is not used.
        return self.frames(measurement, mask) + 0 * (ceiling.reshape(-1, 1, 1, 1) + mask[:, :1, :1, :1])

    def frames(self, measurement: Tensor, mask: Tensor) -> Tensor:
        """`(N, T, H, W)`, if the module is as it should be."""
        inputs = [measurement[:, None] if self._has_channel else measurement, mask]
        if self._takes_sum:
            mask_sum = mask.sum(1, keepdim=self._has_channel)
            inputs.append(torch.where(mask_sum == 0, 1, mask_sum))
        with _ShufflesOnFourAxes():
            frames = self.module(*inputs)
        frames = frames[-1] if isinstance(frames, list | tuple) else frames
        return frames[:, 0] if frames.ndim == 5 and frames.shape[1] == 1 else frames


def load_custom_model(factory: str, weights: Path | None, subframes: int, size_multiple: int) -> CustomModel:
    """`factory` is `module:function`. The working folder is searched too."""
    module_name, _, function = factory.partition(":")
    sys.path.append(str(Path.cwd()))
    stored = load_tensors(weights) if weights else None
    try:
        module = getattr(import_module(module_name), function)()
        if stored is not None:
            module.load_state_dict(_state_in(stored, module))
        layouts = (True, False) if _takes_sum(module) else (False, True)
    except Exception as error:
        raise InputError(f"{factory}: {summary(error)}") from error
    # With a batch unlike T, a measurement in the wrong layout cannot broadcast to the right shape.
    mask, faults = torch.ones(2 + (subframes == 2), subframes, 4 * size_multiple, 8 * size_multiple), []
    for has_channel in layouts:
        model = CustomModel(module, subframes, size_multiple, has_channel)
        try:
            with torch.no_grad():
                shape = tuple(model.frames(mask.sum(1), mask).shape)
        except Exception as error:
            faults.append(
                f"fails on a mask of {tuple(mask.shape)}; check -T and --size-multiple. {summary(error)}"
            )
            continue
        if shape == mask.shape:
            return model
        faults.append(f"gives {shape} for a mask of {tuple(mask.shape)}, but should give the same")
    raise InputError(f"{factory}: {faults[0]}")


def summary(error: Exception) -> str:
    """The start of an error's text, on one line. PyTorch's exporter appends whole graphs."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _takes_sum(module: nn.Module) -> bool:
    parameters = list(inspect.signature(module.forward).parameters.values())
    if len(parameters) < 3 or parameters[2].kind not in (
        parameters[2].POSITIONAL_OR_KEYWORD,
        parameters[2].POSITIONAL_ONLY,
    ):
        return False
    return parameters[2].default is inspect.Parameter.empty or parameters[2].name.lower() == "phi_s"


def _state_in(stored: Mapping[str, Any], module: nn.Module) -> Mapping[str, Any]:
    """Training scripts nest the weights beside the optimiser's, and `DataParallel` prefixes their names."""
    state = next((stored[key] for key in _WEIGHT_KEYS if isinstance(stored.get(key), Mapping)), stored)
    own = module.state_dict()
    return {name if name in own else name.removeprefix("module."): x for name, x in state.items()}
