"""Finds the scene's white in a measurement, so that users need not state a scale.

A measurement shows each pixel's mean over time, which is enough for most scenes. A small, fast object lights
a pixel for only a few subframes, and can be T times brighter than that mean. It leaves a narrow trail, which
the mask speckles: the briefer the light, the stronger the speckle is for its mean (the Fano factor).

The estimate errs upwards. One that is twice too high costs a network 0.1 dB, and one at half costs 3 dB.
"""

from __future__ import annotations

import numpy as np
from numpy import float32

from subframes.imaging.jit import kernel, subroutine

_BLOCK = 4
_HEADROOM = 1.05
# A pixel this many times brighter than all but one of its neighbours is taken for a hot one.
_HOT_RATIO = 2
# Fine texture can pass for speckle, so a trail's peak is limited to a multiple of its mean: the first where
# a tenth of the frame is as bright, and up to the second where the rest of the frame is dark.
_LEAST_BOOST, _MOST_BOOST = 2, 12
_SAMPLES = 4096


class WhiteLevel:
    """Estimates each plane's brightest subframe value, for a mask of shape `(P, B, T, H, W)`."""

    def __init__(self, mask: np.ndarray) -> None:
        first = mask[:, 0]  # The second bucket would cancel the speckle of the first.
        planes, subframes, height, width = first.shape
        self._openness = first.sum(axis=1, dtype=float32)
        # What hardly opens, such as a mask's dark border, holds only noise.
        self._floors = np.maximum(0.5 * self._openness.mean(axis=(1, 2)), float32(1e-6))
        pixels = np.outer(*(np.bincount(np.arange(side) // _BLOCK) for side in (height, width))).astype(
            float32
        )
        self._per_block = [
            1 / np.maximum(_block_sums(plane), pixels * floor)
            for plane, floor in zip(self._openness, self._floors, strict=True)
        ]
        self._most_boost = min(_MOST_BOOST, max(_LEAST_BOOST, 0.75 * subframes))
        # The speckle that a scene would show if its variance over time were 1, from some pairs of rows.
        tops = np.arange(0, height - 1, 1 + height * width // (2 * _SAMPLES))
        pairs = first[:, :, np.stack([tops, tops + 1], axis=1)].astype(float32)
        openness = pairs.sum(axis=1, keepdims=True)
        codes = (pairs - openness / subframes) / np.maximum(openness, self._floors.reshape(-1, 1, 1, 1, 1))
        squares = np.square(np.diff(np.diff(codes), axis=-2)).reshape(planes, -1)
        self._unit_speckle = subframes * squares.sum(axis=1) / max(squares.shape[1], 1) + 1e-12

    def __call__(self, light: np.ndarray) -> np.ndarray:
        """Turns light above black, `(P, B, H, W)`, into `(P,)`. That is 0 only for a plane without light."""
        white = np.array([self._of_plane(index, plane) for index, plane in enumerate(light)], float32)
        if len(white) == 4:  # A joint network relies on the two greens being alike.
            white[1:3] = white[1:3].max()
        return white

    def _of_plane(self, index: int, buckets: np.ndarray) -> float:
        light = np.ascontiguousarray(buckets[0], float32)
        blocks = _block_sums(light) * self._per_block[index]
        if not np.isfinite(blocks.sum() + buckets[1:].sum()):
            return np.nan
        ground = -_eroded(-_eroded(blocks))  # What is narrower than five blocks may be a trail.
        sample = blocks.ravel()[:: (blocks.size // _SAMPLES) | 1]
        bulk = float(np.partition(sample, rank := sample.size * 9 // 10)[rank])
        sensor = light, self._openness[index], float(self._floors[index]), float(self._unit_speckle[index])
        least = max(0.0, _HEADROOM * float(ground.max()))
        peak = _peak(sensor, blocks, ground, least, max(bulk, 0.0), float(self._most_boost))
        return peak if peak > 0 else float(np.abs(buckets).max())


@kernel
def _peak(
    sensor: tuple, blocks: np.ndarray, ground: np.ndarray, peak: float, bulk: float, most_boost: float
) -> float:
    """Raises `peak` to the highest estimate of any block. Only blocks that could are looked at closely."""
    light, openness, floor, unit_speckle = sensor
    rows, columns = blocks.shape
    for row in range(rows):
        means, grounds, bound, boost, count = blocks[row], ground[row], float32(peak), float32(most_boost), 0
        for column in range(columns):  # This loop vectorises, and spares most rows the next.
            floor_level = max(float32(0), grounds[column])
            count += floor_level + boost * (means[column] - floor_level) > bound
        for column in range(columns if count else 0):
            mean, under = float(blocks[row, column]), max(0.0, float(ground[row, column]))
            if under + most_boost * (mean - under) <= peak or _boosted(mean, under, bulk, most_boost) <= peak:
                continue
            mean = _mean_without_hot_pixels(light, openness, floor, row, column)
            limit = _boosted(mean, under, bulk, most_boost)
            if limit <= peak:
                continue
            trail = speckle = 0.0
            for i in range(max(0, row - 1), min(rows, row + 2)):
                for j in range(max(0, column - 1), min(columns, column + 2)):
                    trail += blocks[i, j] - ground[i, j]
                    speckle += _speckle(light, openness, floor, i, j)
            by_speckle = mean + speckle / (unit_speckle * trail) if trail > 0 else mean
            peak = max(peak, min(limit, max(by_speckle, _HEADROOM * mean)))
    return peak


@subroutine
def _boosted(mean: float, ground: float, bulk: float, most_boost: float) -> float:
    rarity = (1 - bulk / mean) ** 2 if mean > bulk else 0.0
    return ground + (mean - ground) * (_LEAST_BOOST + (most_boost - _LEAST_BOOST) * rarity)


@subroutine
def _mean_without_hot_pixels(
    light: np.ndarray, openness: np.ndarray, floor: float, row: int, column: int
) -> float:
    height, width = light.shape
    total = weight = least = 0.0
    for y in range(_BLOCK * row, min(height, _BLOCK * row + _BLOCK)):
        for x in range(_BLOCK * column, min(width, _BLOCK * column + _BLOCK)):
            highest = second = 0.0
            for i in range(max(0, y - 1), min(height, y + 2)):
                for j in range(max(0, x - 1), min(width, x + 2)):
                    other = 0.0 if (i, j) == (y, x) else light[i, j] / max(openness[i, j], floor)
                    highest, second = max(highest, other), max(second, min(highest, other))
            usual = second * max(openness[y, x], floor)
            total += usual if light[y, x] > _HOT_RATIO * usual else light[y, x]
            weight += openness[y, x]
            least += floor
    return total / max(weight, least)


@subroutine
def _speckle(light: np.ndarray, openness: np.ndarray, floor: float, row: int, column: int) -> float:
    """Returns the mean square of a block's diagonal detail, which most still edges lack."""
    height, width = light.shape
    total, count = 0.0, 0
    for y in range(_BLOCK * row, min(height - 1, _BLOCK * row + _BLOCK)):
        for x in range(_BLOCK * column, min(width - 1, _BLOCK * column + _BLOCK)):
            a, b, c, d = openness[y, x], openness[y, x + 1], openness[y + 1, x], openness[y + 1, x + 1]
            if min(a, b, c, d) >= floor:
                detail = light[y, x] / a - light[y, x + 1] / b - light[y + 1, x] / c + light[y + 1, x + 1] / d
                total += np.float64(detail) ** 2
                count += 1
    return total / count if count else np.float64(1e200)  # Where the mask hides it, the limit decides.


@kernel
def _eroded(plane: np.ndarray) -> np.ndarray:
    """Returns the least value in the 5x5 square around each one."""
    height, width = plane.shape
    result, line = np.empty_like(plane), np.empty(width + 4, float32)
    for y in range(height):
        inner, target = line[2:], result[y]
        a, b, c = plane[max(y - 2, 0)], plane[max(y - 1, 0)], plane[y]
        d, e = plane[min(y + 1, height - 1)], plane[min(y + 2, height - 1)]
        for x in range(width):
            inner[x] = min(a[x], b[x], c[x], d[x], e[x])
        line[0] = line[1] = inner[0]
        inner[width] = inner[width + 1] = inner[width - 1]
        for x in range(width):
            target[x] = min(line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4])
    return result


@kernel
def _block_sums(plane: np.ndarray) -> np.ndarray:
    height, width = plane.shape
    sums = np.empty((-(-height // _BLOCK), -(-width // _BLOCK)), float32)
    line = np.empty(_BLOCK * sums.shape[1], float32)
    for row in range(len(sums)):
        line[:] = 0
        for y in range(_BLOCK * row, min(height, _BLOCK * row + _BLOCK)):
            source = plane[y]
            for x in range(width):
                line[x] += source[x]
        target = sums[row]
        for x in range(len(target)):
            target[x] = line[4 * x] + line[4 * x + 1] + line[4 * x + 2] + line[4 * x + 3]
    return sums
