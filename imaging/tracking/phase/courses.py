"""The cheap test of a to-and-fro mask's direction.

Two consecutive exposures meet at one end of the mask's travel. The difference of their measurements is the
mask applied to `x(+t) - x(-t)`, with t the time from that meeting. A still scene cancels in it. Any other
gives a change that vanishes where the exposures meet, and the evidence is at which end it does so.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.tracking.sample import (
    BLOCK,
    CELL,
    CELL_PIXELS,
    Sampler,
    cell_means,
    detail,
    dot,
    patterns_of,
)
from subframes.imaging.tracking.state import Pose
from subframes.imaging.tracking.warp import blocks_at

_CHANGED_BLOCKS = 48
_MOST_KNOTS = 16
# Of a cell's mean and slopes, this much is kept: they hold the change, but also the scene's own shape.
_SMOOTH_SHARE = 0.25
_HALF_CYCLES = np.linspace(0.05, 2, 16)
_POOLING_PIXELS = 8
_FEW_CELLS = 32
SURE, _MOST_EVIDENCE, _MOST_FROM_FEW_CELLS = 3.0, 4.0, 2.75


class Evidence(NamedTuple):
    value: float
    """For the present direction, in about standard errors."""
    is_wide: bool
    """Whether more has changed than one small object."""


class CourseTest:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._centre = sampler, np.full(2, np.inf)

    def evidence(
        self,
        before: np.ndarray,
        after: np.ndarray,
        changed: np.ndarray,
        position: int,
        pose: Pose,
        black: float,
    ) -> Evidence:
        """With a `position` of 1, the exposures are at present taken to meet at the mask's last pattern."""
        sampler, camera = self._sampler, self._sampler.camera
        corners = np.concatenate([changed, sampler.spread_blocks()[::2]])
        first, second = sampler.take(before, corners), sampler.take(after, corners)
        is_sound = (first.is_sound & second.is_sound)[0].reshape(-1, 1)
        change = (second.counts - first.counts)[0].reshape(-1, CELL_PIXELS) * is_sound
        # Moving the mask by whole pixels only is much cheaper. It weakens the evidence, but does not bias it.
        sources = np.rint(corners - sampler.shifts(corners, pose)).astype(int)
        blocks = blocks_at(patterns_of(camera, 0)[0], sources, BLOCK)
        if (knots := min(camera.subframes, _MOST_KNOTS)) < camera.subframes:
            blocks = np.add.reduceat(blocks, np.arange(knots) * camera.subframes // knots)
        codes = sampler.cells(blocks).reshape(knots, -1, CELL_PIXELS)
        light = cell_means(first.counts[0] + second.counts[0]).reshape(-1, 1) - 2 * black
        still = light * is_sound / np.maximum(cell_means(codes).sum(axis=0), 0.1 * sampler.mean_sum)[:, None]
        moving = 4 * len(changed)
        change = _without_flicker(change, codes * still, moving)
        quarters = CELL * np.indices((2, 2)).reshape(2, -1).T * (not camera.bayer)
        places, energy = (changed[:, None] + quarters).reshape(-1, 2), dot(change, change).astype(float)
        if not 0 < energy.sum() < np.inf:
            return Evidence(0.0, False)
        # The few cells of one small object share their part of the mask, and so can all be wrong together.
        # They can be so again and again, until the object has moved on.
        is_wide, centre = energy.sum() ** 2 > _FEW_CELLS * (energy @ energy), energy @ places / energy.sum()
        has_stayed, self._centre = np.linalg.norm(centre - self._centre) < BLOCK, centre
        most = _MOST_EVIDENCE if is_wide else _MOST_FROM_FEW_CELLS / (2 if has_stayed else 1)
        at_last = float(np.clip(_meeting_end(change, codes[:, :moving], places, is_wide), -most, most))
        return Evidence(at_last if position else -at_last, bool(is_wide))


def changed_blocks(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The corners of the blocks that have changed most, or None if all change looks like noise."""
    if min(before.shape) < 2:
        return None
    gain = float(np.vdot(after, before) / (np.vdot(before, before) + 1e-30))
    change = (after - gain * before) / np.sqrt(np.abs(before) + np.abs(before).mean() + 1e-30)
    size = np.abs(change).ravel()
    most = min(_CHANGED_BLOCKS, size.size - 1)
    order = np.argpartition(size, [size.size // 2, size.size - most])
    alike = np.vdot(change[1:], change[:-1]) + np.vdot(change[:, 1:], change[:, :-1])
    is_coherent = alike > 5 * np.sqrt(2 / size.size) * np.vdot(change, change)
    if not is_coherent and size.max() <= 9 * size[order[size.size // 2]]:
        return None
    return BLOCK * np.stack(np.divmod(np.sort(order[-most:]), before.shape[1]), axis=1)


def _without_flicker(change: np.ndarray, lit_codes: np.ndarray, moving: int) -> np.ndarray:
    """The first `moving` cells, without the change that a flickering lamp makes in all the others alike."""
    design = lit_codes[:, moving:].reshape(len(lit_codes), -1)
    normal = (design @ design.T).astype(float)
    ridge = (1e-4 * np.trace(normal) / len(normal) + 1e-30) * np.eye(len(normal))
    flicker = np.linalg.solve(normal + ridge, design @ change[moving:].ravel())
    explained = flicker @ normal @ flicker / (np.square(change[moving:]).sum() + 1e-30)
    return change[:moving] - float32(min(1, 2 * explained)) * np.tensordot(
        flicker.astype(float32), lit_codes[:, :moving], 1
    )


def _meeting_end(change: np.ndarray, codes: np.ndarray, places: np.ndarray, is_wide: bool) -> float:
    """Above 0, the exposures met at the mask's last pattern.

    It fits each cell `(N, 16)` with each of a set of courses in time, through its `codes` `(K, N, 16)`.
    """
    change = change / np.abs(change).max()
    energy, means = dot(change, change), cell_means(change)
    change, codes = (x * _SMOOTH_SHARE + detail(x) * (1 - _SMOOTH_SHARE) for x in (change, codes))
    codes, (courses, products) = np.ascontiguousarray(codes.swapaxes(0, 1)), _courses(len(codes))
    shared = (codes @ change[..., None])[..., 0] @ courses.T
    grams = (codes @ np.ascontiguousarray(codes.swapaxes(1, 2))).reshape(len(codes), -1)
    amplitudes = shared / (grams @ products.T + float32(1e-3))
    left = np.maximum(1 - amplitudes * shared / (dot(change, change)[:, None] + float32(1e-12)), 0) + 1e-3
    likelihoods, weights, count = 1 / (left * left * left), np.sqrt(energy), len(_HALF_CYCLES)
    from_first, from_last, pulses = slice(0, count), slice(count, 2 * count), slice(2 * count, None)

    # A wheel or a vibration may be nearly back where it was at the far end too. One frequency then fits all
    # cells. It tells the ends apart, unless it vanishes at both.
    misfits = np.log(left[:, : 2 * count])
    best = (totals := weights @ misfits).argmin()
    difference = misfits[:, totals[from_first].argmin()] - misfits[:, count + totals[from_last].argmin()]
    if np.abs(courses[best, [0, -1]]).max() < 0.5:
        slow = np.flatnonzero(np.tile(_HALF_CYCLES, 2) <= 0.5)
        lead = misfits[:, slow[totals[slow].argmin()]] - misfits[:, best]
        if is_wide and _in_errors(lead * weights) > SURE:
            return 0.0
    elif abs(periodic := _in_errors(difference * weights)) > SURE and (
        is_wide or _HALF_CYCLES[best % count] > 1
    ):
        return periodic

    slow_first = (1 / (1 + np.arange(count) / 2)).astype(float32)
    ratios = (likelihoods[:, from_last] @ slow_first) / (likelihoods[:, from_first] @ slow_first)
    chances = likelihoods[:, pulses] / likelihoods[:, pulses].sum(axis=1, keepdims=True)
    row, column = (np.square(x[:, None] - x) for x in places.T.astype(float32) / _POOLING_PIXELS)
    ends = (chances * amplitudes[:, pulses]) @ courses[pulses, [0, -1]]
    times = chances @ (
        courses[pulses] @ np.linspace(-1, 1, courses.shape[1]) / (courses[pulses].sum(axis=1) + 1e-6)
    )
    evidence = _in_errors(np.log(ratios) * weights) + _by_cancelling(ends, energy, row + column)
    return evidence + _by_trail(times, means, energy, row + column) * (0.4 if is_wide else 1)


def _by_cancelling(ends: np.ndarray, energy: np.ndarray, distances: np.ndarray) -> float:
    """Where the exposures meet, the place that an object has left lies beside the one that it has reached.

    So at that end, the cells' changes `(N, 2)` cancel in a wide blur. `distances` are squared.
    """
    at_first, at_last = energy @ np.square(np.exp(-0.5 * np.minimum(distances, 40)) @ ends) + 1e-20
    return 1.2 * float(np.clip(np.log(at_first / at_last), -2, 2))


def _by_trail(times: np.ndarray, means: np.ndarray, energy: np.ndarray, distances: np.ndarray) -> float:
    """A small, fast object leaves a trail in each exposure, and the two have opposite signs in the change.

    The nearer a cell lies to the other trail, the nearer in time to the meeting it was lit.
    """
    is_opposite = np.outer(np.sign(means), means) < -0.25 * np.abs(means).max()
    nearness, share = (
        -np.sqrt(np.where(is_opposite, distances, 16).min(axis=1).clip(0, 16)),
        energy / energy.sum(),
    )
    return _in_errors(share * (times - share @ times) * (nearness - share @ nearness))


def _in_errors(votes: np.ndarray) -> float:
    return float(votes.sum() / (np.sqrt(votes @ votes) + 1e-6))


@cache
def _courses(knots: int) -> tuple[np.ndarray, np.ndarray]:
    """Sines that start at the first pattern, those that start at the last, and pulses; and their products."""
    time = (np.arange(knots) + 0.5) / knots
    sines = np.sin(np.pi * _HALF_CYCLES[:, None] * time)
    distances = np.abs(time - (np.arange(-1, 9)[:, None] + 0.5) / 8)
    pulses = [np.clip(top - distances / slope, 0, 1) for top, slope in ((1, 0.1875), (1.5, 0.25), (1.5, 0.5))]
    courses = np.concatenate([sines, sines[:, ::-1], *pulses])
    courses = (courses / np.maximum(np.abs(courses).max(axis=1, keepdims=True), 1e-9)).astype(float32)
    return courses, (courses[:, :, None] * courses[:, None]).reshape(len(courses), -1)
