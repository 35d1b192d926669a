"""What `bayes` infers from the whole frame between one step and the next, and the parameters that follow."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian.constants import DctConstants, MotionConstants
from subframes.imaging.solvers.bayesian.dct.prior import Prior
from subframes.imaging.solvers.bayesian.dct.shrinkage import Step
from subframes.imaging.solvers.bayesian.dct.sweep import Evidence
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing

# Each shift of the grid lies far from the last few, and 64 steps visit all of them.
_SHIFTS = (0, 4, 2, 6, 1, 5, 3, 7)
_SIDEWAYS = (0, 4, 6, 2, 3, 7, 1, 5)
# The calmest tenth of the blocks show the sensor's noise.
_CALM_SHARE = 10
# Units, which the fitted constants absorb.
_USUAL_STILL_MISFIT = 0.005
_USUAL_ACTIVITY = 0.1
# These only keep quotients finite.
_LEAST_CONTRAST = 1e-4
_LEAST_DAMPING = 0.01


class SceneState:
    """What has been inferred of the whole frame so far."""

    def __init__(self, prior: Prior, sensing: Sensing, still_misfit: float) -> None:
        self._prior, self._shows_noise = prior, _shows_noise(sensing)
        self.contrast = max(still_misfit / prior.misfit_unit / _USUAL_STILL_MISFIT, _LEAST_CONTRAST)
        """How badly a blurred still image fits the measurement, where 1 is usual."""
        self.activity = np.full_like(prior.coefficients, _USUAL_ACTIVITY)
        """`(K, 8, 8)`: the mean gain of each coefficient."""
        self.noise = 0.0
        """The sensor's noise, as a variance of the subframes."""

    def learn_activity(self, evidence: Evidence) -> None:
        self.activity = evidence.activity.sum(axis=0) / float32(evidence.residual.size)

    def learn_noise(self, evidence: Evidence) -> None:
        if (misfits := evidence.residual[self._shows_noise]).size:
            rank = misfits.size // _CALM_SHARE
            self.noise = float(np.partition(misfits, rank)[rank]) / self._prior.misfit_unit

    def last_pull(self) -> DataStepParams:
        """Returns the parameters of the projection onto the data that ends a solve."""
        damping = self._prior.laws.final_damping * self.noise / (self.contrast * _USUAL_STILL_MISFIT)
        return DataStepParams(self._prior.variance, _LEAST_DAMPING + damping)

    def step(
        self, constants: DctConstants | MotionConstants, progress: float, grid: int
    ) -> tuple[DataStepParams, Step]:
        """Returns the parameters at some point of the schedule, where `progress` runs from 0 to 1."""
        pace, schedule, prior, laws = constants.pace, constants.schedule, self._prior, self._prior.laws
        first = schedule.first * self.contrast**schedule.first_by_contrast
        level = (
            first ** (1 - progress) * (schedule.last * self.contrast**schedule.last_by_contrast) ** progress
        )
        damping = _LEAST_DAMPING + pace.damping * self.noise / level
        return DataStepParams(prior.variance, damping, pace.memory, pace.stable_gain(), 0.0), Step(
            top=_SHIFTS[grid % SIDE],
            left=(_SIDEWAYS[grid % SIDE] + _SHIFTS[grid // SIDE % SIDE]) % SIDE,
            momentum=pace.momentum,
            level=level + schedule.sensor_weight * self.noise,
            bright_level=schedule.bright_weight * self.noise,
            misfit_level=schedule.misfit_weight / prior.misfit_unit,
            frame_level=schedule.frame_growth**progress,
            motion_unit=laws.motion_unit * self.contrast**laws.motion_unit_by_contrast,
            prior=prior.coefficients * np.sqrt((self.activity + laws.least_activity) / _USUAL_ACTIVITY),
        )


def _shows_noise(sensing: Sensing) -> np.ndarray:
    """Returns for each block, wherever the grid starts, whether it is open and mostly not clipped."""
    measured = sensing.measured[::2, :, ::2]
    is_closed = sensing.mask[::2, :1, ::2] == 0
    is_free = (((measured != 0) | is_closed) & (measured < sensing.ceiling[:, None])).mean(
        axis=1, dtype=float32
    )
    cells = is_free.reshape(len(is_free) // 4, 4, -1, 4).mean(axis=1).mean(axis=2) > 0.5
    is_live = ~is_closed.reshape(len(cells), 4, -1, 4).all(axis=1).all(axis=2)
    cells &= is_live
    return cells[:-1, :-1] & cells[1:, :-1] & cells[:-1, 1:] & cells[1:, 1:]
