"""Moves a calibrated mask to where it now lies on the sensor.

Within a small block, a slight rotation or change of scale is as good as a shift. So each block is resampled
by one pair of small matrices, for the tracker's few blocks and for a whole mask alike.
"""

from __future__ import annotations

import numpy as np
from numpy import float32
from numpy.lib.stride_tricks import as_strided

from subframes.imaging.tracking.dealiasing import REACH, lanczos_error, levels_of
from subframes.imaging.tracking.state import Pose

_LOBES = 4
_TAPS = np.arange(1 - _LOBES, _LOBES + 1)
# In pixels: how far the true displacement may stray, within a block, from that of its middle.
_MOST_BLOCK_ERROR = 0.02
_BLOCK_SIDES = (32, 16, 8, 4)
_VALUES_AT_A_TIME = 2**19


def displacements(pose: Pose, points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """How far the mask has moved at each of the sensor's `points`, `(N, 2)` as row and column."""
    angle = np.radians(pose.rotation)
    back = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) / pose.scale
    from_centre = points - (np.array(size) - 1) / 2
    return from_centre - (from_centre - pose.shift) @ back


def moved(mask: np.ndarray, pose: Pose) -> np.ndarray:
    """The mask `(..., H, W)` at `pose`, as float32. Where it comes from beyond its edge, see `known_area`."""
    if not pose.is_moved:
        return mask
    height, width = size = mask.shape[-2], mask.shape[-1]
    slope = np.hypot(np.radians(pose.rotation), pose.scale - 1)
    side = next((x for x in _BLOCK_SIDES if slope * x / 2 <= _MOST_BLOCK_ERROR), _BLOCK_SIDES[-1])
    planes = mask.reshape(-1, height, width)
    rows, columns = -(-height // side), -(-width // side)
    result = np.empty((len(planes), rows, side, columns, side), float32)
    step = max(1, _VALUES_AT_A_TIME // (len(planes) * columns * (side + len(_TAPS)) ** 2))
    for first in range(0, rows, step):
        band = result[:, first : first + step]
        corners = side * (np.indices((band.shape[1], columns)).reshape(2, -1).T + np.array([first, 0]))
        shifts = displacements(pose, corners + (side - 1) / 2, size)
        blocks = resampled(planes, corners, side, shifts, pose.sharpness)
        if pose.dealiasing:
            blocks = blocks + float32(pose.dealiasing) * (dealiased(planes, corners, side, shifts) - blocks)
        band[...] = blocks.reshape(len(planes), -1, columns, side, side).swapaxes(2, 3)
    whole = result.reshape(len(planes), rows * side, columns * side)[:, :height, :width]
    return np.maximum(whole, 0).reshape(mask.shape)


def known_area(pose: Pose, size: tuple[int, int], slack: float) -> np.ndarray:
    """`(H, W)`: true where the moved mask comes from no further than `slack` pixels beyond the calibrated."""
    origin, down, across = displacements(pose, np.array([[0.0, 0.0], [1, 0], [0, 1]]), size)
    rows, columns = np.arange(size[0], dtype=float32)[:, None], np.arange(size[1], dtype=float32)
    known = np.ones(size, bool)
    for axis, own in enumerate((rows, columns)):
        per_row, per_column = float(down[axis] - origin[axis]), float(across[axis] - origin[axis])
        source = (own - float(origin[axis]) - per_row * rows) - per_column * columns
        known &= np.abs(source - (size[axis] - 1) / 2) <= (size[axis] - 1) / 2 + slack
    return known


def resampled(
    planes: np.ndarray, corners: np.ndarray, side: int, shifts: np.ndarray, sharpness: float
) -> np.ndarray:
    """`(N, K, side, side)`: the K blocks at `corners`, after `planes` has moved by each one's own shift."""
    if not shifts.any():
        return blocks_at(planes, corners, side)
    whole = np.floor(-shifts).astype(int)
    around = blocks_at(planes, corners + whole + _TAPS[0], side + len(_TAPS) - 1)
    down, across = _banded(_weights(-shifts.T - whole.T, sharpness), side)
    return down @ around @ np.ascontiguousarray(across.swapaxes(-1, -2))


def dealiased(planes: np.ndarray, corners: np.ndarray, side: int, shifts: np.ndarray) -> np.ndarray:
    """As `resampled`, for a mask whose edges are sharper than the pixels."""
    whole = np.rint(shifts).astype(int)
    blocks = resampled(planes, corners, side, shifts, sharpness=1)
    for plane, block in zip(planes, blocks, strict=True):
        around = blocks_at(plane, corners - whole - REACH, side + 2 * REACH)
        block += lanczos_error(around, shifts - whole, levels_of(plane))
    return blocks


def blocks_at(planes: np.ndarray, corners: np.ndarray, side: int) -> np.ndarray:
    """`(..., H, W)` to `(..., K, side, side)`. Beyond its edges, a plane repeats them."""
    *others, height, width = planes.shape
    if min(height, width) < side:
        blocks, crosses = (
            np.empty((*others, len(corners), side, side), planes.dtype),
            np.ones(len(corners), bool),
        )
    else:
        inside = np.minimum(np.maximum(corners, 0), (height - side, width - side))
        shape = *others, height - side + 1, width - side + 1, side, side
        windows = as_strided(planes, shape, planes.strides + planes.strides[-2:], writeable=False)
        blocks, crosses = windows[..., inside[:, 0], inside[:, 1], :, :], (inside != corners).any(axis=1)
    if crosses.any():
        places = np.minimum(
            np.maximum(corners[crosses, :, None] + np.arange(side), 0), [[height - 1], [width - 1]]
        )
        blocks[..., crosses, :, :] = planes[..., places[:, 0, :, None], places[:, 1, None, :]]
    return blocks


def _weights(fractions: np.ndarray, sharpness: float) -> np.ndarray:
    """The taps that give the value at each fraction of the way from one pixel to the next."""
    distance = _TAPS - fractions[..., None]
    linear = np.maximum(1 - np.abs(distance), 0)
    lanczos = np.sinc(distance) * np.sinc(distance / _LOBES)
    return linear + sharpness * (lanczos / lanczos.sum(axis=-1, keepdims=True) - linear)


def _banded(weights: np.ndarray, side: int) -> np.ndarray:
    """`(..., taps)` to the matrices `(..., side, side + taps - 1)` that filter with them."""
    width = side + weights.shape[-1] - 1
    rows = np.zeros((*weights.shape[:-1], side, width + 1), float32)
    rows[..., : weights.shape[-1]] = weights[..., None, :]
    # Read with rows that are one shorter, each starts a place further along.
    return rows.reshape(*weights.shape[:-1], -1)[..., : side * width].reshape(*rows.shape[:-1], width)
