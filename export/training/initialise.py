"""What a training run starts from: its own earlier checkpoint, another's weights, or nothing."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subframes.errors import InputError
from subframes.export.checkpoint import Checkpoint, load_checkpoint
from subframes.export.network.layers import rounding_limits, roundings
from subframes.export.network.learned_mask import LearnedMask
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.imaging.camera.masks import check_mask_shape, mask_digest
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.solving import solver_mask
from subframes.imaging.models import checkpoint_path, network_for
from subframes.imaging.solvers.net.packing import rggb_mosaic
from subframes.imaging.solvers.net.settings import ADDED_PARTS, PRESETS, NetworkSettings

_FINE_TUNING = {"steps": 3000, "learning_rate": 3e-4}
_LEARNING_A_MASK = {"steps": 10_000, "learning_rate": 1e-3, "noise": 0.005, "fast_scenes": 0.05}
_ALWAYS_TRAINED = {"aligned_smoothing": True, "still_denoiser": True}  # A stored network may lack them.
_MASK_SIZE, _LEAST_MASK_SIDE = (256, 256), 8


class InitOptions(NamedTuple):
    """What the user asked for. Settings that were left out are absent."""

    preset: str | None
    shape: dict[str, Any]
    sensor: dict[str, Any]
    """`buckets` and `bayer`, which change no weight's shape."""
    added: dict[str, Any]
    """Those of `ADDED_PARTS`."""
    camera: Camera | None
    learns_mask: bool
    mask_size: tuple[int, int] | None


def starting_point(
    output: Path, start_from: str | None, wanted: InitOptions, validated: Callable[..., NetworkSettings]
) -> tuple[Checkpoint, dict[str, Any]]:
    """The checkpoint and its recipe. `validated` builds settings, with errors in the caller's own words."""
    shape, camera = wanted.shape, wanted.camera
    if wanted.preset is not None:
        if wanted.preset not in PRESETS:
            raise InputError(f"--preset: there is no `{wanted.preset}`; use {', '.join(PRESETS)}")
        shape = PRESETS[wanted.preset].model_dump(exclude={"buckets", "bayer", *ADDED_PARTS}) | shape
    recipe = _recipe_for(camera) if camera else _LEARNING_A_MASK if wanted.learns_mask else {}
    if output.exists():
        return _resumed(output, shape | wanted.sensor | wanted.added, wanted, recipe)
    if not shape and (camera or wanted.learns_mask):
        start_from, recipe = start_from or _shipped_for(wanted), _FINE_TUNING | recipe
    if start_from:
        source = checkpoint_path(network_for(start_from, solver_mask(camera)) if camera else start_from)
        network = load_checkpoint(source).network
        _check_shape(source, network.settings, shape)
        settings = network.settings.model_dump() | _ALWAYS_TRAINED
        settings["early_exit"] &= wanted.sensor.get("buckets", 1) == 1
        settings["mirrored"] &= not wanted.sensor.get("bayer")
        network = grown(network, validated(NetworkSettings, settings, **wanted.sensor, **wanted.added))
    else:
        settings = PRESETS["fast"].model_dump() | _ALWAYS_TRAINED
        network = UnrolledNetwork(
            validated(NetworkSettings, settings, **shape, **wanted.sensor, **wanted.added)
        )
    if camera and network.settings.bayer and not camera.bayer:
        raise InputError("this network is for a Bayer camera, but the one described is monochrome")
    if not wanted.learns_mask:
        return Checkpoint(network), recipe
    mask_shape = (network.settings.subframes, *(wanted.mask_size or _MASK_SIZE))
    check_mask_shape(mask_shape)
    if min(mask_shape[1:]) < _LEAST_MASK_SIDE:
        raise InputError(f"--size: a learned mask is at least {_LEAST_MASK_SIDE} pixels a side")
    return Checkpoint(network, mask=LearnedMask(*mask_shape)), recipe


def grown(trained: UnrolledNetwork, settings: NetworkSettings) -> UnrolledNetwork:
    """A network with other `ADDED_PARTS`, and every trained weight that fits.

    Aligned stages suit any plain ones, so a network that has none takes `fast`'s. Further stages start as
    copies of the last, and further channels have no effect at first.
    """
    network, weights = UnrolledNetwork(settings), trained.state_dict()
    if network.aligned and not trained.aligned:
        shipped = load_checkpoint(checkpoint_path("fast")).network
        if shipped.settings.subframes == settings.subframes:
            weights |= {name: x for name, x in shipped.state_dict().items() if name.startswith("aligned.")}
    for name, value in network.state_dict().items():
        source = name
        while source not in weights and (match := re.fullmatch(r"(aligned\.\w+\.)([1-9]\d*)(\..*)", source)):
            source = f"{match[1]}{int(match[2]) - 1}{match[3]}"
        if source in weights and all(map(operator.le, weights[source].shape, value.shape)):
            if value.ndim == 4:
                value[: len(weights[source])] = 0
            value[tuple(map(slice, weights[source].shape))] = weights[source]
    for name, limits in rounding_limits(trained).items():
        roundings(network)[name].limits = limits
    return network


def masks_of(camera: Camera, joint: bool) -> np.ndarray:
    """`(images, B, T, H, W)`, as the network will meet them."""
    planes = solver_mask(camera)
    return rggb_mosaic(planes, camera.bayer)[None] if joint and camera.bayer else planes


def _shipped_for(wanted: InitOptions) -> str:
    return "fast-colour" if wanted.sensor.get("bayer") else "fast"


def _recipe_for(camera: Camera) -> dict[str, Any]:
    # A well-exposed scene's white fills the sensor where the mask opens most.
    white = float(camera.saturation(np.dtype(float))[0]) / float(camera.mask.sum(axis=-3).max())
    return {"mask_digest": mask_digest(camera.mask), "noise": (camera.noise or 0) / white}


def _resumed(
    path: Path, shape: dict[str, Any], wanted: InitOptions, recipe: dict[str, Any]
) -> tuple[Checkpoint, dict[str, Any]]:
    checkpoint = load_checkpoint(path)
    if not checkpoint.training:
        raise InputError(f"{path} holds only weights; pass it as --start-from, with another --output")
    _check_shape(path, checkpoint.network.settings, shape)
    if checkpoint.training["recipe"].get("mask_digest") != recipe.get("mask_digest"):
        raise InputError(f"{path} was begun with another --camera or --mask; resume with the same")
    if wanted.learns_mask and not (
        checkpoint.mask and wanted.mask_size in (None, checkpoint.mask.own.shape[1:])
    ):
        raise InputError(f"{path} was not begun with a learned mask of this size; name another --output")
    return checkpoint, checkpoint.training["recipe"]


def _check_shape(source: Path, settings: NetworkSettings, shape: dict[str, Any]) -> None:
    for name, value in shape.items():
        if (stored := getattr(settings, name)) != value:
            raise InputError(f"{source} has {name} {stored}, not {value}; another shape needs a new run")
