"""The loop of `bayes-wavelet`.

The paper updates one coefficient at a time, each from the misfit that the others leave. Damped message
passing gives all of them such a view at once, from one data step and one transform.
"""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian.base import BayesianSolver
from subframes.imaging.solvers.bayesian.posterior import VarianceAccumulator, VarianceWeights
from subframes.imaging.solvers.bayesian.spectral_mask import temporal_basis
from subframes.imaging.solvers.bayesian.wavelet.transform import Wavelet
from subframes.imaging.solvers.bayesian.wavelet.variational import VariationalState, noise_variance
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, data_step
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 20
LEVELS = 4

# Fitted by a random search on crops of training clips.
_GAIN, _MEMORY = 0.47, 0.8
_DARK_PIXEL_DAMPING = 0.15
_MEAN_DAMPING, _VARIANCE_DAMPING = 0.78, 0.55
_VARIANCE_SHARE = 0.68
_PREDICTED_VIEW_NOISE, _SEEN_VIEW_NOISE = 1.28, 0.16
_NOISE_SHARE = 0.28
_FIRST_VARIANCE, _FIRST_VARIANCE_BY_FREQUENCY = 3.6e-3, -1.55
_FIRST_SLAB, _FIRST_SLAB_BY_FREQUENCY = 3.3e-3, -0.66
_FIRST_NOISE = 1.1e-6
_STEPS_BEFORE_LEARNING = 3
_AVERAGED_SHARE = 5
# Message passing assumes an even texture, and can oscillate where it is dense. Short steps stop that.
_STEPS_AT_FULL_PACE, _TOLERATED_RISE, _BRAKE = 40, 1.05, 0.6
# Left alone, the variances of frequencies that carry little shrink for ever, and these then stop moving.
_LEAST_VARIANCE, _LEAST_VARIANCE_SHARE = 1e-9, 0.02
_CALIBRATION = VarianceWeights(0.1, 6.3, 0.28, 1.1)
_PAPER_CALIBRATION = VarianceWeights(0.4, 1.0, 1.9, 0.67)


class BayesWaveletSolver(BayesianSolver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        super().__init__(mask, threads)
        self._steps = settings.steps or DEFAULT_STEPS
        self._as_paper = settings.priors == "paper"
        self.description = f"bayes-wavelet, {self._steps} steps" + ", the paper's priors" * self._as_paper
        self.calibration = _PAPER_CALIBRATION if self._as_paper else _CALIBRATION
        self._wavelet = Wavelet(LEVELS, self._threads)
        self._to_frames = temporal_basis(mask.shape[2]).T
        frequency = 1.0 + np.arange(mask.shape[2])
        self._first_variance = _FIRST_VARIANCE * frequency**_FIRST_VARIANCE_BY_FREQUENCY
        coarseness = 8.0 ** np.arange(LEVELS, -1, -1)[:, None]
        self._first_slab = _FIRST_SLAB * coarseness * frequency**_FIRST_SLAB_BY_FREQUENCY
        self._first_slab[0, 0] = 4.0**LEVELS  # A white scene's scaling coefficient, squared.

    def _solve_plane(
        self, plane: int, sensing: Sensing, frames: np.ndarray, spread: VarianceAccumulator | None
    ) -> None:
        mask = self._masks[plane]
        power = np.maximum(mask.power, 1e-6)
        spectra, total = np.zeros_like(frames), np.zeros_like(frames)
        spectra[:, 0] = mask.still_guess(sensing)[0]
        damped, views = spectra.copy(), np.empty_like(frames)
        variances = np.empty_like(frames) if spread else None
        variance, noise = self._first_variance, _FIRST_NOISE
        beliefs = VariationalState(frames.shape, LEVELS, self._as_paper, self._first_slab)
        averaged = max(1, round(self._steps / _AVERAGED_SHARE))
        pace, energy = min(1, _STEPS_AT_FULL_PACE / self._steps), np.inf
        for index in range(self._steps):
            expected_misfit = float(variance @ power) + noise
            precision = mask.buckets * power / expected_misfit
            keep = _MEMORY * (1 - _GAIN * noise / expected_misfit)
            earlier = spectra
            views[:] = spectra
            damping = noise + _DARK_PIXEL_DAMPING * expected_misfit
            self._data_step(
                sensing, DataStepParams(variance.astype(float32), damping, keep, _GAIN, 0.0), views
            )
            energy, earlier_energy = float(np.vdot(sensing.memory, sensing.memory)), energy
            if index >= _STEPS_BEFORE_LEARNING and energy > _TOLERATED_RISE * earlier_energy:
                pace *= _BRAKE
            views -= spectra
            views *= (1 / (precision * variance)).astype(float32)[:, None]
            seen = np.einsum("hkw,hkw->k", views[::2], views[::2]) / views[::2, 0].size
            damped *= float32(1 / _MEAN_DAMPING - 1)
            damped += spectra
            damped *= float32(_MEAN_DAMPING)
            views += damped

            # One grid leaves its pattern in the frames, so it moves with each step.
            shift = np.array((0, 0) if self._as_paper else (7 * index, 5 * index + index // 2)) % 2**LEVELS
            spectra = np.roll(views, shift, (0, 2))
            self._wavelet.forward(spectra)
            left = beliefs.infer(
                spectra, _PREDICTED_VIEW_NOISE / precision + _SEEN_VIEW_NOISE * seen, variances
            )
            self._wavelet.inverse(spectra)
            spectra = np.roll(spectra, -shift, (0, 2))
            if pace < 1:
                spectra = earlier + float32(pace) * (spectra - earlier)

            variance = variance + pace * _VARIANCE_DAMPING * (_VARIANCE_SHARE * left - variance)
            variance = np.maximum(variance, max(_LEAST_VARIANCE, _LEAST_VARIANCE_SHARE * variance.mean()))
            if index >= _STEPS_BEFORE_LEARNING:
                beliefs.learn()
                # Only this share of the misfit is noise, and as many measurements bear on it.
                share = noise / expected_misfit
                error = _NOISE_SHARE * (share * _GAIN) ** 2 * energy
                noise = noise_variance(share * sensing.memory.size, error)
                noise = min(max(noise, _LEAST_VARIANCE), expected_misfit)
            if index >= self._steps - averaged:
                total += spectra
            if spread and variances is not None and index >= self._steps - spread.STEPS:
                spread.add(self._to_frames @ spectra, np.roll(_in_pixels(variances), -shift, (0, 1)))
        total /= averaged
        self._data_step(sensing, DataStepParams(variance.astype(float32), noise), total)
        np.matmul(self._to_frames, total, out=frames)

    def _data_step(self, sensing: Sensing, pull: DataStepParams, spectra: np.ndarray) -> None:
        self._threads.run(data_step, len(spectra) // SIDE, sensing, pull, spectra)


def _in_pixels(variances: np.ndarray) -> np.ndarray:
    """Shares each coefficient's variance among the pixels under it."""
    summed = variances.sum(axis=1)
    height, width = (length >> LEVELS for length in summed.shape)
    for _ in range(LEVELS):
        quarters = summed[: 2 * height, : 2 * width].reshape(2, height, 2, width)
        summed[: 2 * height, : 2 * width] = quarters.mean(axis=(0, 2)).repeat(2, axis=0).repeat(2, axis=1)
        height, width = 2 * height, 2 * width
    return summed
