"""Shared memory without a name: it is inherited as a file descriptor, and vanishes with its last process."""

from __future__ import annotations

import mmap
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from subframes.errors import RunError
from subframes.pipeline.streams import Spec


def _whole_pages(size: int) -> int:
    return max(1, -(-size // mmap.ALLOCATIONGRANULARITY)) * mmap.ALLOCATIONGRANULARITY


def reserve_slots(descriptor: int, spec: Spec, count: int) -> None:
    """Now, or running out would show much later as a bus error. It never shrinks what is there."""
    try:
        os.posix_fallocate(descriptor, 0, count * _whole_pages(spec.nbytes))
    except OSError as error:
        raise RunError(f"cannot reserve shared memory for {spec}: {error.strerror}") from error


def _mapped(descriptor: int, offset: int, shape: tuple[int, ...], dtype: str, writable: bool) -> np.ndarray:
    size = _whole_pages(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    memory = mmap.mmap(
        descriptor, size, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ, offset=offset
    )
    return np.ndarray(shape, dtype, memory)


class Slots:
    """One output's messages, as arrays."""

    def __init__(self, descriptor: int, spec: Spec, writable: bool) -> None:
        self._descriptor, self._spec, self._writable = descriptor, spec, writable
        self._arrays: list[np.ndarray] = []

    def __getitem__(self, slot: int) -> np.ndarray:
        if slot >= len(self._arrays):  # A reload may have added slots.
            spec, size = self._spec, _whole_pages(self._spec.nbytes)
            shape = (os.fstat(self._descriptor).st_size // size, size)
            rows = _mapped(self._descriptor, 0, shape, "uint8", self._writable)
            self._arrays = [row[: spec.nbytes].view(spec.dtype).reshape(spec.shape) for row in rows]
        return self._arrays[slot].view()  # Of its own, since a node may reshape it in place.


class ArrayStore:
    """Carries the arrays in specs' `meta` to the workers. Each is stored once, however many specs hold it."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = os.memfd_create("subframes-arrays") if descriptor is None else descriptor
        self._stored: dict[int, tuple[np.ndarray, dict[str, Any]]] = {}

    def reference_to(self, value: object) -> Any:
        """For `json.dumps(default=...)`."""
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping):
            return dict(value)
        if not isinstance(value, np.ndarray):
            raise RunError(f"a spec's `meta` holds JSON values and NumPy arrays, not {type(value).__name__}")
        if id(value) not in self._stored:
            offset = os.fstat(self.descriptor).st_size
            os.posix_fallocate(self.descriptor, offset, _whole_pages(value.nbytes))
            _mapped(self.descriptor, offset, value.shape, value.dtype.str, writable=True)[...] = value
            self._stored[id(value)] = value, {"$array": [offset, value.shape, value.dtype.str]}
        return self._stored[id(value)][1]

    def resolve(self, value: dict[str, Any]) -> Any:
        """For `json.loads(object_hook=...)`."""
        if "$array" not in value:
            return value
        offset, shape, dtype = value["$array"]
        return _mapped(self.descriptor, offset, tuple(shape), dtype, writable=False)
