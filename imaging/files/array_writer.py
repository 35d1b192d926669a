"""Writes arrays: `.npy` as a stream, and `.npz` and `.mat` whole."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from subframes.errors import InputError
from subframes.imaging.files.atomic import atomic_write

MAX_BUNDLE_BYTES = 2**31 - 2**20  # MATLAB's limit for a variable.


class ArrayWriter:
    """Appends to a `.npy` along its first axis. The file is valid after every append."""

    def __init__(self, path: Path, item_shape: tuple[int, ...], dtype: DTypeLike, length: int = 0) -> None:
        """`length` items are in the file already."""
        self._item_shape, self._dtype = item_shape, np.dtype(dtype)
        self._file = path.open("r+b" if length else "wb")
        self.length = length
        self._write_header()

    def append(self, items: np.ndarray, times: object = None) -> None:
        """The format has no place for `times`."""
        self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(items, self._dtype).data)
        self.length += len(items)
        self._write_header()

    def close(self) -> None:
        self._file.close()

    def _write_header(self) -> None:
        # NumPy pads the header so that the first axis can grow in place.
        self._file.seek(0)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self.length, *self._item_shape)}
        np.lib.format.write_array_header_1_0(self._file, header)
        self._file.flush()


def save_arrays(path: Path, variables: Mapping[str, Any]) -> None:
    """Saves named arrays, given time first, in the suffix's usual layout. A `.npy` takes only one."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz", ".mat"):
        raise InputError(f"{path}: name a .npy, .npz or .mat file")
    with atomic_write(path) as partial, partial.open("wb") as file:
        if suffix == ".npy":
            np.save(file, *variables.values())
        elif suffix == ".npz":
            np.savez(file, **variables)
        else:
            from scipy.io import savemat

            savemat(file, {name: _to_matlab(value, name) for name, value in variables.items()})


def _to_matlab(value: Any, variable: str) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    if variable == "orig" or value.ndim == 3:
        return np.moveaxis(value, 0, -1)
    return value.transpose((2, 3, 1, 0) if variable == "meas" else (2, 3, 0, 1))
