"""Cuts large frames into equal, overlapping tiles, which bounds the network's memory."""

from __future__ import annotations

from itertools import pairwise, product

import numpy as np

MOST_SIDE = 560
# The network looks further than this, but what it sees there no longer shows.
_MARGIN = 16


class Tiling:
    """Tiles start on multiples of `multiple`, so that each sees the same grid as the whole frame would."""

    def __init__(self, size: tuple[int, ...], multiple: int, most_side: int) -> None:
        spans = [_spans(length, multiple, most_side) for length in size]
        self._tiles = [tuple(zip(*pair, strict=True)) for pair in product(*spans)]
        self._size = size

    def cut(self, planes: np.ndarray) -> np.ndarray:
        """`(P, ..., H, W)` to `(P * tiles, ..., h, w)`."""
        if len(self._tiles) == 1:
            return planes
        return np.stack([plane[(..., *whole)] for plane in planes for whole, _, _ in self._tiles])

    def join(self, tiles: np.ndarray) -> np.ndarray:
        if len(self._tiles) == 1:
            return tiles
        by_plane = tiles.reshape(-1, len(self._tiles), *tiles.shape[1:])
        planes = np.empty((len(by_plane), *tiles.shape[1:-2], *self._size), tiles.dtype)
        for index, (_, own, within) in enumerate(self._tiles):
            planes[(..., *own)] = by_plane[:, index][(..., *within)]
        return planes


def _spans(length: int, multiple: int, most_side: int) -> list[tuple[slice, slice, slice]]:
    """For each tile along one axis: all of it, the part that it supplies, and that part within the tile."""
    count = max(1, -(-(length - 2 * _MARGIN) // (most_side - 2 * _MARGIN)))
    side = -(-(length + 2 * _MARGIN * (count - 1)) // (count * multiple)) * multiple
    starts = [round(n * (length - side) / max(count - 1, 1) / multiple) * multiple for n in range(count)]
    cuts = [0, *((before + side + after) // 2 for before, after in pairwise(starts)), length]
    return [
        (slice(start, start + side), slice(first, end), slice(first - start, end - start))
        for start, (first, end) in zip(starts, pairwise(cuts), strict=True)
    ]
