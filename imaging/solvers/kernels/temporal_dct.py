"""The DCT along time, on stacks of blocks. Its even and odd symmetry halves the work."""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import subroutine
from subframes.imaging.solvers.kernels.blocks import filled, get, put


@subroutine
def to_spectra(basis: np.ndarray, frames: np.ndarray, spectra: np.ndarray) -> None:
    """It overwrites `frames`."""
    count = len(basis)
    share = np.float32(1 / count)
    for t in range((count + 1) // 2):
        early, late = share * get(frames, t), share * get(frames, count - 1 - t)
        put(frames, count - 1 - t, late - early)
        put(frames, t, early + late if 2 * t + 1 < count else early)
    for k in range(count):
        total = filled(0)
        for t in range((count + 1) // 2, count) if k & 1 else range((count + 1) // 2):
            total += basis[k, t] * get(frames, t)
        put(spectra, k, total)


@subroutine
def to_frames(basis: np.ndarray, spectra: np.ndarray, frames: np.ndarray) -> None:
    count = len(basis)
    for t in range((count + 1) // 2):
        even, odd = filled(0), filled(0)
        for pair in range(count // 2):
            even += basis[2 * pair, t] * get(spectra, 2 * pair)
            odd += basis[2 * pair + 1, t] * get(spectra, 2 * pair + 1)
        if count & 1:
            even += basis[count - 1, t] * get(spectra, count - 1)
        put(frames, t, even + odd)
        put(frames, count - 1 - t, even - odd)
