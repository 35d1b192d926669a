"""The posterior standard deviation that both Bayesian methods report.

Each step solves on another grid, so the posterior is a mixture over grids. Its variance is the mean of
their own variances plus the variance between their means.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.ndimage import uniform_filter


class VarianceWeights(NamedTuple):
    """Factors on each part, fitted to the errors on training clips. The first part alone covers badly."""

    within: float
    between: float
    motion: float
    """On the estimate's own change over time, as errors of timing are errors of brightness."""
    by_length: float
    """All three grow as this power of T / 8."""


class VarianceAccumulator:
    """Gathers the last steps of one plane, as volumes of subframes."""

    STEPS = 4

    def __init__(self) -> None:
        self._within: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []

    def add(self, frames: np.ndarray, variance: np.ndarray) -> None:
        """`variance` is `(H, W)`."""
        self._within.append(variance)
        self._frames.append(frames.copy())

    def parts(self) -> list[np.ndarray]:
        mean = sum(self._frames[1:], self._frames[0]) / float32(len(self._frames))
        between = sum(np.square(frames - mean) for frames in self._frames) / float32(len(self._frames))
        motion = np.square(np.gradient(mean, axis=1))
        within = np.stack(self._within).mean(axis=0)[:, None]
        return [within, *(uniform_filter(part, (5, 1, 5)).clip(0) for part in (between, motion))]

    def deviation(self, calibration: VarianceWeights) -> np.ndarray:
        *factors, power = calibration
        scale = (self._frames[0].shape[1] / 8) ** power
        return np.sqrt(sum(float32(scale * k) * part for k, part in zip(factors, self.parts(), strict=True)))
