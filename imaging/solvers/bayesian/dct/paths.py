"""Finds the path that each patch of the picture takes through the subframes.

A patch is 16x16 pixels, and one starts at every eighth pixel. Its path is `(T, 2)`: how far down and right it
lies in each subframe from where it lies in the middle of the exposure.
"""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.jit import Threads, kernel, subroutine
from subframes.imaging.solvers.bayesian.constants import Paths
from subframes.imaging.solvers.kernels.blocks import SIDE, cut, filled, get, mean, product, put, transpose

_DIRECTIONS = ((-1, 0), (1, 0), (0, -1), (0, 1))
_GRADIENT = np.array([np.gradient(np.eye(SIDE), axis=0)], float32)


class PathFinder:
    """Keeps the paths for a volume of some shape. They start at rest."""

    def __init__(self, shape: tuple[int, ...], constants: Paths, threads: Threads) -> None:
        height, count, width = shape
        self.paths, self._spare = np.zeros((2, height // SIDE - 1, width // SIDE - 1, count, 2), float32)
        """`(rows, columns, T, 2)`"""
        self._constants, self._threads = constants, threads
        # This matrix draws a path towards a parabola, and centres it.
        powers = np.vander(np.linspace(-1, 1, count), 3)
        parabola = powers @ np.linalg.pinv(powers)
        smooth = parabola + constants.wobble * (np.eye(count) - parabola)
        self._smooth = (smooth - (smooth[count // 2] + smooth[(count - 1) // 2]) / 2).astype(float32)

    def improve(self, video: np.ndarray, level: float, is_wide: bool) -> None:
        """Fits the paths better to an estimate whose error has the variance `level`."""
        search = float(SIDE if is_wide else 1), self._constants.damping * level, self._smooth, _GRADIENT
        self._threads.run(_improve, len(self.paths), video, *search, self.paths, self._spare)
        extent = np.square(self._spare).sum(axis=3, keepdims=True).mean(axis=2, keepdims=True)
        np.multiply(
            self._spare, np.square(extent) / (np.square(extent) + self._constants.rest**4), out=self.paths
        )


@kernel
def _improve(
    first: int,
    end: int,
    video: np.ndarray,
    reach: float,
    damping: float,
    smooth: np.ndarray,
    gradient: np.ndarray,
    paths: np.ndarray,
    better: np.ndarray,
) -> None:
    """Fills some rows of `better`, which like `paths` is `(rows, columns, T, 2)`.

    Each patch tries its neighbours' paths, and then speeds that move its ends by up to `reach` pixels.
    Lucas-Kanade steps then place it in each subframe to a fraction of a pixel.
    """
    rows, columns, count, _ = paths.shape
    trial, aligned = np.empty((count, 2), float32), np.empty((count, SIDE, SIDE), float32)
    for row in range(first, end):
        for column in range(columns):
            y, x, best = SIDE * row, SIDE * column, better[row, column]
            _copy(paths[row, column], best)
            least = _patch_variance(video, y, x, best)
            for down, right in _DIRECTIONS:
                other = paths[min(max(row + down, 0), rows - 1), min(max(column + right, 0), columns - 1)]
                least = _try(video, y, x, other, best, least)
            trial[:] = 0
            least = _try(video, y, x, trial, best, least)
            stride = reach
            while stride >= 1:
                for down, right in _DIRECTIONS:
                    for t in range(count):
                        along = stride * (2 * t / (count - 1) - 1)
                        trial[t, 0], trial[t, 1] = best[t, 0] + along * down, best[t, 1] + along * right
                    least = _try(video, y, x, trial, best, least)
                stride /= 2
            _refine(video, y, x, damping, gradient, best, trial, aligned)
            for t in range(count):
                best[t, 0] = best[t, 1] = 0
                for s in range(count):
                    best[t, 0] += smooth[t, s] * trial[s, 0]
                    best[t, 1] += smooth[t, s] * trial[s, 1]


@subroutine
def _copy(path: np.ndarray, target: np.ndarray) -> None:
    for t in range(len(path)):
        target[t, 0], target[t, 1] = path[t, 0], path[t, 1]


@subroutine
def _try(video: np.ndarray, y: int, x: int, path: np.ndarray, best: np.ndarray, least: float) -> float:
    variance = _patch_variance(video, y, x, path)
    if variance < least:
        _copy(path, best)
    return min(variance, least)


@subroutine
def _patch_variance(video: np.ndarray, y: int, x: int, path: np.ndarray) -> float:
    total = 0.0
    for quarter in range(4):
        total += variance_along(video, y + SIDE * (quarter >> 1), x + SIDE * (quarter & 1), path)
    return total


@subroutine
def nearest(place: float, length: int) -> int:
    """Returns the whole number nearest to `place` at which a block lies within `length`."""
    return min(max(int(place + float32(0.5)), 0), length - SIDE)


@subroutine
def variance_along(video: np.ndarray, y: float, x: float, path: np.ndarray) -> float:
    """Returns the variance over time of a block that follows a path, to the nearest pixel."""
    height, count, width = video.shape
    total, squares = filled(0), filled(0)
    for t in range(count):
        block = cut(video, (nearest(y + path[t, 0], height), t, nearest(x + path[t, 1], width)))
        total += block
        squares += block * block
    return mean(squares - total * total * float32(1 / count))


@kernel
def _refine(
    video: np.ndarray,
    y: int,
    x: int,
    damping: float,
    gradient: np.ndarray,
    path: np.ndarray,
    refined: np.ndarray,
    aligned: np.ndarray,
) -> None:
    """Moves each subframe's patch by one Gauss-Newton step towards the mean of them all."""
    height, count, width = video.shape
    refined[:] = 0
    yy, xx, xy = damping, damping, 0.0
    for quarter in range(4):
        template = filled(0)
        for t in range(count):
            top = min(max(y + SIDE * (quarter >> 1) + path[t, 0], 0), height - SIDE - 1)
            left = min(max(x + SIDE * (quarter & 1) + path[t, 1], 0), width - SIDE - 1)
            i, j = int(top), int(left)
            upper = (j + 1 - left) * cut(video, (i, t, j)) + (left - j) * cut(video, (i, t, j + 1))
            lower = (j + 1 - left) * cut(video, (i + 1, t, j)) + (left - j) * cut(video, (i + 1, t, j + 1))
            put(aligned, t, upper + (top - i) * (lower - upper))
            template += get(aligned, t)
        template *= 1 / count
        down, right = product(gradient, 0, template), transpose(product(gradient, 0, transpose(template)))
        yy, xx, xy = yy + mean(down * down), xx + mean(right * right), xy + mean(down * right)
        for t in range(count):
            difference = template - get(aligned, t)
            refined[t, 0] += mean(down * difference)
            refined[t, 1] += mean(right * difference)
    inverse = 1 / (yy * xx - xy * xy + 1e-4 * (yy + xx) ** 2)
    for t in range(count):
        by_y, by_x = refined[t, 0], refined[t, 1]
        refined[t, 0] = path[t, 0] + min(max(inverse * (xx * by_y - xy * by_x), -1), 1)
        refined[t, 1] = path[t, 1] + min(max(inverse * (yy * by_x - xy * by_y), -1), 1)
