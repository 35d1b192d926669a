"""Fits the lag and smear of a mask that moves, given its pictures at rest and ordinary captures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import convolve, gaussian_filter
from scipy.optimize import least_squares

from subframes.imaging.calibration.evidence import SURE, Texture, by_block, confidence
from subframes.imaging.camera.piezo import piezo_positions

_LEAST_LIKENESS, _MOST_STEP = 0.7, 16
_BOUNDS = (-1.5, 0, -0.75), (1.5, 1, 0.75)


class Travel(NamedTuple):
    """How the mask really moves. See `piezo_positions`."""

    lag: float = 0
    smear: float = 0
    offset: float = 0
    """In steps: how far the sweep lies beyond the places at which the mask was photographed."""

    def masks(self, stills: np.ndarray, step: np.ndarray) -> np.ndarray:
        """`(2, T, H, W)`: what each subframe meets on the way out and back, from `(T, H, W)` at rest."""
        places = piezo_positions(len(stills), self.lag, self.smear) + self.offset
        return np.array([[_mean_over(stills, step, path) for path in sweep] for sweep in places]).clip(
            0, None
        )


class PiezoFit(NamedTuple):
    travel: Travel
    """Its lag or smear is 0 unless that is surely wrong."""
    lag_confidence: float
    smear_confidence: float


def find_step(stills: np.ndarray) -> np.ndarray | None:
    """The rows and columns by which each of `(T, H, W)` patterns is the last one moved, if that is so."""
    detail = stills - gaussian_filter(stills, (0, 4, 4))
    spectra, steps = fft.rfft2(detail / (np.linalg.norm(detail, axis=(1, 2), keepdims=True) + 1e-20)), []
    reach = min(_MOST_STEP + 1, min(stills.shape[1:]) // 2 - 1)
    for before, after in pairwise(spectra):
        likeness = np.roll(fft.irfft2(after * before.conj(), stills.shape[1:]), (reach, reach), (0, 1))
        row, column = np.add(divmod(likeness[1 : 2 * reach, 1 : 2 * reach].argmax(), 2 * reach - 1), 1)
        if likeness[row, column] < _LEAST_LIKENESS:
            return None
        lines = likeness[row - 1 : row + 2, column], likeness[row, column - 1 : column + 2]
        fractions = [(c - a) / (2 * (2 * b - a - c) + 1e-9) for a, b, c in lines]  # A parabola's peak.
        steps.append(np.array([row, column]) - reach + fractions)
    step = np.mean(steps, axis=0)
    return step if np.abs(steps - step).max() < 0.5 * np.hypot(*step) else None


def fit_travel(stills: np.ndarray, step: np.ndarray, textures: Sequence[Texture]) -> PiezoFit:
    """`textures` are those of the way out, and for a mask that is driven to and fro, of the way back.

    A mask that lags stays longer at the end where it starts, and falls short of the other. So its sum over
    time differs between the two ways, and the scene, which is the same in both, does not hide that.
    """

    def residuals(travel: Travel) -> np.ndarray:
        places = piezo_positions(len(stills), travel.lag, travel.smear) + travel.offset
        sums = (_mean_over(stills, step, sweep.ravel()) for sweep in places)
        return np.array(
            [texture.residual(mask_sum) for texture, mask_sum in zip(textures, sums, strict=False)]
        )

    def fitted(free: list[int]) -> Travel:
        def travel_of(values: np.ndarray) -> Travel:
            return Travel(**{Travel._fields[index]: x for index, x in zip(free, values, strict=True)})

        def slopes(values: np.ndarray) -> np.ndarray:
            pairs = ((travel_of(values + x), travel_of(values - x)) for x in np.eye(len(free)) / 16)
            return np.transpose([8 * (residuals(a) - residuals(b)).ravel() for a, b in pairs])

        bounds, start = np.array(_BOUNDS)[:, free], np.array([0, 0.6, 0])[free]
        found = least_squares(
            lambda x: residuals(travel_of(x)).ravel(), start, slopes, bounds, ftol=1e-5, max_nfev=10
        )
        return travel_of(found.x)

    textures = [texture.reweighted(stills.mean(axis=0)) for texture in textures]
    free = [0, 1, 2] if len(textures) == 2 else [1, 2]
    travel = fitted(free)
    best = np.square(residuals(travel))
    levels = [
        confidence(by_block(np.square(residuals(travel._replace(**{key: 0}))) - best).sum(axis=(0, 2)))
        for key in ("lag", "smear")
    ]
    if (kept := [index for index in free if index == 2 or levels[index] >= SURE]) != free:
        travel = fitted(kept) if len(kept) > 1 else Travel()
    return PiezoFit(travel, *levels)


def _mean_over(stills: np.ndarray, step: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The mask's mean over these places, in steps. Each is the nearest still, moved the rest of the way."""
    nearest = np.clip(np.rint(places), 0, len(stills) - 1).astype(int)
    mean = np.zeros(stills.shape[1:], np.float32)
    for index in np.unique(nearest):
        moves = (places[nearest == index] - index)[:, None] * step
        reaches = [math.ceil(reach) + 1 for reach in np.abs(moves).max(axis=0)]
        down, across = (
            _cubic(np.arange(-n, n + 1) - x[:, None]) for n, x in zip(reaches, moves.T, strict=True)
        )
        mean += convolve(stills[index], down.T @ across / len(places), mode="nearest")
    return mean


def _cubic(distance: np.ndarray) -> np.ndarray:
    """The weights of Catmull and Rom's interpolation."""
    x = np.abs(distance)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, np.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))
