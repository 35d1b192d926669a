"""Finds a black level and a clip that the camera's description lacks, or has wrong."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.tracking.fit import SIGNIFICANT, Fit, Levels
from subframes.imaging.tracking.sample import CELL_FREEDOM, Sample, cell_means

# How far a calibrated mask's contrast is taken to be from the true one.
_CONTRAST_SPREAD = 0.03
# A smaller error, as a share of the light, does not show. Glare alone makes a measured black level look this
# much too low, so one that was stated gets the second margin.
_LEAST_ERROR, _LEAST_ERROR_IF_STATED = 0.02, 0.05
# Pixels this near the top of the range count as clipped, since not all sensors clip at one exact count.
_CLIP_WIDTH = 0.02
_LEAST_CLIPPED, _LEAST_CLOSED = 10, 8


def black_of(fit: Fit, stated: np.ndarray) -> np.ndarray:
    """Each bucket's black level: the one in use, unless the measurement clearly shows another.

    The mask's texture grows in proportion to the light, so it would vanish at the black level.
    """
    black, (offsets, errors) = fit.levels.black, fit.offsets(_CONTRAST_SPREAD)
    if np.all(np.abs(offsets) + 2 * errors < _LEAST_ERROR * fit.level):
        return black
    contrast, contrast_error = (x[0] for x in fit.free_contrast)
    if not fit.is_usable.any() or contrast + 2 * contrast_error < 1 - 8 * _CONTRAST_SPREAD:
        return black
    for bucket, is_known in enumerate(fit.is_known):
        # Pixels that never open read the black level itself, unless the mask leaks more than it says.
        closed = fit.light[bucket][is_known[..., None] & (fit.sums[bucket] < 1e-3)]
        if closed.size >= _LEAST_CLOSED:
            low, middle, high = np.quantile(closed, [0.16, 0.5, 0.84])
            error = 0.7 * (high - low) / np.sqrt(closed.size)
            if error < errors[bucket] and abs(middle - offsets[bucket]) < 4 * errors[bucket]:
                offsets[bucket], errors[bucket] = middle, error
    noise = np.sqrt(np.quantile(fit.seen_energy[fit.is_usable], 0.1) / CELL_FREEDOM)
    margin = np.where((stated > 0) & (black == stated), _LEAST_ERROR_IF_STATED, _LEAST_ERROR) * fit.level
    margin = np.maximum(margin, min(noise / 2, 0.1 * fit.level))
    # Light is never negative, so black lies no higher than the darkest cells or the median pixel.
    highest = [
        min(np.quantile(mean[ok], 0.01) + noise, np.quantile(light[ok], 0.45)) if ok.any() else 0
        for mean, light, ok in zip(fit.mean, fit.light, fit.is_usable, strict=True)
    ]
    found = np.maximum(black + np.minimum(offsets, highest), np.minimum(stated, 0))
    has_changed = np.abs(found - black) > np.maximum(SIGNIFICANT * errors, margin)
    is_as_stated = np.abs(found - stated) < np.maximum(2 * errors, margin / 2)
    found = np.where(is_as_stated, stated, [float(f"{level:.4g}") for level in found])
    return np.where(has_changed, found, black)


def pile_up(sample: Sample, levels: Levels) -> np.ndarray:
    """For each bucket, a count below its white at which the brightest pixels crowd, or else infinity."""
    tops = np.full(len(sample.counts), np.inf)
    for bucket, (cells, is_sound) in enumerate(zip(sample.counts, sample.is_sound, strict=True)):
        counts = cells[is_sound].ravel()
        if counts.size < 4 * _LEAST_CLIPPED:
            continue
        hot = max(_LEAST_CLIPPED, counts.size // 500)
        top = float(np.partition(counts, -hot)[-hot])
        width = _CLIP_WIDTH * (top - levels.black[bucket])
        near, below = counts[counts >= top - width], np.count_nonzero(counts >= top - 2 * width)
        is_new = top + width < levels.white[bucket]
        if is_new and width > 0 and 2 * hot < near.size > 3 * (below - near.size):
            is_exact = np.count_nonzero(near == top) > 0.7 * near.size
            tops[bucket] = top if is_exact else float(f"{np.quantile(near, 0.05):.4g}")
    return tops


def is_clip(fit: Fit, bucket: int, top: float) -> bool:
    """Whether a pile-up at `top` is the sensor's limit, and not just the scene's own brightest level.

    It is if the pixels that open for longer should read well above it, to judge by their neighbours.
    """
    if top >= 1023 and np.log2(top + 1).is_integer():
        return True
    counts, black = fit.sample.counts[bucket], fit.levels.black[bucket]
    is_clipped = counts >= top
    _, predicted = extrapolated(fit, bucket, ~is_clipped)
    is_beyond = predicted > 1.15 * (top - black)
    at_top = is_clipped & (counts <= top + 2 * _CLIP_WIDTH * (top - black))
    return bool(np.count_nonzero(is_beyond) >= _LEAST_CLIPPED and at_top[is_beyond].mean() > 0.7)


def is_exceeded(sample: Sample, levels: Levels) -> np.ndarray:
    """For each bucket, whether so many pixels lie above its white that it cannot be the clip."""
    limits = (levels.white + 2 * _CLIP_WIDTH * (levels.white - levels.black))[:, None, None, None]
    above = (sample.counts > limits) & sample.is_sound[..., None]
    return np.count_nonzero(above, axis=(1, 2, 3)) > max(_LEAST_CLIPPED, above[0].size // 200)


def extrapolated(fit: Fit, bucket: int, is_trusted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One bucket's counts above black `(K, 4, 16)`, and those that each cell's trusted pixels predict."""
    response = np.broadcast_to(fit.sample.response, fit.light.shape)[bucket]
    light, sums = fit.light[bucket], fit.sums[bucket]
    opened = cell_means(sums * is_trusted)
    can_tell = fit.is_known[bucket] & (opened > fit.sampler.mean_sum / 80)
    brightness = can_tell * cell_means(light * is_trusted) / np.maximum(opened, float32(1e-9))
    return light * response, brightness[..., None] * sums * response
