"""Films video, an array of frames or a built-in scene with a simulated rig."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera, own_errors
from subframes.imaging.isp.srgb import srgb_to_linear
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings, SceneName

BUILT_IN_EXPOSURES = 30
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)


def simulate(frames: np.ndarray, camera: Camera, white: float | None = None, **rig: Any) -> np.ndarray:
    """`(N*T, H, W)` or `(N*T, H, W, 3)` frames, taken as light in their own units, to N measurements.

    The keywords are those of `RigSettings`, such as `noise`, `photons`, `bits` and `seed`. `white`, which
    noise is relative to, is the frames' maximum if left out. With keys that change the mask, the camera to
    decode with is `simulated_camera(camera, **rig)`.
    """
    frames, built = np.asarray(frames), _rig_of(camera, rig)
    if len(frames) % camera.subframes or not len(frames):
        raise InputError(f"{len(frames)} frames are no whole number of exposures of {camera.subframes}")
    exposures = frames.reshape(-1, camera.subframes, *frames.shape[1:])
    white = white or float(frames.max()) or 1.0
    if not (numbers := list(takewhile(lambda number: number < len(exposures), built.delivered()))):
        raise InputError("every exposure is lost")
    return np.stack([built.measure(exposures[number], number, white) for number in numbers])


def simulated_camera(camera: Camera, **rig: Any) -> Camera:
    """What a perfect calibration finds of the rig that `simulate` builds with these keywords."""
    return _rig_of(camera, rig).camera


def _rig_of(camera: Camera, keys: dict[str, Any]) -> Rig:
    with own_errors("simulate", RigSettings.model_fields):
        return Rig.of(camera, RigSettings(**keys))


def build_rig(camera: Camera, settings: RigSettings) -> Rig:
    """The rig for a `Simulator`, whose sensor saturates where its bits end, or sooner."""
    camera = camera.with_white(settings.bits and 2**settings.bits - 1)
    if settings.bits and camera.white is not None and np.max(camera.white) >= 2**settings.bits:
        raise InputError(f"white ({camera.white}) does not fit into {settings.bits} bits")
    return Rig.of(camera, settings)


class Exposure(NamedTuple):
    """The scene during one exposure."""

    number: int
    """It counts the lost ones too."""
    frames: np.ndarray
    """`(T, H, W)` or `(T, H, W, 3)`, in the source's own type. The next exposure may reuse its memory."""


