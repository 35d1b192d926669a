"""Checkpoints: a network's settings and weights, and optionally what training needs to resume."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from subframes.errors import InputError, no_such_file
from subframes.export.network.layers import rounding_limits, roundings
from subframes.export.network.learned_mask import LearnedMask
from subframes.export.network.settings import NetworkSettings
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.formats import check_version
from subframes.imaging.files.atomic import atomic_write

FORMAT_VERSION = 2


@dataclass
class Checkpoint:
    network: UnrolledNetwork
    training: dict[str, Any] | None = None
    mask: LearnedMask | None = None


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = {
        "subframes_checkpoint": FORMAT_VERSION,
        "settings": checkpoint.network.settings.model_dump(),
        "weights": checkpoint.network.state_dict(),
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
    network.load_state_dict(content["weights"])
    modules = roundings(network)
    for name, limits in content.get("limits", {}).items():
        modules[name].limits = limits
    mask = None
    if stored_mask := content.get("mask"):
        mask = LearnedMask(*stored_mask["own"].shape)
        mask.load_state_dict(stored_mask)
    return Checkpoint(network, content["training"], mask)
