"""Turns linear subframes into display values for video: scale, white balance and transfer curve."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from subframes.imaging.isp.highlights import sample_of as sample_of
from subframes.imaging.isp.srgb import Transfer, linear_to_srgb
from subframes.settings import Settings

CURVE_STEPS = 4095  # Enough that the steepest part of the sRGB curve skips no 8-bit level.

_VALUES_IN_CACHE = 2**16
_HEADROOM = 1.2  # A solver's highest value varies by nearly this much while the scene's stays the same.
# The scale falls only after the highlights have stayed below this share of it for so many measurements.
# Sparks that come and go therefore do not make the picture pump.
_DIM, _HOLD = 0.4, 300
_FALL = 0.996  # In one measurement.
_BALANCE_MEMORY = 300  # Measurements.


class DisplaySettings(Settings):
    scale: PositiveFloat | Literal["auto"] = "auto"
    """The subframe value that shows as white."""
    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | Literal["auto"] = (1, 1, 1)
    """Gains for red, green and blue, on top of the camera's. `auto` takes the scene to be grey on average."""


class ToneMapper:
    """`display = curve(white_balance * linear / scale)`, where the curve is sRGB's for a linear camera.

    The automatic scale rises at once, but only as far as the highlights need, and falls late and slowly.
    """

    def __init__(self, settings: DisplaySettings, transfer: Transfer) -> None:
        self.settings, self.transfer = settings, transfer
        self.curve = np.rint(255 * self._curved(np.linspace(0, 1, CURVE_STEPS + 1))).astype(np.uint8)
        self.scale = 0.0 if settings.scale == "auto" else settings.scale
        self.balance = np.ones(3) if settings.white_balance == "auto" else np.array(settings.white_balance)
        self._mean_colour: np.ndarray | None = None
        self._dim_for = 0

    @property
    def gains(self) -> np.ndarray:
        """The factors from red, green and blue to places in `curve`."""
        return (CURVE_STEPS * self.balance / (self.scale or 1)).astype(np.float32)

    @property
    def notes(self) -> dict[str, object]:
        """What it takes to get from the video's values back to linear ones."""
        balance = {"white_balance": self.balance.round(6).tolist()} if np.any(self.balance != 1) else {}
        return {"display_scale": float(f"{self.scale or 1:.6g}"), **balance}

    def notes_on(self, encoded: np.ndarray) -> dict[str, object]:
        """Returns `notes`, and for 16-bit frames, which people measure in, how many values were `clipped`."""
        clipped = int(np.count_nonzero(encoded == 2**16 - 1)) if encoded.dtype == np.uint16 else 0
        return self.notes | ({"clipped": clipped} if clipped else {})

    @property
    def is_adaptive(self) -> bool:
        return "auto" in (self.settings.scale, self.settings.white_balance)

    @property
    def frozen_settings(self) -> DisplaySettings:
        """Fixed settings that show frames as this display now does."""
        red, green, blue = self.balance
        return DisplaySettings(scale=self.scale or 1, white_balance=(red, green, blue))

    @property
    def state(self) -> list[Any]:
        """All that it has adapted to, as JSON values."""
        mean = None if self._mean_colour is None else self._mean_colour.tolist()
        return [self.scale, self.balance.tolist(), mean, self._dim_for]

    @state.setter
    def state(self, state: list[Any]) -> None:
        self.scale, balance, mean, self._dim_for = state
        self.balance, self._mean_colour = np.array(balance), None if mean is None else np.array(mean)

    def update(self, pixels: np.ndarray) -> None:
        """Adapts to one measurement's frames: `(T, H, W)`, or with colours or Bayer planes last."""
        if self.is_adaptive:
            self.adapt(sample_of(pixels))

    def adapt(self, sample: np.ndarray) -> None:
        """Does the second half of `update`, given `sample_of` frames that may lie on another machine."""
        is_colour = sample.shape[1] == 3
        if is_colour and self.settings.white_balance == "auto":
            self._follow_colour(sample[0])
        highlights = float(np.max(sample * (self.balance if is_colour else self.balance[1])))
        if self.settings.scale == "auto" and 0 < highlights < math.inf:
            self._follow_highlights(highlights)

    def encode(self, frames: np.ndarray, depth: int = 8) -> np.ndarray:
        """Maps `(T, H, W)` or `(T, H, W, 3)` to uint8, or with a `depth` of 16 to uint16."""
        encoded, gains = (
            np.empty(frames.shape, f"u{depth // 8}"),
            self.gains if frames.ndim == 4 else self.gains[1],
        )
        rows, targets = frames.reshape(-1, *frames.shape[2:]), encoded.reshape(-1, *frames.shape[2:])
        step = 1 + _VALUES_IN_CACHE // rows[0].size
        for start in range(0, len(rows), step):
            places = np.multiply(rows[start : start + step], gains, dtype=np.float32)
            if depth == 16:
                levels = np.fmin(np.fmax(places / CURVE_STEPS, 0), 1)  # Unlike `clip`, these turn NaN to 0.
                targets[start : start + step] = np.rint((2**16 - 1) * self._curved(levels))
                continue
            places += 0.5
            indices = np.clip(places, 0, CURVE_STEPS, out=places).astype(np.intp)
            self.curve.take(indices, out=targets[start : start + step], mode="clip")
        return encoded

    def _curved(self, levels: np.ndarray) -> np.ndarray:
        return linear_to_srgb(levels) if self.transfer == "linear" else levels

    def _follow_highlights(self, highlights: float) -> None:
        wanted = _HEADROOM * highlights
        is_falling = self._dim_for > _HOLD and wanted < self.scale
        self._dim_for = self._dim_for + 1 if is_falling or highlights < _DIM * self.scale else 0
        if highlights > 2 * self.scale:
            self.scale = wanted
        elif highlights > self.scale:  # A step that leaves no headroom is as small as a step can be.
            self.scale = highlights * 1.001
        elif is_falling:
            self.scale = max(wanted, _FALL * self.scale)

    def _follow_colour(self, mean: np.ndarray) -> None:
        if np.all(mean > 0):
            previous = mean if self._mean_colour is None else self._mean_colour
            self._mean_colour = previous + (mean - previous) / _BALANCE_MEMORY
            self.balance = np.clip(self._mean_colour[1] / self._mean_colour, 1 / 8, 8)