class Simulator:
    """A video file, a folder of images, an array of frames or a built-in scene, in front of a rig.

    8-bit frames are display-encoded, and are linearised unless the camera's transfer is `srgb`. Frames of
    any other type are light already, and keep their units.
    """

    def __init__(self, source: Path | SceneName, rig: Rig) -> None:
        from subframes.imaging.files.arrays import open_frames

        self.rig, self.camera, self._source = rig, rig.camera, source
        self._array = open_frames(source) if isinstance(source, Path) and _holds_arrays(source) else None
        self.white = self._find_white()
        """The light of one white subframe: as much as the sensor can take without saturating."""
        levels = np.arange(256) / 255
        linear = levels if self.camera.transfer == "srgb" else srgb_to_linear(levels)
        self._curve = (self.white * linear).astype(np.float32)

    def count_measurements(self, most: int | None = None) -> int:
        """Frames left over at the end are not used. A built-in scene gives as many as are asked for."""
        from subframes.imaging.files.video.reader import count_video_frames

        if not isinstance(self._source, Path):
            return most or BUILT_IN_EXPOSURES
        frames = len(self._array) if self._array is not None else count_video_frames(self._source)
        if not (exposures := frames // self.camera.subframes):
            raise InputError(
                f"{self._source}: has {frames} frames, but one exposure takes {self.camera.subframes}"
            )
        if not (delivered := sum(1 for _ in takewhile(lambda n: n < exposures, self.rig.delivered()))):
            raise InputError(f"{self._source}: all of its {exposures} exposures are lost")
        return min(delivered, most or delivered)

    def exposures(self, first: int = 0, rewind: bool = False) -> Iterator[Exposure]:
        """Those that are delivered, from measurement `first` on, without end. A file plays in a loop.

        With `rewind` the scene starts from its beginning at that measurement, while the rig goes on.
        """
        numbers = islice(self.rig.delivered(), first, None)
        number = next(numbers)
        start = number if rewind and first else 0
        if not isinstance(self._source, Path):
            return self._drawn(chain([number], numbers), start)
        return self._played(chain([number], numbers), start)

    def measure(self, exposure: Exposure) -> np.ndarray:
        """The sensor's counts."""
        number, frames = exposure
        if frames.dtype == np.uint8 and (self.camera.bayer or frames.ndim == 3):
            return self.rig.measure_encoded(frames, self._curve, number, self.white)
        return self.rig.measure(self._light(frames), number, self.white)

    def truth(self, exposure: Exposure) -> np.ndarray:
        """The subframes that a perfect method would give: float32 light, in the camera's `frame_shape`."""
        light = self._light(exposure.frames)
        if light.ndim == 3 and self.camera.bayer:
            light = np.repeat(light[..., None], 3, axis=-1)
        return light * self.rig.brightness(exposure.number).reshape(-1, *[1] * (light.ndim - 1))

    def _light(self, frames: np.ndarray) -> np.ndarray:
        light = self._curve.take(frames) if frames.dtype == np.uint8 else frames.astype(np.float32)
        return light @ _LUMINANCE if light.ndim == 4 and not self.camera.bayer else light

    @property
    def _shutter(self) -> float:
        """One subframe as a share of the frame time. The dead time between exposures goes unseen."""
        return min((self.camera.exposure or np.inf) * self.camera.fps, 1) / self.camera.subframes

    @cached_property
    def _draw(self) -> Callable[[float, np.ndarray], np.ndarray]:
        from subframes.imaging.simulation.scene import Scene
        from subframes.imaging.simulation.sparks import Sparks

        size, colour = self.camera.size, bool(self.camera.bayer)
        return Sparks(size, colour, self._shutter).at if self._source == "sparks" else Scene(size, colour).at

    def _drawn(self, numbers: Iterator[int], start: int) -> Iterator[Exposure]:
        frames = np.empty((self.camera.subframes, *self.camera.frame_shape), np.uint8)
        for number in numbers:
            for index, frame in enumerate(frames):
                self._draw(number - start + index * self._shutter, frame)
            yield Exposure(number, frames)

    def _played(self, numbers: Iterator[int], start: int) -> Iterator[Exposure]:
        stacks = enumerate(chain.from_iterable(self._one_play() for _ in count()), start)
        for number in numbers:
            yield Exposure(number, np.stack(next(stack for index, stack in stacks if index == number)))

    def _one_play(self) -> Iterator[list[np.ndarray]]:
        from subframes.imaging.files.video.reader import read_video

        assert isinstance(self._source, Path)
        size, subframes = self.camera.size, self.camera.subframes
        if self._array is None:
            frames = read_video(self._source, bool(self.camera.bayer), size)
        else:
            frames = (frame if frame.shape[:2] == size else _fitted(frame, size) for frame in self._array)
        if len(stack := list(islice(frames, subframes))) < subframes:
            raise InputError(f"{self._source}: has too few frames that can be read for one exposure")
        while len(stack) == subframes:
            yield stack
            stack = list(islice(frames, subframes))

    def _find_white(self) -> float:
        camera = self.camera
        if self._array is not None:
            assert isinstance(self._source, Path)
            if (size := self._array.shape[1:3]) != camera.size and not self._source.is_dir():
                raise InputError(f"{self._source}: its frames are {size}, but the mask is for {camera.size}")
            if self._array.dtype != np.uint8:
                return max(float(frame.max()) for frame in self._array) or 1.0
        if camera.white is None:
            return 255.0
        response = camera.raw_frames(np.ones((1, *camera.frame_shape), np.float32), is_whole=False)[0]
        response = response if camera.flat is None else response * camera.flat
        sums = np.array([mask.sum(axis=-3) * response for mask in camera.masks])
        fullest = sums.reshape(len(sums), camera.buckets, -1).max(axis=(0, 2))
        return float(np.min(camera.saturation(np.dtype(float)) / np.maximum(fullest, 1)))


def _holds_arrays(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".npy", ".npz", ".mat", ".h5", ".hdf5", ".tif", ".tiff")


def _fitted(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """An image that is scaled and cropped to fill `size`, as video is."""
    if frame.dtype == np.uint8:
        return np.asarray(ImageOps.fit(Image.fromarray(frame), size[::-1]))
    planes = np.moveaxis(np.atleast_3d(frame).astype(np.float32), -1, 0)
    fitted = [ImageOps.fit(Image.fromarray(plane), size[::-1], Image.Resampling.BILINEAR) for plane in planes]
    return np.dstack([np.asarray(plane) for plane in fitted]).reshape(*size, *frame.shape[2:])
