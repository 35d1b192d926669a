"""Writes frames to a MATLAB file, time last: version 5 while it can hold them, and else version 7.3."""

from __future__ import annotations

import io
import json
import math
import struct
from array import array
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike
from scipy.io import savemat

from subframes.errors import InputError
from subframes.imaging.files import array_writer
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.files.frame_times import FrameTimes
from subframes.imaging.files.stacks.hdf5 import GrowingDataset, Hdf5Storage

# For each NumPy type: MATLAB's name for it, and the numbers of its array class and of its data type.
_TYPES = {
    "float64": ("double", 6, 9), "float32": ("single", 7, 7),
    "int8": ("int8", 8, 1), "uint8": ("uint8", 9, 2), "bool": ("uint8", 9, 2),
    "int16": ("int16", 10, 3), "uint16": ("uint16", 11, 4),
    "int32": ("int32", 12, 5), "uint32": ("uint32", 13, 6),
    "int64": ("int64", 14, 12), "uint64": ("uint64", 15, 13),
}  # fmt: skip
_MATRIX, _HEADER_BYTES, _USER_BLOCK = 14, 128, 512


def _file_header(version: str, number: int) -> bytes:
    text = f"MATLAB {version} MAT-file, Created by: subframes".encode().ljust(116)
    return text + bytes(8) + struct.pack("<H", number) + b"IM"


def _element(data_type: int, data: bytes) -> bytes:
    return struct.pack("<II", data_type, len(data)) + data + bytes(-len(data) % 8)


class MatlabWriter:
    """Appends to the variable `frames`, which is `(H, W, N)` or `(H, W, 3, N)`. The rest follows at the end.

    SciPy writes only whole arrays, but MATLAB's column-major order lets frames simply follow each other.
    """

    def __init__(
        self, path: Path, frame_shape: tuple[int, ...], dtype: DTypeLike, description: Mapping[str, Any]
    ) -> None:
        if np.dtype(dtype).name not in _TYPES:
            raise InputError(f"{path}: a MATLAB file does not take {np.dtype(dtype)}; write an .h5")
        self._class, self._class_number, self._data_type = _TYPES[np.dtype(dtype).name]
        self._dtype = np.dtype("u1" if self._class == "uint8" else dtype).newbyteorder("<")
        self._path, self._shape, self._description, self.length = path, frame_shape, description, 0
        self._frame_bytes = math.prod(frame_shape) * self._dtype.itemsize
        self._times = {"time": array("d"), "unix_time": array("d")}
        self._file = path.open("w+b")
        self._long: _Version73 | None = None
        self._frames_at = self._write_header()

    def append(self, frames: np.ndarray, times: FrameTimes) -> None:
        if not self._long and (self.length + len(frames)) * self._frame_bytes > array_writer.MAX_BUNDLE_BYTES:
            self._move_to_hdf5()
        columns_first = np.ascontiguousarray(np.moveaxis(frames.T, -1, 0), self._dtype)
        start, self.length = self.length, self.length + len(frames)
        for kept, values in zip(self._times.values(), times, strict=True):
            kept.frombytes(values.tobytes())
        if self._long:
            self._long.append(columns_first)
        else:
            self._file.seek(self._frames_at + start * self._frame_bytes)
            self._file.write(columns_first.data)
            self._write_header()

    def close(self) -> None:
        if self._file.closed:
            return
        variables: dict[str, Any] = {
            **{name: np.array(x) for name, x in self._times.items() if not np.isnan(x).all()},
            "frame_interval": self._description["frame_interval"],
            "scale": 1.0,
            "description": json.dumps(self._description),
        }
        with self._file:
            if self._long:
                self._long.close(variables)
            else:
                savemat(others := io.BytesIO(), variables, oned_as="column")
                self._file.seek(0, 2)
                self._file.write(others.getvalue()[_HEADER_BYTES:])

    def _write_header(self) -> int:
        """Makes the file valid as it stands, and returns where the first frame begins."""
        size = self.length * self._frame_bytes
        matrix = (
            _element(6, struct.pack("<II", self._class_number, 0))
            + _element(5, np.array([*self._shape, *[1] * (not self._shape), self.length], "<i4").tobytes())
            + _element(1, b"frames")
            + struct.pack("<II", self._data_type, size)
        )
        tag = struct.pack("<II", _MATRIX, len(matrix) + size + -size % 8)
        self._file.write(bytes(-size % 8))
        self._file.seek(0)
        written = self._file.write(_file_header("5.0", 0x100) + tag + matrix)
        self._file.flush()
        return written

    def _move_to_hdf5(self) -> None:
        with atomic_write(self._path) as partial, ExitStack() as on_failure:
            long = _Version73(partial, self._shape[::-1], self._dtype, self._class)
            on_failure.callback(long.close, {})
            self._file.seek(self._frames_at)
            for _ in range(self.length):
                frame = np.frombuffer(self._file.read(self._frame_bytes), self._dtype)
                long.append(frame.reshape(1, *self._shape[::-1]))
            on_failure.pop_all()
        self._long = long
        self._file.truncate(0)  # The old file has lost its name, but would keep its space until the end.


class _Version73:
    """HDF5 behind MATLAB's header, with the axes in reverse and each variable's class as an attribute."""

    def __init__(self, path: Path, item_shape: tuple[int, ...], dtype: np.dtype, matlab_class: str) -> None:
        self._storage = Hdf5Storage(path)
        self._file = h5py.File(self._storage, "w", userblock_size=_USER_BLOCK)
        self._storage.seek(0)
        self._storage.write(_file_header("7.3", 0x200))
        self._frames = GrowingDataset(self._file, "frames", item_shape, dtype, 1)
        self._frames.dataset.attrs["MATLAB_class"] = np.bytes_(matlab_class)

    def append(self, items: np.ndarray) -> None:
        with self._storage.checked():
            self._frames.append(items)
            self._file.flush()

    def close(self, variables: Mapping[str, Any]) -> None:
        with self._storage, self._storage.checked(), self._file as file:
            for name, value in variables.items():
                if isinstance(value, str):
                    file[name] = np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
                    file[name].attrs.update(MATLAB_class=np.bytes_("char"), MATLAB_int_decode=np.int32(2))
                else:
                    file[name] = np.atleast_2d(value)
                    file[name].attrs["MATLAB_class"] = np.bytes_("double")
