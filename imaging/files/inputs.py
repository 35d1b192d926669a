"""Opens measurements from any file, folder or recording, together with their camera."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from subframes.errors import InputError
from subframes.imaging.camera.masks import MAX_PATTERNS
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.pixel_formats import FormatName, PixelFormat
from subframes.imaging.files import arrays
from subframes.imaging.files.camera_file import camera_for, scene_meta
from subframes.imaging.files.lazy_array import Axes, FileArray, LazyArray, check_is_data, reading
from subframes.imaging.files.outputs import own_description
from subframes.imaging.files.readers.series import dump_array
from subframes.imaging.files.sidecar import sidecar_lines, sidecar_path
from subframes.imaging.recordings.raw.format import Measurement
from subframes.logs import log
from subframes.settings import Moment, Settings, problems

# A mask this small beside its frames can only be meant as a tile.
_LARGEST_TILE, _LEAST_REPEATS = 16, 4


class DumpSettings(Settings):
    """How frames without a header are laid out."""

    format: FormatName | None = None
    stride: int | None = Field(default=None, ge=1, le=2**20)
    shift: int = Field(default=0, ge=0, le=8)
    cropped: bool = False
    """Whether they hold only the camera's `crop`, rather than the whole sensor."""

    @property
    def pixels(self) -> PixelFormat:
        assert self.format
        return PixelFormat(self.format, self.shift)


class InputSettings(DumpSettings):
    variable: str | None = None
    axes: Axes | None = None
    start: Moment | None = None
    end: Moment | None = None
    event: str | None = Field(default=None, coerce_numbers_to_str=True)


@dataclass
class Input:
    """Measurements to decode. Their sequence numbers start at 0, and skip those that were lost."""

    cameras: list[Camera]
    """Each different camera, in order. Where there are several, each measurement brings its own."""
    dtype: np.dtype
    length: int | None
    meta: dict[str, Any]
    read: Callable[[], Iterator[Measurement]]
    as_array: Callable[[], LazyArray]
    is_rgb: bool = False
    """Whether each measurement is `(H, W, 3)`, from three sensors or already demosaicked."""

    @property
    def camera(self) -> Camera:
        return self.cameras[0]

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """The shape of one decoded subframe."""
        return (*self.camera.size, 3) if self.is_rgb else self.camera.frame_shape


def open_measurements(
    path: str | Path,
    camera: Camera | None = None,
    variable: str | None = None,
    axes: Axes | None = None,
    **settings: Any,
) -> LazyArray:
    """Opens any input as sensor counts: `(N, H, W)`, `(N, 2, H, W)` for two buckets, or `(N, H, W, 3)`.

    They are checked against the camera, which may be left out if the input brings its own mask. The further
    keywords are `format`, `stride`, `shift` and `cropped` for headerless frames, and `start`, `end` and
    `event` for a recording. Items are read when they are indexed. Any fault raises `InputError`.
    """
    if not isinstance(camera, Camera | None):
        raise InputError(f"`camera` should be a Camera, not {type(camera).__name__}; see `load_camera`")
    try:
        chosen = InputSettings(variable=variable, axes=axes, **settings)
    except ValidationError as error:
        found = problems(error, InputSettings.model_fields).items()
        raise InputError("; ".join(": ".join([*map(str, keys), text]) for keys, text in found)) from None
    return open_input(arrays.path_of(path), camera or {}, chosen).as_array()


