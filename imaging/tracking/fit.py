"""Compares a measurement's fine texture with the mask's.

Where the scene is smooth and still, `light = offset + brightness * S`, with S the mask's sum over time. So in
a cell with mean light m and mean sum s, `detail(light) = contrast * (m - offset) / s * detail(S)`. The right
mask has a contrast of 1. Motion and the scene's own texture are noise, so each cell is weighted by the
inverse of its own unexplained variance. A solver's residual would prove nothing, since any mask fits.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.tracking.sample import CELL_FREEDOM, Sample, Sampler, cell_means, detail, dot
from subframes.imaging.tracking.state import Pose

SIGNIFICANT = 5.0
"""Standard errors. A stream is tested a million times a day, and chance must hardly ever pass."""

# No cell is trusted to better than this share of the bright cells' light, since no mask is known that well.
_LEAST_NOISE = 0.015
# A cell that gets less than this share of a mean cell's light, as in a mask's dark border, tells nothing.
_LEAST_OPEN = 0.25
# A change of pose that takes less than this share off the unexplained variance would not show.
_LEAST_GAIN = 0.02


class Estimate(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    """The standard error of each value."""


class Levels(NamedTuple):
    black: np.ndarray
    white: np.ndarray
    """Both are counts, for each bucket. White is infinite if it is not known."""


class Fit:
    """One sample against one of the camera's masks, at one pose. Arrays over cells are `(buckets, K, 4)`."""

    def __init__(self, sampler: Sampler, sample: Sample, index: int, pose: Pose, levels: Levels) -> None:
        self.sampler, self.sample, self.index, self.pose, self.levels = sampler, sample, index, pose, levels
        self.light = sample.light(levels.black)
        self.sums = sampler.mask_cells(sampler.mask_sum(index), sample.corners, pose)
        self.mean, self.seen, self.expected = cell_means(self.light), detail(self.light), detail(self.sums)
        mean_sum, least = cell_means(self.sums), _LEAST_OPEN * sampler.mean_sum
        self.is_known = (
            sample.is_sound & (mean_sum > least) & sampler.is_within_mask(sample.corners, pose)[:, None]
        )
        """The cells in which both the sensor and the mask can be trusted."""
        is_clipped = cell_means((sample.counts >= levels.white[:, None, None, None]).astype(float32)) > 0
        self.is_usable = self.is_known & ~is_clipped
        self._per_sum = 1 / np.maximum(mean_sum, least)
        self._shared, self._energy = dot(self.seen, self.expected), dot(self.expected, self.expected)
        self.seen_energy = dot(self.seen, self.seen)
        lit = np.abs(self.mean[self.is_usable])
        self.level = float(np.sqrt(lit @ lit / lit.size)) if lit.size else 0.0
        """The root mean square of the usable cells' light."""
        self.least_variance = (_LEAST_NOISE * self.level) ** 2 + 1e-30
        # It leaves each cell its own slope, or the weights would favour the cells that agree.
        self.variance = self._unexplained(self._shared) / (CELL_FREEDOM - 1) + self.least_variance
        self.weights = (self.is_usable * (self.level > 0) / self.variance).astype(float32)

    def at(self, *, index: int | None = None, pose: Pose | None = None, levels: Levels | None = None) -> Fit:
        """The same sample against another mask, at another pose, or with other levels."""
        index = self.index if index is None else index
        return Fit(self.sampler, self.sample, index, pose or self.pose, levels or self.levels)

    @cached_property
    def trace(self) -> float:
        """By how many standard errors the measurement's texture follows the mask's. Below 0 it opposes it."""
        brightness = (self.mean * self._per_sum).clip(0)
        energy = (
            np.maximum(self.seen_energy, brightness**2 * self._energy) + CELL_FREEDOM * self.least_variance
        )
        votes = (self.is_usable * brightness * self._shared / energy).astype(float)
        return float(votes.sum() / (np.sqrt(np.square(votes).sum()) + 1e-300))

    @cached_property
    def contrast(self) -> Estimate:
        """The strength of the mask's texture in the measurement, if the black level is right."""
        return self._amplitudes(1, 1e3, 0)

    @cached_property
    def free_contrast(self) -> Estimate:
        """The contrast, and then contrast times offset for each bucket, if the black level may be wrong."""
        return self._amplitudes(1 + len(self.mean), 1e3, 1e3 * self.level)

    @cached_property
    def plain_contrast(self) -> Estimate:
        """As `contrast`, with cells weighted by their light alone. It is less precise, but never biased."""
        weights = self.is_usable / (np.square(self.mean) + self.level**2 + 1e-30)
        variance = np.vdot(weights, self.variance) / max(np.count_nonzero(self.is_usable), 1) + 1e-30
        return self._amplitudes(1, 1e3, 0, weights / variance)

    @cached_property
    def telling_blocks(self) -> int:
        """In how many blocks the mask's texture should stand out, against the scene's and the noise."""
        expected = np.square(self.mean * self._per_sum) * self._energy
        floor = CELL_FREEDOM * self.least_variance
        is_telling = self.is_usable & (expected > 0.1 * self.seen_energy + floor)
        return int(np.count_nonzero(is_telling.any(axis=(0, 2))))

    @cached_property
    def explained(self) -> float:
        """The share of its texture that the mask explains, in a typical cell that has any."""
        has_texture = self.is_usable & (self.seen_energy > 4 * CELL_FREEDOM * self.least_variance)
        left = self._unexplained(self._shared.clip(0))[has_texture] / self.seen_energy[has_texture]
        return 1 - float(np.median(left)) if left.size else 0.0

    def offsets(self, contrast_spread: float) -> Estimate:
        """How far each bucket's black lies above the one in use, if the contrast is about 1.

        In a scene of one brightness the two cannot be told apart, and `contrast_spread` then decides.
        """
        value, error = self._amplitudes(1 + len(self.mean), contrast_spread, 1e3 * self.level)
        return Estimate(value[1:] / max(value[0], 0.1), error[1:] / max(value[0], 0.1))

    @cached_property
    def amplitude(self) -> np.ndarray:
        """For each cell, the light that one open subframe gives, as far as it is coded by the mask."""
        contrast, *offsets = (1, 0) if self.sampler.is_even else self.free_contrast.value
        coded = contrast * self.mean - np.reshape(offsets, (-1, 1, 1))
        return (coded * self._per_sum).astype(float32)

    @cached_property
    def misfit(self) -> np.ndarray:
        """For each cell, the log of the variance that this mask does not explain, to compare masks by."""
        return np.log(self._unexplained(self._shared.clip(0)) / CELL_FREEDOM + self.least_variance)

    def advantage_over(self, other: Fit) -> float:
        """By how many standard errors this mask and pose explain the sample better than the other's."""
        return paired_advantage(self.misfit, other.misfit, self.is_usable & other.is_usable)

    def improves_on(self, other: Fit) -> bool:
        """Whether this pose explains so much more than the other's that it is worth taking.

        A repeating pattern in the scene can pass for a tiled mask that has moved, but never closely.
        """
        gains = (other.misfit - self.misfit)[self.is_usable & other.is_usable]
        # The scene's own fine texture biases a fit. But only a mask that has moved loses contrast.
        has_faded = other.contrast.value[0] + 2 * other.contrast.error[0] < 1
        least = _LEAST_GAIN * (1 if has_faded else 1 + 8 * (1 - self.explained) ** 2)
        is_clear = self.advantage_over(other) > 2 and gains.sum() > least * 4 * self.telling_blocks
        # A pose that explains little, and yet shows more of the mask than there is, has matched the scene.
        if self.explained < 0.3 and self.plain_contrast.value[0] - 3 * self.plain_contrast.error[0] > 1.1:
            return False
        return is_clear and (self.sampler.tile == np.inf or self.explained > 0.75)

    def regress(self, columns: np.ndarray, spreads: np.ndarray) -> Estimate:
        """How much of each further texture `(N, buckets, K, 4, 16)` the measurement has, beside the mask's.

        The textures are in the units of the mask's sum. `spreads` are their prior standard deviations.
        """
        scale = (self.amplitude * np.sqrt(self.weights))[..., None]
        design = np.concatenate([self.expected[None], detail(columns)]) * scale
        target = self.seen * np.sqrt(self.weights)[..., None] - design[0]
        by_block = np.moveaxis(design, 2, 0).reshape(len(self.sample.corners), len(design), -1)
        target = np.moveaxis(target, 1, 0).reshape(len(by_block), -1, 1)
        grams = (by_block @ by_block.swapaxes(1, 2)).astype(float)
        value, error = _least_squares(grams, (by_block @ target)[..., 0], np.array([1.0, *spreads]))
        return Estimate(value[1:], error[1:])

    def share_of(self, column: np.ndarray, usual: float, spread: float) -> float:
        """How much of one further texture the measurement has, if the mask's own is at its full contrast."""
        brightness = self.amplitude / max(self.free_contrast.value[0], 0.5)
        texture, left = (x * brightness[..., None] for x in (detail(column), self.expected))
        shared, energy = (np.vdot(self.weights, dot(texture, x)) for x in (self.seen - left, texture))
        return float((shared + usual / spread**2) / (energy + 1 / spread**2))

    def _unexplained(self, shared: np.ndarray) -> np.ndarray:
        return (self.seen_energy - shared * (shared / (self._energy + 1e-6))).clip(0)

    def _amplitudes(
        self, count: int, contrast_spread: float, offset_spread: float, weights: np.ndarray | None = None
    ) -> Estimate:
        """Each term is the mask's texture times one number a cell, so the cells' inner products suffice."""
        terms = np.zeros((count, *self.mean.shape))
        terms[0] = self.mean * self._per_sum
        for bucket in range(count - 1):
            terms[1 + bucket, bucket] = -self._per_sum[bucket]
        weighted = terms * (self.weights if weights is None else weights)
        grams = np.einsum("ibkc,jbkc->kij", weighted * self._energy, terms)
        moments = np.einsum("ibkc,bkc->ki", weighted, self._shared - terms[0] * self._energy)
        spreads = np.array([contrast_spread] + [offset_spread + 1e-30] * (count - 1))
        value, error = _least_squares(grams, moments, spreads)
        value[0] += 1
        return Estimate(value, error)


def paired_advantage(misfit: np.ndarray, other: np.ndarray, is_usable: np.ndarray) -> float:
    """By how many standard errors the cells' misfits lie below the others."""
    gains = (other - misfit)[is_usable].astype(float)
    return float(gains.sum() / (np.sqrt(gains @ gains) + 1e-6))


def _least_squares(grams: np.ndarray, moments: np.ndarray, spreads: np.ndarray) -> Estimate:
    """Solves the normal equations that each block adds to, with a prior around 0 for each unknown.

    Neighbouring pixels err together, so the errors also come from how the blocks disagree (the sandwich
    estimator). Few blocks can agree by chance, so it never gives less than the weights promise.
    """
    normal = grams.sum(axis=0) + np.diag(spreads**-2.0)
    scale = 1 / np.sqrt(np.diag(normal))
    inverse = (
        scale[:, None] * np.linalg.inv(scale[:, None] * normal * scale + 1e-9 * np.eye(len(scale))) * scale
    )
    value = inverse @ moments.sum(axis=0)
    influence = (moments - grams @ value) @ inverse
    return Estimate(value, np.sqrt(np.maximum(np.square(influence).sum(axis=0), np.diag(inverse))))
