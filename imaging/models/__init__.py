"""The shipped networks, each as a checkpoint and one ONNX artifact per precision, and which serves whom."""

from __future__ import annotations

from pathlib import Path

import numpy as np

MODELS = ("fast", "best")
"""Each stands for whichever network suits the camera."""
SHIPPED_MODELS = (*MODELS, "fast-long", "fast-colour", "fast-two-bucket", "fast-learned")
_FOLDER = Path(__file__).parent
LEARNED_MASK_PATH = _FOLDER / "fast-learned.mask.npz"
DEALIASING_PATH = _FOLDER / "dealiasing.npz"
_SHORT_EXPOSURE = 8
# Beyond two subframes for each of its knots, the colour network can score below planes solved apart.
_LONGEST_JOINT = 16


def network_for(model: str, mask: np.ndarray, joint: bool = True) -> str:
    """`mask` is `(P, B, T, H, W)`. A path, or the name of one network, comes back as it is."""
    planes, buckets, subframes, *size = mask.shape
    if model not in MODELS:
        return model
    if buckets == 2:
        return "fast-two-bucket"
    if planes == 4 and joint and subframes <= _LONGEST_JOINT:
        return "fast-colour"
    if subframes > _SHORT_EXPOSURE:
        return "fast-long"
    is_for_learned = (model, planes, subframes) == ("fast", 1, _SHORT_EXPOSURE)
    return "fast-learned" if is_for_learned and np.array_equal(mask[0, 0], learned_mask(*size)) else model


def learned_mask(height: int, width: int) -> np.ndarray:
    """The mask that `fast-learned` was trained with, repeated or cut to a size. T is 8."""
    with np.load(LEARNED_MASK_PATH) as stored:
        mask = stored["mask"]
    return np.tile(mask, (1, -(-height // mask.shape[1]), -(-width // mask.shape[2])))[:, :height, :width]


def artifact_path(network: str, precision: str) -> Path:
    """`network` is the name of a shipped one, or a path."""
    return (
        _FOLDER / f"{network}.{precision}.onnx" if network in SHIPPED_MODELS else Path(network).expanduser()
    )


def checkpoint_path(network: str) -> Path:
    return _FOLDER / f"{network}.pt" if network in SHIPPED_MODELS else Path(network).expanduser()
