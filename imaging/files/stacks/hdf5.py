"""Writes frames to HDF5, exactly as they are, with the time of each."""

from __future__ import annotations

import io
import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from subframes.imaging.files.frame_times import FrameTimes

_MOST_CHUNK_BYTES = 2**22
_FLUSH_SECONDS = 1.0


class Hdf5Storage(io.FileIO):
    """A file for h5py that keeps a failed write to itself, until `checked` raises it.

    The HDF5 library cannot close a file after a write has failed, as on a full disk, and then crashes.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self._error: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self._error = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error
            return size or 0

    @contextmanager
    def checked(self) -> Iterator[None]:
        yield
        if self._error:
            raise OSError(self._error.errno, self._error.strerror, str(self.name))


class GrowingDataset:
    """A dataset that grows along its first axis. The first append sets the length of its chunks."""

    def __init__(
        self, file: h5py.File, name: str, shape: tuple[int, ...], dtype: DTypeLike, first: int
    ) -> None:
        """`shape` is that of one item, and `first` is how many the first append brings."""
        self._shape, self._dtype, self.length = shape, np.dtype(dtype), 0
        self._chunk = first if first * math.prod(shape) * self._dtype.itemsize <= _MOST_CHUNK_BYTES else 1
        self.dataset = file.create_dataset(
            name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(self._chunk, *shape)
        )

    def append(self, items: np.ndarray) -> None:
        start, self.length = self.length, self.length + len(items)
        self.dataset.id.set_extent((self.length, *self._shape))
        items = np.ascontiguousarray(items, self._dtype)
        if start % self._chunk or len(items) % self._chunk:
            self.dataset[start:] = items
            return
        # Whole chunks can bypass the library's cache, which would copy them.
        for index in range(0, len(items), self._chunk):
            place = (start + index, *[0] * len(self._shape))
            self.dataset.id.write_direct_chunk(place, items[index : index + self._chunk])


class Hdf5Writer:
    """Appends to the datasets `frames`, `time` and `unix_time`, and flushes them about once a second."""

    def __init__(
        self, path: Path, frame_shape: tuple[int, ...], dtype: DTypeLike, description: Mapping[str, Any]
    ) -> None:
        self._storage, self._layout, self.length = Hdf5Storage(path), (frame_shape, dtype), 0
        self._file = h5py.File(self._storage, "w")
        self._file.attrs.update(
            frame_interval=description["frame_interval"], scale=1.0, description=json.dumps(description)
        )
        self._frames: GrowingDataset | None = None
        self._times: dict[str, GrowingDataset] = {}
        self._unwritten: list[FrameTimes] = []
        self._flush_due = 0.0

    def append(self, frames: np.ndarray, times: FrameTimes) -> None:
        with self._storage.checked():
            if not self._frames:
                self._create(len(frames), has_wall_clock=math.isfinite(times.unix[0]))
            assert self._frames
            self._frames.append(frames)
            self._unwritten.append(times)
            self.length += len(frames)
            if time.monotonic() > self._flush_due:
                self.flush()

    def close(self) -> None:
        if self._file:
            with self._storage, self._storage.checked(), self._file:
                if not self._frames:
                    self._create(1, has_wall_clock=False)
                self.flush()

    def _create(self, first: int, has_wall_clock: bool) -> None:
        self._frames = GrowingDataset(self._file, "frames", *self._layout, first)
        for name in ("time", "unix_time")[: 1 + has_wall_clock]:
            self._times[name] = GrowingDataset(self._file, name, (), "f8", 512)
            self._times[name].dataset.attrs["units"] = "s"

    def flush(self) -> None:
        for dataset, parts in zip(self._times.values(), zip(*self._unwritten, strict=True), strict=False):
            dataset.append(np.concatenate(parts))
        self._unwritten.clear()
        with self._storage.checked():
            self._file.flush()
        self._flush_due = time.monotonic() + _FLUSH_SECONDS
