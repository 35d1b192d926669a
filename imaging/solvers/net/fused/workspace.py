"""Scratch memory that is kept from one measurement to the next, as fresh pages are slow to touch."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np


def aligned_empty(*shape: int) -> np.ndarray:
    """Returns float32 memory that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) + 16, np.float32)
    first = -raw.ctypes.data % 64 // 4
    return raw[first : first + math.prod(shape)].reshape(shape)


class Workspace:
    """Gives the same memory for the same name, in whatever shape is asked for.

    It takes the `borrowed` names from `lender`, which must have no use for them meanwhile.
    """

    def __init__(self, lender: Workspace | None = None, borrowed: Collection[str] = ()) -> None:
        self._lender, self._borrowed = lender, borrowed
        self._buffers: dict[str, np.ndarray] = {}

    def __call__(self, name: str, *shape: int) -> np.ndarray:
        if self._lender and name in self._borrowed:
            return self._lender(name, *shape)
        size = math.prod(shape)
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers[name] = aligned_empty(size)
        return self._buffers[name][:size].reshape(shape)

    def copy(self, name: str, values: np.ndarray) -> np.ndarray:
        """Returns a contiguous copy."""
        np.copyto(target := self(name, *values.shape), values)
        return target
