"""The loop of `bayes`: what it infers from the whole frame between one sweep and the next."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian.base import BayesianSolver
from subframes.imaging.solvers.bayesian.dct import constants as fitted
from subframes.imaging.solvers.bayesian.dct.prior import Prior
from subframes.imaging.solvers.bayesian.dct.sweep import Evidence, Step, final_projection, sweep
from subframes.imaging.solvers.bayesian.posterior import VarianceAccumulator, VarianceWeights
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 16

# Each shift of the grid lies far from the last few, and 64 steps visit all of them.
_SHIFTS = (0, 4, 2, 6, 1, 5, 3, 7)
_SIDEWAYS = (0, 4, 6, 2, 3, 7, 1, 5)
# The result is the mean of the last ninth of the steps, and so of as many grids.
_AVERAGED_SHARE = 9
# The calmest tenth of the blocks show the sensor's noise, with some error of the estimate on top.
_CALM_SHARE = 10
_NOISE_OF_CALM_MISFIT = 0.4
_USUAL_STILL_MISFIT = 0.015**2
_LEAST_CONTRAST = 1e-4
_USUAL_ACTIVITY = 0.1
_LEAST_NOISE = 1e-4


class BayesSolver(BayesianSolver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        super().__init__(mask, threads)
        self._steps = settings.steps or round(
            DEFAULT_STEPS * (1 + fitted.STEPS_BY_MASK_BLUR * self._masks[0].blur)
        )
        self.description = f"bayes, {self._steps} steps"
        self.calibration = VarianceWeights(0.008, 12.8 * (self._steps / DEFAULT_STEPS) ** 0.4, 0.155, 1.4)
        self._priors = [Prior(plane) for plane in self._masks]
        _, height, subframes, width = self._frames.shape
        self._iterates = np.empty((2, height, subframes, width), float32)
        rows, columns = height // SIDE - 1, width // SIDE - 1
        self._evidence = Evidence(
            np.empty((rows, subframes, SIDE, SIDE), float32), *np.empty((2, rows, columns), float32)
        )

    def _solve_plane(
        self, plane: int, sensing: Sensing, frames: np.ndarray, spread: VarianceAccumulator | None
    ) -> None:
        mask, prior = self._masks[plane], self._priors[plane]
        # A short run overshoots to get far. A long one would start to oscillate, so it does not.
        overshoot = min(1, DEFAULT_STEPS / self._steps) ** 2
        gain = prior.gain * (1 + fitted.GAIN_BY_OVERSHOOT * overshoot)
        still, still_misfit = mask.still_guess(sensing)
        contrast = max(still_misfit / _USUAL_STILL_MISFIT, _LEAST_CONTRAST)
        last_level = (
            fitted.LAST_LEVEL
            * (1 + fitted.LAST_LEVEL_BY_OVERSHOOT * overshoot)
            * contrast**fitted.LAST_LEVEL_BY_CONTRAST
        )
        motion_unit = fitted.LEAST_MOTION * fitted.MOTION_UNIT * contrast**fitted.MOTION_UNIT_BY_CONTRAST
        shows_noise = _shows_noise(sensing)
        self._iterates[:] = still[:, None]
        now, before = self._iterates
        evidence, averaged = self._evidence, max(1, self._steps // _AVERAGED_SHARE)
        noise, activity = 0.0, np.full_like(prior.coefficients, _USUAL_ACTIVITY)
        frames[:] = 0
        for index in range(self._steps):
            progress = index / max(self._steps - 1, 1)
            level = fitted.FIRST_LEVEL ** (1 - progress) * last_level**progress
            step_noise = _LEAST_NOISE + fitted.STEP_NOISE_WEIGHT * noise / level
            pull = DataStepParams(prior.variance, step_noise, fitted.MEMORY, of_memory=gain, of_misfit=0.0)
            step = Step(
                top=_SHIFTS[index % SIDE],
                left=(_SIDEWAYS[index % SIDE] + _SHIFTS[index // SIDE % SIDE]) % SIDE,
                momentum=fitted.MOMENTUM,
                level=level + fitted.SENSOR_NOISE_WEIGHT * noise,
                bright_level=fitted.BRIGHT_NOISE_WEIGHT * noise,
                frame_level=fitted.FRAME_NOISE_GROWTH**progress,
                motion_unit=motion_unit,
                prior=prior.coefficients * np.sqrt((activity + fitted.LEAST_ACTIVITY) / _USUAL_ACTIVITY),
            )
            model = (step, prior.tables, fitted.SHRINKAGE)
            self._threads.run(sweep, len(evidence.residual), sensing, pull, *model, now, before, evidence)
            now, before = before, now
            activity = evidence.activity.sum(axis=0) / float32(evidence.residual.size)
            if 2 * index <= self._steps:  # Later the estimate starts to absorb the noise.
                noise = _sensor_noise(evidence.residual[shows_noise])
            if index >= self._steps - averaged:
                frames += now
            if spread and index >= self._steps - spread.STEPS:
                by_pixel = evidence.variance.repeat(SIDE, axis=0).repeat(SIDE, axis=1)
                margins = (step.top, SIDE - step.top), (step.left, SIDE - step.left)
                spread.add(now, np.pad(by_pixel, margins, "edge"))
        frames /= averaged
        pull = DataStepParams(
            prior.variance,
            _LEAST_NOISE + fitted.FINAL_NOISE_WEIGHT * noise / (contrast * _USUAL_STILL_MISFIT),
        )
        self._threads.run(
            final_projection, len(frames) // SIDE, sensing, pull, prior.tables.temporal_basis, frames
        )


def _shows_noise(sensing: Sensing) -> np.ndarray:
    """For each block, wherever the grid starts: whether it is not mostly clipped, at black or at white."""
    measured = sensing.measured[::2, :, ::2]
    is_free = ((measured != 0) & (measured < sensing.ceiling[:, None])).mean(axis=1, dtype=float32)
    cells = is_free.reshape(len(is_free) // 4, 4, -1, 4).mean(axis=1).mean(axis=2) > 0.5
    return cells[:-1, :-1] & cells[1:, :-1] & cells[:-1, 1:] & cells[1:, 1:]


def _sensor_noise(misfits: np.ndarray) -> float:
    if not misfits.size:
        return 0.0
    rank = misfits.size // _CALM_SHARE
    return _NOISE_OF_CALM_MISFIT * float(np.partition(misfits, rank)[rank])
