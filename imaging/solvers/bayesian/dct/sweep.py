"""The kernels of `bayes`. A step takes each block through all its stages while it is in the nearest cache."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.bayesian.dct.constants import Shrinkage
from subframes.imaging.solvers.bayesian.dct.prior import Tables
from subframes.imaging.solvers.kernels.blocks import (
    SIDE,
    cut,
    filled,
    get,
    mean,
    neighbour_sum,
    paste,
    put,
    where_below,
)
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, block_data_step
from subframes.imaging.solvers.kernels.temporal_dct import to_frames, to_spectra

# The slab's gain is 1 long before this, and the cube of a much larger ratio overflows.
_TOP_SNR = 1e6


class Step(NamedTuple):
    top: int
    left: int
    """Where the grid of blocks starts."""
    momentum: float
    level: float
    """The variance that is assumed of the estimate's error, in the dark."""
    bright_level: float
    """What white adds to it."""
    frame_level: float
    """A factor on both, for the shrinkage of single subframes."""
    motion_unit: float
    prior: np.ndarray
    """`(K, 8, 8)`"""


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
            grade = _motion_grade(spectra, step, tables)
            brightness = mean(get(spectra, 0))
            residual = block_data_step(sensing, pull, y, x, spectra)
            level = step.level + step.bright_level * brightness**2 + shrinkage.misfit_weight * residual
            evidence.residual[row, column] = residual
            evidence.variance[row, column] = _shrink_spectra(
                spectra, level, grade, step, tables, shrinkage, activity
            )
            to_frames(tables.temporal_basis, spectra, frames)
            _shrink_frames(frames, level * step.frame_level, grade, tables, shrinkage)
            basis, transposed = get(tables.spatial_basis, 0), get(tables.spatial_basis, 1)
            for t in range(count):
                paste(before, (y, t, x), transposed @ get(frames, t) @ basis)


@kernel
def final_projection(
    first: int, end: int, sensing: Sensing, pull: DataStepParams, basis: np.ndarray, volume: np.ndarray
) -> None:
    """A data step alone, in place, on a volume of subframes."""
    _, count, width = volume.shape
    frames, spectra = np.empty((count, SIDE, SIDE), float32), np.empty((count, SIDE, SIDE), float32)
    for y in range(first * SIDE, end * SIDE, SIDE):
        for x in range(0, width, SIDE):
            for t in range(count):
                put(frames, t, cut(volume, (y, t, x)))
            to_spectra(basis, frames, spectra)
            block_data_step(sensing, pull, y, x, spectra)
            to_frames(basis, spectra, frames)
            for t in range(count):
                paste(volume, (y, t, x), get(frames, t))


@subroutine
def _motion_grade(spectra: np.ndarray, step: Step, tables: Tables) -> int:
    energy = filled(0)
    for k in range(1, len(spectra)):
        energy += get(spectra, k) * get(spectra, k)
    grade = int(tables.grades_per_e_fold * np.log(float32(1 + mean(energy) / step.motion_unit)) + 0.5)
    return max(0, min(grade, len(tables.frame_noise) - 1))


@subroutine
def _shrink_spectra(
    spectra: np.ndarray,
    level: float,
    grade: int,
    step: Step,
    tables: Tables,
    shrinkage: Shrinkage,
    activity: np.ndarray,
) -> float:
    """Replaces each block by the posterior mean of its spatial DCT. Returns the posterior variance."""
    basis, transposed = get(tables.spatial_basis, 0), get(tables.spatial_basis, 1)
    for k in range(len(spectra)):
        put(spectra, k, basis @ get(spectra, k) @ transposed)
    child, variance = filled(0), filled(0)
    for k in range(len(spectra) - 1, -1, -1):
        noise = float32(level) * tables.frequency_noise[grade, k]
        value = get(spectra, k)
        energy = value * value
        detail = energy * get(tables.is_detail, 0)
        energy += shrinkage.neighbour_weight * neighbour_sum(detail) + shrinkage.child_weight * child
        child = detail
        snr = energy * get(step.prior, k) * get(tables.detail_prior, grade) * (float32(1) / noise)
        snr = where_below(snr, _TOP_SNR, snr, _TOP_SNR)
        odds = shrinkage.slab_odds + shrinkage.slab_evidence * snr * snr
        gain = odds * snr / ((1 + odds) * (snr + shrinkage.slab_knee))
        put(spectra, k, gain * value)
        put(activity, k, get(activity, k) + gain)
        variance += noise * gain
    return mean(variance)


@subroutine
def _shrink_frames(
    frames: np.ndarray, level: float, grade: int, tables: Tables, shrinkage: Shrinkage
) -> None:
    """Shrinks each subframe's spatial DCT, and then its change from the subframe before.

    An edge that crosses a block is dense in temporal frequency, but sparse in both of these.
    """
    noise = shrinkage.frame_noise * level * get(tables.frame_noise, grade)
    for t in range(len(frames)):
        value = get(frames, t)
        detail = value * get(tables.is_detail, 0)
        energy = detail * detail
        energy += shrinkage.frame_neighbour_weight * neighbour_sum(energy)
        put(frames, t, value - detail * (shrinkage.frame_shrink * noise / (energy + noise)))

    change_noise = level * tables.frame_noise[grade, 0, 3] * get(tables.change_noise, 0)
    earlier = get(frames, 0)
    for t in range(1, len(frames)):
        later = get(frames, t)
        change = later - earlier
        energy = change * change
        energy += shrinkage.change_block_weight * mean(energy)
        flow = change * (shrinkage.change_shrink * change_noise / (energy + change_noise))
        put(frames, t - 1, get(frames, t - 1) + flow)
        put(frames, t, later - flow)
        earlier = later
