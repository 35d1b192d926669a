"""Moves a sharply focused mask by a fraction of a pixel, which no linear filter can.

Its edges are finer than the pixels, so the calibration holds them aliased. But a pixel's grey tells where an
edge crosses it. A small network reads that from the 5x5 pixels around, and says what a Lanczos filter gets
wrong. `benchmarks/fit_dealiasing.py` trains it on simulated optics.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy import float32
from numpy.lib.stride_tricks import sliding_window_view

from subframes.imaging.models import DEALIASING_PATH

REACH = 2
OFFSETS = np.linspace(-0.5, 0.5, 5)
"""The network has an output for each pair of these shifts, down and across."""
_LEAST_CONTRAST = 0.01


def lanczos_error(around: np.ndarray, fractions: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What to add to K blocks that have been moved by `fractions`, `(K, 2)`, of half a pixel at most.

    `around` is `(K, side + 4, side + 4)`: the blocks before that, with their margins.
    """
    *hidden, last = _layers()
    values = neighbourhoods(around, levels)
    # A product for each row of a block is too small for BLAS to share out, which would change its rounding.
    for layer in hidden:
        values = values @ layer
        np.maximum(values, 0, out=values)
    return (values @ (last @ (levels[1] * output_weights(fractions))[:, None, :, None]))[..., 0]


def levels_of(pattern: np.ndarray) -> np.ndarray:
    """The middle between closed and open, and half their distance."""
    rows, columns = (1 + 2 * (length // 128) for length in pattern.shape)  # Odd steps miss no Bayer colour.
    closed, opened = np.quantile(pattern[::rows, ::columns], [0.02, 0.98])
    return np.array([opened + closed, max(opened - closed, _LEAST_CONTRAST)], float32) / 2


def neighbourhoods(around: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """`(..., side + 4, side + 4)` to each pixel's 25 values, from about -1 to 1, and a 1 for the biases."""
    windows = sliding_window_view((around - levels[0]) / levels[1], (2 * REACH + 1,) * 2, (-2, -1))
    values = windows.reshape(*windows.shape[:-2], -1)
    return np.concatenate([values, np.ones_like(values[..., :1])], axis=-1)


def output_weights(fractions: np.ndarray) -> np.ndarray:
    """`(K, 25)`: the outputs' shares. The middle one has none, as a whole shift is exact."""
    down, across = np.maximum(1 - np.abs(fractions.T[..., None] - OFFSETS) / (OFFSETS[1] - OFFSETS[0]), 0)
    weights = (down[:, :, None] * across[:, None]).reshape(len(fractions), -1).astype(float32)
    weights[:, weights.shape[1] // 2] = 0
    return weights


@cache
def _layers() -> list[np.ndarray]:
    with np.load(DEALIASING_PATH) as stored:
        return list(stored.values())
