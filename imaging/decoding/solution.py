"""A solver's result, which one pass checks, scales and unpacks straight to where it is wanted."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.unpack import unpack
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.solvers.base import DeviceFrames, Tile

_SAMPLES = 2**13


class DivergedError(InputError):
    """A method gave nonsense for a measurement."""


@dataclass
class Solution:
    """A result that still lies in its solver's buffers, and so is valid only until that solves again."""

    camera: Camera
    sequence: int
    results: list[list[Tile]]
    """The subframes, and perhaps their posterior deviation, in units of each plane's white."""
    white: np.ndarray
    is_reversed: bool
    method: str
    on_device: DeviceFrames | None = None
    """If there are such, `results` holds only their sample, and only `encoded` serves."""

    def write(self, out: np.ndarray, first: int = 0, result: int = 0) -> np.ndarray:
        """Fills the contiguous `out` with the subframes from number `first` on, in the measurement's units.

        Its shape is the camera's `solved_shape`, or has fewer subframes. Result 1 is the deviation.
        """
        # A video run backwards is still a video, so one mask serves both directions.
        direction = -1 if self.is_reversed else 1
        tiles = [tile._replace(frames=tile.frames[::direction][first:]) for tile in self.results[result]]
        if not unpack(tiles, self.white, out.reshape(len(out), -1, *out.shape[-2:])):
            raise self.diverged()
        return out

    def encoded(self, display: ToneMapper) -> list[Tile]:
        """Monochrome subframes as 8-bit display values. The display adapts to them first."""
        if not self.on_device:
            display.update(frames := self.arrays()[0])
            return [Tile(0, 0, 0, display.encode(frames))]
        if display.is_adaptive:
            peaks = np.empty((2, 1, *self.camera.size), float32)
            unpack(self.on_device.highlights(), self.white, peaks)
            display.update(peaks[:, 0])
        tiles = self.on_device.encoded(self.white[0] * display.gains[1], display.curve)
        return [tile._replace(frames=tile.frames[:: -1 if self.is_reversed else 1]) for tile in tiles]

    def arrays(self) -> list[np.ndarray]:
        """Each result as a new array of the camera's `solved_shape`."""
        shape = self.camera.solved_shape
        return [self.write(np.empty(shape, float32), 0, index) for index in range(len(self.results))]

    def diverged(self) -> DivergedError:
        return DivergedError(
            f"the method ({self.method}) diverged on measurement {self.sequence}; choose another `method`"
        )


def has_diverged(tiles: list[Tile], measurement: np.ndarray, mask_power: float) -> bool:
    """Whether subframes are far larger than their measurement allows, or in good part negative.

    Both are in units of white. `mask_power` is the mean over the pixels of `sum_t(mask_t ** 2)`.
    """
    step = math.isqrt(sum(tile.frames.size for tile in tiles) // _SAMPLES) | 1
    frames = np.concatenate([tile.frames[:, ::step, ::step].ravel() for tile in tiles]).astype(float)
    step = math.isqrt(measurement[:, 0].size * len(tiles[0].frames) // _SAMPLES) | 1
    seen = measurement[..., ::step, ::step].astype(float) / math.sqrt(max(mask_power, 1e-6))
    size, negative = _root_mean_square(frames), _root_mean_square(np.minimum(frames, 0))
    # Noise around black makes a true result negative too.
    allowed = max(0.25, 0.35 * size, 4 * _root_mean_square(np.minimum(seen, 0)))
    return not (size <= 3 + 3 * _root_mean_square(seen) and negative <= allowed)


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values) / values.size)