def open_input(
    path: Path, camera: Camera | Mapping[str, Any], settings: InputSettings, one_camera: bool = False
) -> Input:
    """`camera` is a whole one, or the keys that override what the input holds.

    With `one_camera`, a recording whose camera changes on the way is refused.
    """
    with reading(path):
        check_is_data(path)
        if arrays.is_recording(path):
            return _open_recording(path, camera, settings, one_camera)
    if chosen := [key for key in ("start", "end", "event") if getattr(settings, key) is not None]:
        raise InputError(f"{path}: is no recording, so it has no times for `{chosen[0]}` to choose from")
    camera = camera if isinstance(camera, Camera) else _camera_of(path, camera, settings)
    if settings.format:
        shape = camera.readout.frame_shape(whole_sensor=not settings.cropped)
        stored = dump_array(path, settings.pixels, shape, settings.stride)
    else:
        stored = arrays.find_measurements(path, settings.variable, camera.readout.accepts)
    stack = _measurements_of(stored, camera, settings.axes)

    def read() -> Iterator[Measurement]:
        # The labels may be endless.
        for label, data in zip(_labels(stored, camera), stack, strict=False):
            yield label._replace(data=data)

    is_rgb, meta = stack.shape[1:] != camera.measurement_shape, scene_meta(path)
    if (
        meta
        and not arrays.holds(path, "subframes")
        and not _could_be_white(meta["scene_white"], stack, camera)
    ):
        meta = {}
    return Input([camera], stack.dtype, len(stack), meta, read, lambda: stack, is_rgb)


def _could_be_white(white: float, measurements: LazyArray, camera: Camera) -> bool:
    """A file may hold an 8-bit truth beside measurements in other units, such as 0 to 1."""
    brightest = camera.signal_of(measurements[0]).max() / camera.mask.sum(axis=-3).max()
    return bool(white / 4 < brightest < 2 * white)


def _open_recording(
    path: Path, camera: Camera | Mapping[str, Any], settings: InputSettings, one_camera: bool
) -> Input:
    from subframes.imaging.recordings.raw.recording import Recording  # Other inputs need no MCAP.

    recording = Recording(path, settings.start, settings.end, settings.event, camera)
    if one_camera:
        recording.require_one_camera()

    def read() -> Iterator[Measurement]:
        last = recording.camera
        for item in recording.read():
            assert item.camera
            # A sidecar's first line describes only the first camera.
            change = {} if item.camera is last else item.camera.timing
            last = item.camera
            yield item._replace(notes=item.notes | change)

    def as_array() -> LazyArray:
        shape = (len(recording), *recording.camera.measurement_shape)
        return LazyArray(path, shape, recording.dtype, lambda n: recording.camera_at(n).readout(recording[n]))

    return Input(recording.cameras, recording.dtype, recording.length, recording.meta, read, as_array)


def _labels(stored: FileArray, camera: Camera) -> Iterator[Measurement]:
    """Yields each measurement's number and times, by `record.array`'s sidecar, the file names or `fps`."""
    first, end, nothing = None, 0, np.empty(0)
    if own_description(stored.path).get("kind") == "measurements":
        for line in (x for x in sidecar_lines(sidecar_path(stored.path)) if "sequence" in x):
            first = line["sequence"] if first is None else first
            sequence, notes = line["sequence"] - first, {"cycle": line.get("cycle", line["sequence"])}
            yield Measurement(
                sequence, line.get("host_ns") or 0, 0, line.get("sensor_seconds"), notes, nothing
            )
            end = sequence + 1
    for sequence in stored.numbers if stored.numbers and first is None else count(end):
        yield Measurement(sequence, 0, 0, sequence / camera.fps, {}, nothing)


def _camera_of(path: Path, given: Mapping[str, Any], settings: InputSettings) -> Camera:
    if (description := own_description(path)).get("kind") == "measurements":
        given = {**description.get("camera", {}), **given}
    if settings.format:
        return camera_for(path, given).with_white(settings.pixels.white)
    if np.ndim(given.get("mask", 0)) == 2 and "size" not in given:
        stored = arrays.find_measurements(path, settings.variable, lambda shape: len(shape) == 2)
        if arrays.sheet_fits(given["mask"], size := _frame_size(stored, settings.axes)):
            given = {**given, "mask": arrays.split_sheet(given["mask"], size)}
    if "mask" not in given and [
        arrays.role_of(x) for x in arrays.arrays_in(path) if arrays.has_images(x)
    ] == [None]:
        raise InputError(f"{path} holds no mask; name one as `mask:` under `camera:`, or with --mask")
    camera = camera_for(path, given)
    stored = arrays.find_measurements(path, settings.variable, camera.readout.accepts)
    if "bayer" in stored.name.lower() and not camera.bayer and "bayer" not in given:
        raise InputError(
            f"{path}: `{stored.name}` is from a colour sensor; set `bayer`, such as --bayer RGGB"
        )
    shapes = [x for shape in arrays.item_shapes(stored).values() for x in (shape, arrays.grey_shape(shape))]
    if any(map(camera.readout.accepts, shapes)) or {"size", "crop"} & set(given) or camera.buckets == 2:
        return camera
    # The frames' shape tells what a small mask's own could not: the order of its axes, or that it is a tile.
    patterns = given.get("mask", camera.patterns)
    for mask in (np.moveaxis(patterns, -1, 0), np.moveaxis(patterns, 0, -1)):
        if mask.shape[1:] in shapes and len(mask) <= MAX_PATTERNS and "mask_axes" not in given:
            return camera_for(path, {**given, "mask": mask})
    size = _frame_size(stored, settings.axes)
    pairs = zip(size, camera.size, strict=True)
    is_tile = all(tile <= _LARGEST_TILE and frame >= _LEAST_REPEATS * tile for frame, tile in pairs)
    return camera_for(path, {**given, "size": size}) if is_tile else camera


