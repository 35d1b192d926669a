"""The steps of `bayes` that follow motion.

A block is cut from each subframe where its path leads, so that it stands nearly still and has a far sparser
temporal DCT. The whole pixels of the path choose where it is cut. The rest shifts the spatial DCT's basis,
so nothing is interpolated. Blocks then overlap and leave gaps, and the result is their weighted mean.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.jit import Threads, kernel, subroutine
from subframes.imaging.solvers.bayesian.constants import Paths, Shrinkage
from subframes.imaging.solvers.bayesian.dct.paths import nearest, variance_along
from subframes.imaging.solvers.bayesian.dct.prior import Tables
from subframes.imaging.solvers.bayesian.dct.shrinkage import Step, motion_grade, shrink_frames, shrink_spectra
from subframes.imaging.solvers.bayesian.dct.sweep import Evidence
from subframes.imaging.solvers.kernels.blocks import (
    SIDE,
    cut,
    filled,
    get,
    paste,
    product,
    put,
    transpose,
    where_below,
)
from subframes.imaging.solvers.kernels.temporal_dct import to_frames, to_spectra

_FRACTIONS = 16


def _shifted_bases() -> np.ndarray:
    """Returns `(2, 17, 8, 8)`: the DCT of a block that lies -1/2 to 1/2 a pixel off, and its inverse."""
    places = np.arange(SIDE)[:, None] + 0.5 - np.linspace(-0.5, 0.5, _FRACTIONS + 1)[:, None, None]
    synthesis = np.cos(np.pi * places * np.arange(SIDE) / SIDE)
    synthesis /= np.linalg.norm(synthesis[_FRACTIONS // 2], axis=0)
    return np.array([np.linalg.inv(synthesis), synthesis], float32)


_BASES = _shifted_bases()
# A block's edge is the least certain part of it.
_TAPER = np.sin(np.pi * np.arange(1, SIDE + 1) / (SIDE + 1))
_WINDOW = np.array([np.outer(_TAPER, _TAPER)], float32)
# Steps of this share of the exposure visit its subframes evenly.
_GOLDEN = (np.sqrt(5) - 1) / 2
# It keeps the weight of a black block finite.
_LEAST_VARIANCE = 0.01


class Blocks(NamedTuple):
    """The shrunk blocks of one grid."""

    light: np.ndarray
    """`(T, rows * columns, 8, 8)`"""
    corners: np.ndarray
    """`(T, rows * columns, 2)` int32"""


class AlignedShrinker:
    """Shrinks a volume of some shape on several grids, and averages the results."""

    def __init__(
        self, shape: tuple[int, ...], tables: Tables, shrinkage: Shrinkage, constants: Paths, threads: Threads
    ) -> None:
        height, self._subframes, width = shape
        self._tables, self._constants, self._threads, self._grids = tables, constants, threads, 0
        self._shrinkage = shrinkage
        count = (self._subframes, (height // SIDE - 1) * (width // SIDE - 1))
        self._blocks = Blocks(np.empty((*count, SIDE, SIDE), float32), np.empty((*count, 2), np.int32))
        self._sums = np.zeros((self._subframes, height, 2, width), float32)

    def add_grid(
        self,
        step: Step,
        paths: np.ndarray,
        guide: np.ndarray,
        video: np.ndarray,
        misfits: np.ndarray,
        evidence: Evidence,
    ) -> None:
        """Shrinks `video` on one grid. Each block chooses its path on `guide`, a cleaner estimate."""
        # Each grid tiles another subframe, so that the gaps between its blocks fall elsewhere.
        anchor = int(self._grids * _GOLDEN % 1 * self._subframes)
        self._grids += 1
        model = step, self._tables, self._shrinkage, _BASES, anchor, paths
        self._threads.run(_shrink, len(paths), *model, guide, video, misfits, self._blocks, evidence)
        variances = evidence.variance.ravel() / step.level + _LEAST_VARIANCE
        weights = variances**self._constants.weight_by_variance
        self._threads.run(_add_blocks, self._subframes, self._blocks, weights, _WINDOW, self._sums, least=1)

    def take_mean(self, earlier: np.ndarray, video: np.ndarray) -> None:
        """Fills `video` with the mean of the grids since the last call, and from `earlier` where none lay."""
        self._threads.run(_take_means, self._subframes, self._sums, earlier, video, least=1)


@kernel
def _shrink(
    first: int,
    end: int,
    step: Step,
    tables: Tables,
    shrinkage: Shrinkage,
    bases: np.ndarray,
    anchor: int,
    paths: np.ndarray,
    guide: np.ndarray,
    video: np.ndarray,
    misfits: np.ndarray,
    blocks: Blocks,
    evidence: Evidence,
) -> None:
    """Shrinks some rows of a grid of blocks, which tiles the subframe `anchor` of `video`."""
    height, count, width = video.shape
    frames, spectra = np.empty((count, SIDE, SIDE), float32), np.empty((count, SIDE, SIDE), float32)
    fractions, columns = np.empty((count, 2), np.int32), evidence.variance.shape[1]
    for row in range(first, end):
        y, activity = step.top + SIDE * row, evidence.activity[row]
        activity[:] = 0
        for column in range(columns):
            x, index = step.left + SIDE * column, row * columns + column
            path = paths[_best_patch(guide, y, x, anchor, paths)]
            misfit = float32(0)
            for t in range(count):
                top, left = y + path[t, 0] - path[anchor, 0], x + path[t, 1] - path[anchor, 1]
                i, j = nearest(top, height), nearest(left, width)
                down, right = _fraction(top - i), _fraction(left - j)
                blocks.corners[t, index, 0], blocks.corners[t, index, 1] = i, j
                fractions[t, 0], fractions[t, 1] = down, right
                half = transpose(product(bases, (0, down), cut(video, (i, t, j))))
                put(frames, t, product(bases, (0, right), half))
                misfit += misfits[(i + SIDE // 2) // SIDE, (j + SIDE // 2) // SIDE]
            to_spectra(tables.temporal_basis, frames, spectra)
            grade, brightness = motion_grade(spectra, step, tables), spectra[0, 0, 0] / SIDE
            level = step.level + step.bright_level * brightness**2 + step.misfit_level * misfit / count
            evidence.variance[row, column] = shrink_spectra(
                spectra, level, grade, step, tables, shrinkage, activity
            )
            to_frames(tables.temporal_basis, spectra, frames)
            shrink_frames(frames, level * step.frame_level, grade, tables, shrinkage)
            for t in range(count):
                half = transpose(product(bases, (1, fractions[t, 1]), get(frames, t)))
                put(blocks.light, (t, index), product(bases, (1, fractions[t, 0]), half))


@subroutine
def _fraction(offset: float) -> int:
    return min(max(int((offset + 0.5) * _FRACTIONS + 0.5), 0), _FRACTIONS)


@subroutine
def _best_patch(guide: np.ndarray, y: int, x: int, anchor: int, paths: np.ndarray) -> tuple[int, int]:
    """Returns which of the four patches around a block has the path that holds it stillest."""
    rows, columns = paths.shape[:2]
    near = paths[min(y // SIDE, rows - 1), min(x // SIDE, columns - 1), anchor]
    top, left = int(y - near[0] + SIDE // 2) // SIDE - 1, int(x - near[1] + SIDE // 2) // SIDE - 1
    least, best_row, best_column = float32(1e30), 0, 0
    for corner in range(4):
        row, column = (
            min(max(top + (corner >> 1), 0), rows - 1),
            min(max(left + (corner & 1), 0), columns - 1),
        )
        path = paths[row, column]
        variance = variance_along(guide, y - path[anchor, 0], x - path[anchor, 1], path)
        if variance < least:
            least, best_row, best_column = variance, row, column
    return best_row, best_column


@kernel
def _add_blocks(
    first: int, end: int, blocks: Blocks, weights: np.ndarray, window: np.ndarray, sums: np.ndarray
) -> None:
    """Adds blocks to `sums`, which is `(T, H, 2, W)`: the weighted light and the weight."""
    for t in range(first, end):
        target = sums[t]
        for index in range(len(weights)):
            y, x = blocks.corners[t, index, 0], blocks.corners[t, index, 1]
            weight = weights[index] * get(window, 0)
            paste(target, (y, 0, x), cut(target, (y, 0, x)) + weight * get(blocks.light, (t, index)))
            paste(target, (y, 1, x), cut(target, (y, 1, x)) + weight)


@kernel
def _take_means(first: int, end: int, sums: np.ndarray, earlier: np.ndarray, video: np.ndarray) -> None:
    height, _, width = video.shape
    for t in range(first, end):
        source = sums[t]
        for y in range(0, height, SIDE):
            for x in range(0, width, SIDE):
                weight = cut(source, (y, 1, x))
                light = where_below(0, weight, cut(source, (y, 0, x)) / weight, cut(earlier, (y, t, x)))
                paste(video, (y, t, x), where_below(light, 0, 0, light))
                paste(source, (y, 0, x), filled(0))
                paste(source, (y, 1, x), filled(0))
