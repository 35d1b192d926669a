"""Turns linear subframes into 8-bit ones for video: scale, white balance and transfer curve."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from subframes.imaging.isp.srgb import Transfer, linear_to_srgb
from subframes.settings import Settings

CURVE_STEPS = 4095  # Enough that the steepest part of the sRGB curve skips no 8-bit level.

_SAMPLES = 8192
_VALUES_IN_CACHE = 2**16
_HEADROOM = 1.1
_CLIPPING, _DIM = 1.05, 0.4  # Of the scale. While the highlights stay between these, it does not move.
_RISE, _FALL = 1.06, 0.996  # The most it moves in one measurement, unless the frames would be burnt out.
_BALANCE_MEMORY = 300  # Measurements.


class DisplaySettings(Settings):
    scale: PositiveFloat | Literal["auto"] = "auto"
    """The subframe value that shows as white."""
    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | Literal["auto"] = (1, 1, 1)
    """Gains for red, green and blue. `auto` takes the scene to be grey on average."""


def sample_of(pixels: np.ndarray) -> np.ndarray:
    """The few pixels that a display adapts to. Bayer planes are given as `(T, H/2, W/2, 4)`."""
    step = max(1, round(math.sqrt(math.prod(pixels.shape[:3]) / _SAMPLES)))
    sample = pixels[:, ::step, ::step]
    return np.ascontiguousarray(sample[..., [0, 1, 3]] if sample.shape[3:] == (4,) else sample)


class ToneMapper:
    def __init__(self, settings: DisplaySettings, transfer: Transfer) -> None:
        self.settings, self.transfer = settings, transfer
        levels = np.linspace(0, 1, CURVE_STEPS + 1)
        self.curve = np.rint(255 * (linear_to_srgb(levels) if transfer == "linear" else levels)).astype(
            np.uint8
        )
        self.scale = 0.0 if settings.scale == "auto" else settings.scale
        self.balance = np.ones(3) if settings.white_balance == "auto" else np.array(settings.white_balance)
        self._mean_colour: np.ndarray | None = None
        self._falling = False

    @property
    def gains(self) -> np.ndarray:
        """From red, green and blue to places in `curve`."""
        return (CURVE_STEPS * self.balance / (self.scale or 1)).astype(np.float32)

    @property
    def notes(self) -> dict[str, object]:
        """What it takes to get from the video's values back to linear ones."""
        balance = {"white_balance": self.balance.round(4).tolist()} if np.any(self.balance != 1) else {}
        return {"display_scale": float(f"{self.scale or 1:.6g}"), **balance}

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
        return [self.scale, self.balance.tolist(), mean, self._falling]

    @state.setter
    def state(self, state: list[Any]) -> None:
        self.scale, balance, mean, self._falling = state
        self.balance, self._mean_colour = np.array(balance), None if mean is None else np.array(mean)

    def update(self, pixels: np.ndarray) -> None:
        """Adapts to one measurement's frames: `(T, H, W)`, or with colours or Bayer planes last."""
        if self.is_adaptive:
            self.adapt(sample_of(pixels))

    def adapt(self, sample: np.ndarray) -> None:
        """The second half of `update`, for frames that lie on another machine."""
        if sample.ndim == 4:
            if self.settings.white_balance == "auto":
                self._follow_colour(sample.mean(axis=(0, 1, 2), dtype=float))
            sample = sample * self.balance
        if self.settings.scale == "auto":
            self._follow_highlights(float(np.quantile(sample, 0.998)))

    def encode(self, frames: np.ndarray) -> np.ndarray:
        encoded, gains = np.empty(frames.shape, np.uint8), self.gains if frames.ndim == 4 else self.gains[1]
        rows, targets = frames.reshape(-1, *frames.shape[2:]), encoded.reshape(-1, *frames.shape[2:])
        step = 1 + _VALUES_IN_CACHE // rows[0].size
        for start in range(0, len(rows), step):
            places = np.multiply(rows[start : start + step], gains, dtype=np.float32)
            places += 0.5
            indices = np.clip(places, 0, CURVE_STEPS, out=places).astype(np.intp)
            self.curve.take(indices, out=targets[start : start + step], mode="clip")
        return encoded

    def _follow_highlights(self, highlights: float) -> None:
        wanted = _HEADROOM * highlights
        if not wanted > 0:
            return
        self._falling = wanted < self.scale and (self._falling or highlights < _DIM * self.scale)
        if highlights > 2 * self.scale:
            self.scale = wanted
        elif highlights > _CLIPPING * self.scale:
            self.scale = min(wanted, _RISE * self.scale)
        elif self._falling:
            self.scale = max(wanted, _FALL * self.scale)

    def _follow_colour(self, mean: np.ndarray) -> None:
        if np.all(mean > 0):
            previous = mean if self._mean_colour is None else self._mean_colour
            self._mean_colour = previous + (mean - previous) / _BALANCE_MEMORY
            self.balance = np.clip(self._mean_colour[1] / self._mean_colour, 1 / 8, 8)
