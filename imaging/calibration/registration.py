"""Finds where a mask lies on the sensor, from ordinary captures: turn, shift, scale, rotation and blur."""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.optimize import least_squares

from subframes.errors import InputError
from subframes.imaging.analysis.mask_check import ORIENTATIONS, UNTURNED
from subframes.imaging.calibration.evidence import Window, best_place, contrast, texture_of, window_around
from subframes.imaging.camera.relay import Relay

SCALES, MOST_ROTATION = (0.7, 8.0), 6.0
# At these steps, the edge of a patch is at most a third of an element from the nearest guess.
_PATCH, _SCALE_STEP, _ROTATIONS = 36, 1.03, (0, -2, 2, -4, 4, -6, 6)
_SEARCHED_ELEMENTS, _WIDEST_WINDOW = 768, 512
# In standard deviations. Chance reaches about 6 among all the places and guesses that are tried.
_POSSIBLE_MATCH, _PLAIN_MATCH = 6.8, 9.0
_LEAST_CORRELATION, _LEAST_MASK_TEXTURE, _LEAST_PIXELS = 0.2, 0.01, 1024
# Below this, a fraction of a pixel is the estimate's own error, and would only blur the mask.
_LEAST_FRACTION = 0.06
# A fuller explanation is taken only if it leaves no more than this share of what a simpler one leaves.
_CLEARLY_BETTER = 0.9
_MOST_LEAK = 0.2


class Registration(NamedTuple):
    """The sensor sees `leak + (1 - leak) * relay.project(ORIENTATIONS[orientation](mask))`."""

    orientation: str
    relay: Relay
    leak: float
    correlation: float
    is_known: np.ndarray
    """`(H, W)`: false where the sensor sees something other than the mask, beyond its edge."""

    def applied(self, mask: np.ndarray) -> np.ndarray:
        """`(N, h, w)` patterns as the sensor sees them. They are closed where they are not known."""
        mask, relay = ORIENTATIONS[self.orientation](mask), self.relay
        if relay == Relay(shift=tuple(np.rint(relay.shift))) and mask.shape[1:] == self.is_known.shape:
            seen = np.roll(mask, np.rint(relay.shift).astype(int), (1, 2))
        else:
            seen = relay.project(mask, self.is_known.shape)
        return (np.float32(self.leak) + np.float32(1 - self.leak) * seen) * self.is_known


def register(mask: np.ndarray, light: np.ndarray, is_bayer: bool) -> Registration | None:
    """Fits `(N, h, w)` patterns to `(H, W)` light that came through all of them. None if nothing can tell.

    A binary mask is taken for the modulator's own pattern, so its blur and leak are fitted too.
    """
    mask_sum, is_binary = mask.sum(axis=0), not np.any((mask > 0) & (mask < 1))
    if min(light.shape) < 16 or light.size < _LEAST_PIXELS or not leaves_a_trace(mask_sum):
        return None
    fit = _Fit(light, is_bayer)
    orientation, relay = fit.best_shift(mask_sum)
    shifted = None
    if relay:
        turned = ORIENTATIONS[orientation](mask_sum)
        shifted = relay = fit.simplest_shift(turned, fit.refined(turned, relay, 2))
        relay = fit.refined(turned, relay._replace(blur=0.3 * is_binary), 4 + is_binary)
    if not (relay and fit.is_significant(turned, relay)):
        orientation, relay = fit.search(mask_sum)
        turned, shifted = ORIENTATIONS[orientation](mask_sum), None
        relay = relay and fit.refined(turned, relay._replace(blur=0.3 * is_binary), 4 + is_binary)
    if not (relay and fit.is_significant(turned, relay)):
        raise InputError(
            f"the mask fits these captures at no turn or shift, with elements of {SCALES[0]:g} to "
            f"{SCALES[1]:g} pixels and up to {MOST_ROTATION:g} degrees of rotation; "
            "it is another mask, or they are too dark"
        )
    if shifted and fit.unexplained(turned, relay) > _CLEARLY_BETTER * fit.unexplained(turned, shifted):
        relay, is_binary = shifted, False
    texture, seen = (
        texture_of(light, _sigma(relay.scale), is_bayer),
        relay.project(turned[None], light.shape)[0],
    )
    texture = texture.reweighted(seen)
    expected, inside = texture.expected(seen), _inside(relay, turned.shape, light.shape)
    # A leak adds to the sum at every pixel, which lowers its contrast.
    gain = contrast(texture.values[inside.all(axis=0)], expected[inside.all(axis=0)])
    excess = float(mask.mean()) * max(1 / max(gain, 0.1) - 1, 0) * is_binary
    is_known = np.ones(light.shape, bool)
    for outside in ~inside:  # A pattern that repeats is right beyond its edge too.
        if contrast(texture.values[outside], expected[outside]) < 0.7 * gain:
            is_known[outside] = False
    correlation = math.sqrt(max(1 - fit.unexplained(turned, relay), 0))
    return Registration(orientation, relay, min(excess / (1 + excess), _MOST_LEAK), correlation, is_known)


