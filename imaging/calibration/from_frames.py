"""A camera's mask, levels and bad pixels, from averaged calibration frames."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter, uniform_filter

from subframes.errors import InputError

_HOT_DEVIATIONS = 8.0
_LEAST_RESPONSE, _MOST_RESPONSE = 0.5, 1.5
_MOST_BAD_SHARE = 0.05
_SMOOTHING = 15


class Average(NamedTuple):
    mean: np.ndarray
    deviation: float | None
    """Of a typical pixel over time, if there was more than one frame."""


class Calibration(NamedTuple):
    mask: np.ndarray
    black: float
    noise: float | None
    bad_pixels: np.ndarray


def average(frames: Iterable[np.ndarray]) -> Average:
    count, mean, squares = 0, np.zeros(()), np.zeros(())
    for count, frame in enumerate(frames, 1):
        step = frame - mean
        mean = mean + step / count
        squares = squares + step * (frame - mean)
    if not count or not np.isfinite(mean).all():
        raise InputError("the calibration frames are missing, or hold NaN or infinite values")
    # A few flickering pixels must not count.
    variance = np.minimum(squares, np.quantile(squares, 0.999)).mean() / max(count - 1, 1)
    return Average(mean.astype(np.float32), float(np.sqrt(variance)) if count > 1 else None)


def calibrate(
    dark: Average, flat: np.ndarray | None, positions: Sequence[np.ndarray], is_bayer: bool
) -> Calibration:
    """`flat` is lit evenly with the mask all open, and each of `positions` with the mask at one subframe."""
    for image in [*positions, *([] if flat is None else [flat])]:
        if image.shape != dark.mean.shape:
            raise InputError(f"the dark frames are {dark.mean.shape}, but others are {image.shape}")
    black, mask = float(np.median(dark.mean)), np.stack(positions) - dark.mean
    light = float(np.quantile(mask, 0.95))
    spread = 1.48 * float(np.median(np.abs(dark.mean - black)))
    if light < 10 * spread or light <= 0:
        raise InputError("the mask's captures are hardly brighter than the dark frames; give them more light")
    is_bad = np.abs(dark.mean - black) > max(_HOT_DEVIATIONS * spread, 0.02 * light)
    step = 2 if is_bayer else 1
    for plane in (
        (slice(row, None, step), slice(column, None, step)) for row in range(step) for column in range(step)
    ):
        part = mask[(slice(None), *plane)]
        if flat is not None:
            # Only the flat's smooth part is the lamp's. Each pixel's own gain must stay in the mask.
            response = (flat - dark.mean)[plane]
            usual = np.maximum(median_filter(response, 5), 0.05 * light)
            is_bad[plane] |= (usual > 0.05 * light) & (
                (response < _LEAST_RESPONSE * usual) | (response > _MOST_RESPONSE * usual)
            )
            part /= uniform_filter(usual, _SMOOTHING)
        part /= np.quantile(part[:, ~is_bad[plane]], 0.999) if not is_bad[plane].all() else 1
    if is_bad.mean() > _MOST_BAD_SHARE:
        raise InputError(
            f"{is_bad.mean():.0%} of the pixels seem bad; "
            "the dark frames need no light, and the flat needs the mask all open"
        )
    return Calibration(mask.clip(0, 1), black, dark.deviation, is_bad)
