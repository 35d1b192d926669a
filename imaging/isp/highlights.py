"""Finds the brightest thing in a measurement's frames, however small it is, but passes over hot pixels."""

from __future__ import annotations

import math

import numpy as np

_SAMPLES = 8192
_MOST_HOT_SHARE = 0.01
# Real masks fit worst in their outermost pixels, where solvers then leave bright specks.
_BORDER, _LEAST_SIDE_WITH_BORDER = 2, 64


def sample_of(pixels: np.ndarray) -> np.ndarray:
    """Returns the few colours that a display adapts to: the mean, and the brightest pixel of each channel.

    `pixels` is `(T, H, W)`, `(T, H, W, 3)`, or Bayer planes as `(T, H/2, W/2, 4)`. The result is `(2, 1)`
    for grey and `(4, 3)` for colour, so a colour matrix can be applied to it.
    """
    pixels = pixels if pixels.ndim == 4 else pixels[..., None]
    channels = [0, 1, 3] if pixels.shape[3] == 4 else list(range(pixels.shape[3]))
    step = max(1, round(math.sqrt(math.prod(pixels.shape[:3]) / _SAMPLES)))
    peaks = pixels.max(axis=0)
    if min(peaks.shape[:2]) >= _LEAST_SIDE_WITH_BORDER:
        peaks[:_BORDER] = peaks[-_BORDER:] = peaks[:, :_BORDER] = peaks[:, -_BORDER:] = 0
    colours = [pixels[:, ::step, ::step].mean(axis=(0, 1, 2), dtype=float)]
    for channel in range(pixels.shape[3]):
        row, column = _brightest_place(pixels[..., channel], peaks[..., channel])
        colours.append(pixels[pixels[:, row, column, channel].argmax(), row, column])
    sample = np.array(colours, float)
    if pixels.shape[3] == 4:  # A small object may be brightest in either green.
        sample[2, 1] = max(sample[2, 1], sample[3, 2])
    return sample[np.ix_([0, *(1 + channel for channel in channels)], channels)]


def _brightest_place(frames: np.ndarray, peaks: np.ndarray) -> tuple[int, int]:
    rows, columns = np.unravel_index([peaks.argmax()], peaks.shape)
    if _are_hot(frames, peaks, rows, columns)[0]:
        count = 2 + int(_MOST_HOT_SHARE * peaks.size)
        rows, columns = np.unravel_index(np.argpartition(peaks, -count, axis=None)[-count:], peaks.shape)
        best = np.where(_are_hot(frames, peaks, rows, columns), 0, peaks[rows, columns]).argmax()
        return int(rows[best]), int(columns[best])
    return int(rows[0]), int(columns[0])


def _are_hot(frames: np.ndarray, peaks: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """A hot pixel stands alone, and stays. An object lights a neighbour too, or is gone a frame later."""
    half = peaks[rows, columns] / 2
    is_alone = np.ones(len(rows), bool)
    for row, column in ((rows - 1, columns), (rows + 1, columns), (rows, columns - 1), (rows, columns + 1)):
        is_alone &= peaks[row % peaks.shape[0], column % peaks.shape[1]] < half
    return is_alone & (np.count_nonzero(frames[:, rows, columns] > half, axis=0) >= min(2, len(frames)))
