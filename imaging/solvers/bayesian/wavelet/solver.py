"""The loop of `bayes-wavelet`.

The paper updates one coefficient at a time, each from the misfit that the others leave. Damped message
passing gives all of them such a view at once, from one data step and one transform.
"""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian import fitted
from subframes.imaging.solvers.bayesian.base import BayesianSolver
from subframes.imaging.solvers.bayesian.constants import WaveletConstants
from subframes.imaging.solvers.bayesian.posterior import VarianceAccumulator
from subframes.imaging.solvers.bayesian.spectral_mask import temporal_basis
from subframes.imaging.solvers.bayesian.wavelet.transform import Wavelet
from subframes.imaging.solvers.bayesian.wavelet.variational import VariationalState, noise_variance
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, data_step
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 20
LEVELS = 4

_STEPS_BEFORE_LEARNING = 3
# The result is the mean of the last fifth of the steps, and so of as many grids.
_AVERAGED_SHARE = 5
_LEAST_VARIANCE = 1e-9
_MOST_SHORTENINGS = 8
# The misfit does not show what the mask hides, so the frames are also clipped now and then: at black, and at
# the brightest that the measurement allows or twice white.
_STEPS_PER_CLIP, _LEAST_TOP = 4, 2.0
# A pixel that hardly opens would have its noise amplified without limit.
_LEAST_DAMPING = 0.01


