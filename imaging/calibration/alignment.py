"""Turns and shifts a mask until it fits ordinary captures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from subframes.errors import InputError
from subframes.imaging.analysis.mask_check import ORIENTATIONS, MaskCorrelator, local_mean

# Below this, a fraction of a pixel is the estimate's own error, and would only blur the mask.
_LEAST_FRACTION = 0.06
_CLEARLY_BETTER = 0.9


class Alignment(NamedTuple):
    mask: np.ndarray
    orientation: str
    shift: tuple[float, float]
    correlation: float


def align(mask: np.ndarray, light: np.ndarray, is_bayer: bool) -> Alignment | None:
    """`mask` is `(B, T, H, W)`, and `light` the mean capture of the first bucket. None if nothing tells."""
    is_transposed = mask.shape[-2:] != light.shape
    turned = mask.swapaxes(-1, -2) if is_transposed else mask
    fit = MaskCorrelator(turned[0], is_bayer)
    if not fit.can_tell:
        return None
    texture = fit.texture(light[fit.window])
    match = texture and fit.best_match(texture.values)
    if not (texture and match and fit.is_significant(match, texture.values)):
        raise InputError(
            "no turn or shift of the mask fits these captures; it is another mask, or they are too dark"
        )
    turned = ORIENTATIONS[match.orientation](turned)
    expected = fit.expected(match.orientation)

    def mismatch(shift: np.ndarray) -> float:
        moved = _shifted(expected, shift) * texture.weights
        return -float(np.vdot(moved, texture.values) / np.linalg.norm(moved) / np.linalg.norm(texture.values))

    start = np.array(match.shift, float)
    options = {"initial_simplex": start + [[-0.2, -0.2], [0.3, 0], [0, 0.3]], "xatol": 0.005, "fatol": 1e-7}  # noqa: RUF005
    shift = minimize(mismatch, start, method="Nelder-Mead", options=options).x
    shift = np.where(np.abs(shift - shift.round()) < _LEAST_FRACTION, shift.round(), shift.round(2)) + 0.0
    if (
        1 - mismatch(shift) ** 2 > _CLEARLY_BETTER * (1 - max(0, -mismatch(0 * shift)) ** 2)
        and np.abs(shift).max() < 1
    ):
        shift *= 0  # Along the travel of a translated mask, uneven light passes for a small shift.
    moved = _close_unknown_edges(_shifted(turned, shift), shift, light, 2 if is_bayer else 1)
    orientation = next(name for name, turn in ORIENTATIONS.items() if np.array_equal(turn(mask), turned))
    return Alignment(moved, orientation, tuple(shift.tolist()), -mismatch(shift))


def _shifted(planes: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """A pixel gathers light over its area, so a fraction mixes two values linearly. The edges wrap."""
    for axis, distance in zip((-2, -1), shift, strict=True):
        whole, fraction = int(distance // 1), np.float32(distance % 1)
        planes = (1 - fraction) * np.roll(planes, whole, axis) + fraction * np.roll(planes, whole + 1, axis)
    return planes


def _close_unknown_edges(mask: np.ndarray, shift: np.ndarray, light: np.ndarray, step: int) -> np.ndarray:
    """The strip that came in from the far edge is right for a pattern that repeats. Else it is not known."""
    mask_sum = mask[0].sum(axis=0)
    seen, expected = light - local_mean(light, step), mask_sum - local_mean(mask_sum, step)
    for axis, distance in enumerate(shift):
        width = int(abs(distance) + 0.75)
        strip = (slice(None),) * axis + (slice(width) if distance > 0 else slice(-width, None),)
        if width and np.vdot(seen[strip], expected[strip]) < 0.45 * np.linalg.norm(
            seen[strip]
        ) * np.linalg.norm(expected[strip]):
            mask[(slice(None), slice(None), *strip)] = 0
    return mask
