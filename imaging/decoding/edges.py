"""Fills the strip at the frame's edge into which drift has brought an uncalibrated part of the mask.

The light there has passed an unknown code. Over a few pixels the code averages out, so the strip is given a
plain grey mask and a smoothed measurement. It comes out soft and motion-blurred, but in the right place and
at the right brightness, which a solver cannot achieve for a strip that is simply closed.
"""

from __future__ import annotations

import numpy as np
from numpy import float32

_OFFSETS = np.arange(-2, 3)
# A neighbour whose code is known is free of speckle, and so counts for more.
_KNOWN_WEIGHT = 3


class EdgeStrip:
    """For a mask `(P, B, T, H, W)` that is already grey wherever `is_known`, `(P, H, W)`, is false."""

    def __init__(self, mask: np.ndarray, is_known: np.ndarray) -> None:
        plane, row, column = self._strip = np.nonzero(~is_known)
        rows = (row[:, None] + _OFFSETS).clip(0, mask.shape[-2] - 1)[:, :, None]
        columns = (column[:, None] + _OFFSETS).clip(0, mask.shape[-1] - 1)[:, None]
        self._around = np.ravel_multi_index((plane[:, None, None], rows, columns), is_known.shape).reshape(
            len(row), -1
        )
        sums = mask.sum(axis=2)
        around = np.take(sums.sum(axis=1), self._around)
        gaussian = np.exp(-(_OFFSETS[:, None] ** 2 + _OFFSETS**2) / 2).ravel()
        weights = gaussian * np.where(np.take(is_known, self._around), _KNOWN_WEIGHT, 1) * (around > 0)
        self._weights = (weights / ((weights * around).sum(axis=1, keepdims=True) + 1e-9)).astype(float32)
        self._sums = sums[plane, :, row, column]

    def fill(self, light: np.ndarray) -> None:
        """Changes `light`, `(P, B, H, W)`, in place."""
        plane, row, column = self._strip
        # The codes of two buckets cancel in their sum.
        total = light[:, 0] if light.shape[1] == 1 else light.sum(axis=1)
        scene = np.einsum("ij,ij->i", np.take(total, self._around), self._weights)
        light[plane, :, row, column] = scene[:, None] * self._sums
