"""Lists and reads the arrays in NumPy, MATLAB and HDF5 files."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from subframes.imaging.files.lazy_array import Axes, FileArray, SequentialReader, check_fits_in_memory

_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1", "char": "U1"}
_BATCH_BYTES = 64 * 2**20


def npy_arrays(path: Path) -> list[FileArray]:
    array = np.lib.format.open_memmap(path, mode="r")
    layout = array.dtype, "r", array.offset, array.shape, "C" if array.flags.c_contiguous else "F"

    def load() -> np.ndarray:  # A mapping that stayed open would keep every page that it had touched.
        return np.memmap(path, *layout)  # type: ignore[call-overload]

    first, last = (1, _BATCH_BYTES) if array.flags.c_contiguous else (_BATCH_BYTES, 1)
    return [
        FileArray(
            path,
            "",
            array.shape,
            array.dtype,
            "time-first",
            _batched(load, 0, first),
            _batched(load, -1, last),
        )
    ]


def npz_arrays(path: Path) -> list[FileArray]:
    with zipfile.ZipFile(path) as archive:
        return [_npz_member(path, archive, name) for name in archive.namelist() if name.endswith(".npy")]


def matlab_arrays(path: Path) -> list[FileArray]:
    import h5py
    from scipy.io import loadmat, whosmat

    if h5py.is_hdf5(path):
        return [_reversed(stored) for stored in hdf5_arrays(path)]

    def load(name: str) -> np.ndarray:
        return np.asarray(loadmat(path, variable_names=[name])[name])

    def dtype_of(kind: str) -> np.dtype:
        return np.dtype(_MATLAB_TYPES.get(kind, kind if "int" in kind else "O"))

    return [
        _read_at_once(path, name, shape, dtype_of(kind), "time-last", partial(load, name))
        for name, shape, kind in whosmat(path)
    ]


def hdf5_arrays(path: Path) -> list[FileArray]:
    import h5py

    file, names = h5py.File(path), list[str]()
    file.visit(names.append)
    datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and name[0] != "#"}
    return [
        FileArray(
            path, name, data.shape or (), data.dtype, None, _hdf5_reader(data, 0), _hdf5_reader(data, -1)
        )
        for name, data in datasets.items()
    ]


def _hdf5_reader(dataset: Any, axis: int) -> Callable[[int], np.ndarray]:
    length = dataset.chunks[axis] if dataset.chunks else _BATCH_BYTES if axis else 1
    return _batched(lambda: dataset, axis, length)


def _batched(load: Callable[[], Any], axis: int, most: int) -> Callable[[int], np.ndarray]:
    """Reads many images at once where one alone would touch the whole file, or unpack a long chunk."""
    held: dict[int, np.ndarray] = {}

    def read(index: int) -> np.ndarray:
        if index not in held:
            array = load()
            length = max(1, min(most, _BATCH_BYTES * array.shape[axis] // array.nbytes))
            part = slice(start := index - index % length, start + length)
            held.clear()
            held.update(
                enumerate(np.array(np.moveaxis(array[..., part], -1, 0) if axis else array[part]), start)
            )
        return held[index]

    return read


def _reversed(stored: FileArray) -> FileArray:
    """MATLAB v7.3 stores the axes in reverse."""
    first, last = stored.first, stored.last
    assert last
    shape = stored.shape[::-1]
    return FileArray(
        stored.path, stored.name, shape, stored.dtype, "time-last", lambda n: last(n).T, lambda n: first(n).T
    )


def _npz_member(path: Path, archive: zipfile.ZipFile, member: str) -> FileArray:
    with archive.open(member) as file:
        shape, is_fortran, dtype = _npy_header(file)

    def load() -> np.ndarray:
        with np.load(path) as arrays:
            return arrays[member]

    def images() -> Iterator[np.ndarray]:
        with zipfile.ZipFile(path) as again, again.open(member) as file:
            _npy_header(file)
            while data := file.read(math.prod(shape[1:]) * dtype.itemsize):
                yield np.frombuffer(data, dtype).reshape(shape[1:])

    whole = _read_at_once(path, member.removesuffix(".npy"), shape, dtype, "time-first", load)
    if is_fortran or not shape:
        return whole
    return FileArray(path, whole.name, shape, dtype, "time-first", SequentialReader(images), whole.last)


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)


def _read_at_once(
    path: Path, name: str, shape: tuple[int, ...], dtype: np.dtype, axes: Axes, load: Callable[[], np.ndarray]
) -> FileArray:
    @cache
    def checked() -> np.ndarray:
        check_fits_in_memory(path, shape, dtype)
        if (array := load()).dtype.kind == "c":
            raise TypeError(f"`{name}` holds complex numbers")
        return np.atleast_1d(array)

    return FileArray(path, name, shape, dtype, axes, lambda n: checked()[n], lambda n: checked()[..., n])
