"""The parts of the model that depend on the mask alone, as tables for the kernels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.solvers.bayesian.constants import Spectrum
from subframes.imaging.solvers.bayesian.spectral_mask import SpectralMask, temporal_basis
from subframes.imaging.solvers.kernels.blocks import SIDE

_GRADES_PER_E_FOLD = 6.0
_GRADES = 64


class Tables(NamedTuple):
    """Those that depend on a block's motion have a row for each grade of it, on a log scale."""

    temporal_basis: np.ndarray
    """`(K, T)`"""
    is_detail: np.ndarray
    """`(1, 8, 8)`: 0 for the block's mean, and 1 elsewhere."""
    grades_per_e_fold: float
    frequency_noise: np.ndarray
    """`(grades, K)`"""
    detail_prior: np.ndarray
    """`(grades, 8, 8)`"""
    frame_noise: np.ndarray
    """`(grades, 8, 8)`"""


class Prior:
    """Turns the fitted power laws into tables for one plane's mask."""

    def __init__(self, mask: SpectralMask, laws: Spectrum) -> None:
        self.laws = laws
        length = mask.subframes / 8
        frequency = np.maximum(np.arange(mask.subframes), 1.0)
        radius = np.hypot(*np.indices((SIDE, SIDE)))
        detail = np.maximum(radius, 1) / 3
        motion = np.exp(np.arange(_GRADES)[:, None] / _GRADES_PER_E_FOLD)
        log_motion = np.log(motion[..., None])

        variance = mask.power**laws.variance_by_power * frequency**laws.variance_by_frequency
        self.misfit_unit = float(variance @ mask.power / variance.sum())
        """The mean square misfit that an error of variance 1 in the subframes causes."""
        self.variance = (variance / (variance @ mask.power)).astype(float32)
        """`(K,)`: how the data step shares a misfit among temporal frequencies, scaled to a misfit of 1."""

        coefficients = np.empty((mask.subframes, SIDE, SIDE))
        coefficients[0] = detail**laws.still_prior_by_detail
        coefficients[1:] = detail ** (laws.detail_slope_by_blur * mask.blur)
        coefficients *= detail ** (laws.detail_slope_by_repetition * mask.repetition)
        coefficients[:, 0, 0] = laws.block_mean_prior
        self.coefficients = coefficients.astype(float32)
        """`(K, 8, 8)`: the prior's factor for each coefficient of a block."""

        noise = frequency ** (laws.noise_by_frequency + laws.frequency_slope_by_motion * np.log(motion))
        noise *= length**laws.noise_by_length * mask.strength**laws.noise_by_strength
        noise[:, :1] = (
            laws.still_noise
            * length**laws.still_noise_by_length
            * mask.strength[1:].mean() ** laws.still_noise_by_strength
            * motion**laws.still_noise_by_motion
        )
        detail_prior = np.where(radius > 0, detail, 1) ** (laws.detail_slope_by_motion * log_motion)
        # What moves fast is blurred, so its fine detail in a single subframe is more likely to be error.
        frame_slope = laws.frame_noise_by_motion + laws.frame_detail_slope_by_motion * np.log(detail)
        by_repetition = (3 * detail) ** (laws.frame_slope_by_repetition * mask.repetition)
        self.tables = Tables(
            temporal_basis(mask.subframes),
            np.array([radius > 0], float32),
            _GRADES_PER_E_FOLD,
            (noise / np.sqrt(mask.buckets)).astype(float32),
            detail_prior.astype(float32),
            (motion[..., None] ** frame_slope * by_repetition).astype(float32),
        )
