"""The sRGB transfer curve, on values from 0 to 1."""

from __future__ import annotations

from typing import Literal

import numpy as np

Transfer = Literal["linear", "srgb"]
SRGB_TOE, SRGB_SLOPE = 0.0031308, 12.92
"""Up to that linear value, the curve is a straight line."""


def srgb_to_linear(encoded: np.ndarray) -> np.ndarray:
    return np.where(
        encoded <= 0.04045, encoded / SRGB_SLOPE, ((np.maximum(encoded, 0) + 0.055) / 1.055) ** 2.4
    )


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    curved = 1.055 * np.maximum(linear, 0) ** (1 / 2.4) - 0.055
    return np.where(linear <= SRGB_TOE, linear * SRGB_SLOPE, curved)
