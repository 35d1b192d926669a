"""Finds the order of a mask's subframes, and the way that it is driven, from the video's continuity."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.imaging.calibration.evidence import BLOCK, SURE, by_block, confidence
from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.api import Reconstructor

# However many blocks agree, a change must shorten the video's path by this much, or it may be an artefact.
_CLEARLY_SHORTER = 0.8
# A steady motion whose start is one subframe off keeps under half of its squared travel.
_CLEARLY_LESS_TRAVEL = 0.5
_SOLVED_CAPTURES, _CLOSEST_RIVALS = 8, 16

Order = list[int]


class Ordering(NamedTuple):
    subframes: list[int]
    """The mask's subframes, in the order of time or its reverse. As given, unless that is surely wrong."""
    order_confidence: float
    swap_confidence: float
    """That no two neighbours are swapped, which shows far less than other errors, and costs less."""
    is_backwards: bool
    """Whether the first measurement ran through `subframes` in reverse."""
    alternates: bool
    drive_confidence: float
    """That of `is_backwards` and `alternates`, against the next best way to drive the mask."""


def find_order(mask: np.ndarray, lights: np.ndarray, bayer: BayerOrder | None) -> Ordering:
    """`lights` are `(N, H, W)` captures through the `(T, H, W)` mask, above black and without a gap.

    They are NaN at pixels of no use.
    """
    is_bad, lights = np.isnan(lights[:_SOLVED_CAPTURES]).any(axis=0), np.nan_to_num(lights[:_SOLVED_CAPTURES])

    def solved(patterns: np.ndarray, **method: Any) -> Callable[[bool], list[np.ndarray]]:
        camera = Camera(patterns, is_bad, bayer=bayer)
        solve = Reconstructor(camera, check_mask=False, track=False, **method)
        means: list[np.ndarray] = []

        @cache
        def videos(is_control: bool) -> list[np.ndarray]:
            if is_control:
                scene = camera.raw_frames(np.median(means, axis=0)[None], is_whole=False)
                return [_outline(solve(light)) for light in _without_motion(camera.mask * scene, lights)]
            outlines = []
            for frames in map(solve, lights):
                means.append(frames.mean(axis=0))
                outlines.append(_outline(frames))
            return outlines

        return videos

    # gap-tv assumes nothing about time, so it gives each subframe's picture whatever their order.
    videos = solved(mask, method="gap-tv", steps=100)
    distances = cache(lambda is_control: np.sum([_distances(x, x) for x in videos(is_control)], axis=0))
    order, *levels = _shortest_path(distances)
    # A method that relies on the order sees the motion far better, in either direction, if that is right.
    ordered = solved(mask[order])
    if levels[0] < SURE:
        # So it can judge a late start that gap-tv only suspects: the right one shows the most travel.
        start = 1 + int(np.diagonal(distances(False).sum(axis=-1), 1).argmax())
        rival = solved(np.roll(mask, -start, axis=0))
        level = _shorter(lambda x: (_travel(ordered(x)), _travel(rival(x))), _CLEARLY_LESS_TRAVEL)
        if level >= SURE:
            order, ordered, levels = order[start:] + order[:start], rival, [level, 0.5]
    if len(lights) < 3:
        return Ordering(order, levels[0], levels[1], False, False, 0.5)
    jumps = _jumps(ordered(False))
    best, *others = sorted(jumps, key=lambda drive: jumps[drive].sum())

    def against(other: tuple[bool, bool]) -> float:
        return _shorter(lambda x: itemgetter(best, other)(_jumps(ordered(x))))

    return Ordering(order, levels[0], levels[1], *best, min(map(against, others)))


def _travel(videos: list[np.ndarray]) -> np.ndarray:
    """How far the end of an exposure lies from its start, by block."""
    return np.sum([np.square(video[-1] - video[0]).sum(axis=-1) for video in videos], axis=0)


def _jumps(videos: list[np.ndarray]) -> dict[tuple[bool, bool], np.ndarray]:
    """How far each exposure's end lies from the next one's start, by `is_backwards` and `alternates`."""
    ends = [_distances(a[[0, -1]], b[[0, -1]]) for a, b in pairwise(videos)]
    even, odd = np.sum(ends[::2], axis=0), np.sum(ends[1::2], axis=0)
    return {
        (False, False): (even + odd)[1, 0],
        (True, False): (even + odd)[0, 1],
        (False, True): even[1, 1] + odd[0, 0],
        (True, True): even[0, 0] + odd[1, 1],
    }


