"""Finds the mask, the measurements or the frames in a file or folder, and reads them time first."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from subframes.errors import InputError, suggestion
from subframes.imaging.camera.masks import MAX_PATTERNS, MAX_SUBFRAMES, check_mask_shape
from subframes.imaging.files.lazy_array import Axes, FileArray, LazyArray, reading
from subframes.imaging.files.outputs import DUMP_SUFFIXES, IMAGE_SUFFIXES, TIFF_SUFFIXES
from subframes.imaging.files.readers import images, series, variables

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_VIDEO_SUFFIXES = (".mkv", ".avi", ".nut", ".mov", ".mp4", ".m4v", ".webm", ".y4m")
_WITH_VARIABLES: dict[str, Callable[[Path], list[FileArray]]] = {
    ".npz": variables.npz_arrays,
    ".mat": variables.matlab_arrays,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), variables.hdf5_arrays),
}
_READERS = _WITH_VARIABLES | {
    ".npy": variables.npy_arrays,
    **dict.fromkeys(IMAGE_SUFFIXES, images.picture_arrays),
    **dict.fromkeys(TIFF_SUFFIXES, images.tiff_arrays),
    **dict.fromkeys(_VIDEO_SUFFIXES, series.video_arrays),
}
# A folder is read for the first of these kinds that it holds. The others may be previews or a mask.
_FOLDER_KINDS = (set(IMAGE_SUFFIXES) - set(_JPEG_SUFFIXES), _JPEG_SUFFIXES, _VIDEO_SUFFIXES, (".npy",))

Role = Literal["mask", "meas", "orig"]
"""What a variable holds, by the name that the field's files most often give it."""
_ROLE_NAMES: dict[Role, str] = {
    "mask": r".*mask.*|phi",
    "meas": r"meas(?!.*mask).*",
    "orig": r"orig.*|gt|truth|ground_?truth",
}
_KEYS = {"mask": "mask_variable", "meas": "variable"}


def arrays_in(path: Path) -> list[FileArray]:
    """Lists the arrays in a file. A series of images, or a folder of files, is one array without a name."""
    with reading(path):
        found = [_folder_array(path)] if path.is_dir() else _stored_arrays(path)
        return [x if x.last or x.is_lossy else series.grey_if_possible(x) for x in found]


def _stored_arrays(path: Path) -> list[FileArray]:
    if not path.stat().st_size:
        raise InputError(f"{path}: is empty")
    if is_recording(path):
        raise InputError(f"{path}: is a raw recording; `reconstruct` makes frames of its measurements")
    if path.suffix.lower() not in _READERS:
        raise InputError(
            f"{path}: is no .npy, .npz, .mat, .h5, .tif, .png, .mcap or video file; "
            "for headerless frames, state their `format`"
        )
    return _READERS[path.suffix.lower()](path)


def _folder_array(folder: Path) -> FileArray:
    def open_file(path: Path) -> FileArray:
        (stored,) = _stored_arrays(path)
        if len(stored.shape) > 2:
            return stored
        return replace(stored, shape=(1, *stored.shape), first=stored.stack(None).read)

    files = series.visible_files(folder)
    for suffixes in ((".mcap",), *_FOLDER_KINDS[:-1], DUMP_SUFFIXES, _FOLDER_KINDS[-1]):
        if paths := [path for path in files if path.suffix.lower() in suffixes]:
            return series.joined(folder, paths, open_file)
    raise InputError(f"{folder}: is a folder without images, videos, .npy files or recorded segments")


