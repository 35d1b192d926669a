"""GAP-TV, the field's reference: accelerated projections, each followed by Chambolle's TV denoising."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.data_step import WORK_ROWS, Feedback, Sensing, by_rows, data_step_row
from subframes.imaging.solvers.kernels import Bands, kernel
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 40

# The field's settings. Its five Chambolle iterations are four dual updates, as the last goes unused.
_TV_WEIGHT = 0.3
_DUAL_UPDATES = 4
_DUAL_STEP = 0.25
_ACCELERATED = Feedback(float32(1), float32(1), float32(1))
# Only keeps pixels that never open from dividing by zero.
_NOISE = 1e-6


class GapTvSolver(Solver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        self._steps = settings.steps or DEFAULT_STEPS
        self.description = f"gap-tv, {self._steps} steps"
        self._mask = by_rows(mask)
        planes, height, _, subframes, width = self._mask.shape
        self._bands = Bands(height, threads)
        self._frames = np.empty((planes, height, subframes, width), float32)
        self._projected = np.empty_like(self._frames[0])

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        planes = zip(self._mask, measurement, ceiling.astype(float32), self._frames, strict=True)
        for mask, measured, limit, result in planes:
            sensing = Sensing(mask, measured, limit, -measured)
            # The two volumes swap roles at each step, and the last step must fill `result`.
            source, target = (self._projected, result) if self._steps % 2 else (result, self._projected)
            np.einsum("hbtw,bhw->htw", mask, measured, out=source)
            for _ in range(self._steps):
                self._bands.run(_project, sensing, _ACCELERATED, source)
                self._bands.run(_denoise, source, target)
                source, target = target, source
        return Estimate(self._frames.swapaxes(1, 2))


@kernel
def _project(first: int, end: int, sensing: Sensing, feedback: Feedback, frames: np.ndarray) -> None:
    variance = np.ones(frames.shape[1:], float32)
    work = np.empty((WORK_ROWS, frames.shape[2]), float32)
    for row in range(first, end):
        data_step_row(sensing, row, feedback, variance, float32(_NOISE), frames[row], work)


@kernel
def _denoise(first: int, end: int, noisy: np.ndarray, out: np.ndarray) -> None:
    """Each dual update runs one row behind the one before it, so that only two rows of each are held."""
    height, subframes, width = noisy.shape
    top, bottom = max(first - _DUAL_UPDATES, 0), min(end + _DUAL_UPDATES, height)
    # By stage and the row's parity. Stage 0 has no dual, and `across` starts with a column of zeros.
    primal = np.empty((_DUAL_UPDATES + 1, 2, width + 1), float32)
    down = np.zeros((_DUAL_UPDATES + 1, 2, width), float32)
    across = np.zeros((_DUAL_UPDATES + 1, 2, width + 1), float32)
    for t in range(subframes):
        for lead in range(top, bottom + _DUAL_UPDATES):
            for stage in range(max(0, lead - bottom), min(_DUAL_UPDATES, lead - top) + 1):
                row = lead - stage
                now, before = row & 1, ~row & 1
                if row < bottom:
                    above = stage if row > top else 0
                    for j in range(width):
                        primal[stage, now, j] = (
                            noisy[row, t, j]
                            + (down[above, before, j] - down[stage, now, j])
                            + (across[stage, now, j] - across[stage, now, j + 1])
                        )
                    primal[stage, now, width] = primal[stage, now, width - 1]
                if stage == _DUAL_UPDATES:
                    if first <= row < end:
                        for j in range(width):
                            out[row, t, j] = primal[stage, now, j]
                elif row > top:
                    below = now if row < bottom else before
                    for j in range(width):
                        dy = primal[stage, below, j] - primal[stage, before, j]
                        dx = primal[stage, before, j + 1] - primal[stage, before, j]
                        length = np.sqrt(dy * dy + dx * dx)
                        shrink = float32(1) / (float32(1) + float32(_DUAL_STEP / _TV_WEIGHT) * length)
                        down[stage + 1, before, j] = shrink * (
                            down[stage, before, j] - float32(_DUAL_STEP) * dy
                        )
                        across[stage + 1, before, j + 1] = shrink * (
                            across[stage, before, j + 1] - float32(_DUAL_STEP) * dx
                        )
