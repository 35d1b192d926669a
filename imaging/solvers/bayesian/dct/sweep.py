"""The kernels of `bayes`. A step takes each block through all its stages while it is in the nearest cache."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.jit import kernel
from subframes.imaging.solvers.bayesian.constants import Shrinkage
from subframes.imaging.solvers.bayesian.dct.prior import Tables
from subframes.imaging.solvers.bayesian.dct.shrinkage import Step, motion_grade, shrink_frames, shrink_spectra
from subframes.imaging.solvers.kernels.blocks import (
    SIDE,
    block_dct,
    cut,
    filled,
    get,
    inverse_block_dct,
    mean,
    paste,
    put,
    where_below,
)
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, block_data_step
from subframes.imaging.solvers.kernels.temporal_dct import to_frames, to_spectra


class Evidence(NamedTuple):
    """What a step finds out. It is kept by row of blocks, so that no sum depends on the threads."""

    activity: np.ndarray
    """`(rows, K, 8, 8)`: the sum of each coefficient's gain."""
    residual: np.ndarray
    """`(rows, columns)`: each block's mean square."""
    variance: np.ndarray
    """`(rows, columns)`: the posterior variance of each block's pixels, up to a constant."""


@kernel
def sweep(
    first: int,
    end: int,
    sensing: Sensing,
    pull: DataStepParams,
    step: Step,
    tables: Tables,
    shrinkage: Shrinkage,
    now: np.ndarray,
    before: np.ndarray,
    evidence: Evidence,
) -> None:
    """One step on some rows of blocks. The new subframes overwrite `before`."""
    count = now.shape[1]
    frames, spectra = np.empty((count, SIDE, SIDE), float32), np.empty((count, SIDE, SIDE), float32)
    for row in range(first, end):
        y = step.top + SIDE * row
        activity = evidence.activity[row]
        for k in range(count):
            put(activity, k, filled(0))
        for column in range(evidence.residual.shape[1]):
            x = step.left + SIDE * column
            for t in range(count):
                latest = cut(now, (y, t, x))
                put(frames, t, latest + step.momentum * (latest - cut(before, (y, t, x))))
            to_spectra(tables.temporal_basis, frames, spectra)
            grade = motion_grade(spectra, step, tables)
            brightness = mean(get(spectra, 0))
            residual = block_data_step(sensing, pull, y, x, spectra)
            level = step.level + step.bright_level * brightness**2 + step.misfit_level * residual
            evidence.residual[row, column] = residual
            for k in range(count):
                put(spectra, k, block_dct(get(spectra, k)))
            evidence.variance[row, column] = shrink_spectra(
                spectra, level, grade, step, tables, shrinkage, activity
            )
            to_frames(tables.temporal_basis, spectra, frames)
            shrink_frames(frames, level * step.frame_level, grade, tables, shrinkage)
            for t in range(count):
                light = inverse_block_dct(get(frames, t))
                paste(before, (y, t, x), where_below(light, 0, 0, light))


@kernel
def project(
    first: int,
    end: int,
    sensing: Sensing,
    pull: DataStepParams,
    basis: np.ndarray,
    momentum: float,
    now: np.ndarray,
    before: np.ndarray,
    misfits: np.ndarray,
) -> None:
    """Takes a data step alone. The result overwrites `before`, which may be `now`."""
    _, count, width = now.shape
    frames, spectra = np.empty((count, SIDE, SIDE), float32), np.empty((count, SIDE, SIDE), float32)
    for y in range(first * SIDE, end * SIDE, SIDE):
        for x in range(0, width, SIDE):
            for t in range(count):
                latest = cut(now, (y, t, x))
                put(frames, t, latest + momentum * (latest - cut(before, (y, t, x))))
            to_spectra(basis, frames, spectra)
            misfits[y // SIDE, x // SIDE] = block_data_step(sensing, pull, y, x, spectra)
            to_frames(basis, spectra, frames)
            for t in range(count):
                paste(before, (y, t, x), get(frames, t))
