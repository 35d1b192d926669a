"""Translation-invariant spike-and-slab shrinkage of Haar x DCT coefficients."""

from __future__ import annotations

import numpy as np
from numpy import float32
from scipy.fft import dct, idct
from scipy.ndimage import gaussian_filter, uniform_filter

from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.data_step import (
    PROJECTION,
    WORK_ROWS,
    Feedback,
    Sensing,
    by_rows,
    data_step_row,
)
from subframes.imaging.solvers.settings import SolverSettings


class BayesSolver(Solver):
    has_posterior = True

    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        self._steps = settings.steps or 12
        self.description = f"bayes, {self._steps} steps"
        self._mask = by_rows(dct(mask, axis=2, norm="ortho"))

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        planes = zip(self._mask, measurement, ceiling.astype(float32), strict=True)
        spectra = np.stack([self._plane(Sensing(a, y, top, np.zeros_like(y))) for a, y, top in planes])
        frames = idct(spectra, axis=2, norm="ortho").swapaxes(1, 2)
        return Estimate(frames, 0.005 + 0.5 * np.abs(np.gradient(frames, axis=1)) if posterior else None)

    def _plane(self, sensing: Sensing) -> np.ndarray:
        height, _, count, width = sensing.mask.shape
        frequency = (np.arange(count, dtype=float32)[:, None] + 1) / 2
        weight, noise = np.repeat(frequency**-2, width, axis=1), frequency**-3.6
        weight[0], noise[0] = 0.38, 0.13
        work = np.empty((WORK_ROWS, width), float32)

        def condition(volume: np.ndarray, feedback: Feedback) -> np.ndarray:
            for row in range(height):
                data_step_row(sensing, row, feedback, weight, float32(1e-3), volume[row], work)
            return volume

        now = np.zeros((height, count, width), float32)
        openness = gaussian_filter(sensing.mask[:, :, 0].sum(axis=1), 1)
        now[:, 0] = gaussian_filter(sensing.measured.sum(axis=0), 1) / np.maximum(openness, 1e-3)
        before = now
        for sigma in np.geomspace(1, 0.026, self._steps, dtype=float32):
            noisy = condition(now + 0.7 * (now - before), Feedback(float32(0.6), float32(2), float32(0)))
            before, now = now, _shrink(noisy, sigma**2 * noise / 4)
        return condition(now, PROJECTION)


def _shrink(noisy: np.ndarray, variance: np.ndarray) -> np.ndarray:
    padded = np.pad(noisy, ((1, 1), (0, 0), (1, 1)), "edge") / 4
    p, q, s, t = padded[:-1, :, :-1], padded[:-1, :, 1:], padded[1:, :, :-1], padded[1:, :, 1:]
    mean, dx, dy = p + q + s + t, p - q + s - t, p + q - s - t
    for detail in (dx, dy):
        slab = 20 * uniform_filter(detail**2, (3, 1, 3)).clip(0) / variance
        gain = slab / (1 + slab)
        evidence = np.exp(np.minimum(gain * (detail**2 / (2 * variance) + 0.36 * slab), 30))
        active = evidence / np.sqrt(1 + slab)
        for k in range(noisy.shape[1]):
            odds = active[:, k] * (1e-4 + (2 * active[:, k // 2] if k else 0))
            active[:, k] = odds / (1 + odds)
        detail *= active * gain
    upper = (mean + dx + dy)[1:, :, 1:] + (mean - dx + dy)[1:, :, :-1]
    return np.ascontiguousarray(upper + (mean + dx - dy)[:-1, :, 1:] + (mean - dx - dy)[:-1, :, :-1]) / 4
