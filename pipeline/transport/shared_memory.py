"""Shared memory without a name: it is passed as a file descriptor, and vanishes with its last process."""

from __future__ import annotations

import errno
import math
import mmap
import os
import struct
import weakref
import zlib
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from subframes.errors import RunError
from subframes.pipeline.streams import Spec

MAX_HEADER_BYTES = 2**20
_PAGE = mmap.ALLOCATIONGRANULARITY
_RECORD_PREFIX = struct.Struct("II")  # The record's length and its checksum.
_IDS = count(1)


class Descriptor:
    """An open file descriptor, which is closed when nothing refers to it any more."""

    def __init__(self, number: int) -> None:
        self.number, self.id = number, next(_IDS)
        weakref.finalize(self, os.close, number).atexit = False

    @classmethod
    def of_memory(cls, name: str, content: bytes | bytearray = b"") -> Descriptor:
        descriptor = cls(os.memfd_create(f"subframes-{name[:48]}"))
        with open(descriptor.number, "wb", closefd=False) as file:
            file.write(content)
        return descriptor

    def read(self) -> bytes:
        return os.pread(self.number, os.fstat(self.number).st_size, 0)


def _whole_pages(size: int) -> int:
    return max(1, -(-size // _PAGE)) * _PAGE


def reserve_slots(descriptor: int, spec: Spec, count: int) -> None:
    """Takes the memory now, or running out would show much later as a bus error. It never shrinks it."""
    try:
        os.posix_fallocate(descriptor, 0, count * _whole_pages(spec.nbytes))
    except OSError as error:
        reason = "out of memory" if error.errno in (errno.ENOMEM, errno.ENOSPC) else error.strerror
        raise RunError(f"cannot reserve shared memory for {count} messages of {spec}: {reason}") from error


def _mapped(descriptor: int, offset: int, shape: tuple[int, ...], dtype: str, writable: bool) -> np.ndarray:
    size = _whole_pages(math.prod(shape) * np.dtype(dtype).itemsize)
    access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
    return np.ndarray(shape, dtype, mmap.mmap(descriptor, size, access=access, offset=offset))


class Slots:
    """One output's messages, as arrays."""

    def __init__(self, descriptor: int, spec: Spec, writable: bool) -> None:
        self._descriptor, self._spec, self._writable = descriptor, spec, writable
        self._arrays = np.empty(0)

    def __getitem__(self, slot: int) -> np.ndarray:
        if slot >= len(self._arrays):  # A reload may have added slots.
            spec, size = self._spec, _whole_pages(self._spec.nbytes)
            shape = (os.fstat(self._descriptor).st_size // size, size)
            rows = _mapped(self._descriptor, 0, shape, "uint8", self._writable)
            self._arrays = rows[:, : spec.nbytes].view(spec.dtype).reshape(-1, *spec.shape)
        return self._arrays[slot, ...]


class HeaderCopies:
    """The header of the message in each slot, for a consumer that has missed the one sent over ZeroMQ."""

    def __init__(self, descriptor: Descriptor) -> None:
        self._descriptor = descriptor

    def write(self, slot: int, header: bytes) -> None:
        os.pwrite(self._descriptor.number, header, self._offset(slot, len(header)))

    def read(self, slot: int, size: int) -> bytes:
        return os.pread(self._descriptor.number, size, self._offset(slot, size))

    @staticmethod
    def _offset(slot: int, size: int) -> int:
        # The file is sparse, so the room for long headers costs nothing until one comes.
        return slot * 1024 if size <= 1024 else 2**32 + slot * MAX_HEADER_BYTES


class SharedState:
    """Integers and one record of bytes, which outlive the process that writes them.

    Each has one writer at a time, and changes by a single store. So readers need no lock, and a writer that
    is killed or frozen at any moment leaves either the old value or the new one.
    """

    def __init__(self, descriptor: Descriptor, words: int) -> None:
        self.descriptor, self._start = descriptor, 8 * (words + 1)
        if not os.fstat(descriptor.number).st_size:
            os.posix_fallocate(descriptor.number, 0, _whole_pages(self._start + _PAGE))
        self._memory = mmap.mmap(descriptor.number, 0)
        integers = memoryview(self._memory)[: self._start].cast("q")
        self._pointer, self.words = integers[:1], integers[1:]

    @property
    def version(self) -> int:
        """A number that changes whenever the record does."""
        return self._pointer[0]

    def load(self) -> bytes:
        while pointer := self._pointer[0]:
            at = (pointer & 0xFFFFFFFF) + _RECORD_PREFIX.size
            if at <= len(self._memory):
                size, checksum = _RECORD_PREFIX.unpack_from(self._memory, at - _RECORD_PREFIX.size)
                record = self._memory[at : at + size]
                if len(record) == size and zlib.crc32(record) == checksum and self._pointer[0] == pointer:
                    return record
            self._memory = mmap.mmap(self.descriptor.number, 0)  # It has been rewritten, and may have grown.
        return b""

    def save(self, record: bytes) -> None:
        """Writes beside the present record, and then points to the new one."""
        version, present = divmod(self._pointer[0], 2**32)
        whole, at = _RECORD_PREFIX.pack(len(record), zlib.crc32(record)) + record, self._start
        if present and at + len(whole) > present:
            if present + _RECORD_PREFIX.size > len(self._memory):
                self._memory = mmap.mmap(self.descriptor.number, 0)
            at = present + _RECORD_PREFIX.size + _RECORD_PREFIX.unpack_from(self._memory, present)[0]
        if at + len(whole) > len(self._memory):
            os.posix_fallocate(self.descriptor.number, 0, _whole_pages(2 * (at + len(whole))))
            self._memory = mmap.mmap(self.descriptor.number, 0)
        self._memory[at : at + len(whole)] = whole
        self._pointer[0] = (version + 1) % 2**31 << 32 | at


class ArrayStore:
    """Carries the arrays in specs' `meta` between processes. Each is stored once, however many hold it."""

    def __init__(self, descriptor: Descriptor | None = None) -> None:
        self.descriptor = descriptor or Descriptor.of_memory("arrays")
        self._references: dict[int, tuple[np.ndarray, dict[str, Any]]] = {}
        self._resolved: dict[int, np.ndarray] = {}

    def reference_to(self, value: object) -> Any:
        """Stores an array and returns its place, as `default` of `json.dumps`."""
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping):
            return dict(value)
        if not isinstance(value, np.ndarray):
            raise RunError(f"a spec's `meta` holds JSON values and NumPy arrays, not {type(value).__name__}")
        if id(value) not in self._references:
            number = self.descriptor.number
            offset = os.fstat(number).st_size
            os.posix_fallocate(number, offset, _whole_pages(value.nbytes))
            _mapped(number, offset, value.shape, value.dtype.str, writable=True)[...] = value
            self._references[id(value)] = value, {"$array": [offset, value.shape, value.dtype.str]}
        return self._references[id(value)][1]

    def resolve(self, value: dict[str, Any]) -> Any:
        """Maps the array at a place, as `object_hook` of `json.loads`."""
        if "$array" not in value:
            return value
        offset, shape, dtype = value["$array"]
        if offset not in self._resolved:
            array = _mapped(self.descriptor.number, offset, tuple(shape), dtype, writable=False)
            self._resolved[offset], self._references[id(array)] = array, (array, value)
        return self._resolved[offset]
