"""The step towards the data that all training-free methods share.

Each pixel is its own problem: one or two buckets measure K unknowns, which are its subframes or their
temporal DCT. Volumes are stored by rows, `(H, K, W)`, so that all that one row needs lies together.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.solvers.kernels import kernel

WORK_ROWS = 5


class Sensing(NamedTuple):
    """One plane of one measurement, with the state that the data step keeps for it."""

    mask: np.ndarray
    """`(H, B, K, W)`"""
    measured: np.ndarray
    """`(B, H, W)`"""
    ceiling: np.ndarray
    """`(B,)`. A measured value at or above it is only a lower bound."""
    memory: np.ndarray
    """`(B, H, W)`: a leaky sum of the misfits so far."""


class Feedback(NamedTuple):
    """`memory = keep * memory + misfit`; the step then removes `of_memory * memory + of_misfit * misfit`."""

    keep: float32
    of_memory: float32
    of_misfit: float32


PROJECTION = Feedback(float32(0), float32(0), float32(1))


def by_rows(mask: np.ndarray) -> np.ndarray:
    """`(P, B, K, H, W)` to `(P, H, B, K, W)`."""
    return np.array(mask.transpose(0, 3, 1, 2, 4), float32, order="C")


@kernel
def data_step_row(
    sensing: Sensing,
    row: int,
    feedback: Feedback,
    variance: np.ndarray,
    noise: float32,
    estimate: np.ndarray,
    work: np.ndarray,
) -> None:
    """Conditions one row on the data, in place: `x += V A' (A V A' + noise)^-1 misfit`.

    `estimate` and its prior `variance` are `(K, W)`, and `work` is `(WORK_ROWS, W)`.
    """
    mask = sensing.mask[row]
    buckets, count, width = mask.shape
    keep, of_memory, of_misfit = feedback
    for b in range(buckets):
        measured, memory, ceiling = sensing.measured[b, row], sensing.memory[b, row], sensing.ceiling[b]
        pull, spread = work[b], work[2 + b]
        for j in range(width):
            pull[j] = measured[j]
            spread[j] = noise
        for k in range(count):
            for j in range(width):
                pull[j] -= mask[b, k, j] * estimate[k, j]
                spread[j] += mask[b, k, j] * mask[b, k, j] * variance[k, j]
        for j in range(width):
            floor = float32(0) if measured[j] >= ceiling else float32(-1e30)
            remembered = max(keep * memory[j] + pull[j], floor)
            memory[j] = remembered
            pull[j] = max(of_memory * remembered + of_misfit * pull[j], floor) / spread[j]
    if buckets == 2:
        _couple_buckets(mask, variance, work)
    for b in range(buckets):
        for k in range(count):
            for j in range(width):
                estimate[k, j] += variance[k, j] * mask[b, k, j] * work[b, j]


@kernel
def _couple_buckets(mask: np.ndarray, variance: np.ndarray, work: np.ndarray) -> None:
    """Turns each bucket's own solution into that of the pair's 2x2 system."""
    _, count, width = mask.shape
    first, second, shared = work[0], work[1], work[4]
    for j in range(width):
        shared[j] = 0
    for k in range(count):
        for j in range(width):
            shared[j] += mask[0, k, j] * mask[1, k, j] * variance[k, j]
    for j in range(width):
        # Two buckets may see the same code; a little less coupling keeps their system regular.
        coupling = float32(0.9999) * shared[j]
        to_first, to_second = coupling / work[2, j], coupling / work[3, j]
        gain = float32(1) / (float32(1) - to_first * to_second)
        first[j], second[j] = (
            gain * (first[j] - to_first * second[j]),
            gain * (second[j] - to_second * first[j]),
        )
