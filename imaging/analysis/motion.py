"""Finds motion between one measurement and the next, and tells it from flickering light."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from subframes.imaging.camera.model import Camera

_WARM_UP = 6
_MEMORY, _MEMORY_IN_MOTION = 60, 10_000
_LEAST_DEVIATIONS = 5.0
_LEAST_BLOCKS = 2
_NEIGHBOURS = 9


class MotionDetector:
    """Compares the brightness of blocks. Light changes whole areas alike, and motion changes a few blocks."""

    def __init__(self, camera: Camera, threshold: float) -> None:
        self._camera, self._threshold = camera, threshold
        self._side = min(8 * -(-max(camera.size) // 1024), *camera.size)
        by_subframe = np.stack([self._blocks(mask) for mask in np.moveaxis(camera.mask, -3, 0)], axis=-1)
        self._mask_sum = np.maximum(by_subframe.sum(axis=-1), 0.2 * by_subframe.sum(axis=-1).mean())
        self._shares = (by_subframe / self._mask_sum[..., None]).reshape(-1, camera.subframes)
        self._unmixing = np.linalg.pinv(np.c_[self._shares, np.ones(len(self._shares))], 1e-4)
        self._before: np.ndarray | None = None
        self._variance = np.zeros_like(self._mask_sum)
        self._seen = 0

    def __call__(self, counts: np.ndarray) -> bool:
        now = self._blocks(self._camera.signal_of(counts)) / self._mask_sum
        before, self._before = self._before, np.maximum(np.nan_to_num(now), 0)
        if before is None:
            return False
        change = self._change(before, self._before)
        variance = np.maximum(
            self._variance, np.median(self._variance)
        )  # One block's own may be low by chance.
        limit = np.maximum(self._threshold, _LEAST_DEVIATIONS * np.sqrt(variance))
        self._seen += 1
        is_warm = self._seen > _WARM_UP
        has_moved = is_warm and int(np.count_nonzero(change > limit)) >= _LEAST_BLOCKS
        # Each block learns how much it changes anyway, as at a lamp or in the dark. Motion teaches it little.
        usual = np.minimum(change, limit / 2) if is_warm else change
        self._variance += (usual**2 - self._variance) / (
            _MEMORY_IN_MOTION if has_moved else min(self._seen, _MEMORY)
        )
        return has_moved

    def _change(self, before: np.ndarray, now: np.ndarray) -> np.ndarray:
        # The floor keeps the noise of dark blocks small, and follows each frame's own light.
        floors = [0.05 * float(np.quantile(blocks, 0.95)) + 1e-20 for blocks in (before, now)]
        ratio = np.log((now + floors[1]) / (before + floors[0]))
        # Light that varies within the exposure shows through the mask, block by block.
        ratio -= (self._shares @ (self._unmixing @ ratio.ravel())[:-1]).reshape(ratio.shape)
        for size in ((1, _NEIGHBOURS), (_NEIGHBOURS, 1)):  # Rows first, for a rolling shutter's bands.
            ratio -= median_filter(ratio, size, mode="nearest")
        return np.abs(ratio)

    def _blocks(self, image: np.ndarray) -> np.ndarray:
        side, image = self._side, image.sum(axis=0) if image.ndim == 3 else image
        rows, columns = (length // side for length in image.shape)
        strips = image[: rows * side, : columns * side].reshape(rows, side, -1).sum(axis=1)
        return strips.reshape(rows, columns, side).sum(axis=2, dtype=float)