def _frame_size(stored: FileArray, axes: Axes | None) -> tuple[int, int]:
    """Tells the frames' height and width where no mask does. No frame is as narrow as four pixels."""
    is_last = stored.last and (axes or stored.usual_axes) == "time-last"
    shape = stored.shape[:2] if is_last else stored.shape[:-1] if stored.shape[-1] <= 4 else stored.shape
    return (1, *shape)[-2], shape[-1]


def _measurements_of(stored: FileArray, camera: Camera, axes: Axes | None) -> LazyArray:
    def is_rgb(shape: tuple[int, ...]) -> bool:
        return shape[2:] == (3,) and camera.buckets == 1 and camera.readout.accepts(shape[:2])

    if len(stored.shape) == 4 and stored.shape[1] == 3 and is_rgb((*stored.shape[2:], 3)):
        planar, channels_last = stored.first, (stored.shape[0], *stored.shape[2:], 3)
        stored = replace(
            stored, shape=channels_last, first=lambda n: np.moveaxis(planar(n), 0, -1), last=None
        )
    shapes = arrays.item_shapes(stored)
    fits = {order: camera.readout.accepts(shape) or is_rgb(shape) for order, shape in shapes.items()}
    if is_rgb(stored.shape) and not camera.readout.accepts(stored.shape):
        fits[None] = not camera.bayer and _is_one_rgb_image(stored, axes)
    order = None if fits[None] or len(stored.shape) == 2 else arrays.tell_axes(stored, fits, axes, "axes")
    stack, shape = stored.stack(order), shapes[order]
    if is_rgb(shape) and not camera.readout.accepts(shape):
        if camera.bayer:
            raise InputError(f"{stored.path}: is RGB, so it is demosaicked already; leave `bayer` out")
        return stack.mapped(
            lambda rgb: np.moveaxis(camera.readout(np.moveaxis(rgb, -1, 0)), 0, -1), (*camera.size, 3)
        )
    camera.check_measurement_shape(shape, f"each measurement in {stored.path}")
    if stack.shape[1:] != shape:  # MATLAB has the buckets after the rows and columns.
        stack = stack.mapped(lambda pair: np.moveaxis(pair, -1, 0), shape)
    return stack.mapped(camera.readout, camera.measurement_shape)


def _is_one_rgb_image(stored: FileArray, axes: Axes | None) -> bool:
    """`(H, W, 3)` is one RGB measurement, or three grey ones with time last. Other variables may tell."""
    if axes:
        return axes == "time-first"
    others = [x for x in arrays.arrays_in(stored.path) if len(x.shape) > 2]
    if truth := next((x for x in others if arrays.role_of(x) == "orig"), None):
        return len(truth.shape) == 4
    masks = [x for x in others if arrays.role_of(x) == "mask"]
    if stored.usual_axes == "time-last" or any(x.shape[:2] == stored.shape[:2] for x in masks):
        log.warning(
            "taken for three grey measurements; for one in RGB, pass --axes time-first", path=str(stored.path)
        )
        return False
    log.info(
        "taken for one RGB measurement; for three grey ones, pass --axes time-last", path=str(stored.path)
    )
    return True
