"""Averages calibration frames, and refuses those from which no true mask can come."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.errors import InputError
from subframes.imaging.calibration.evidence import window_around

_MOST_SATURATED = 0.002
_WINDOW = 256
# One less the correlation of two positions. Those that differ by a tenth of an element reach the first.
_SAME_POSITION, _SAME_UNDER_UNKNOWN_NOISE, _SHARE_OF_USUAL_STEP = 0.002, 0.02, 0.1


class Still(NamedTuple):
    """The frames that were captured of one thing. Its images are float32 `(buckets, H, W)`."""

    name: str
    mean: np.ndarray
    highest: np.ndarray
    variance: np.ndarray | None
    """Of each pixel over time, if there was more than one frame."""
    frames: int

    @property
    def noise(self) -> float | None:
        """The standard deviation of a typical pixel. A few flickering ones do not count."""
        if self.variance is None:
            return None
        return float(np.sqrt(np.minimum(self.variance, np.quantile(self.variance, 0.999)).mean()))


def average(name: str, frames: Iterable[np.ndarray]) -> Still:
    """`frames` are `(H, W)`, or `(2, H, W)` for two buckets. `name` is for messages."""
    count, mean, squares, highest = 0, np.zeros((), "f4"), np.zeros((), "f4"), np.full((), -np.inf, "f4")
    for count, frame in enumerate(frames, 1):
        frame = frame.astype(np.float32).reshape(-1, *frame.shape[-2:])
        step = frame - mean
        mean = mean + step / count
        squares, highest = squares + step * (frame - mean), np.maximum(highest, frame)
    if not count or not np.isfinite(mean).all():
        raise InputError(f"{name}: holds no frames, or NaN or infinite values")
    return Still(name, mean, highest, squares / (count - 1) if count > 1 else None, count)


def check_not_saturated(still: Still, dark: Still, is_hot: np.ndarray, white: np.ndarray | None) -> None:
    """`white` is each bucket's level, if it is known. Otherwise clipping shows in the counts themselves."""
    for bucket, highest in enumerate(still.highest[:, ~is_hot]):
        peak = float(highest.max(initial=-np.inf))
        share = np.mean(highest >= peak)
        if white is not None:
            share = np.mean(highest >= white[bucket])
        elif not (peak >= 255 and (peak + 1) == 2 ** round(np.log2(peak + 1)) and np.ptp(dark.mean)):
            # Noise spreads the brightest counts out, unless they are clipped.
            runner_up = np.mean(highest == highest[highest < peak].max(initial=-np.inf))
            share *= share > 3 * runner_up and bool(dark.noise or np.ptp(dark.mean))
        if still.variance is not None and dark.noise and share <= _MOST_SATURATED:
            # Pixels may each clip at a level of their own, but then they lose their noise.
            mean = still.mean[bucket]
            is_bright = (mean >= np.quantile(mean, 0.9)) & (mean > dark.mean[bucket] + 20 * dark.noise)
            if (
                dark.noise > 0.5
                and is_bright.any()
                and np.median(still.variance[bucket][is_bright]) < 0.25 * dark.noise**2
            ):
                share = is_bright.mean()
        if share > _MOST_SATURATED:
            raise InputError(
                f"{still.name}: is saturated in {share:.1%} of its pixels or more; "
                "lower the light or the exposure, and capture the flat and the positions again"
            )


def check_positions_differ(mask: np.ndarray, positions: Sequence[Still], dark: Still) -> None:
    """`mask` is the first bucket's `(N, H, W)` transmission, which came from `positions`."""
    window = window_around(np.array(mask.shape[1:]) / 2, _WINDOW, mask.shape[1:])
    patterns = mask[(..., *window)]
    detail = (patterns - gaussian_filter(patterns, (0, 8, 8))).reshape(len(mask), -1)
    energies = np.square(detail).mean(axis=1)
    if (blank := np.flatnonzero(energies < 0.01 * np.median(energies))).size:
        raise InputError(f"{positions[blank[0]].name}: shows no pattern, unlike the others; capture it again")
    detail /= np.linalg.norm(detail, axis=1, keepdims=True) + 1e-20
    distances = 1 - detail @ detail.T
    limits = np.full(len(mask), _SAME_UNDER_UNKNOWN_NOISE)
    for index, still in enumerate(positions):
        if still.variance is not None:
            signal = (still.mean[0] - dark.mean[0])[window]
            noise = still.variance[0][window].mean() / still.frames / (signal.var() + 1e-20)
            limits[index] = min(_SAME_POSITION + 2 * noise, 0.25)
    # A stage that is sent to the same place twice lands a little off, but far less than by a step.
    limits = np.maximum(limits, _SHARE_OF_USUAL_STEP * np.median(np.diagonal(distances, 1)))
    has_pattern = energies > (0.05 * patterns.mean(axis=(1, 2))) ** 2
    if (pairs := np.argwhere(np.triu(distances < limits, 1) & has_pattern)).size:
        first, second = (positions[index].name for index in pairs[0])
        raise InputError(
            f"{first} and {second} show the same position of the mask, so it did not move between them; "
            "capture each subframe's position once"
        )
