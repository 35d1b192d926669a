"""An array in a file, known by its shape until a part of it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from subframes.errors import InputError, no_such_file

Axes = Literal["time-first", "time-last"]
# Whatever has to be read in one piece. MATLAB's own limit for a variable before v7.3 is half of it.
MOST_BYTES_AT_ONCE = 2**32


@dataclass(frozen=True)
class LazyArray:
    """Equal arrays along a first axis. Memory stays flat however long it is, if its format allows."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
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
    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    usual_axes: Axes | None
    """Where the format has a convention."""
    first: Callable[[int], np.ndarray]
    """`array[index]`"""
    last: Callable[[int], np.ndarray] | None = None
    """`array[..., index]`, unless the format is a series of images."""

    def stack(self, axes: Axes | None) -> LazyArray:
        """With None, the whole array is the one item."""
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


@contextmanager
def reading(path: Path) -> Iterator[None]:
    if not path.exists():
        raise no_such_file(path)
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission denied") from error
    except Exception as error:  # The readers raise a dozen types for a damaged file.
        raise InputError(f"{path}: is cut short, damaged, or not a {path.suffix} file ({error})") from error
