"""Opens measurements from any file or recording, together with their camera."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from subframes.errors import InputError, no_such_file
from subframes.imaging.camera.masks import MAX_SUBFRAMES
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.pixel_formats import FormatName, PixelFormat
from subframes.imaging.files import arrays
from subframes.imaging.files.camera_file import camera_for, described_camera, scene_meta
from subframes.imaging.files.image_formats import dump_array
from subframes.imaging.files.lazy_array import Axes
from subframes.imaging.recordings.raw.format import Measurement
from subframes.settings import Moment, Settings

# A mask this small beside its frames can only be meant as a tile.
_LARGEST_TILE, _LEAST_REPEATS = 16, 4


class DumpSettings(Settings):
    """Frames without a header."""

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


@dataclass
class Input:
    """Its sequence numbers start at 0, and skip what a recording lacks."""

    camera: Camera
    dtype: np.dtype
    length: int | None
    meta: dict[str, Any]
    read: Callable[[], Iterator[Measurement]]


def open_input(path: Path, camera: Camera | Mapping[str, Any], settings: InputSettings) -> Input:
    """`camera` is a whole one, or the keys that override what the file holds."""
    if not path.exists():
        raise no_such_file(path)
    if path.suffix.lower() == ".mcap" or (path.is_dir() and any(path.glob("*.mcap"))):
        from subframes.imaging.recordings.raw.replay import Replay

        replay = Replay(path, settings.start, settings.end)
        camera = camera if isinstance(camera, Camera) else described_camera(replay.camera_settings(camera))
        camera.check_measurement_shape(replay.shape, f"each measurement in {path}")
        return Input(camera, replay.dtype, replay.length, replay.meta, lambda: replay.read(camera.readout))
    if settings.start is not None or settings.end is not None:
        raise InputError(f"{path}: is no recording, so it has no times for `start` and `end` to choose from")
    return _open_file(
        path, camera if isinstance(camera, Camera) else _camera_of(path, camera, settings), settings
    )


def _camera_of(path: Path, given: Mapping[str, Any], settings: InputSettings) -> Camera:
    camera = camera_for(path, given)
    if settings.format:
        return camera.with_white(settings.pixels.white)
    stored = arrays.find_measurements(path, settings.variable, camera.readout.accepts)
    shapes = arrays.item_shapes(stored)
    if (
        any(map(camera.readout.accepts, shapes.values()))
        or {"size", "crop"} & set(given)
        or camera.buckets == 2
    ):
        return camera
    # The frames' shape tells what a small mask's own could not: the order of its axes, or that it is a tile.
    for mask in (np.moveaxis(camera.mask, -1, 0), np.moveaxis(camera.mask, 0, -1)):
        if mask.shape[1:] in shapes.values() and len(mask) <= MAX_SUBFRAMES and "mask_axes" not in given:
            return camera_for(path, {**given, "mask": mask})
    size = stored.shape[:2] if (settings.axes or stored.usual_axes) == "time-last" else stored.shape[-2:]
    pairs = zip(size, camera.size, strict=True)
    is_tile = all(tile <= _LARGEST_TILE and frame >= _LEAST_REPEATS * tile for frame, tile in pairs)
    return camera_for(path, {**given, "size": size}) if is_tile else camera


def _open_file(path: Path, camera: Camera, settings: InputSettings) -> Input:
    if settings.format:
        shape = camera.readout.frame_shape(whole_sensor=not settings.cropped)
        stack = arrays.measurements_of(
            dump_array(path, settings.pixels, shape, settings.stride), camera, None
        )
    else:
        stack = arrays.open_measurements(path, camera, settings.variable, settings.axes)

    def read() -> Iterator[Measurement]:
        for sequence, data in enumerate(stack):
            notes = {"cycle": sequence % 2} if camera.order == "alternate" else {}
            yield Measurement(sequence, 0, 0, sequence / camera.fps, notes, data)

    return Input(camera, stack.dtype, len(stack), scene_meta(path), read)
