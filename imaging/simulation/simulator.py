"""Films video with a simulated camera."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.srgb import srgb_to_linear
from subframes.settings import Settings

BUILT_IN_EXPOSURES = 30
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)


class SensorNoise(Settings):
    noise: float = Field(default=0, ge=0)
    """The standard deviation of read noise, as a fraction of one subframe's white."""
    photons: float | None = Field(default=None, gt=0, le=1e12)
    """Electrons that white gives in one subframe, for shot noise."""
    bits: int | None = Field(default=None, ge=1, le=16)
    """Rounds to whole counts of this depth."""
    seed: int = Field(default=0, ge=0)

    @property
    def dtype(self) -> str:
        return "float32" if self.bits is None else "uint8" if self.bits <= 8 else "uint16"


def measure(
    frames: np.ndarray, camera: Camera, sequence: int, sensor: SensorNoise, white: float
) -> np.ndarray:
    """The counts of one exposure. Its noise depends on the seed and the sequence number alone."""
    light = camera.forward(frames.astype(np.float32, copy=False), sequence)
    rng = np.random.default_rng([sensor.seed, sequence])
    if sensor.photons:
        light = rng.poisson(np.maximum(light, 0) * (sensor.photons / white)) * (white / sensor.photons)
    if sensor.noise:
        light = light + sensor.noise * white * rng.standard_normal(light.shape, dtype=np.float32)
    if camera.noise:
        light = light + camera.noise / np.mean(camera.gain) * rng.standard_normal(
            light.shape, dtype=np.float32
        )
    counts = camera.counts_of(light)
    if sensor.bits:
        counts = np.clip(np.rint(counts), 0, 2**sensor.bits - 1)
    return counts.astype(sensor.dtype, copy=False)


def simulate(frames: np.ndarray, camera: Camera, white: float | None = None, **noise: Any) -> np.ndarray:
    """`(N*T, H, W)` or `(N*T, H, W, 3)` frames, taken as light in their own units, to N measurements.

    The keywords are those of `SensorNoise`. `white`, which noise is relative to, is the frames' maximum
    if left out.
    """
    frames, sensor = np.asarray(frames), SensorNoise(**noise)
    if len(frames) % camera.subframes or not len(frames):
        raise InputError(f"{len(frames)} frames are no whole number of exposures of {camera.subframes}")
    exposures = frames.reshape(-1, camera.subframes, *frames.shape[1:])
    white = white or float(frames.max()) or 1.0
    return np.stack([measure(x, camera, sequence, sensor, white) for sequence, x in enumerate(exposures)])


class Simulator:
    """A video file, an array of frames or the built-in scene, in front of a camera.

    8-bit frames are display-encoded, and are linearised unless the camera's transfer is `srgb`. Frames of
    any other type are light already, and keep their units.
    """

    def __init__(self, video: Path | None, camera: Camera, sensor: SensorNoise) -> None:
        from subframes.imaging.files.arrays import ARRAY_SUFFIXES, open_frames

        camera = camera.with_white(sensor.bits and 2**sensor.bits - 1)
        if sensor.bits and camera.white is not None and np.max(camera.white) >= 2**sensor.bits:
            raise InputError(f"white ({camera.white}) does not fit into {sensor.bits} bits")
        self.camera, self._video, self.sensor = camera, video, sensor
        self._array = open_frames(video) if video and video.suffix.lower() in ARRAY_SUFFIXES else None
        self.white = 255.0
        """The light of one white subframe: as much as the sensor can take without saturating."""
        if camera.white is not None:
            fullest = camera.mask.sum(axis=-3).reshape(camera.buckets, -1).max(axis=1)
            self.white = float(np.min(camera.saturation(np.dtype(float)) / np.maximum(fullest, 1)))
        if self._array is not None:
            self._check_array()

    def count_exposures(self, most: int | None = None) -> int:
        """Frames left over at the end are not used. The built-in scene gives as many as are asked for."""
        from subframes.imaging.files.video.reader import count_video_frames

        if self._video is None:
            return most or BUILT_IN_EXPOSURES
        frames = len(self._array) if self._array is not None else count_video_frames(self._video)
        if frames < self.camera.subframes:
            raise InputError(
                f"{self._video}: has {frames} frames, but one exposure takes {self.camera.subframes}"
            )
        return min(frames // self.camera.subframes, most or frames)

    def exposures(self) -> Iterator[np.ndarray]:
        """The true subframes of each exposure, as light."""
        levels = np.arange(256) / 255
        curve = (self.white * (levels if self.camera.transfer == "srgb" else srgb_to_linear(levels))).astype(
            "f4"
        )
        frames = self._frames()
        while len(exposure := list(islice(frames, self.camera.subframes))) == self.camera.subframes:
            stack = np.stack(exposure)
            light = curve.take(stack) if stack.dtype == np.uint8 else stack.astype(np.float32)
            if light.ndim == 4 and not self.camera.bayer:
                light = light @ _LUMINANCE
            elif light.ndim == 3 and self.camera.bayer:
                light = np.repeat(light[..., None], 3, axis=-1)
            yield light

    def measure(self, exposure: np.ndarray, sequence: int) -> np.ndarray:
        return measure(exposure, self.camera, sequence, self.sensor, self.white)

    def _frames(self) -> Iterator[np.ndarray]:
        colour = self.camera.bayer is not None
        if self._array is not None:
            return iter(self._array)
        if self._video is not None:
            from subframes.imaging.files.video.reader import read_video

            return read_video(self._video, colour, self.camera.size)
        from subframes.imaging.simulation.scene import Scene

        scene = Scene(self.camera.size, colour)
        # Equal exposures hold equal motion, whatever their T.
        return (scene.at(frame / self.camera.subframes) for frame in count())

    def _check_array(self) -> None:
        assert self._array is not None
        if (size := self._array.shape[1:3]) != self.camera.size:
            raise InputError(f"{self._video}: its frames are {size}, but the mask is for {self.camera.size}")
        if self._array.dtype != np.uint8:
            self.white = max(float(frame.max()) for frame in self._array) or 1.0
