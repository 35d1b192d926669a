"""Lets a network with a fixed number of frames ("knots") serve a camera with any T.

The subframes are modelled as `basis @ knots`, so the knots see the mask `basis.T @ mask`.
"""

from __future__ import annotations

import numpy as np


def knot_basis(subframes: int, knots: int) -> np.ndarray:
    """`(T, K)` weights. With T <= K the first T knots are the subframes; otherwise they are interpolated."""
    if subframes <= knots:
        return np.eye(subframes, knots, dtype=np.float32)
    position = np.linspace(0, knots - 1, subframes)
    return np.maximum(0, 1 - np.abs(position[:, None] - np.arange(knots))).astype(np.float32)


def knot_gain(basis: np.ndarray) -> float:
    """The factor that brings the knots' mask back to about [0, 1]. The measurement takes it too."""
    return 1 / float(basis.sum(axis=0).max())


def knot_mask(mask: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, float]:
    """The mask `(..., K, H, W)` that the knots see, scaled back to about [0, 1], and that scale."""
    gain = knot_gain(basis)
    seen = gain * basis.T @ mask.reshape(*mask.shape[:-2], -1)
    return seen.reshape(*seen.shape[:-1], *mask.shape[-2:]), gain
