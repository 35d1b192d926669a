"""Checkpoints: a network's settings and weights, and optionally what training needs to resume."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from subframes.errors import InputError, no_such_file
from subframes.export.network.layers import Conv, rounding_limits, roundings, weight_steps
from subframes.export.network.learned_mask import LearnedMask
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.formats import check_version
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.solvers.net.settings import NetworkSettings

FORMAT_VERSION = 3


@dataclass
class Checkpoint:
    network: UnrolledNetwork
    training: dict[str, Any] | None = None
    mask: LearnedMask | None = None


def save_checkpoint(path: Path, checkpoint: Checkpoint, small: bool = False) -> None:
    """A `small` one keeps weights that were trained for int8 as such, and the rest in half precision."""
    weights, steps = checkpoint.network.state_dict(), {}
    if small:
        for name, module in checkpoint.network.named_modules():
            if isinstance(module, Conv) and module.rounding.limits is not None:
                steps[f"{name}.weight"] = weight_steps(module.weight.data)
        weights = {
            name: ((x / steps[name]).round().to(torch.int8) if name in steps else x.half()).contiguous()
            for name, x in weights.items()
        }
    content = {
        "subframes_checkpoint": FORMAT_VERSION,
        "settings": checkpoint.network.settings.model_dump(),
        "weights": weights,
        "weight_steps": steps,
        "limits": rounding_limits(checkpoint.network),
        "mask": checkpoint.mask.state_dict() if checkpoint.mask else None,
        "training": checkpoint.training,
    }
    with atomic_write(path) as partial:
        torch.save(content, partial)


def load_tensors(path: Path) -> Any:
    """Reads tensors and plain values only, so a file from anyone is safe to open."""
    if not path.is_file():
        raise no_such_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise InputError(f"{path}: is damaged, or holds more than tensors and plain values") from error


def load_checkpoint(path: Path) -> Checkpoint:
    content = load_tensors(path)
    if not isinstance(content, dict) or "subframes_checkpoint" not in content:
        raise InputError(f"{path}: is not a checkpoint written by `subframes train`")
    check_version(path, "checkpoint", content["subframes_checkpoint"], FORMAT_VERSION)
    network = UnrolledNetwork(NetworkSettings(**content["settings"]))
    steps = content.get("weight_steps", {})
    network.load_state_dict(
        {name: x * steps[name] if name in steps else x for name, x in content["weights"].items()}
    )
    modules = roundings(network)
    for name, limits in content.get("limits", {}).items():
        modules[name].limits = limits
    mask = None
    if stored_mask := content.get("mask"):
        mask = LearnedMask(*stored_mask["own"].shape)
        mask.load_state_dict(stored_mask)
    return Checkpoint(network, content["training"], mask)
