"""Inputs of each size for paths.py. The scene is a photograph that pans, so that every pixel moves."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.data import astronaut

from subframes import Camera, make_mask
from subframes.imaging.camera.bayer import mosaic_of
from subframes.imaging.isp.srgb import srgb_to_linear

SIZES = {"64": (64, 64), "256": (256, 256), "512": (512, 512), "1080": (1080, 1920)}
_LIGHT = srgb_to_linear(np.arange(256) / 255).astype(np.float32)
_MOST_DISTINCT_VALUES = 2**26


@dataclass
class Workload:
    size: tuple[int, int]
    subframes: int

    def __str__(self) -> str:
        return f"{self.size[1]}x{self.size[0]}x{self.subframes}{' colour' * bool(self.bayer)}"

    @property
    def bayer(self) -> str | None:
        return "RGGB" if self.size[0] > 256 else None

    def count(self, values: float) -> int:
        """How many measurements give about that many values of subframes."""
        return int(np.clip(values // self.camera.mask.size, 2, 400))

    @cached_property
    def camera(self) -> Camera:
        return Camera(make_mask((self.subframes, *self.size)), bayer=self.bayer)

    @cached_property
    def photograph(self) -> np.ndarray:
        return np.asarray(
            Image.fromarray(astronaut()).resize(self.size[::-1]).convert("RGB" if self.bayer else "L")
        )

    def frames(self, sequence: int) -> np.ndarray:
        """uint8, as a video holds them."""
        steps = range(sequence * self.subframes, (sequence + 1) * self.subframes)
        return np.stack([np.roll(self.photograph, step, axis=1) for step in steps])

    def measurements(self, count: int) -> np.ndarray:
        """Of 12 bits."""
        return self._distinct[np.arange(count) % len(self._distinct)]

    def save(self, folder: Path, count: int) -> None:
        np.save(folder / "mask.npy", self.camera.mask.astype(np.uint8))
        np.save(folder / "y.npy", self.measurements(count))

    @cached_property
    def _distinct(self) -> np.ndarray:
        def measure(sequence: int) -> np.ndarray:
            frames = self.frames(sequence)
            light = _LIGHT[mosaic_of(frames, "RGGB") if self.bayer else frames]
            return np.rint(4095 / self.subframes * self.camera.forward(light)).astype(np.uint16)

        return np.stack([measure(n) for n in range(min(32, self.count(_MOST_DISTINCT_VALUES)))])
