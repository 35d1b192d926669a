"""How a measurement's counts lie between the sensor's black and its saturation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from subframes.imaging.camera.model import Camera

_BINS = 64
_MOST_SATURATED = 0.01
_MOST_SAMPLES = 2**16


class Exposure(NamedTuple):
    """What a user needs in order to set the exposure."""

    histogram: list[float]
    """The share of the pixels in each of equal bins, from 0 to `top`."""
    top: float
    """In counts: where the sensor saturates, or if that is not known, the brightest pixel."""
    highlights: float
    """The count that one pixel in a thousand exceeds."""
    saturated: float | None
    """The share of the pixels, if the camera's `white` or the pixels' type says where they end."""
    is_overexposed: bool
    """Whether so much is saturated that the exposure should be lowered."""


def exposure_of(measurement: np.ndarray, camera: Camera) -> Exposure:
    """Summarises one measurement in counts, of the camera's `measurement_shape`."""
    counts = measurement.reshape(camera.buckets, -1)
    # An odd step meets every colour of a mosaic.
    sample = np.nan_to_num(counts[:, :: counts.size // _MOST_SAMPLES | 1], posinf=0, neginf=0)
    if camera.white is None and counts.dtype.kind == "f":
        top, saturated = max(float(sample.max()), 0) or 1, None
    else:
        white = np.reshape(np.iinfo(counts.dtype).max if camera.white is None else camera.white, (-1, 1))
        top, saturated = float(white.max()), int(np.count_nonzero(counts >= white)) / counts.size
    histogram, _ = np.histogram(sample.astype(np.float32).clip(0, top), _BINS, (0, top))
    shares, highlights = (histogram / sample.size).tolist(), float(np.quantile(sample, 0.999))
    return Exposure(shares, top, highlights, saturated, (saturated or 0) > _MOST_SATURATED)