def _without_motion(shares: np.ndarray, lights: np.ndarray) -> np.ndarray:
    """The captures of a still scene, whose subframes give `shares` times their brightness in `lights`."""
    shares, stills = shares.reshape(len(shares), -1), []
    for light in lights.reshape(len(lights), -1):
        weighted = shares
        for _ in range(4):  # Pixels where something moves get less weight each time.
            still = np.linalg.lstsq(weighted @ shares.T, weighted @ light, rcond=1e-5)[0] @ shares
            squares = np.square(light - still)
            weighted = shares / (squares + np.median(squares) + 1e-6)
        stills.append(still.clip(0))
    return np.reshape(stills, lights.shape)


def _outline(frames: np.ndarray) -> np.ndarray:
    """`(T, blocks, pixels)`: the frames without their fine detail, which is mostly the method's own."""
    grey = frames.mean(axis=-1) if frames.ndim == 4 else frames
    # A real mask has dark borders, where the frames are guesses.
    rows, columns = (length // 16 for length in grey.shape[1:])
    pixels = gaussian_filter(grey, (0, 2, 2))[:, rows : -rows or None : 2, columns : -columns or None : 2]
    blocks = by_block(pixels - pixels.mean(axis=(1, 2), keepdims=True), BLOCK // 2).astype(float)
    # Light may flicker, and subframes differ in length.
    return blocks / (np.linalg.norm(blocks, axis=(1, 2), keepdims=True) + 1e-20)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`(A, B, blocks)`: the squared difference of each pair of frames."""
    return np.array([np.square(second - frame).sum(axis=-1) for frame in first])


def _shorter(lengths: Callable[[bool], Sequence[np.ndarray]], margin: float = _CLEARLY_SHORTER) -> float:
    """The confidence that the first of two lengths, each given by block, is clearly the shorter.

    `lengths(True)` gives them for the control, a still scene in the same light. The mask's own marks and a
    lamp's flicker favour some orders there too, so twice that advantage does not count as evidence.
    """
    first, second = lengths(False)
    if first.sum() >= margin * second.sum():
        return 0.5
    if (level := confidence(second - first)) < SURE:
        return level
    bias = -2 * np.subtract(*lengths(True))
    return confidence(second - first - bias) if bias.sum() > 0 else level


def _shortest_path(distances_of: Callable[[bool], np.ndarray]) -> tuple[Order, float, float]:
    """The order in which the video changes least if that is sure, else the given one, and its confidences.

    A late start, which rotates the order, is far likelier than a shuffle, so it needs to beat fewer rivals.
    """
    distances = distances_of(False)
    given, totals = list(range(len(distances))), distances.sum(axis=-1)

    def total(path: Order) -> float:
        return totals[path[:-1], path[1:]].sum()

    def walk(start: int) -> Order:
        path = [start]
        while len(path) < len(given):
            path.append(min(set(given) - set(path), key=totals[path[-1]].__getitem__))
        return path

    def unshared(first: Order, second: Order, is_control: bool = False) -> list[np.ndarray]:
        """The length of the steps that each of two paths has, and the other lacks."""
        table, (a, b) = distances_of(is_control), (_steps(first), _steps(second))
        return [sum((table[step] for step in steps), 0 * table[0, 0]) for steps in (a - b, b - a)]

    def lead(path: Order, rivals: list[Order]) -> float:
        closest = sorted((x for x in rivals if _steps(x) != _steps(path)), key=total)[:_CLOSEST_RIVALS]
        return min((confidence(np.subtract(*unshared(rival, path))) for rival in closest), default=1.0)

    shuffled = min(map(walk, given), key=total)
    while total(better := min(_neighbours(shuffled, 2), key=total)) < total(shuffled):
        shuffled = better
    order, level = given, lead(given, [shuffled, *_neighbours(given)])
    rotations = [given[start:] + given[:start] for start in given]
    shuffled = shuffled if shuffled[0] < shuffled[-1] else shuffled[::-1]
    for path, rivals in ((min(rotations, key=total), rotations), (shuffled, _neighbours(shuffled))):
        found = min(lead(path, rivals), _shorter(partial(unshared, path, order)))
        if found >= SURE:
            order, level = path, found
    swaps = [[*order[:n], order[n + 1], order[n], *order[n + 2 :]] for n in given[:-1]]
    return order, level, lead(order, swaps)


def _steps(path: Order) -> set[tuple[int, int]]:
    return {(min(step), max(step)) for step in pairwise(path)}


def _neighbours(path: Order, least: int = 3) -> list[Order]:
    """The path with a stretch of `least` or more reversed, or with another start."""
    ends = combinations(range(len(path) + 1), 2)
    turned = [
        path[:first] + path[first:end][::-1] + path[end:] for first, end in ends if end - first >= least
    ]
    return turned + [path[start:] + path[:start] for start in range(1, len(path))]
