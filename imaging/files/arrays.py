"""Finds the mask, the measurements or the ground truth in a file, and reads them time first."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from subframes.errors import InputError, suggestion
from subframes.imaging.camera.masks import MAX_SUBFRAMES, check_mask_shape
from subframes.imaging.camera.model import Camera
from subframes.imaging.files import array_formats, image_formats
from subframes.imaging.files.lazy_array import Axes, FileArray, LazyArray, reading

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
_WITH_VARIABLES: dict[str, Callable[[Path], list[FileArray]]] = {
    ".npz": array_formats.npz_arrays,
    ".mat": array_formats.matlab_arrays,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), array_formats.hdf5_arrays),
}
_READERS = _WITH_VARIABLES | {
    ".npy": array_formats.npy_arrays,
    **dict.fromkeys(image_formats.IMAGE_SUFFIXES, image_formats.image_arrays),
    **dict.fromkeys(image_formats.TIFF_SUFFIXES, image_formats.tiff_arrays),
    **dict.fromkeys((".mkv", ".avi", ".nut", ".mov", ".mp4"), image_formats.video_arrays),
}
_OWN_NAMES = ("mask", "meas", "orig")


def arrays_in(path: Path) -> list[FileArray]:
    with reading(path):
        if path.is_dir():
            return image_formats.image_arrays(path)
        if not path.stat().st_size:
            raise InputError(f"{path}: is empty")
        if path.suffix.lower() not in _READERS:
            raise InputError(
                f"{path}: is no .npy, .npz, .mat, .h5, .tif, .png, .mcap or video file; "
                "for headerless frames, state their `format`"
            )
        return _READERS[path.suffix.lower()](path)


def has_variables(path: Path) -> bool:
    return path.suffix.lower() in _WITH_VARIABLES


def holds(path: Path, variable: str) -> bool:
    """Whether the file is one of named variables, and has this one."""
    return has_variables(path) and any(_is_named(stored, variable) for stored in arrays_in(path))


def read_text(path: Path, variable: str) -> str:
    with reading(path):
        return "".join(next(x for x in arrays_in(path) if _is_named(x, variable)).first(0).ravel())


def read_mask(path: str | Path, variable: str | None = None, axes: Axes | None = None) -> np.ndarray:
    """The mask as it was saved, but time first."""
    stored = _find_mask(Path(path), variable)
    if len(stored.shape) not in (3, 4):
        raise InputError(f"{path}: a mask is (T, H, W), but this has shape {stored.shape}")
    is_pair = len(stored.shape) == 4
    fits = {
        "time-first": stored.shape[is_pair] <= MAX_SUBFRAMES,
        "time-last": stored.shape[-1] <= MAX_SUBFRAMES,
    }
    if all(fits.values()) and not (is_pair or stored.usual_axes):  # The frames' size will confirm this.
        first, middle, last = stored.shape
        fits = {"time-first": 2 * last > min(first, middle), "time-last": 2 * first > min(middle, last)}
    stack = stored.stack(_tell_axes(stored, fits, axes, "mask_axes"))
    is_time_last = stack.read is stored.last
    try:
        check_mask_shape((len(stack), *stack.shape[1:3]) if is_time_last else stack.shape)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return np.moveaxis(stack[:], -1, 0) if is_pair and is_time_last else stack[:]


def find_measurements(path: Path, variable: str | None, fits: Callable[[tuple[int, ...]], bool]) -> FileArray:
    def could_be(stored: FileArray) -> bool:
        return any(map(fits, item_shapes(stored).values()))

    def narrow(candidates: list[FileArray]) -> list[FileArray]:
        return [
            stored for stored in candidates if not _is_binary(stored) and "mask" not in stored.name.lower()
        ]

    return _find(path, variable, "meas", "variable", could_be, narrow)


def open_measurements(
    path: str | Path, camera: Camera, variable: str | None = None, axes: Axes | None = None
) -> LazyArray:
    """`(N, H, W)`, or `(N, 2, H, W)` for two buckets, checked against the camera."""
    return measurements_of(find_measurements(Path(path), variable, camera.readout.accepts), camera, axes)


def measurements_of(stored: FileArray, camera: Camera, axes: Axes | None) -> LazyArray:
    shapes = item_shapes(stored)
    fits = {order: camera.readout.accepts(shape) for order, shape in shapes.items()}
    order = None if fits[None] or len(stored.shape) == 2 else _tell_axes(stored, fits, axes, "axes")
    camera.check_measurement_shape(shapes[order], f"each measurement in {stored.path}")
    stack = stored.stack(order)
    if stack.shape[1:] != shapes[order]:  # MATLAB has the buckets after the rows and columns.
        stack = stack.mapped(lambda pair: np.moveaxis(pair, -1, 0), shapes[order])
    return stack.mapped(camera.readout, camera.measurement_shape)


def open_frames(path: str | Path) -> LazyArray:
    """Video as `(N, H, W)` or `(N, H, W, 3)`; in a file of several variables, `orig`."""
    stored = _find(Path(path), None, "orig", None, lambda _: True, list)
    stack = stored.stack(stored.usual_axes or "time-first")
    if len(stack.shape) != 3 and stack.shape[3:] != (3,):
        raise InputError(f"{path}: frames are (N, H, W) or (N, H, W, 3), but these have shape {stack.shape}")
    return stack


def open_images(path: Path) -> LazyArray:
    """One image or several, of a size that nothing else tells."""
    stored = find_measurements(path, None, lambda _: True)
    return stored.stack(None if len(stored.shape) == 2 else stored.usual_axes or "time-first")


def item_shapes(stored: FileArray) -> dict[Axes | None, tuple[int, ...]]:
    """What one measurement would be, for each order of axes. None takes the whole array for one."""
    shapes: dict[Axes | None, tuple[int, ...]] = {None: stored.shape, "time-first": stored.shape[1:]}
    if stored.last:
        shapes["time-last"] = (*stored.shape[2:-1], *stored.shape[:2])
    if stored.usual_axes == "time-last" and stored.shape[2:] == (2,):
        shapes[None] = (2, *stored.shape[:2])
    return shapes


def _tell_axes(stored: FileArray, fits: dict, asked: Axes | None, key: str) -> Axes:
    if not stored.last:
        return "time-first"
    if asked:
        return asked
    if fits["time-first"] != fits["time-last"]:
        return "time-first" if fits["time-first"] else "time-last"
    if fits["time-first"] and not stored.usual_axes:
        raise InputError(
            f"{stored.path}: shape {stored.shape} does not tell which axis is time; "
            f"set `{key}` (--{key.replace('_', '-')}) to time-first or time-last"
        )
    return stored.usual_axes or "time-first"


def _find_mask(path: Path, variable: str | None) -> FileArray:
    def could_be(stored: FileArray) -> bool:
        return len(stored.shape) in (3, 4) and 2 <= min(stored.shape) <= MAX_SUBFRAMES

    def narrow(candidates: list[FileArray]) -> list[FileArray]:
        return [stored for stored in candidates if "mask" in stored.name.lower() or _is_binary(stored)]

    return _find(path, variable, "mask", "mask_variable", could_be, narrow)


def _find(
    path: Path,
    variable: str | None,
    usual_name: str,
    key: str | None,
    could_be: Callable[[FileArray], bool],
    narrow: Callable[[list[FileArray]], list[FileArray]],
) -> FileArray:
    """By the name given, else by the usual name, else as the only one that fits."""
    everything = arrays_in(path)
    names = [stored.name for stored in everything]
    if variable and not has_variables(path):
        raise InputError(f"{path}: holds one array without a name, so leave `{key}` out")
    found = [x for x in everything if x.name == (variable or usual_name).strip("/")]
    found = found or [x for x in everything if _is_named(x, variable or usual_name) or not x.name]
    if variable and not found:
        raise InputError(f"{path}: has no variable `{variable}`; {suggestion(variable, names)}")
    if not found:
        others = [
            x for x in everything if x.dtype.kind in "buif" and len(x.shape) > 1 and min(x.shape[:2]) > 0
        ]
        others = [x for x in others if not any(_is_named(x, name) for name in _OWN_NAMES)]
        found = [x for x in others if could_be(x)] or (others if len(everything) == 1 else [])
        found = narrow(found) or found if len(found) > 1 else found
    if len(found) != 1:
        hint = f"; name it with `{key}` (--{key.replace('_', '-')})" if key else ""
        raise InputError(f"{path}: has no variable `{usual_name}`, only: {', '.join(names) or 'none'}{hint}")
    stored = found[0]
    if stored.dtype.kind not in "buif":
        raise InputError(f"{path}: holds {stored.dtype}, not real numbers")
    if len(stored.shape) < 2 or 0 in stored.shape:
        raise InputError(f"{path}: holds no images; its shape is {stored.shape}")
    return stored


def _is_named(stored: FileArray, name: str) -> bool:
    return stored.name.rpartition("/")[2].lower() == name.lower()


def _is_binary(stored: FileArray) -> bool:
    return len(np.unique(stored.stack("time-first")[stored.shape[0] // 2])) == 2
