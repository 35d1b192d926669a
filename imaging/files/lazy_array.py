"""An array in a file, known by its shape until a part of it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from subframes.errors import InputError, no_such_file

Axes = Literal["time-first", "time-last"]
# The most that is read at once. MATLAB's own limit for a variable before v7.3 is half of it.
MOST_BYTES_AT_ONCE = 2**32
# How the files begin that a download or a checkout leaves in place of the data.
_STAND_INS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data; fetch that with `git lfs pull`",
    b"/annex/objects/": "is a git-annex pointer, not the data; fetch that with `git annex get`",
    b"<!doctype html": "is a web page, not the data; download the raw file",
    b"<html": "is a web page, not the data; download the raw file",
}


@dataclass(frozen=True)
class LazyArray:
    """Equal arrays along a first axis. Memory stays flat however long it is, if its format allows."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: int | slice | tuple[Any, ...]) -> np.ndarray:
        if isinstance(index, tuple):
            first = self[index[0]]
            return first[(slice(None), *index[1:]) if isinstance(index[0], slice) else index[1:]]
        places = range(len(self))[index]
        with reading(self.path):
            if isinstance(places, int):
                return np.array(self.read(places), self.dtype, order="C")
            items = np.empty((len(places), *self.shape[1:]), self.dtype)
            for item, place in zip(items, places, strict=True):
                item[...] = self.read(place)
            return items

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def mapped(self, change: Callable[[np.ndarray], np.ndarray], item_shape: tuple[int, ...]) -> LazyArray:
        return replace(self, shape=(len(self), *item_shape), read=lambda index: change(self.read(index)))


@dataclass(frozen=True)
class FileArray:
    """One array in a file, before it is known which of its axes is time."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    usual_axes: Axes | None
    """The format's convention, if it has one."""
    first: Callable[[int], np.ndarray]
    """Reads `array[index]`."""
    last: Callable[[int], np.ndarray] | None = None
    """Reads `array[..., index]`. A series of images has none, as its time always comes first."""
    is_lossy: bool = False
    numbers: Sequence[int] | None = None
    """Each image's place in its series, counted from 0, where file names show that some are missing."""

    def stack(self, axes: Axes | None) -> LazyArray:
        """Returns the items along that axis. With None, the whole array is the one item."""
        dtype = self.dtype.newbyteorder("=")
        if axes == "time-last" and self.last:
            return LazyArray(self.path, (self.shape[-1], *self.shape[:-1]), dtype, self.last)
        stack = LazyArray(self.path, self.shape, dtype, self.first)
        return stack if axes else LazyArray(self.path, (1, *self.shape), dtype, lambda _: stack[:])


class SequentialReader:
    """Random access to what can only be read from its start. It is quick as long as the index rises."""

    def __init__(self, start: Callable[[], Iterator[np.ndarray]]) -> None:
        self._start, self._items, self._next = start, start(), 0

    def __call__(self, index: int) -> np.ndarray:
        if index < self._next:
            self._items, self._next = self._start(), 0
        for item in self._items:
            self._next += 1
            if self._next > index:
                return item
        raise EOFError(f"it ends after {self._next} images")


def check_fits_in_memory(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if np.prod(shape, dtype=float) * dtype.itemsize > MOST_BYTES_AT_ONCE:
        raise InputError(f"{path}: {shape} would have to be read at once, and is over 4 GB; save it as .npy")


def check_is_data(path: Path) -> None:
    """Refuses a file that only stands in for the data, such as a Git LFS pointer."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(64).lstrip().lower()
            for mark, cause in _STAND_INS.items():
                if start.startswith(mark):
                    raise InputError(f"{path}: {cause}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong in reading a file into an `InputError` that names it."""
    try:
        if not path.exists():
            raise no_such_file(path)
        yield
    except PermissionError as error:
        raise InputError(f"{path}: permission denied") from error
    except Exception as error:  # The readers raise a dozen types for a damaged file.
        check_is_data(path)
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: is cut short, damaged, or not a {path.suffix} file ({error})") from error
