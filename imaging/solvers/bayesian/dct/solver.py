"""The loop of `bayes`: first steps on a fixed grid, and then any further ones along the motion."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian import fitted
from subframes.imaging.solvers.bayesian.base import BayesianSolver
from subframes.imaging.solvers.bayesian.constants import DctConstants, MotionConstants
from subframes.imaging.solvers.bayesian.dct.aligned import AlignedShrinker
from subframes.imaging.solvers.bayesian.dct.paths import PathFinder
from subframes.imaging.solvers.bayesian.dct.prior import Prior
from subframes.imaging.solvers.bayesian.dct.schedule import SceneState
from subframes.imaging.solvers.bayesian.dct.shrinkage import Step
from subframes.imaging.solvers.bayesian.dct.sweep import Evidence, project, sweep
from subframes.imaging.solvers.bayesian.posterior import VarianceAccumulator
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 16
HIGHEST_QUALITY_STEPS = 80

# These share out the time along the motion. A round is one data step and the steps on this many grids.
_GRIDS_PER_ROUND = 2
_ROUNDS_PER_SEARCH = 4
# The result is the mean of the last third of the rounds.
_AVERAGED_SHARE = 3


class BayesSolver(BayesianSolver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        super().__init__(mask, threads)
        # A mask that is blurred, or far from half open, tells less in a step, and gets up to twice as many.
        weakness = max(self._masks[0].blur, abs(1 - 2 * min(float(mask.mean()), 1)))
        default = DEFAULT_STEPS + 4 * round(DEFAULT_STEPS * weakness / 4)
        steps = settings.steps or default
        self._fixed_steps = min(steps, default)
        self._rounds = -((self._fixed_steps - steps) // _GRIDS_PER_ROUND)
        self.description = f"bayes, {steps} steps"
        self.posterior_weights = fitted.MOTION_POSTERIOR if self._rounds else fitted.DCT_POSTERIOR
        self.use(fitted.DCT)
        self.use(fitted.MOTION)
        _, height, subframes, width = self._frames.shape
        self._iterates = np.empty((2, height, subframes, width), float32)
        rows, columns = height // SIDE - 1, width // SIDE - 1
        self._misfits = np.empty((rows + 1, columns + 1), float32)
        self._evidence = Evidence(
            np.empty((rows, subframes, SIDE, SIDE), float32), *np.empty((2, rows, columns), float32)
        )

    def use(self, constants: DctConstants | MotionConstants) -> None:
        """Takes other constants than the shipped ones, as their fit does."""
        if isinstance(constants, MotionConstants):
            self._moving = constants
        else:
            self._fixed = constants
            self._priors = [Prior(plane, constants.spectrum) for plane in self._masks]

    def _solve_plane(
        self, plane: int, sensing: Sensing, frames: np.ndarray, spread: VarianceAccumulator | None
    ) -> None:
        prior = self._priors[plane]
        still, still_misfit = self._masks[plane].still_guess(sensing)
        scene = SceneState(prior, sensing, still_misfit)
        self._iterates[:] = still[:, None]
        frames[:] = self._on_fixed_grid(prior, sensing, scene, spread)
        if self._rounds:
            self._along_motion(prior, sensing, scene, frames, spread)
        self._project(prior, sensing, scene.last_pull(), 0.0, frames, frames)

    def _on_fixed_grid(
        self, prior: Prior, sensing: Sensing, scene: SceneState, spread: VarianceAccumulator | None
    ) -> np.ndarray:
        (now, before), evidence, steps = self._iterates, self._evidence, self._fixed_steps
        for index in range(steps):
            pull, step = scene.step(self._fixed, index / max(steps - 1, 1), index)
            model = (step, prior.tables, self._fixed.shrinkage)
            self._threads.run(sweep, len(evidence.residual), sensing, pull, *model, now, before, evidence)
            now, before = before, now
            scene.learn_activity(evidence)
            if 2 * index <= steps:  # Later the estimate starts to absorb the noise.
                scene.learn_noise(evidence)
            if spread and index >= steps + self._rounds - spread.STEPS:
                spread.add(now, _by_pixel(evidence.variance, step))
        return now

    def _along_motion(
        self,
        prior: Prior,
        sensing: Sensing,
        scene: SceneState,
        frames: np.ndarray,
        spread: VarianceAccumulator | None,
    ) -> None:
        """Improves `frames` in place."""
        constants, evidence, rounds = self._moving, self._evidence, self._rounds
        finder = PathFinder(frames.shape, constants.paths, self._threads)
        shrinker = AlignedShrinker(
            frames.shape, prior.tables, self._fixed.shrinkage, constants.paths, self._threads
        )
        now, before = self._iterates
        now[:] = before[:] = frames
        averaged, frames[:] = max(1, rounds // _AVERAGED_SHARE), 0
        for index in range(rounds):
            # A few rounds could not recover from the schedule's first level, so they start further on.
            progress = 1 - (rounds - 1 - index) / max(rounds - 1, DEFAULT_STEPS)
            grids = range(_GRIDS_PER_ROUND * index, _GRIDS_PER_ROUND * (index + 1))
            pulls, steps = zip(*(scene.step(constants, progress, grid) for grid in grids), strict=True)
            if index % _ROUNDS_PER_SEARCH == 0 or index == 1:
                finder.improve(now, steps[0].level, is_wide=2 * index < rounds)
            self._project(prior, sensing, pulls[0], constants.pace.momentum, now, before)
            for step in steps:
                shrinker.add_grid(step, finder.paths, now, before, self._misfits, evidence)
            shrinker.take_mean(now, before)
            now, before = before, now
            scene.learn_activity(evidence)
            if index >= rounds - averaged:
                frames += now
            if spread and index >= rounds - spread.STEPS:
                spread.add(now, _by_pixel(evidence.variance, steps[-1]))
        frames /= averaged

    def _project(
        self, prior: Prior, sensing: Sensing, pull: DataStepParams, momentum: float, *iterates: np.ndarray
    ) -> None:
        basis, misfits = prior.tables.temporal_basis, self._misfits
        self._threads.run(project, len(misfits), sensing, pull, basis, momentum, *iterates, misfits)


def _by_pixel(by_block: np.ndarray, step: Step) -> np.ndarray:
    margins = (step.top, SIDE - step.top), (step.left, SIDE - step.left)
    return np.pad(by_block.repeat(SIDE, axis=0).repeat(SIDE, axis=1), margins, "edge")
