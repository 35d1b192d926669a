"""GAP-TV, the field's reference: accelerated projections, each followed by Chambolle's TV denoising."""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.jit import Threads, kernel
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.kernels.blocks import AREA, SIDE, get, put, root
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, data_step
from subframes.imaging.solvers.kernels.volumes import (
    LINE,
    MARGIN,
    aligned_zeros,
    copy_row,
    planes_of,
    volume_of,
)
from subframes.imaging.solvers.settings import SolverSettings

DEFAULT_STEPS = 40

# The field's settings. Its five Chambolle iterations are four dual updates, as the last goes unused.
_TV_WEIGHT = 0.3
_DUAL_UPDATES = 4
_DUAL_STEP = 0.25
# A pixel with less than this share of the mean energy is left out, or its noise would be amplified for ever.
_HARDLY_OPEN = 0.01
# The field's start grows with the light. Past this many half-open subframes, 40 steps could not undo it.
_USUAL_LENGTH = 8


class GapTvSolver(Solver):
    def __init__(self, mask: np.ndarray, settings: SolverSettings, threads: int) -> None:
        self._steps = settings.steps or DEFAULT_STEPS
        self.description = f"gap-tv, {self._steps} steps"
        self._threads = Threads(threads)
        energy = max(mask.shape[2] * float(np.vdot(mask, mask)) / mask.size, 1e-12)
        self._least_energy = _HARDLY_OPEN * energy
        self.set_mask(mask)
        height, _, width = self._masks[0].shape
        self._frames = np.zeros((len(mask), height, mask.shape[2], width), float32)
        self._start = float32(min(1, _USUAL_LENGTH * max(1 / mask.shape[2], 0.5 / energy)))
        self._pull = DataStepParams(
            np.ones(mask.shape[2], float32), self._least_energy, keep=1.0, of_memory=1.0
        )

    def set_mask(self, mask: np.ndarray) -> None:
        is_open = np.einsum("pbthw,pbthw->pbhw", mask, mask) >= self._least_energy
        self._masks = [volume_of(plane) for plane in mask * is_open[:, :, None]]

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        size = measurement.shape[-2:]
        planes = zip(self._masks, measurement, ceiling.astype(float32), self._frames, strict=True)
        for mask, plane, limit, frames in planes:
            measured = volume_of(plane)
            sensing = Sensing(mask, measured, limit, -measured)
            by_bucket = mask.reshape(len(mask), len(limit), *frames.shape[1:])
            np.einsum("hbtw,hbw->htw", by_bucket, self._start * measured, out=frames)
            for _ in range(self._steps):
                self._threads.run(data_step, len(frames) // SIDE, sensing, self._pull, frames)
                self._threads.run(_denoise, frames.shape[1], frames, *size, least=1)
        return Estimate(planes_of(self._frames, size))


@kernel
def _denoise(first: int, end: int, frames: np.ndarray, height: int, width: int) -> None:
    """In place. Each dual update runs a row behind the one before it, so only two rows of each are held."""
    # By stage and the row's parity. Stage 0 has no dual, and `across` starts with a line of zeros.
    # Rows go in spans of a block's length, so what lies past their end is computed too, and ignored.
    shape = (_DUAL_UPDATES + 1, 2, (width // AREA + 2) * AREA)
    primal, down, across = aligned_zeros(shape), aligned_zeros(shape), aligned_zeros(shape)
    for t in range(first, end):
        for lead in range(height + _DUAL_UPDATES):
            for stage in range(max(0, lead - height), min(_DUAL_UPDATES, lead) + 1):
                row = lead - stage
                now, before = row & 1, ~row & 1
                if row < height:
                    above = stage if row > 0 else 0
                    for j in range(0, width, AREA):
                        value = get(frames, (MARGIN + row, t, MARGIN + j))
                        value += get(down, (above, before, j)) - get(down, (stage, now, j))
                        value += get(across, (stage, now, LINE + j - 1)) - get(across, (stage, now, LINE + j))
                        put(primal, (stage, now, j), value)
                    primal[stage, now, width] = primal[stage, now, width - 1]
                if stage == _DUAL_UPDATES:
                    copy_row(primal[stage, now], frames[MARGIN + row, t, MARGIN : MARGIN + width])
                elif row > 0:
                    below = now if row < height else before
                    for j in range(0, width, AREA):
                        here = get(primal, (stage, before, j))
                        dy = get(primal, (stage, below, j)) - here
                        dx = get(primal, (stage, before, j + 1)) - here
                        shrink = 1 / (1 + _DUAL_STEP / _TV_WEIGHT * root(dy * dy + dx * dx))
                        dy = get(down, (stage, before, j)) - _DUAL_STEP * dy
                        dx = get(across, (stage, before, LINE + j)) - _DUAL_STEP * dx
                        put(down, (stage + 1, before, j), shrink * dy)
                        put(across, (stage + 1, before, LINE + j), shrink * dx)
