"""The variational updates of the spike-and-slab model, given a noisy view of each coefficient.

A coefficient is `z * w`. Its switch z is on with a chance that depends on its parent's, and has a Beta prior.
Its weight w is Gaussian, with a precision that is a product of one gamma variable per level.
"""

from __future__ import annotations

import numpy as np
from numpy import float32
from scipy.special import digamma

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.bayesian.wavelet.tree import Band, bands_of

VAGUE = 1e-6
"""The shape and rate of the paper's gamma priors."""

_COUNT, _ON, _PARENTS_ON, _BOTH_ON, _ENERGY, _VARIANCE = range(6)
_CERTAIN = 20.0
# The paper counts brightness up to 255, and its prior on the noise is vague only on that scale.
_NOISE_UNIT = 255.0**-2


def noise_variance(count: float, squared_error: float) -> float:
    """One over the mean of the noise precision's gamma posterior."""
    return (VAGUE * _NOISE_UNIT + squared_error / 2) / (VAGUE + count / 2)


class VariationalState:
    """With `as_paper`, a level of the 3-D tree shares its parameters. Else each plane's band has its own."""

    def __init__(self, shape: tuple[int, ...], levels: int, as_paper: bool, slab: np.ndarray) -> None:
        """`slab` is `(levels + 1, K)`: the slab variances to start from."""
        self.bands = bands_of(shape, levels, as_paper)
        self._as_paper, self._size = as_paper, float(np.prod(shape))
        self._levels = np.array([band.level for band in self.bands])
        self._same_level = (self._levels[:, None] == self._levels).astype(float)
        self.on = np.zeros(shape, float32)
        """The chance that each coefficient is not zero."""
        self.precision = 1 / slab[self._levels]
        """`(bands, K)`, as are the next."""
        self._log_precision = np.log(self.precision)
        chances = np.where(self._levels[:, None, None] == 1, 0.9, [[0.1, 0.5]]) * np.ones((shape[1], 1))
        self._log_on, self._log_off = np.log(chances), np.log1p(-chances)
        """By whether the parent is on."""
        self._sums = np.zeros((*self.precision.shape, 6))
        self._is_learned = False

    def infer(self, views: np.ndarray, noise: np.ndarray, variances: np.ndarray | None = None) -> np.ndarray:
        """Replaces views of the coefficients, with `noise` by plane, by their posterior means.

        Returns each plane's mean posterior variance.
        """
        gain = 1 / (1 + self.precision * noise)
        odds = self._log_on - self._log_off
        odds[self._levels == 0] = 1e4
        base = odds[..., 0] + (self._log_precision + np.log(gain * noise)) / 2
        terms = np.stack([base, odds[..., 1] - odds[..., 0], gain, gain * noise], axis=-1).astype(float32)
        if self._as_paper and self._is_learned:
            self._hear_children()
        else:
            self.on[:] = 0
        for band, band_terms, sums in zip(self.bands, terms, self._sums, strict=True):
            _infer_band(band, band_terms, views, self.on, variances, sums)
        return self._sums[..., _VARIANCE].sum(axis=0) * (len(noise) / self._size)

    def learn(self) -> None:
        """Updates the slabs' precisions and the tree's probabilities from the last `infer`."""
        sums = self._sums
        if self._as_paper:
            sums = np.broadcast_to((self._same_level @ sums.sum(axis=1))[:, None], sums.shape)
        count, on, parents_on, both_on, energy, _ = np.moveaxis(sums, -1, 0)
        # Each gamma variable enters all levels from its own on. Their coupled updates meet at this point.
        self.precision = (on + 2 * VAGUE) / (energy + 2 * VAGUE)
        self._log_precision = np.log(self.precision)
        ons = np.stack([on - both_on, both_on], axis=-1)
        offs = np.stack([count - parents_on, parents_on], axis=-1) - ons
        prior_on, prior_off = np.ones((2, *ons.shape))
        if self._as_paper:
            shapes = VAGUE + np.cumsum(np.bincount(self._levels, self._sums[..., _ON].sum(axis=1))[::-1]) / 2
            self._log_precision += np.cumsum((digamma(shapes) - np.log(shapes))[::-1])[self._levels, None]
            chances = np.where(self._levels[:, None, None] == 1, 0.9, [[1 / self._size, 0.5]])
            prior_on, prior_off = chances * count[..., None], (1 - chances) * count[..., None]
        ons, offs = ons.clip(0) + prior_on, offs.clip(0) + prior_off
        self._log_on, self._log_off = (digamma(part) - digamma(ons + offs) for part in (ons, offs))
        self._is_learned = True

    def _hear_children(self) -> None:
        """Replaces each chance by the log odds that the coefficient's children add to it."""
        height, count, width = self.on.shape
        messages = np.zeros((height, count + count % 2, width), float32)
        for band, log_on, log_off in zip(self.bands, self._log_on[:, 0], self._log_off[:, 0], strict=True):
            if band.level > 1:
                on = self.on[band.box]
                messages[band.box] = on * float(np.diff(log_on)[0]) + (1 - on) * float(np.diff(log_off)[0])
        messages = messages[::2] + messages[1::2]
        messages = messages[:, ::2] + messages[:, 1::2]
        self.on[:] = 0
        self.on[: height // 2, : (count + 1) // 2, : width // 2] = messages[..., ::2] + messages[..., 1::2]


@kernel
def _infer_band(
    band: Band,
    terms: np.ndarray,
    views: np.ndarray,
    on: np.ndarray,
    variances: np.ndarray | None,
    sums: np.ndarray,
) -> None:
    """`on` comes in as further log odds, and goes out as chances."""
    parents, spare = np.zeros(band.right - band.left, float32), np.empty(band.right - band.left, float32)
    sums[:] = 0
    for i in range(band.top, band.bottom):
        for k in range(band.first, band.end):
            if band.level > 1:
                above = on[i // 2, k >> band.time_shift, band.left // 2 :]
                for j in range(len(parents) // 2):
                    parents[2 * j] = parents[2 * j + 1] = above[j]
            columns = slice(band.left, band.right)
            variance = spare if variances is None else variances[i, k, columns]
            _infer_row(terms[k], views[i, k, columns], on[i, k, columns], parents, variance, sums[k])


@subroutine
def _infer_row(
    terms: np.ndarray,
    views: np.ndarray,
    on: np.ndarray,
    parents: np.ndarray,
    variance: np.ndarray,
    sums: np.ndarray,
) -> None:
    base, by_parent, gain, slab_variance = terms[0], terms[1], terms[2], terms[3]
    evidence = float32(0.5) / slab_variance
    total_on = parents_on = both_on = energy = total_variance = float32(0)
    for j in range(len(views)):
        weight = gain * views[j]
        chance = _sigmoid(on[j] + base + by_parent * parents[j] + evidence * weight * weight)
        on[j], views[j] = chance, chance * weight
        variance[j] = chance * (slab_variance + (float32(1) - chance) * weight * weight)
        total_on += chance
        parents_on += parents[j]
        both_on += chance * parents[j]
        energy += chance * (slab_variance + weight * weight)
        total_variance += variance[j]
    sums[_COUNT] += len(views)
    sums[_ON] += total_on
    sums[_PARENTS_ON] += parents_on
    sums[_BOTH_ON] += both_on
    sums[_ENERGY] += energy
    sums[_VARIANCE] += total_variance


@subroutine
def _sigmoid(log_odds: float32) -> float32:
    """The library's exp would keep the loop from vectorising."""
    x = min(max(log_odds, float32(-_CERTAIN)), float32(_CERTAIN)) * float32(-1 / 64)
    power = float32(1) + x * (float32(1) + x * (float32(1 / 2) + x * float32(1 / 6)))
    for _ in range(6):
        power *= power
    return float32(1) / (float32(1) + power)
