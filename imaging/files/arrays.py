"""Reads masks, measurements and ground truth from `.npy`, `.npz` and MATLAB files, time first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from subframes.errors import InputError, no_such_file
from subframes.imaging.camera import Camera

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


@dataclass(frozen=True)
class Stack:
    """Equal arrays in a file. A `.npy` is read an item at a time, so memory stays flat however long it is."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    _load: Callable[[], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
        with _reading(self.path):
            return np.array(self._load().reshape(self.shape)[index], dtype=self.dtype, order="C")

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))


def read_mask(path: Path) -> np.ndarray:
    """The mask as it was saved, but time first."""
    mask = _open(path, "mask")
    if len(mask.shape) not in (3, 4):
        raise InputError(f"{path}: a mask is (T, H, W), but this has shape {mask.shape}")
    return mask[:]


def open_measurements(path: Path, camera: Camera) -> Stack:
    """`(N, H, W)`, or `(N, 2, H, W)` for two buckets, checked against the camera."""
    stack = _open(path, "meas")
    saved_shape = stack.shape
    if len(saved_shape) == 2 or saved_shape == camera.measurement_shape:  # One, saved without a leading axis.
        stack = replace(stack, shape=(1, *saved_shape))
    if stack.shape[1:] != camera.measurement_shape and stack.shape[:-1] == camera.measurement_shape:
        raise InputError(f"{path}: shape {stack.shape} is time last; save it time first, as (N, H, W)")
    camera.check_measurement_shape(stack.shape[1:], f"each measurement in {path}")
    return stack


def open_frames(path: Path) -> Stack:
    """Video as `(N, H, W)` or `(N, H, W, 3)`; in a file of several variables, `orig`."""
    stack = _open(path, "orig")
    if len(stack.shape) != 3 and stack.shape[3:] != (3,):
        raise InputError(f"{path}: frames are (N, H, W) or (N, H, W, 3), but these have shape {stack.shape}")
    return stack


def read_text(path: Path, variable: str) -> str:
    with _reading(path):
        return "".join(_read_variable(path, variable).ravel())


def holds(path: Path, variable: str) -> bool:
    """Whether the file is one of named variables, and has this one."""
    return path.suffix.lower() in (".npz", ".mat") and variable in _variables(path)


def _open(path: Path, variable: str) -> Stack:
    suffix = path.suffix.lower()
    if suffix not in ARRAY_SUFFIXES:
        raise InputError(f"{path}: not a kind of file that can be read here; use .npy, .npz or .mat")
    array: np.ndarray
    with _reading(path):
        if suffix == ".npy":
            array = np.lib.format.open_memmap(path, mode="r")
        else:
            array = _read_variable(path, variable)
            if suffix == ".mat":
                array = _from_matlab(array, variable)
    if array.dtype.kind not in "buif":
        raise InputError(f"{path}: holds {array.dtype}, not real numbers")
    if array.size == 0 or array.ndim < 2:
        raise InputError(f"{path}: holds no images; its shape is {array.shape}")
    shape, dtype = array.shape, array.dtype.newbyteorder("=")
    if suffix == ".npy":  # A mapping that stayed open would keep every page that it had touched.
        return Stack(path, shape, dtype, lambda: np.lib.format.open_memmap(path, mode="r"))
    return Stack(path, shape, dtype, lambda: array)


def _from_matlab(array: np.ndarray, variable: str) -> np.ndarray:
    """MATLAB has rows, columns, then any colours or buckets, then time."""
    if array.ndim not in (3, 4):
        return array
    if variable == "orig" or array.ndim == 3:
        return np.moveaxis(array, -1, 0)
    return array.transpose((3, 2, 0, 1) if variable == "meas" else (2, 3, 0, 1))


def _variables(path: Path) -> list[str]:
    with _reading(path):
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return list(archive)
        import h5py
        from scipy.io import whosmat

        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return [name for name in file if not name.startswith("#")]
        return [name for name, _, _ in whosmat(path)]


def _read_variable(path: Path, variable: str) -> np.ndarray:
    names = _variables(path)
    if variable not in names:
        if len(names) != 1 or names[0] in ("mask", "meas", "orig"):
            raise InputError(f"{path}: has no variable `{variable}`, only: {', '.join(names) or 'none'}")
        variable = names[0]
    if path.suffix.lower() == ".npz":
        with np.load(path) as archive:
            return archive[variable]
    import h5py
    from scipy.io import loadmat

    if h5py.is_hdf5(path):  # MATLAB v7.3, which stores the axes in reverse.
        with h5py.File(path) as file:
            return np.asarray(file[variable]).T
    return np.asarray(loadmat(path, variable_names=[variable])[variable])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise no_such_file(path)
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path}: permission denied") from error
    except Exception as error:  # The readers raise a dozen types for a damaged file.
        raise InputError(f"{path}: is cut short, damaged, or not a {path.suffix} file ({error})") from error
