"""Checks that measurements were taken through the mask: their fine texture follows its sum over time.

A solver's residual proves nothing, since any mask fits the data. A stream is checked often at first, and then
every so often, as a mask can be knocked.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.bayer import join_planes
from subframes.imaging.camera.model import Camera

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


class WrongMaskError(InputError):
    """The measurements were not taken through this mask."""

    def __init__(self, sequence: int, cause: str) -> None:
        super().__init__(
            f"the mask does not fit measurement {sequence}: {cause}. "
            "To go on regardless, set `check_mask: false` (--no-check-mask)"
        )
        self.cause = cause


class Match(NamedTuple):
    orientation: str
    shift: tuple[int, int]
    """Down and to the right: how the mask must move, once it is turned."""
    correlation: float


class Texture(NamedTuple):
    values: np.ndarray
    """Each pixel against those around it, in parts of their mean, times `weights`."""
    weights: np.ndarray
    """Low in the dark, and none in saturated parts."""
    has_scene: bool


def local_mean(image: np.ndarray, step: int) -> np.ndarray:
    """Over 5x5 pixels of the same colour, which lie `step` apart."""
    for _ in range(2):
        padded = np.pad(image, ((2 * step, 2 * step), (0, 0)), "reflect")
        first, *others = (padded[n * step :][: len(image)] for n in range(5))
        image = sum(others, first).T / np.float32(5)
    return image


class MaskCorrelator:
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
        """The texture of a plain scene."""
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
        rows, columns = (length // 8 for length in light.shape)
        blocks = mean[: 8 * rows, : 8 * columns].reshape(rows, 8, columns, 8).mean(axis=(1, 3))
        has_scene = blocks.std() > max(0.1 * level, float(np.std(light - mean)) / 4)
        return Texture(values.clip(-2, 2), np.maximum(mean, 0) * scale, bool(has_scene))

    def correlations(self, texture: np.ndarray, orientation: str) -> np.ndarray:
        """For each shift of the mask, from `-reach` to `reach`."""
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

    def fault(self, light: np.ndarray) -> str | None:
        """The likely cause, if the mask surely does not fit. Dark and plain measurements prove nothing."""
        if not self.can_tell or not (texture := self.texture(light)):
            return None
        seen, expected = texture.values, self.expected(UNTURNED) * texture.weights
        shared, seen_energy, energy = (
            float(np.vdot(a, b)) for a, b in ((seen, expected), (seen, seen), (expected, expected))
        )
        if seen_energy < 0.05 * energy or not energy:
            return None
        correlation = shared / np.sqrt(seen_energy * energy)
        match = self.best_match(seen, may_turn=correlation < 0.3)
        has_moved = match[:2] != (UNTURNED, (0, 0))
        unexplained, by_match = 1 - max(correlation, 0) ** 2, 1 - match.correlation**2
        is_better = by_match < 0.8 * unexplained or match.correlation > 2.5 * abs(correlation)
        if (
            self.is_significant(match._replace(correlation=-correlation), seen)
            and -correlation > match.correlation
        ):
            return "it seems to be inverted, open for closed; with two buckets, they may be swapped"
        if has_moved and is_better and self.is_significant(match, seen):
            turned = [match.orientation] if match.orientation != UNTURNED else []
            shifted = ["shifted by {} rows and {} columns".format(*match.shift)] if any(match.shift) else []
            return f"it seems to be {' and '.join(turned + shifted)}; `subframes calibrate` corrects that"
        most_slope = (shared + _SIGNIFICANT * float(np.linalg.norm(seen * expected))) / energy
        if texture.has_scene and seen_energy > 0.3 * energy and correlation < 0.15 and most_slope < 0.6:
            return "it seems to be another camera's or another day's, or the file's axes are in another order"
        return None


_LONGEST_INTERVAL = 64


class MaskHealth(NamedTuple):
    verdict: Literal["fits", "wrong", "unknown"]
    cause: str | None = None
    match: float | None = None
    """How the measurement's fine texture correlates with the mask's. Detail and noise lower it."""


class MaskMonitor:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._fit = MaskCorrelator(
            camera.mask.reshape(-1, camera.subframes, *camera.size)[0], bool(camera.bayer)
        )
        self.reset()

    def reset(self) -> None:
        self._seen, self._due = 0, 0
        self._fault: str | None = None

    def check(self, planes: np.ndarray, sequence: int) -> None:
        """`planes` is the light of the first bucket."""
        if self._fault or self._seen >= self._due:
            height, width = self._camera.size
            light = join_planes(planes, self._camera.bayer) if self._camera.bayer else planes[0]
            self._fault = self._fit.fault(light[:height, :width][self._fit.window])
            self._due = self._seen + min(1 + self._seen, _LONGEST_INTERVAL)
        self._seen += 1
        if self._fault:
            raise WrongMaskError(sequence, self._fault)

    def health(self, measurement: np.ndarray) -> MaskHealth:
        """Of one measurement, in counts. Unlike `check`, it tells a good fit from a lack of evidence."""
        fit = self._fit
        if not fit.can_tell:
            return MaskHealth("unknown", "this mask is too small or too even to leave a trace")
        rows, columns = fit.window
        light = self._camera.signal_of(measurement[..., rows, columns])
        light = np.nan_to_num(light[0] if self._camera.buckets == 2 else light, posinf=0, neginf=0)
        if texture := fit.texture(light):
            match = fit.best_match(texture.values, may_turn=False)
            if fault := fit.fault(light):
                return MaskHealth("wrong", fault)
            if match[:2] == (UNTURNED, (0, 0)) and fit.is_significant(match, texture.values):
                return MaskHealth("fits", match=match.correlation)
        return MaskHealth(
            "unknown", "its pattern does not show, but the picture is too dark or plain to tell"
        )