def is_recording(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() == ".mcap"
    from subframes.imaging.recordings.raw import recording  # Single files need no MCAP library.

    return recording.is_recording(path)


def path_of(name: str | os.PathLike[str]) -> Path:
    """Checks a path that a user's program gave."""
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a file is named by its path, not by {type(name).__name__}")
    return Path(name).expanduser() if Path(name).parts[:1] == ("~",) else Path(name)


def has_variables(path: Path) -> bool:
    return path.suffix.lower() in _WITH_VARIABLES and not path.is_dir()


def holds(path: Path, variable: str) -> bool:
    """Tells whether the file is one of named variables, and has this one."""
    return has_variables(path) and any(_short_name(x) == variable.lower() for x in arrays_in(path))


def holds_role(path: Path, role: Role | None) -> bool:
    """Tells whether the file has images whose name gives them this role, or with None, no role."""
    return has_variables(path) and any(role_of(x) == role and has_images(x) for x in arrays_in(path))


def role_of(stored: FileArray) -> Role | None:
    return next(
        (role for role, names in _ROLE_NAMES.items() if re.fullmatch(names, _short_name(stored))), None
    )


def read_text(path: Path, variable: str) -> str:
    with reading(path):
        return "".join(next(x for x in arrays_in(path) if _short_name(x) == variable).first(0).ravel())


def read_mask(
    path: str | Path,
    variable: str | None = None,
    axes: Axes | None = None,
    size: tuple[int, int] | None = None,
) -> np.ndarray:
    """Reads a mask with its values as they were saved: `(T, H, W)`, or `(2, T, H, W)` for two buckets.

    `path` is any input, a raw recording or a camera file. One image of all the patterns is cut into
    patterns of the given `size`, which is height and width. Without that it is returned whole, as 2-D.
    """
    path = path_of(path)
    if path.suffix.lower() in (".yaml", ".yml"):
        from subframes.imaging.files.camera_file import load_camera  # It reads its masks from here.

        return load_camera(path).patterns
    with reading(path):
        if is_recording(path):
            from subframes.imaging.recordings.raw.recording import Recording

            return Recording(path).camera.patterns
    stored = _exact(_find_mask(path, variable))
    if len(stored.shape) == 2 or (stored.shape[0] == 1 and len(stored.shape) == 3):
        sheet = stored.stack("time-first")[:].reshape(stored.shape[-2:])
        return split_sheet(sheet, size) if size else sheet
    if not stored.last and stored.shape[3:] == (3,):
        raise InputError(f"{path}: is in colour, but a mask is grey")
    if len(stored.shape) not in (3, 4):
        raise InputError(f"{path}: a mask is (T, H, W), but this has shape {stored.shape}")
    stack = stored.stack(tell_axes(stored, _possible_mask_axes(stored), axes, "mask_axes"))
    is_time_last = stack.read is stored.last
    try:
        check_mask_shape((len(stack), *stack.shape[1:3]) if is_time_last else stack.shape, MAX_PATTERNS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return np.moveaxis(stack[:], -1, 0) if len(stored.shape) == 4 and is_time_last else stack[:]


def _possible_mask_axes(stored: FileArray) -> dict[Axes | None, bool]:
    """Time is nearly always a mask's shortest axis. The frames' size later confirms the choice."""
    first, middle, last = (stored.shape[len(stored.shape) == 4], stored.shape[-2], stored.shape[-1])
    if max(first, last) > MAX_SUBFRAMES:
        return {"time-first": first < min(middle, last), "time-last": last < min(first, middle)}
    if len(stored.shape) == 4 or stored.usual_axes:
        return {"time-first": True, "time-last": True}
    return {"time-first": 2 * last > min(first, middle), "time-last": 2 * first > min(middle, last)}


def split_sheet(
    sheet: np.ndarray, size: tuple[int, int] | None = None, subframes: int | None = None
) -> np.ndarray:
    """Cuts one image into patterns, row by row: of this `size`, or else `subframes` one above the other."""
    height, width = sheet.shape
    if size and sheet_fits(sheet, size):
        rows = sheet.reshape(height // size[0], size[0], width // size[1], size[1])
        return rows.swapaxes(1, 2).reshape(-1, *size)
    if subframes and not height % subframes:
        return sheet.reshape(subframes, -1, width)
    raise InputError(
        f"the mask is one image of {height}x{width}, but an exposure needs several patterns; if they lie one "
        "above the other in it, set their `size` or their number, `subframes` (-T)"
    )


def sheet_fits(sheet: np.ndarray, size: tuple[int, ...]) -> bool:
    return sheet.shape != tuple(size) and not any(np.mod(sheet.shape, size))


def find_measurements(path: Path, variable: str | None, fits: Callable[[tuple[int, ...]], bool]) -> FileArray:
    """Finds the measurements. Among other variables, they are the one whose items' shape `fits`."""

    def could_be(stored: FileArray) -> bool:
        return any(fits(shape) or fits(grey_shape(shape)) for shape in item_shapes(stored).values())

    return _exact(_find(path, variable, "meas", could_be, lambda stored: not _is_binary(stored)))


def grey_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the shape of one channel of an RGB image, or else the shape itself."""
    return shape[:2] if shape[2:] == (3,) else shape


def item_shapes(stored: FileArray) -> dict[Axes | None, tuple[int, ...]]:
    """Gives the shape of one measurement for each order of axes. None takes the whole array for one."""
    shapes: dict[Axes | None, tuple[int, ...]] = {None: stored.shape, "time-first": stored.shape[1:]}
    if stored.last:  # MATLAB has the buckets after the rows and columns.
        shapes["time-last"] = (2, *stored.shape[:2]) if stored.shape[2:-1] == (2,) else stored.shape[:-1]
    if stored.usual_axes == "time-last" and stored.shape[2:] == (2,):
        shapes[None] = (2, *stored.shape[:2])
    return shapes


def tell_axes(stored: FileArray, fits: dict[Axes | None, bool], asked: Axes | None, key: str) -> Axes:
    """Chooses the order that was asked for, else the only one that `fits`, else the format's usual one."""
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


def open_frames(
    path: str | Path, variable: str | None = None, size: tuple[int, int] | None = None
) -> LazyArray:
    """Opens video as `(N, H, W)` or `(N, H, W, 3)`, from any input format or any output of the product.

    Among several variables it takes the truth, such as `orig`, or else the only video. `size`, the frames'
    height and width, settles which axis is time. The product's 16-bit TIFF comes back as linear float32.
    """
    return frames_of(_find(path_of(path), variable, "orig", is_video), size)


def open_result(path: Path, size: tuple[int, ...]) -> LazyArray:
    """Opens subframes as `open_frames` does, but passes over any truth that is stored beside them."""
    others = [x for x in arrays_in(path) if not role_of(x) and is_video(x)]
    return frames_of(others[0], size) if len(others) == 1 else open_frames(path, size=(size[0], size[1]))


def frames_of(stored: FileArray, size: tuple[int, ...] | None) -> LazyArray:
    shapes = {"time-first": stored.shape[1:], "time-last": stored.shape[:-1]}
    fitting = [
        axes
        for axes, shape in shapes.items()
        if len(grey_shape(shape)) == 2 and (not size or shape[:2] == tuple(size))
    ]
    is_last = fitting == ["time-last"] or (fitting != ["time-first"] and stored.usual_axes == "time-last")
    stack = stored.stack("time-last" if is_last else "time-first")
    if len(grey_shape(stack.shape[1:])) != 2:
        raise InputError(f"{stored.path}: frames are (N, H, W) or (N, H, W, 3), but these are {stack.shape}")
    return stack


def open_images(path: Path) -> LazyArray:
    """Opens one raw image or several, of a size that nothing else tells."""
    stored = find_measurements(path, None, lambda _: True)
    if not stored.last and stored.shape[3:] == (3,):
        raise InputError(f"{path}: is in colour; save the sensor's raw counts, before any demosaicking")
    return stored.stack(None if len(stored.shape) == 2 else stored.usual_axes or "time-first")


def _exact(stored: FileArray) -> FileArray:
    if stored.is_lossy:
        raise InputError(
            f"{stored.path}: is lossy or in YUV, which destroys the coding; save it as PNG, TIFF or grey FFV1"
        )
    return stored


def _find_mask(path: Path, variable: str | None) -> FileArray:
    def could_be(stored: FileArray) -> bool:
        most = MAX_PATTERNS if role_of(stored) else MAX_SUBFRAMES
        return len(stored.shape) in (3, 4) and 2 <= min(stored.shape) <= most

    return _find(path, variable, "mask", could_be, _is_binary)


def _find(
    path: Path,
    variable: str | None,
    role: Role,
    could_be: Callable[[FileArray], bool],
    is_likelier: Callable[[FileArray], bool] = lambda _: True,
) -> FileArray:
    """Goes by the name that was given, else by the usual names, else takes the only one that could be it."""
    everything, key = arrays_in(path), _KEYS.get(role)
    names, wanted = [stored.name for stored in everything], variable or role
    if variable and not has_variables(path):
        raise InputError(f"{path}: holds one array without a name, so leave `{key or 'variable'}` out")
    found = [x for x in everything if x.name == wanted.strip("/")]
    found = found or [x for x in everything if _short_name(x) == wanted.lower() or not x.name]
    if variable and not found:
        raise InputError(f"{path}: has no variable `{variable}`; {suggestion(variable, names)}")
    for candidates in ([x for x in everything if role_of(x) == r and has_images(x)] for r in (role, None)):
        found = (
            found or [x for x in candidates if could_be(x)] or (candidates if len(candidates) == 1 else [])
        )
    if len(found) > 1:
        found = [x for x in found if is_likelier(x)]
    if len(found) != 1:
        hint = f"; name it with `{key}` (--{key.replace('_', '-')})" if key else ""
        raise InputError(f"{path}: has no variable `{role}`, only: {', '.join(names) or 'none'}{hint}")
    stored = found[0]
    if stored.dtype.kind not in "buif":
        raise InputError(f"{path}: holds {stored.dtype}, not real numbers")
    if len(stored.shape) < 2 or 0 in stored.shape:
        raise InputError(f"{path}: holds no images; its shape is {stored.shape}")
    return stored


def _short_name(stored: FileArray) -> str:
    return stored.name.rpartition("/")[2].lower()


def has_images(stored: FileArray) -> bool:
    return (
        stored.dtype.kind in "buif" and sum(length > 1 for length in stored.shape) > 1 and all(stored.shape)
    )


def is_video(stored: FileArray) -> bool:
    return has_images(stored) and len(stored.shape) in (3, 4)


def _is_binary(stored: FileArray) -> bool:
    return len(np.unique(stored.stack("time-first")[stored.shape[0] // 2])) == 2
