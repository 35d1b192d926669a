"""Converts 8-bit RGB to BT.709 4:2:0 of limited range, for H.264. FFmpeg takes several times as long."""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import kernel, subroutine

_LUMA = np.array([0.2126, 0.7152, 0.0722])
_BLUE, _RED = ((np.eye(3)[channel] - _LUMA) / (2 - 2 * _LUMA[channel]) for channel in (2, 0))
# Chroma is taken from the sum of four pixels.
_Y, _U, _V = (tuple(row.astype(np.float32)) for row in (219 / 255 * _LUMA, 56 / 255 * _BLUE, 56 / 255 * _RED))


def rgb_to_yuv420(rgb: np.ndarray, out: np.ndarray) -> None:
    """Converts `(H, W, 3)` of even size into a contiguous `(H * 3 / 2, W)`, with Y, U and V in turn."""
    height, width = rgb.shape[:2]
    rows = np.ascontiguousarray(rgb).reshape(height, -1)
    rows.flags.writeable = False  # So that it compiles once, for shared memory and for any other.
    _convert(rows, out[:height], out[height:].reshape(2, height // 2, width // 2))


@kernel
def _convert(rgb: np.ndarray, luma: np.ndarray, chroma: np.ndarray) -> None:
    for row in range(len(rgb)):
        _luma_row(rgb[row], luma[row])
        if row & 1:
            _chroma_row(rgb[row - 1], rgb[row], chroma[0, row // 2], chroma[1, row // 2])


@subroutine
def _luma_row(rgb: np.ndarray, luma: np.ndarray) -> None:
    f = np.float32
    for x in range(len(luma)):
        luma[x] = _weighted(_Y, f(rgb[3 * x]), f(rgb[3 * x + 1]), f(rgb[3 * x + 2]), f(16.5))


@subroutine
def _chroma_row(upper: np.ndarray, lower: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    for x in range(len(u)):
        red, green = _cell_sum(upper, lower, 6 * x), _cell_sum(upper, lower, 6 * x + 1)
        blue, middle = _cell_sum(upper, lower, 6 * x + 2), np.float32(128.5)
        u[x], v[x] = _weighted(_U, red, green, blue, middle), _weighted(_V, red, green, blue, middle)


@subroutine
def _cell_sum(upper: np.ndarray, lower: np.ndarray, at: int) -> np.float32:
    return np.float32(np.int16(upper[at] + upper[at + 3] + lower[at] + lower[at + 3]))


@subroutine
def _weighted(
    weights: tuple[np.float32, ...], red: np.float32, green: np.float32, blue: np.float32, offset: np.float32
) -> np.int32:
    return np.int32(offset + weights[0] * red + weights[1] * green + weights[2] * blue)
