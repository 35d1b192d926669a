"""The step towards the data that all training-free methods share.

Each pixel is its own problem: one or two buckets measure K unknowns, which are its subframes or their
temporal DCT. With A the pixel's mask and V the unknowns' prior variance, the step is

    x += V A' (A V A' + noise)^-1 misfit
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.kernels.blocks import (
    SIDE,
    Block,
    cut,
    filled,
    get,
    mean,
    paste,
    put,
    where_below,
)


class Sensing(NamedTuple):
    """One plane of one measurement, as volumes, with the state that the data step keeps for it."""

    mask: np.ndarray
    """`(H, B * K, W)`"""
    measured: np.ndarray
    """`(H, B, W)`"""
    ceiling: np.ndarray
    """`(B,)`. A measured value at or above it is only a lower bound."""
    memory: np.ndarray
    """`(H, B, W)`: a leaky sum of the misfits so far."""


class DataStepParams(NamedTuple):
    """How hard a step pulls. The defaults project onto the data."""

    variance: np.ndarray
    """`(K,)`"""
    noise: float
    keep: float = 0.0
    """`memory = keep * memory + misfit`"""
    of_memory: float = 0.0
    of_misfit: float = 1.0
    """The step removes `of_memory * memory + of_misfit * misfit`."""


@kernel
def data_step(first: int, end: int, sensing: Sensing, pull: DataStepParams, volume: np.ndarray) -> None:
    """In place, on the rows of blocks from `first` to `end`."""
    _, count, width = volume.shape
    stack = np.empty((count, SIDE, SIDE), float32)
    for y in range(first * SIDE, end * SIDE, SIDE):
        for x in range(0, width, SIDE):
            for k in range(count):
                put(stack, k, cut(volume, (y, k, x)))
            block_data_step(sensing, pull, y, x, stack)
            for k in range(count):
                paste(volume, (y, k, x), get(stack, k))


@subroutine
def block_data_step(sensing: Sensing, pull: DataStepParams, y: int, x: int, stack: np.ndarray) -> float:
    """In place, on the stack whose corner is `(y, x)`. Returns the mean square of the misfit before it."""
    count, mask = len(stack), sensing.mask
    first, first_spread, error = _bucket(sensing, pull, 0, y, x, stack)
    if len(sensing.ceiling) == 1:
        first = first / first_spread
        for k in range(count):
            put(stack, k, get(stack, k) + pull.variance[k] * cut(mask, (y, k, x)) * first)
        return error

    second, second_spread, second_error = _bucket(sensing, pull, 1, y, x, stack)
    shared = filled(0)
    for k in range(count):
        shared += pull.variance[k] * cut(mask, (y, k, x)) * cut(mask, (y, count + k, x))
    # Two buckets may see the same code; a little less coupling keeps their 2x2 system regular.
    shared *= 0.9999
    inverse = 1 / (first_spread * second_spread - shared * shared)
    first, second = (
        inverse * (second_spread * first - shared * second),
        inverse * (first_spread * second - shared * first),
    )
    for k in range(count):
        change = cut(mask, (y, k, x)) * first + cut(mask, (y, count + k, x)) * second
        put(stack, k, get(stack, k) + pull.variance[k] * change)
    return (error + second_error) / 2


@subroutine
def _bucket(
    sensing: Sensing, pull: DataStepParams, bucket: int, y: int, x: int, stack: np.ndarray
) -> tuple[Block, Block, float]:
    """What the step must remove, that value's prior variance, and the mean square of the misfit."""
    corner = (y, bucket, x)
    measured = cut(sensing.measured, corner)
    residual, spread = measured, filled(pull.noise)
    for k in range(len(stack)):
        code = cut(sensing.mask, (y, bucket * len(stack) + k, x))
        residual -= code * get(stack, k)
        spread += pull.variance[k] * code * code
    # A saturated pixel may push the estimate up, but never down.
    floor = where_below(measured, sensing.ceiling[bucket], -1e30, 0)
    memory = _at_least(floor, pull.keep * cut(sensing.memory, corner) + residual)
    paste(sensing.memory, corner, memory)
    removed = _at_least(floor, pull.of_memory * memory + pull.of_misfit * residual)
    residual = _at_least(floor, residual)
    return removed, spread, mean(residual * residual)


@subroutine
def _at_least(floor: Block, block: Block) -> Block:
    return where_below(block, floor, floor, block)
