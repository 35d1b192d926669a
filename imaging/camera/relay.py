"""How a modulator's elements appear on the sensor, through a lens that scales, turns and blurs them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from subframes.imaging.jit import kernel

_STEPS = 256  # Of the table of weights, for each element.
_LEAST_WEIGHT = 1e-3


class Relay(NamedTuple):
    """The map from the modulator to the sensor, about the centre of each. Lengths are in pixels."""

    scale: float = 1
    """The side of one element."""
    rotation: float = 0
    """Degrees, anticlockwise."""
    shift: tuple[float, float] = (0, 0)
    """Rows and columns."""
    blur: float = 0
    """The standard deviation of a Gaussian."""

    def project(
        self, patterns: np.ndarray, size: tuple[int, int], travel: Sequence[np.ndarray] | None = None
    ) -> np.ndarray:
        """`(N, h, w)` patterns as float32 `(N, H, W)`: the mean over each pixel. They repeat at their edges.

        With `travel`, the one pattern is shown once for each entry, averaged over those distances down its
        own columns, in pixels.
        """
        (rows, columns), (height, width) = patterns.shape[1:], size
        cos, sin = math.cos(math.radians(self.rotation)), math.sin(math.radians(self.rotation))
        top, left = (height - 1) / 2 + self.shift[0], (width - 1) / 2 + self.shift[1]
        # A pixel (y, x) lies at row `first + down * y + across * x` of the pattern.
        down, across = cos / self.scale, sin / self.scale
        first = (rows - 1) / 2 - down * top - across * left
        # Two passes along one axis each make a rotation (Catmull and Smith, 1980): first along the rows.
        corners = [first + down * y + across * x for y in (0, height) for x in (0, width)]
        margin = math.ceil(self._reach(np.concatenate(travel or [np.zeros(1)]))) + 2
        used = np.arange(math.floor(min(corners)) - margin, math.ceil(max(corners)) + margin)
        by_column = np.ascontiguousarray(patterns.take(used, 1, mode="wrap").swapaxes(1, 2), np.float32)
        pitch, slant = 1 / (self.scale * cos), -sin / cos
        start = (columns - 1) / 2 - pitch * left + slant * (used[0] - (rows - 1) / 2)
        stretched = np.zeros((len(patterns), width, len(used)), np.float32)
        _resample(by_column, self._weights(np.zeros(1)), start, pitch, slant, stretched)
        stretched = np.ascontiguousarray(stretched.swapaxes(1, 2))
        seen = np.zeros((len(travel or patterns), height, width), np.float32)
        for index, distances in enumerate(travel or [np.zeros(1)]):
            middle = float(np.mean(distances))
            target, row = seen[index : index + 1] if travel else seen, first - used[0] - middle / self.scale
            _resample(stretched, self._weights(distances - middle), row, down, across, target)
        return np.minimum(seen, patterns.max(), out=seen)  # Rounding must not take a mask past 1.

    def _reach(self, distances: np.ndarray) -> float:
        """How many elements away one can lie and still light a pixel."""
        return 0.5 + (0.5 + 3.5 * self.blur + float(np.abs(distances).max())) / self.scale

    def _weights(self, distances: np.ndarray) -> np.ndarray:
        """`(_STEPS, taps)`: the nearest elements' shares in a pixel that lies each fraction past one."""
        half = math.ceil(self._reach(distances))
        offsets = np.arange(1 - half, half + 1) - np.arange(_STEPS)[:, None] / _STEPS
        places, blur = self.scale * offsets[..., None] + distances, max(self.blur, 1e-6)

        def ramp(x: np.ndarray) -> np.ndarray:
            """A blurred edge, integrated once more over the pixel."""
            return x * ndtr(x / blur) + blur * np.exp(-0.5 * (x / blur) ** 2) / math.sqrt(2 * math.pi)

        outer, inner = (self.scale + 1) / 2, (self.scale - 1) / 2
        weights = ramp(places + outer) - ramp(places + inner) - ramp(places - inner) + ramp(places - outer)
        weights = weights.mean(axis=-1).clip(0)
        while weights[:, [0, -1]].max() < _LEAST_WEIGHT:
            weights = weights[:, 1:-1]
        return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _resample(
    source: np.ndarray, weights: np.ndarray, start: float, down: float, across: float, out: np.ndarray
) -> None:
    """Adds to `out[:, y, x]` the column `source[:, :, x]`, filtered at row `start + down*y + across*x`."""
    (steps, taps), rows, width = weights.shape, source.shape[1], out.shape[2]
    flat, places = source.reshape(len(source), -1), np.empty(width, np.int64)
    shares, sources = np.empty(width, np.float32), np.empty(width, np.uint32)
    first_rows, fractions = np.empty(width, np.int64), np.empty(width, np.int64)
    for y in range(out.shape[1]):
        for x in range(width):
            places[x] = math.floor((start + down * y + across * x) * steps + 0.5)
            first_rows[x], fractions[x] = (places[x] // steps + 1 - taps // 2) % rows, places[x] % steps
        for tap in range(taps):
            for x in range(width):
                shares[x], sources[x] = weights[fractions[x], tap], first_rows[x] * width + x
                first_rows[x] = first_rows[x] + 1 if first_rows[x] + 1 < rows else 0
            for n in range(len(out)):
                pattern, target = flat[n], out[n, y]
                for x in range(width):
                    target[x] += shares[x] * pattern[sources[x]]
