"""The prior of `bayes`, as the posterior mean of one noisy 8x8xT block."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.jit import subroutine
from subframes.imaging.solvers.bayesian.constants import Shrinkage
from subframes.imaging.solvers.bayesian.dct.prior import Tables
from subframes.imaging.solvers.kernels.blocks import filled, get, mean, neighbour_sum, put, where_below

# The slab's gain is 1 long before this, and the cube of a much larger ratio overflows.
_TOP_SNR = 1e6


class Step(NamedTuple):
    """What changes from one step to the next."""

    top: int
    left: int
    """Where the grid of blocks starts."""
    momentum: float
    level: float
    """The variance that is assumed of the estimate's error, in the dark."""
    bright_level: float
    """What white adds to it."""
    misfit_level: float
    """What a mean square misfit of 1 adds to it."""
    frame_level: float
    """A factor on their sum, for the shrinkage of single subframes."""
    motion_unit: float
    prior: np.ndarray
    """`(K, 8, 8)`"""


@subroutine
def motion_grade(spectra: np.ndarray, step: Step, tables: Tables) -> int:
    """Returns the row of the tables for a block's variance over time."""
    energy = filled(0)
    for k in range(1, len(spectra)):
        energy += get(spectra, k) * get(spectra, k)
    grade = int(tables.grades_per_e_fold * np.log(float32(1 + mean(energy) / step.motion_unit)) + 0.5)
    return max(0, min(grade, len(tables.frame_noise) - 1))


@subroutine
def shrink_spectra(
    spectra: np.ndarray,
    level: float,
    grade: int,
    step: Step,
    tables: Tables,
    shrinkage: Shrinkage,
    activity: np.ndarray,
) -> float:
    """Replaces each coefficient of a 3-D DCT by its posterior mean, and returns the posterior variance."""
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
def shrink_frames(frames: np.ndarray, level: float, grade: int, tables: Tables, shrinkage: Shrinkage) -> None:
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

    change_noise = float32(shrinkage.change_noise * level * tables.frame_noise[grade, 0, 3])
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