class BayesWaveletSolver(BayesianSolver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        super().__init__(mask, threads)
        self._steps = settings.steps or DEFAULT_STEPS
        self._as_paper = settings.priors == "paper"
        self.description = f"bayes-wavelet, {self._steps} steps" + ", the paper's priors" * self._as_paper
        self.posterior_weights = fitted.PAPER_POSTERIOR if self._as_paper else fitted.WAVELET_POSTERIOR
        self._wavelet = Wavelet(LEVELS, self._threads)
        self._to_frames = temporal_basis(mask.shape[2]).T
        self.use(fitted.WAVELET)

    def use(self, constants: WaveletConstants) -> None:
        """Takes other constants than the shipped ones, as their fit does."""
        self._constants, frequency = constants, 1.0 + np.arange(len(self._to_frames))
        self._first_variance = constants.first_variance * frequency**constants.first_variance_by_frequency
        coarseness = 8.0 ** np.arange(LEVELS, -1, -1)[:, None]
        self._first_slab = constants.first_slab * coarseness * frequency**constants.first_slab_by_frequency
        self._first_slab[0, 0] = 4.0**LEVELS  # A white scene's scaling coefficient, squared.

    def _solve_plane(
        self, plane: int, sensing: Sensing, frames: np.ndarray, spread: VarianceAccumulator | None
    ) -> None:
        mask, constants = self._masks[plane], self._constants
        power, view_gain = mask.power, np.exp(constants.view_gain_by_blur * mask.blur)
        spectra, total = np.zeros_like(frames), np.zeros_like(frames)
        spectra[:, 0] = mask.still_guess(sensing)[0]
        damped, views = spectra.copy(), np.empty_like(frames)
        variances = np.empty_like(frames) if spread else None
        variance, noise = self._first_variance, constants.first_noise
        beliefs = VariationalState(frames.shape, LEVELS, self._as_paper, self._first_slab)
        averaged = max(1, round(self._steps / _AVERAGED_SHARE))
        top = max(_LEAST_TOP, float(sensing.measured.max()) / mask.peak)
        guard = _MisfitGuard(mask.codes, sensing, spectra, 1 + constants.tolerated_rise)
        for index in range(self._steps):
            expected_misfit = float(variance @ power) + noise
            precision = mask.buckets * power / expected_misfit
            keep = constants.memory * (1 - constants.gain * noise / expected_misfit)
            earlier = spectra
            views[:] = spectra
            damping = noise + constants.dark_pixel_damping * expected_misfit
            self._data_step(
                sensing, DataStepParams(variance.astype(float32), damping, keep, constants.gain, 0.0), views
            )
            energy = float(np.vdot(sensing.memory, sensing.memory))
            views -= spectra
            views *= (view_gain / (precision * variance)).astype(float32)[:, None]
            seen = np.einsum("hkw,hkw->k", views[::2], views[::2]) / views[::2, 0].size
            damped *= float32(1 / constants.mean_damping - 1)
            damped += spectra
            damped *= float32(constants.mean_damping)
            views += damped

            # One grid leaves its pattern in the frames, so it moves with each step.
            shift = np.array((0, 0) if self._as_paper else (7 * index, 5 * index + index // 2)) % 2**LEVELS
            spectra = np.roll(views, shift, (0, 2))
            self._wavelet.forward(spectra)
            left = beliefs.infer(
                spectra,
                constants.predicted_view_noise / precision + constants.seen_view_noise * seen,
                variances,
            )
            self._wavelet.inverse(spectra)
            spectra = np.roll(spectra, -shift, (0, 2))
            if index % _STEPS_PER_CLIP == _STEPS_PER_CLIP - 1:
                np.clip(np.matmul(self._to_frames, spectra, out=frames), 0, top, out=frames)
                np.matmul(self._to_frames.T / float32(mask.subframes), frames, out=spectra)
            if (pace := guard.pace(spectra, min(1, DEFAULT_STEPS / self._steps))) < 1:
                spectra = earlier + float32(pace) * (spectra - earlier)

            variance = variance + pace * constants.variance_damping * (
                constants.variance_share * left - variance
            )
            variance = np.maximum(
                variance, max(_LEAST_VARIANCE, constants.least_variance_share * variance.mean())
            )
            if index >= _STEPS_BEFORE_LEARNING:
                beliefs.learn()
                # Only this share of the misfit is noise, and as many measurements bear on it.
                share = noise / expected_misfit
                error = constants.noise_share * (share * constants.gain) ** 2 * energy
                noise = noise_variance(share * sensing.memory.size, error)
                noise = min(max(noise, _LEAST_VARIANCE), expected_misfit)
            if index >= self._steps - averaged:
                total += spectra
            if spread and variances is not None and index >= self._steps - spread.STEPS:
                spread.add(self._to_frames @ spectra, np.roll(_in_pixels(variances), -shift, (0, 1)))
        total /= averaged
        damping = noise + _LEAST_DAMPING * float(variance @ power)
        self._data_step(sensing, DataStepParams(variance.astype(float32), damping), total)
        np.matmul(self._to_frames, total, out=frames)

    def _data_step(self, sensing: Sensing, pull: DataStepParams, spectra: np.ndarray) -> None:
        self._threads.run(data_step, len(spectra) // SIDE, sensing, pull, spectra)


class _MisfitGuard:
    """Shortens steps, so that the misfit never passes a fixed multiple of the least so far.

    Message passing assumes that neighbouring pixels have independent codes. Through a blurred mask, or on a
    dense texture, it would overshoot by more with each step.
    """

    def __init__(self, codes: np.ndarray, sensing: Sensing, spectra: np.ndarray, tolerance: float) -> None:
        self._codes, self._measured, self._tolerance = codes, sensing.measured, tolerance
        self._floor = np.where(sensing.measured < sensing.ceiling[:, None], float32(-np.inf), float32(0))
        self._misfit = self._misfit_of(spectra)
        self._least = self._energy(self._misfit)

    def pace(self, spectra: np.ndarray, pace: float) -> float:
        """Returns the share to take of the step to `spectra`, which is at most `pace`, and takes it."""
        change = self._misfit_of(spectra) - self._misfit
        for _ in range(_MOST_SHORTENINGS):
            if (
                energy := self._energy(misfit := self._misfit + float32(pace) * change)
            ) <= self._tolerance * self._least:
                self._misfit, self._least = misfit, min(self._least, energy)
                return pace
            pace /= 2
        return 0.0

    def _misfit_of(self, spectra: np.ndarray) -> np.ndarray:
        return self._measured - np.einsum("hbkw,hkw->hbw", self._codes, spectra)

    def _energy(self, misfit: np.ndarray) -> float:
        counted = np.maximum(misfit, self._floor)
        return float(np.vdot(counted, counted))


def _in_pixels(variances: np.ndarray) -> np.ndarray:
    """Shares each coefficient's variance among the pixels under it."""
    summed = variances.sum(axis=1)
    height, width = (length >> LEVELS for length in summed.shape)
    for _ in range(LEVELS):
        quarters = summed[: 2 * height, : 2 * width].reshape(2, height, 2, width)
        summed[: 2 * height, : 2 * width] = quarters.mean(axis=(0, 2)).repeat(2, axis=0).repeat(2, axis=1)
        height, width = 2 * height, 2 * width
    return summed
