"""Finds the scene's white in a measurement, so that users need not state a scale."""

from __future__ import annotations

import numpy as np

_BLOCK = 4


class WhiteLevel:
    """For masks `(P, B, T, H, W)`: each plane's brightest subframe value, as far as block means tell it."""

    def __init__(self, mask: np.ndarray) -> None:
        mask_sum = _block_sums(mask.sum(axis=(1, 2)))
        # Blocks that hardly open, such as a mask's dark border, hold only noise.
        floor = np.maximum(0.5 * mask_sum.mean(axis=1, keepdims=True), 1e-6)
        self._weights = 1 / np.maximum(mask_sum, floor)

    def __call__(self, light: np.ndarray) -> np.ndarray:
        """`(P, B, H, W)` to `(P,)`. It is 0 only for a plane without any light."""
        brightness = np.abs(_block_sums(light.sum(axis=1)) * self._weights)
        # A few hot pixels must not dim the scene, nor may a small highlight be far out of range.
        rank = brightness.shape[1] - 1 - brightness.shape[1] // 1000
        typical = np.partition(brightness, rank, axis=1)[:, rank]
        white = 1.05 * np.maximum(typical, brightness.max(axis=1) / 2)
        if len(white) == 4:  # A joint network relies on the two greens being alike.
            white[1:3] = white[1:3].max()
        return white


def _block_sums(planes: np.ndarray) -> np.ndarray:
    count, height, width = planes.shape
    if height % _BLOCK or width % _BLOCK:
        planes = np.pad(planes, ((0, 0), (0, -height % _BLOCK), (0, -width % _BLOCK)), "symmetric")
    rows = planes.reshape(count, -1, _BLOCK, planes.shape[2]).sum(axis=2)
    return rows.reshape(count, -1, _BLOCK) @ np.ones(_BLOCK, np.float32)
