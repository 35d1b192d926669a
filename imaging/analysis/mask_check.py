"""Matches a measurement's fine texture with the mask's sum over time, at every shift and orientation.

The tracker uses it to find a mask that has jumped, and to name what is wrong with one that does not fit.
Calibration uses it to align a mask with ordinary captures.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

ORIENTATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "as it is": lambda x: x,
    "mirrored left to right": lambda x: x[..., ::-1],
    "mirrored top to bottom": lambda x: x[..., ::-1, :],
    "turned by 180 degrees": lambda x: x[..., ::-1, ::-1],
    "transposed": lambda x: x.swapaxes(-1, -2),
    "turned by 90 degrees clockwise": lambda x: np.rot90(x, 1, (-2, -1)),
    "turned by 90 degrees anticlockwise": lambda x: np.rot90(x, -1, (-2, -1)),
    "transposed and turned by 180 degrees": lambda x: x.swapaxes(-1, -2)[..., ::-1, ::-1],
}
UNTURNED = "as it is"

_SIDE = 384
_REACH = 16
_LEAST_PIXELS = 1024
# Below this relative spread, a mask's sum is as good as the same at every pixel.
_LEAST_MASK_TEXTURE = 0.01
_SIGNIFICANT = 8.0


class Match(NamedTuple):
    """The orientation and shift of the mask that fit a measurement best."""

    orientation: str
    shift: tuple[int, int]
    """Down and to the right: how the mask must move, once it is turned."""
    correlation: float


class Texture(NamedTuple):
    """What is left of a measurement without its scene's smooth shapes."""

    values: np.ndarray
    """Each pixel against those around it, in parts of their mean, times `weights`."""
    weights: np.ndarray
    """Low in the dark, and none in saturated parts."""


def local_mean(image: np.ndarray, step: int) -> np.ndarray:
    """Returns the mean over 5x5 pixels of the same colour, which lie `step` apart."""
    for _ in range(2):
        padded = np.pad(image, ((2 * step, 2 * step), (0, 0)), "reflect")
        first, *others = (padded[n * step :][: len(image)] for n in range(5))
        image = sum(others, first).T / np.float32(5)
    return image


class MaskCorrelator:
    """Compares one window of a measurement with the mask."""

    def __init__(self, mask: np.ndarray, is_bayer: bool, window: tuple[slice, slice] | None = None) -> None:
        """`mask` is `(T, H, W)`. Only `window` is looked at, by default the middle of a large frame."""
        self._mask_sum, self._step = mask.sum(axis=0), 2 if is_bayer else 1
        self.window = window or tuple(
            slice(max(0, n - _SIDE) // 4 * 2, max(0, n - _SIDE) // 4 * 2 + _SIDE) for n in mask.shape[1:]
        )
        self._expected: dict[str, np.ndarray] = {}

    @cached_property
    def can_tell(self) -> bool:
        if self._mask_sum.size < _LEAST_PIXELS or min(self._mask_sum.shape) < 16:
            return False
        return float(np.mean(np.abs(self.expected(UNTURNED)))) > _LEAST_MASK_TEXTURE

    def expected(self, orientation: str) -> np.ndarray:
        """Returns the texture that a plain scene would have."""
        if orientation not in self._expected:
            mask_sum = ORIENTATIONS[orientation](self._mask_sum)[self.window]
            mean = local_mean(mask_sum, self._step)
            self._expected[orientation] = (mask_sum - mean) / (mean + 0.1 * mean.mean() + 1e-9)
        return self._expected[orientation]

    def texture(self, light: np.ndarray) -> Texture | None:
        """`light` is the window of a measurement, less its black. None if it shows nothing."""
        mean = local_mean(light, self._step)
        if not (level := float(np.abs(mean).mean())) > 0:
            return None
        scale = 1 / (np.abs(mean) + 0.2 * level)
        if np.mean(is_clipped := light == light.max()) > 0.02:
            scale *= local_mean(is_clipped.astype(np.float32), self._step) < 0.3
        values = (light - mean) * scale
        return Texture(values.clip(-2, 2), np.maximum(mean, 0) * scale)

    def correlations(self, texture: np.ndarray, orientation: str) -> np.ndarray:
        """Returns the correlation for each shift of the mask, up to 16 pixels each way."""
        expected, reach = self.expected(orientation), min(_REACH, min(texture.shape) // 4)
        product = np.fft.irfft2(np.fft.rfft2(texture) * np.fft.rfft2(expected).conj(), texture.shape)
        near = np.roll(product, (reach, reach), (0, 1))[: 2 * reach + 1, : 2 * reach + 1]
        return near / (np.linalg.norm(texture) * np.linalg.norm(expected) + 1e-20)

    def best_match(self, texture: np.ndarray, may_turn: bool = True) -> Match:
        matches = []
        for orientation, turn in ORIENTATIONS.items() if may_turn else [(UNTURNED, ORIENTATIONS[UNTURNED])]:
            if turn(self._mask_sum).shape == self._mask_sum.shape:
                near = self.correlations(texture, orientation)
                shifts = np.indices(near.shape) - len(near) // 2
                # A tiled mask matches again and again, so the least move wins.
                best = np.argmax(near - 1e-3 * np.abs(shifts).sum(axis=0) * near.max())
                row, column = shifts.reshape(2, -1)[:, best]
                matches.append(Match(orientation, (int(row), int(column)), float(near.flat[best])))
        return max(matches, key=lambda x: x.correlation * (1.05 if x.orientation == UNTURNED else 1))

    def is_significant(self, match: Match, texture: np.ndarray) -> bool:
        return match.correlation > max(0.2, _SIGNIFICANT / np.sqrt(texture.size))