def leaves_a_trace(mask_sum: np.ndarray) -> bool:
    """Whether the mask's `(H, W)` sum varies enough from pixel to pixel to show in a measurement."""
    middle = mask_sum[window_around(np.array(mask_sum.shape) / 2, _WIDEST_WINDOW, mask_sum.shape)]
    return float(np.quantile(np.abs(texture_of(middle, 3, False).values), 0.75)) > _LEAST_MASK_TEXTURE


class _Fit:
    """Compares a mask's sum with the light, in windows around the place where that is brightest."""

    def __init__(self, light: np.ndarray, is_bayer: bool) -> None:
        self._light, self._is_bayer = light, is_bayer
        self._anchor = best_place(np.sqrt(np.maximum(light, 0)), 128)
        self._middle = (np.array(light.shape) - 1) / 2

    def best_shift(self, mask_sum: np.ndarray) -> tuple[str, Relay | None]:
        """The turn and whole shift that fit best, for a mask that is on the sensor's own scale."""
        window = self._window(_WIDEST_WINDOW)
        texture = texture_of(self._light[window], _sigma(1), self._is_bayer)
        shifts = np.array(np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in texture.values.shape), indexing="ij"))
        # A tiled mask matches again and again, so the least move wins.
        preference, seen = 1 - 1e-3 * np.abs(shifts).sum(axis=0), fft.rfft2(texture.values * texture.weights)
        best: tuple[float, str, Relay | None] = (
            _PLAIN_MATCH / math.sqrt(texture.values.size),
            UNTURNED,
            None,
        )
        for orientation, turn in ORIENTATIONS.items():
            if turn(mask_sum).shape == self._light.shape:
                expected = texture._replace(weights=np.ones_like(texture.weights)).expected(
                    turn(mask_sum)[window]
                )
                scores = fft.irfft2(seen * fft.rfft2(expected).conj(), expected.shape) * preference
                scores /= np.linalg.norm(texture.values * texture.weights) * np.linalg.norm(expected) + 1e-20
                if (score := scores.max() * (1.05 if orientation == UNTURNED else 1)) > best[0]:
                    down, right = shifts.reshape(2, -1)[:, scores.argmax()]
                    best = score, orientation, Relay(shift=(down, right))
        return best[1:]

    def search(self, mask_sum: np.ndarray) -> tuple[str, Relay | None]:
        """Looks for a patch of the light all over the mask, at each turn, scale and rotation."""
        count = math.ceil(math.log(SCALES[1] / SCALES[0], _SCALE_STEP))
        scales = sorted(np.geomspace(*SCALES, count + 1), key=lambda scale: abs(math.log(scale / 2)))
        windows = {scale: self._window(1.15 * _PATCH * scale + 2) for scale in scales}
        textures = {x: texture_of(self._light[windows[x]], _sigma(x), self._is_bayer) for x in scales}
        patterns = {name: _Pattern(turn(mask_sum)) for name, turn in ORIENTATIONS.items()}
        best: tuple[float, str, Relay | None] = (_POSSIBLE_MATCH, UNTURNED, None)
        grid, rng = np.indices((_PATCH, _PATCH)) - _PATCH // 2, np.random.default_rng(0)
        for rotation, orientation, scale in product(_ROTATIONS, patterns, scales):
            # Samples that fall between the elements match poorly, so neighbouring guesses fall elsewhere.
            texture, guess = textures[scale], Relay(scale, rotation)
            centre = (np.array(texture.values.shape) - 1) / 2 + scale * rng.uniform(-0.5, 0.5, 2)
            points = centre[:, None, None] + np.tensordot(_to_sensor(guess), grid, 1)
            score, element = patterns[orientation].find(map_coordinates(texture.values, points, order=1))
            if score > best[0]:
                place = centre + [part.start for part in windows[scale]] - self._middle
                best = score, orientation, guess._replace(shift=tuple(place - _to_sensor(guess) @ element))
            if best[0] > _PLAIN_MATCH:
                break
        return best[1:]

    def refined(self, mask_sum: np.ndarray, relay: Relay, free: int) -> Relay:
        """Adjusts the first `free` of row, column, scale, rotation and blur, in windows that grow."""
        side = _PATCH * relay.scale if free > 2 else _WIDEST_WINDOW
        while True:
            relay = self._refined_in(self._window(side), mask_sum, relay, free)
            if side >= min(_WIDEST_WINDOW, max(self._light.shape)):
                return relay
            side = min(2.5 * side, _WIDEST_WINDOW)

    def simplest_shift(self, mask_sum: np.ndarray, relay: Relay) -> Relay:
        shift = np.array(relay.shift)
        shift = np.where(np.abs(shift - shift.round()) < _LEAST_FRACTION, shift.round(), shift.round(2)) + 0.0
        relay = Relay(shift=(float(shift[0]), float(shift[1])))
        # Along the travel of a translated mask, uneven light passes for a small shift.
        is_clear = self.unexplained(mask_sum, relay) < _CLEARLY_BETTER * self.unexplained(mask_sum, Relay())
        return relay if is_clear or np.abs(shift).max() >= 1 else Relay()

    def unexplained(self, mask_sum: np.ndarray, relay: Relay) -> float:
        window = self._window(_WIDEST_WINDOW)
        texture = texture_of(self._light[window], _sigma(relay.scale), self._is_bayer)
        return texture.unexplained(self._seen(mask_sum, relay, window))

    def is_significant(self, mask_sum: np.ndarray, relay: Relay) -> bool:
        elements = self._light[self._window(_WIDEST_WINDOW)].size / max(relay.scale, 1) ** 2
        return 1 - self.unexplained(mask_sum, relay) > max(_LEAST_CORRELATION**2, _PLAIN_MATCH**2 / elements)

    def _refined_in(self, window: Window, mask_sum: np.ndarray, start: Relay, free: int) -> Relay:
        texture = texture_of(self._light[window], _sigma(start.scale), self._is_bayer)
        texture = texture.reweighted(self._seen(mask_sum, start, window))
        centre, radius = self._offset(window), max(texture.values.shape) / 2
        element = np.linalg.solve(_to_sensor(start), centre - start.shift)

        def relay_of(steps: np.ndarray) -> Relay:
            """Each step is in pixels, at the window's edge, and leaves its centre to the first two."""
            down, right, growth, turn, blur = np.pad(steps, (0, 5 - free))
            scale, rotation = (
                start.scale * (1 + growth / radius),
                start.rotation + math.degrees(turn / radius),
            )
            shift = centre + (down, right) - _to_sensor(Relay(scale, rotation)) @ element  # noqa: RUF005
            return Relay(scale, rotation, (shift[0], shift[1]), abs(start.blur + blur))

        def residual(steps: np.ndarray) -> np.ndarray:
            return texture.residual(self._seen(mask_sum, relay_of(steps), window)).ravel()

        def slopes(steps: np.ndarray) -> np.ndarray:
            return np.transpose([10 * (residual(steps + x) - residual(steps - x)) for x in np.eye(free) / 20])

        reach = min(2 * start.scale + 1, radius / 4)
        found = least_squares(residual, np.zeros(free), slopes, (-reach, reach), ftol=1e-4, max_nfev=12)
        return relay_of(found.x)

    def _window(self, side: float) -> Window:
        return window_around(self._anchor, side, self._light.shape)

    def _offset(self, window: Window) -> np.ndarray:
        return np.array([(part.start + part.stop - 1) / 2 for part in window]) - self._middle

    def _seen(self, mask_sum: np.ndarray, relay: Relay, window: Window) -> np.ndarray:
        local = relay._replace(shift=tuple(relay.shift - self._offset(window)))
        return local.project(mask_sum[None], self._light[window].shape)[0]


