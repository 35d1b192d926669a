"""The posterior standard deviation that both Bayesian methods report.

Each step solves on another grid, so the posterior is a mixture over grids. Its variance is the mean of
their own variances plus the variance between their means. That alone misses what all grids get wrong alike,
which lies at edges and where things move, so the estimate's own changes are added.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np
from numpy import float32
from scipy.ndimage import uniform_filter

from subframes.imaging.solvers.bayesian.constants import PosteriorWeights
from subframes.imaging.solvers.bayesian.spectral_mask import SpectralMask


class VarianceAccumulator:
    """Gathers the last steps of one plane, as volumes of subframes."""

    STEPS = 4

    def __init__(self, mask: SpectralMask) -> None:
        self.camera = camera_traits(mask)
        self._within: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []

    def add(self, frames: np.ndarray, variance: np.ndarray) -> None:
        """Takes a step's result, `(H, T, W)`, and the variance that it left, `(H, W)`."""
        self._within.append(variance)
        self._frames.append(frames.copy())

    def parts(self) -> Iterator[np.ndarray]:
        """Yields what the first five of the `PosteriorWeights` multiply."""
        yield np.mean(self._within, axis=0)[:, None]
        mean = sum(self._frames[1:], self._frames[0]) / float32(len(self._frames))
        yield reduce(np.add, (np.square(frames - mean) for frames in self._frames)) / len(self._frames)
        yield np.square(np.gradient(mean, axis=1))
        yield (detail := np.square(np.gradient(mean, axis=0)) + np.square(np.gradient(mean, axis=2)))
        yield np.sqrt(detail * mean.var(axis=1, keepdims=True))

    def deviation(self, weights: PosteriorWeights) -> np.ndarray:
        factors = part_weights(weights, self.camera)
        terms = (float32(k) * part for k, part in zip(factors, self.parts(), strict=True))
        return np.sqrt(pooled(reduce(np.add, terms)))


def camera_traits(mask: SpectralMask) -> np.ndarray:
    """In the order of `CameraPowers`. All are about 0 for a random, half-open mask at T = 8."""
    length, strength, buckets, gaps = np.log(
        [mask.subframes / 8, mask.strength[1:].mean(), mask.buckets, mask.reach]
    )
    weakness = max(0, -strength)
    plain = length, strength, buckets, mask.blur, weakness, gaps, mask.repetition
    return np.array([*plain, length * gaps, length * weakness, mask.blur**2])


def part_weights(weights: PosteriorWeights, cameras: np.ndarray) -> np.ndarray:
    """Turns cameras' traits `(..., 10)` into the factor of each part, `(..., 5)`."""
    powers = [*3 * [weights.of_spread], weights.of_detail, weights.of_moving_detail]
    return np.array(weights[:5]) * np.exp(cameras @ np.transpose(powers))


def pooled(variance: np.ndarray) -> np.ndarray:
    """Averages a volume over 5x5 pixels, as a single square says little of a variance."""
    return uniform_filter(variance, (5, 1, 5)).clip(0)
