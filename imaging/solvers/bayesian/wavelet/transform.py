"""The periodic, orthonormal Daubechies-8 transform of each plane of a volume `(H, K, W)`, in place.

Coefficients lie in Mallat's layout, with the coarsest at the top left. H and W are multiples of `2**levels`.
"""

from __future__ import annotations

import numpy as np
import pywt
from numpy import float32

from subframes.imaging.jit import Threads, kernel, subroutine
from subframes.imaging.solvers.kernels.blocks import AREA, filled, get, put
from subframes.imaging.solvers.kernels.volumes import copy_row

_TAPS = 16
_HALF = _TAPS // 2
# Centres each filter on its output, so that a parent lies over its children. It is also PyWavelets' choice.
_LEAD = _HALF - 1


class Wavelet:
    def __init__(self, levels: int, threads: Threads) -> None:
        self._levels, self._threads = levels, threads
        filters = pywt.Wavelet("db8")
        self._analysis = np.array([filters.rec_lo, filters.rec_hi], float32)
        # For even and odd outputs: the taps on low-pass values, and then those on high-pass ones.
        self._synthesis = np.array([self._analysis[:, phase::2].ravel() for phase in (0, 1)])

    def forward(self, volume: np.ndarray) -> None:
        self._threads.run(_analyse, volume.shape[1], volume, self._analysis, self._levels, least=1)

    def inverse(self, volume: np.ndarray) -> None:
        self._threads.run(_synthesise, volume.shape[1], volume, self._synthesis, self._levels, least=1)


@kernel
def _analyse(first: int, end: int, volume: np.ndarray, taps: np.ndarray, levels: int) -> None:
    plane, line, phases, starts = _scratch(volume)
    for k in range(first, end):
        for level in range(levels):
            height, width = len(volume) >> level, volume.shape[2] >> level
            half, span = width // 2, width // 2 + _HALF
            for tap in range(_TAPS):
                starts[tap] = (tap & 1) * span + tap // 2
            for row in range(height):
                _wrap(volume[row, k, :width], _LEAD, line[: 2 * span])
                for j in range(span):
                    phases[j], phases[np.uint64(span + j)] = line[2 * j], line[2 * j + 1]
                for band in range(2):
                    _filter(phases, starts, taps[band], plane[row * width + band * half :], half)
            for row in range(height // 2):
                for tap in range(_TAPS):
                    starts[tap] = (2 * row + tap - _LEAD) % height * width
                for band in range(2):
                    _filter(plane, starts, taps[band], line, width)
                    copy_row(line, volume[band * (height // 2) + row, k, :width])


@kernel
def _synthesise(first: int, end: int, volume: np.ndarray, taps: np.ndarray, levels: int) -> None:
    plane, line, bands, starts = _scratch(volume)
    for k in range(first, end):
        for level in range(levels - 1, -1, -1):
            height, width = len(volume) >> level, volume.shape[2] >> level
            half, span = width // 2, width // 2 + _TAPS
            for row in range(height):
                for band in range(2):
                    source = volume[row, k, band * half : (band + 1) * half]
                    _wrap(source, _HALF, bands[band * span : (band + 1) * span])
                for parity in range(2):
                    centre, phase = divmod(parity + _LEAD, 2)
                    for tap in range(_TAPS):
                        starts[tap] = tap // _HALF * span + _HALF + centre - tap % _HALF
                    _filter(bands, starts, taps[phase], line[parity * half :], half)
                target, odd = plane[row * width :], line[half:]
                for j in range(half):
                    target[2 * j], target[2 * j + 1] = line[j], odd[j]
            for row in range(height):
                centre, phase = divmod(row + _LEAD, 2)
                for tap in range(_TAPS):
                    source_row = (centre - tap % _HALF) % (height // 2)
                    starts[tap] = (tap // _HALF * (height // 2) + source_row) * width
                _filter(plane, starts, taps[phase], line, width)
                copy_row(line, volume[row, k, :width])


@kernel
def _scratch(volume: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """With room for `_filter` to run over the end."""
    height, _, width = volume.shape
    slack = AREA + 2 * _TAPS
    line, other = np.zeros(width + slack, float32), np.zeros(width + slack, float32)
    return np.zeros(height * width + slack, float32), line, other, np.empty(_TAPS, np.int64)


@subroutine
def _filter(source: np.ndarray, starts: np.ndarray, taps: np.ndarray, target: np.ndarray, count: int) -> None:
    """`target[j] = sum(taps * source[starts + j])`, for `count` values rounded up to whole blocks."""
    for j in range(0, count, AREA):
        total = filled(0)
        for tap in range(_TAPS):
            total += taps[tap] * get(source, starts[tap] + j)
        put(target, j, total)


@subroutine
def _wrap(source: np.ndarray, lead: int, target: np.ndarray) -> None:
    """The periodic signal, from `lead` values before its start."""
    copy_row(source, target[lead : lead + len(source)])
    for j in range(lead - 1, -1, -1):
        target[j] = target[j + len(source)]
    for j in range(lead + len(source), len(target)):
        target[j] = target[j - len(source)]