class _Pattern:
    """The middle of a mask's sum, prepared for finding patches in it."""

    def __init__(self, mask_sum: np.ndarray) -> None:
        window = window_around(np.array(mask_sum.shape) / 2, _SEARCHED_ELEMENTS, mask_sum.shape)
        detail = mask_sum[window] - gaussian_filter(mask_sum[window], _sigma(1))
        self._shape = tuple(fft.next_fast_len(max(length, _PATCH), real=True) for length in detail.shape)
        self._spectrum = fft.rfft2(detail, self._shape)
        self._origin = [part.start for part in window] - (np.array(mask_sum.shape) - 1) / 2

    def find(self, patch: np.ndarray) -> tuple[float, np.ndarray]:
        """The best match in standard deviations, and the place of the patch's centre from the mask's."""
        spectrum = fft.fft(fft.rfft(patch, self._shape[1]), self._shape[0], axis=0)
        scores = fft.irfft2(self._spectrum * spectrum.conj(), self._shape)
        corner = np.unravel_index(scores.argmax(), self._shape)
        spread = math.sqrt(np.vdot(scores, scores) / scores.size) + 1e-20
        return scores[corner] / spread, (np.array(corner) + _PATCH // 2) % self._shape + self._origin


def _sigma(scale: float) -> float:
    """The detail of the mask lies within about three elements, and most of the scene's beyond."""
    return 1.5 * max(scale, 1)


def _to_sensor(relay: Relay) -> np.ndarray:
    """The matrix from the mask's rows and columns to the sensor's."""
    cos, sin = math.cos(math.radians(relay.rotation)), math.sin(math.radians(relay.rotation))
    return relay.scale * np.array([[cos, -sin], [sin, cos]])


def _inside(relay: Relay, mask_size: tuple[int, ...], size: tuple[int, ...]) -> np.ndarray:
    """`(2, H, W)`: whether each pixel lies within the mask's rows, and within its columns."""
    offsets = np.indices(size, np.float32) - np.reshape((np.array(size) - 1) / 2 + relay.shift, (2, 1, 1))
    places = np.tensordot(np.linalg.inv(_to_sensor(relay)).astype(np.float32), offsets, 1)
    return np.abs(places) < (np.array(mask_size) / 2 - 0.25 / relay.scale)[:, None, None]
