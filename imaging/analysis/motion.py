"""Finds motion between one measurement and the next, and tells it from flickering light."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from subframes.imaging.camera.geometry import Region
from subframes.imaging.camera.model import Camera

_WARM_UP = 6
_MEMORY, _MEMORY_IN_MOTION = 60, 10_000
_LEAST_DEVIATIONS = 5.0
_LEAST_BLOCKS = 2
_NEIGHBOURS = 9


class _BlockMask(NamedTuple):
    total: np.ndarray
    """How much light each block lets through in an exposure."""
    shares: np.ndarray
    """Each subframe's part in that."""
    unmixing: np.ndarray


class MotionDetector:
    """Compares the brightness of blocks. Light changes whole areas alike, and motion changes a few blocks."""

    def __init__(self, camera: Camera, threshold: float, region: Region | None = None) -> None:
        """Only motion within `region` counts. The light is still judged on the whole frame."""
        self._camera, self._threshold = camera, threshold
        self._side = min(8 * -(-max(camera.size) // 1024), *camera.size)
        self._masks = [self._block_mask(mask) for mask in camera.masks]
        # A measurement is compared with the last one that was taken through the same mask.
        self._before: dict[int, np.ndarray] = {}
        self._variance = np.zeros_like(self._masks[0].total)
        self._watched = self._blocks_in(region) if region else (slice(None), slice(None))
        self._least_blocks = min(_LEAST_BLOCKS, self._variance[self._watched].size)
        self._seen = 0

    def __call__(self, counts: np.ndarray, sequence: int = 0) -> bool:
        """Takes the next measurement, and tells whether anything has moved."""
        index = self._camera.mask_index(sequence)
        now = self._blocks(self._camera.signal_of(counts)) / self._masks[index].total
        before, self._before[index] = self._before.get(index), np.maximum(np.nan_to_num(now), 0)
        if before is None:
            return False
        change = self._change(before, self._before[index], self._masks[index])
        # One block's own variance may be low by chance.
        variance = np.maximum(self._variance, np.median(self._variance))
        limit = np.maximum(self._threshold, _LEAST_DEVIATIONS * np.sqrt(variance))
        self._seen += 1
        is_warm = self._seen > _WARM_UP
        moving = (change > limit) & is_warm
        has_moved = int(np.count_nonzero(moving)) >= self._least_blocks
        # Each block learns how much it changes anyway, as at a lamp or in the dark. Motion teaches it little.
        usual = np.minimum(change, limit / 2) if is_warm else change
        self._variance += (usual**2 - self._variance) / (
            _MEMORY_IN_MOTION if has_moved else min(self._seen, _MEMORY)
        )
        return int(np.count_nonzero(moving[self._watched])) >= self._least_blocks

    def _block_mask(self, mask: np.ndarray) -> _BlockMask:
        by_subframe = np.stack([self._blocks(pattern) for pattern in np.moveaxis(mask, -3, 0)], axis=-1)
        total = np.maximum(by_subframe.sum(axis=-1), 0.2 * by_subframe.sum(axis=-1).mean())
        shares = (by_subframe / total[..., None]).reshape(-1, self._camera.subframes)
        return _BlockMask(total, shares, np.linalg.pinv(np.c_[shares, np.ones(len(shares))], 1e-4))

    def _blocks_in(self, region: Region) -> tuple[slice, slice]:
        """The blocks that the region touches. Pixels beyond the last whole block count as that one's."""
        top, left, height, width = region
        rows, columns = (
            slice(min(start // self._side, blocks - 1), -(-(start + length) // self._side))
            for start, length, blocks in zip((top, left), (height, width), self._variance.shape, strict=True)
        )
        return rows, columns

    def _change(self, before: np.ndarray, now: np.ndarray, mask: _BlockMask) -> np.ndarray:
        # The floor keeps the noise of dark blocks small, and follows each frame's own light.
        floors = [0.05 * float(np.quantile(blocks, 0.95)) + 1e-20 for blocks in (before, now)]
        ratio = np.log((now + floors[1]) / (before + floors[0]))
        # Light that varies within the exposure shows through the mask, block by block.
        ratio -= (mask.shares @ (mask.unmixing @ ratio.ravel())[:-1]).reshape(ratio.shape)
        for size in ((1, _NEIGHBOURS), (_NEIGHBOURS, 1)):  # Rows first, for a rolling shutter's bands.
            ratio -= median_filter(ratio, size, mode="nearest")
        return np.abs(ratio)

    def _blocks(self, image: np.ndarray) -> np.ndarray:
        side, image = self._side, image.sum(axis=0) if image.ndim == 3 else image
        rows, columns = (length // side for length in image.shape)
        strips = image[: rows * side, : columns * side].reshape(rows, side, -1).sum(axis=1)
        return strips.reshape(rows, columns, side).sum(axis=2, dtype=float)
