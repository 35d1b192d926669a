"""Finds the order of a mask's subframes, and the way that it is driven, from the video's continuity."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.api import Reconstructor

# A change must shorten the video's path by this much, or it may be noise.
_CLEARLY_SHORTER = 0.8
_CLEARLY_JOINED = 0.8


class Ordering(NamedTuple):
    subframes: list[int]
    """The mask's subframes, in the order of time."""
    alternates: bool
    is_direction_known: bool


def find_order(camera: Camera, measurements: Sequence[np.ndarray]) -> Ordering:
    """The measurements follow each other without a gap."""
    # gap-tv assumes nothing about time, so it gives each subframe's picture whatever their order.
    solve = Reconstructor(camera, method="gap-tv", steps=100, check_mask=False, track=False)
    videos = [_outline(solve(measurement, sequence=camera.phase)) for measurement in measurements]
    distances = np.sum([_distances(video, video) for video in videos], axis=0)
    order = _shortest_path(distances)
    if len(videos) < 2:
        return Ordering(order, camera.order == "alternate", False)

    ends = np.array(
        [_distances(a[[order[0], order[-1]]], b[[order[0], order[-1]]]) for a, b in pairwise(videos)]
    )
    even, odd = ends[::2].sum(axis=0), ends[1::2].sum(axis=0)
    jumps = {
        (False, False): (even + odd)[1, 0],
        (True, False): (even + odd)[0, 1],
        (False, True): even[1, 1] + odd[0, 0],
        (True, True): even[0, 0] + odd[1, 1],
    }
    (is_backwards, alternates), runner_up, *_ = sorted(jumps, key=jumps.__getitem__)
    if jumps[is_backwards, alternates] > _CLEARLY_JOINED * jumps[runner_up]:
        return Ordering(order, camera.order == "alternate", False)
    return Ordering(order[::-1] if is_backwards else order, alternates, True)


def _outline(frames: np.ndarray) -> np.ndarray:
    grey = frames.mean(axis=-1) if frames.ndim == 4 else frames
    # A real mask has dark borders, where the frames are guesses.
    rows, columns = (length // 16 for length in grey.shape[1:])
    pixels = gaussian_filter(grey, (0, 2, 2))[:, rows : -rows or None : 2, columns : -columns or None : 2]
    pixels = pixels.reshape(len(frames), -1) - pixels.mean(axis=(1, 2))[:, None]
    # Light may flicker, and subframes differ in length.
    return pixels / (np.linalg.norm(pixels, axis=1, keepdims=True) + 1e-20)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.square(second - frame).sum(axis=1) for frame in first], float)


def _shortest_path(distances: np.ndarray) -> list[int]:
    """Among the order as given, its rotations, and the walks that always go to the nearest subframe."""
    count = len(distances)

    def length(path: list[int]) -> float:
        return float(distances[path[:-1], path[1:]].sum())

    def walk(start: int) -> list[int]:
        path = [start]
        while len(path) < count:
            path.append(min(set(range(count)) - set(path), key=distances[path[-1]].__getitem__))
        return path if path[0] < path[-1] else path[::-1]

    best = list(range(count))
    jumps = distances[best, np.roll(best, 1)]
    if jumps[0] < _CLEARLY_JOINED**2 * jumps.max():  # The video starts after its largest jump.
        best = np.roll(best, -int(jumps.argmax())).tolist()
    shortest = min(map(walk, range(count)), key=length)
    return shortest if length(shortest) < _CLEARLY_SHORTER * length(best) else best
