"""Stores linear floats as 16-bit integers, with one scale for a whole file and no highlight clipped."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from subframes.errors import InputError

_TOP = 2**16 - 1
_HEADROOM = 4  # The scene may grow this much brighter before anything has to be written again.
_VALUES_IN_CACHE = 2**16
_LARGEST, _SMALLEST = 1e30, 1e-30  # The rounding below stays within float32 between these.


class FixedPoint:
    """`value = stored * scale`, where the scale is a power of two. Values below 0 are counted and become 0.

    The first light sets the scale. If later frames would not fit, the scale grows, and `rewrite` is
    called with a function that converts what has been stored so far.
    """

    def __init__(self, rewrite: Callable[[Callable[[np.ndarray], np.ndarray]], None]) -> None:
        self._rewrite, self.scale, self.peak, self._negative = rewrite, 1.0, 0.0, 0
        self._block = np.empty(_VALUES_IN_CACHE, np.float32)
        self._zeros, self._stored = np.zeros_like(self._block), np.empty(0, "<u2")

    @property
    def details(self) -> dict[str, Any]:
        return {"scale": self.scale, "negative_values": self._negative}

    def encode(self, frames: np.ndarray) -> np.ndarray:
        """Returns little-endian uint16, valid until the next call. Counts of up to 16 bits are kept."""
        if np.can_cast(frames.dtype, np.uint16):
            self.peak = max(self.peak, float(frames.max()))
            return np.ascontiguousarray(frames, "<u2")
        self._fit(float(frames.max()))
        if len(self._stored) != frames.size:
            self._stored = np.empty(frames.size, "<u2")
        values, stored = frames.reshape(-1), self._stored
        # Adding this leaves `round(value / scale)` in the low bits of a float32, in one quick pass.
        rounder = np.float32(self.scale * 2**23)
        for start in range(0, len(values), _VALUES_IN_CACHE):
            part = values[start : start + _VALUES_IN_CACHE]
            block, zeros = self._block[: len(part)], self._zeros[: len(part)]
            if negative := int(np.count_nonzero(part < 0)):
                self._negative += negative
                part = np.maximum(part, zeros, out=block)
            stored[start : start + len(part)] = np.add(part, rounder, out=block).view(np.uint32)
        return stored.reshape(frames.shape)

    def _fit(self, peak: float) -> None:
        if not peak < _LARGEST:
            raise InputError(f"the frames hold {peak}, which 16 bits cannot; write a .npy or an .h5")
        has_light = self.peak > _SMALLEST
        if peak > (_TOP * self.scale if has_light else _SMALLEST):
            scale = 2.0 ** math.ceil(math.log2(_HEADROOM * peak / _TOP))
            factor, self.scale = np.float32(self.scale / scale if has_light else 0), scale
            self._rewrite(lambda stored: np.rint(stored * factor).astype("<u2"))
        self.peak = max(self.peak, peak)
