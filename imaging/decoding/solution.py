"""A solver's result, which one pass checks, scales and unpacks straight to where it is wanted."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy import float32
from numpy.lib.stride_tricks import as_strided

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.base import Tile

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

    def write(self, out: np.ndarray, first: int = 0, result: int = 0) -> np.ndarray:
        """Fills the contiguous `out` with the subframes from number `first` on, in the measurement's units.

        Its shape is the camera's `solved_shape`, or has fewer subframes. Result 1 is the deviation.
        """
        planes, highest = out.reshape(len(out), -1, *out.shape[-2:]), 0
        # A video run backwards is still a video, so one mask serves both directions.
        direction = -1 if self.is_reversed else 1
        sources = [(tile, *_flattened(tile.frames[::direction][first:])) for tile in self.results[result]]
        # The Bayer planes of one tile share their memory, which is in the cache for one subframe at a time.
        step = 1 if self.camera.bayer and out.nbytes > 2**22 else len(out)
        for begin in range(0, len(out), step):
            for tile, values, start, strides in sources:
                place = begin, begin + step, tile.plane, tile.top, tile.left, *tile.frames.shape[1:]
                bits = _scale_into(values, start, strides, self.white[tile.plane], planes, place)
                highest = max(highest, bits)
        if not float(np.int32(highest).view(float32)) * float(self.white.max()) <= float(
            np.finfo(float32).max
        ):
            raise self.diverged()
        return out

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
    pixels = measurement.size // measurement.shape[1]
    step = math.isqrt(pixels * len(tiles[0].frames) // _SAMPLES) | 1
    frames = np.concatenate([tile.frames[:, ::step, ::step].ravel() for tile in tiles]).astype(float)
    seen = measurement[..., ::step, ::step].astype(float) / math.sqrt(max(mask_power, 1e-6))
    size, negative = _root_mean_square(frames), _root_mean_square(np.minimum(frames, 0))
    # Noise around black makes a true result negative too.
    allowed = max(0.25, 0.35 * size, 4 * _root_mean_square(np.minimum(seen, 0)))
    return not (size <= 3 + 3 * _root_mean_square(seen) and negative <= allowed)


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.vdot(values, values) / values.size)


def _flattened(frames: np.ndarray) -> tuple[np.ndarray, int, tuple[int, ...]]:
    """The stretch of memory that a view lies in, the place of its first value there, and its strides."""
    strides = tuple(stride // frames.itemsize for stride in frames.strides)
    reaches = [stride * (length - 1) for stride, length in zip(strides, frames.shape, strict=True)]
    lowest = frames[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides)]
    values = as_strided(lowest, (1 + sum(map(abs, reaches)),), (frames.itemsize,), writeable=False)
    return values, -sum(min(reach, 0) for reach in reaches), strides


@subroutine
def _scale_row(source: np.ndarray, step: int, scale: float, target: np.ndarray) -> int:
    highest, last = np.int32(0), len(target) - 1
    for x in range(len(target)):
        value = source[np.uintp(step * x if step > 0 else -step * (last - x))]
        target[x] = scale * value
        highest = max(highest, np.int32(float32(value).view(np.int32) & np.int32(0x7FFFFFFF)))
    return highest


@kernel
def _scale_into(
    values: np.ndarray, start: int, strides: tuple, scale: float, out: np.ndarray, place: tuple
) -> int:
    """Returns the bits of the largest magnitude that it read, since a kernel cannot compare with NaN."""
    first, end, plane, top, left, height, width = place
    step, highest = strides[2], np.int32(0)
    for t in range(first, end):
        for y in range(height):
            source = values[start + t * strides[0] + y * strides[1] + min(step, 0) * (width - 1) :]
            target = out[t, plane, top + y][left : left + width]
            # A constant step lets the loop vectorise.
            if step == 1:
                bits = _scale_row(source, 1, scale, target)
            elif step == 2:
                bits = _scale_row(source, 2, scale, target)
            elif step == -2:
                bits = _scale_row(source, -2, scale, target)
            else:
                bits = _scale_row(source, step, scale, target)
            highest = max(highest, bits)
    return highest
