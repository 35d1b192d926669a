"""Writes frames to HDF5, exactly as they are, with the time of each."""

from __future__ import annotations

import errno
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


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """h5py reports some failed writes, such as a flush to a full disk, as `RuntimeError`."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(errno.EIO, f"cannot be written ({error})", str(path)) from error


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
        self._path, self._layout, self.length = path, (frame_shape, dtype), 0
        # Without a lock, other programs can look at the file while it grows.
        self._file = h5py.File(path, "w", locking=False)
        self._file.attrs.update(
            frame_interval=description["frame_interval"], scale=1.0, description=json.dumps(description)
        )
        self._frames: GrowingDataset | None = None
        self._times: dict[str, GrowingDataset] = {}
        self._unwritten: list[FrameTimes] = []
        self._flush_due = 0.0

    def append(self, frames: np.ndarray, times: FrameTimes) -> None:
        with write_errors(self._path):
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
            with write_errors(self._path), self._file:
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
        self._file.flush()
        self._flush_due = time.monotonic() + _FLUSH_SECONDS
