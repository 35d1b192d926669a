"""Solves a small window of two exposures, to see at which end of the mask's travel they join.

This costs as much as twenty of the cheap tests, and errs on other scenes than they do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.sample import BLOCK, Sampler, patterns_of
from subframes.imaging.tracking.state import Pose
from subframes.imaging.tracking.warp import resampled

if TYPE_CHECKING:
    from subframes.imaging.solvers.base import Solver

_SIDE, _MOST_KNOTS = 48, 8
# After this blur, in pixels, a difference still grows with the distance once an object has left its place.
_BLUR = 5


class Jumps(NamedTuple):
    """The log of the squared change from one exposure to the next, over that between two subframes."""

    present: float
    turned: float


class WindowSolver:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._side = sampler, min(_SIDE, BLOCK * min(sampler.grid))
        self._solver: Solver | None = None

    def warm_up(self) -> None:
        """Loads the solver now, which a live graph has no time for later."""
        camera = self._sampler.camera
        blank = np.ones((4 if camera.bayer else 1, 1, self._side, self._side), float32)
        self._solve([blank], np.zeros(2, int), Pose(), 0)

    def jumps(
        self, pair: Sequence[np.ndarray], change: np.ndarray, position: int, pose: Pose, black: float
    ) -> Jumps:
        """`pair` holds counts `(planes, 1, H, W)`, and `change` their difference by block.

        With a `position` of 1, they are at present taken to meet at the mask's last pattern.
        """
        taper = np.hanning(self._side // BLOCK + 2)[1:-1] ** 0.5
        totals = np.lib.stride_tricks.sliding_window_view(np.square(change), 2 * taper.shape) @ taper @ taper
        frames = self._solve(
            pair, BLOCK * np.array(np.unravel_index(totals.argmax(), totals.shape)), pose, black
        )
        places = np.linspace(0, self._side / _BLUR, frames.shape[-1], endpoint=False)
        blur = np.exp(-0.5 * np.square(places[:, None] - places))
        frames = blur @ frames @ blur
        step = np.square(np.diff(frames, axis=1)).sum(axis=(2, 3)).mean(axis=0).max()
        ends = np.square(frames[0] - frames[1]).sum(axis=(1, 2))[[-1, 0] if position else [0, -1]]
        return Jumps(*np.log((ends + 1e-30) / (step + 1e-30)).tolist())

    def _solve(self, pair: Sequence[np.ndarray], corner: np.ndarray, pose: Pose, black: float) -> np.ndarray:
        """`(2, K, h, w)`, both in the order of the mask's patterns."""
        from subframes.imaging.solvers.registry import build_solver  # The rest of tracking needs no numba.
        from subframes.imaging.solvers.white_level import WhiteLevel

        mask, order = self._mask(corner, pose), self._sampler.camera.bayer
        if self._solver:
            self._solver.set_mask(mask)
        else:
            self._solver = build_solver(mask, SolverSettings(provider="cpu"), 1, order)
        (top, left), side = corner // (2 if order else 1), mask.shape[-1]
        light = np.stack([x[..., top : top + side, left : left + side] for x in pair]).astype(float32)
        light = np.nan_to_num(light - float32(black), False, 0, 0, 0)
        white = np.max(list(map(WhiteLevel(mask), light)), axis=0).clip(1e-30)[:, None, None, None]
        ceiling = np.full((len(mask), 1), 1e4, float32)
        solved = (self._solver.solve(x / white, ceiling).frames for x in light)
        return np.stack([(frames * (white / white.max())).mean(axis=0) for frames in solved])

    def _mask(self, corner: np.ndarray, pose: Pose) -> np.ndarray:
        """The first bucket's, as a solver takes it. The patterns of a long exposure are joined in groups."""
        camera = self._sampler.camera
        shifts = self._sampler.shifts(corner[None] + (self._side - BLOCK) // 2, pose)
        mask = resampled(patterns_of(camera, 0)[0], corner[None], self._side, shifts, pose.sharpness)[:, 0]
        knots = min(len(mask), _MOST_KNOTS)
        mask = np.add.reduceat(mask, np.arange(knots) * len(mask) // knots)[None] * (knots / len(mask))
        return np.ascontiguousarray(split_planes(mask, camera.bayer) if camera.bayer else mask[None], float32)
