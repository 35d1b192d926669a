"""Figures to focus by. One lens images the scene onto the mask, and another the mask onto the sensor."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

_LOCAL_SIDE = 9
_MOST_SHIFT = 8
# Where a pixel hardly opens, dividing by its mask would only amplify noise. As a share of the mean.
_LEAST_OPEN = 0.2


class Sharpness(NamedTuple):
    scene: float | None
    """The root mean square of the scene's slope per pixel, over its mean. It is None without light."""
    mask: float | None
    """The contrast of the mask's pattern, over that in the mask file. It is None if that has no pattern."""


def without_mosaic(crop: np.ndarray) -> np.ndarray:
    """Returns `(H, W)` of a Bayer sensor with its four colours scaled to one mean."""
    even = crop.astype(np.float32)
    for cells in (even[row::2, column::2] for row in (0, 1) for column in (0, 1)):
        if cells.size and (mean := cells.mean()) > 0:
            cells *= crop.mean() / mean
    return even


def scene_sharpness(frame: np.ndarray) -> float | None:
    """Returns `Sharpness.scene` for a grey `(H, W)` frame. A slight blur keeps most noise out of it."""
    if min(frame.shape) < 2 or not (mean := float(frame.mean())) > 0:
        return None
    down, across = np.gradient(gaussian_filter(frame.astype(np.float32), 1))
    return float(np.sqrt(np.mean(down**2 + across**2))) / mean


def measurement_sharpness(signal: np.ndarray, mask_sum: np.ndarray) -> Sharpness:
    """Fits `signal = scene * local_mean(mask_sum) * (1 + contrast * pattern)` to two `(H, W)` crops.

    `pattern` is the fine texture of `mask_sum`, shifted to where it fits best, since a mask may have drifted.
    """
    if not (signal.mean() > 0 and mask_sum.mean() > 0):
        return Sharpness(None, None)
    level, coarse = (uniform_filter(x.astype(np.float32), _LOCAL_SIDE) for x in (signal, mask_sum))
    coarse = np.maximum(coarse, _LEAST_OPEN * mask_sum.mean())
    detail = signal - level
    shift = _best_shift(detail, mask_sum - coarse)
    coarse, mask_sum = (np.roll(x, shift, (0, 1)) for x in (coarse, mask_sum))
    pattern = mask_sum / coarse - 1
    if pattern.std() < 1e-3:
        return Sharpness(scene_sharpness(signal / coarse), None)
    expected = level * pattern
    contrast = max(0.0, float(np.vdot(detail, expected) / max(np.vdot(expected, expected), 1e-30)))
    weights = coarse * np.maximum(1 + contrast * pattern, 0)
    scene = gaussian_filter(signal, 0.7) / np.maximum(gaussian_filter(weights, 0.7), _LEAST_OPEN * coarse)
    return Sharpness(scene_sharpness(scene), contrast)


def _best_shift(detail: np.ndarray, pattern: np.ndarray) -> tuple[int, int]:
    correlation = np.fft.irfft2(np.fft.rfft2(detail) * np.conj(np.fft.rfft2(pattern)), detail.shape)
    shifts = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    near = correlation.take(shifts, 0, mode="wrap").take(shifts, 1, mode="wrap")
    row, column = np.unravel_index(near.argmax(), near.shape)
    return int(shifts[row]), int(shifts[column])
