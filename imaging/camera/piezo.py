"""Where a mask that a piezo drives to and fro really is, during each subframe."""

from __future__ import annotations

import numpy as np

_SAMPLES = 16


def piezo_positions(subframes: int, lag: float, smear: float) -> np.ndarray:
    """`(2, T, samples)`: the mask's place in steps, on the way out and on the way back.

    Both are in the order of the way out, so an ideal piezo is at `t` throughout subframe `t`. This one is
    `lag` subframes late, and moves during the share `smear` of each subframe, half of that at either end.
    """
    times = np.arange(2 * subframes)[:, None] + (np.arange(_SAMPLES) + 0.5) / _SAMPLES - lag
    # A steady sweep is a triangle wave. One that rests at each step is a staircase on it.
    steady = subframes - 0.5 - np.abs(times % (2 * subframes) - subframes)
    nearest = np.clip(np.rint(steady), 0, subframes - 1)
    moved = np.maximum(np.abs(steady - nearest) - (1 - smear) / 2, 0) / max(smear, 1e-9)
    places = nearest + np.sign(steady - nearest) * moved
    return np.stack([places[:subframes], places[: subframes - 1 : -1]])
