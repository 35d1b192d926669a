"""The parts of the model that depend on the mask alone, as tables for the kernel."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32
from scipy.fft import dct

from subframes.imaging.solvers.bayesian.dct import constants as fitted
from subframes.imaging.solvers.bayesian.spectral_mask import SpectralMask, temporal_basis
from subframes.imaging.solvers.kernels.blocks import SIDE

_GRADES_PER_E_FOLD = 6.0
_GRADES = 64
# That of a random binary mask at T = 8.
_USUAL_COHERENCE = 0.25
_COHERENCE_PIXELS = 4096


class Tables(NamedTuple):
    """Those that depend on a block's motion have a row for each grade of it, on a log scale."""

    temporal_basis: np.ndarray
    """`(K, T)`"""
    spatial_basis: np.ndarray
    """`(2, 8, 8)`: the DCT matrix and its transpose."""
    is_detail: np.ndarray
    """`(1, 8, 8)`: 0 for the block's mean, and 1 elsewhere."""
    grades_per_e_fold: float
    frequency_noise: np.ndarray
    """`(grades, K)`"""
    detail_prior: np.ndarray
    """`(grades, 8, 8)`"""
    frame_noise: np.ndarray
    """`(grades, 8, 8)`"""
    change_noise: np.ndarray
    """`(1, 8, 8)`"""


class Prior:
    def __init__(self, mask: SpectralMask) -> None:
        length = mask.subframes / 8
        frequency = np.maximum(np.arange(mask.subframes), 1.0)
        radius = np.hypot(*np.indices((SIDE, SIDE)))
        detail = np.maximum(radius, 1) / 3
        motion = fitted.LEAST_MOTION * np.exp(np.arange(_GRADES)[:, None] / _GRADES_PER_E_FOLD)

        variance = frequency**fitted.VARIANCE_BY_FREQUENCY * mask.strength**fitted.VARIANCE_BY_STRENGTH
        variance[0] = fitted.STILL_VARIANCE * length**fitted.STILL_VARIANCE_BY_T
        self.variance = (variance / variance.sum()).astype(float32)
        """`(K,)`: how the data step shares a misfit among the temporal frequencies."""
        coherence = max(_coherence(mask, self.variance) / _USUAL_COHERENCE, 0.1)
        self.gain = fitted.GAIN * coherence**fitted.GAIN_BY_COHERENCE

        self.coefficients = np.empty((mask.subframes, SIDE, SIDE), float32)
        """The prior's factor for each coefficient of a block."""
        self.coefficients[0] = detail**fitted.STILL_PRIOR_BY_DETAIL
        self.coefficients[1:] = detail**fitted.PRIOR_BY_DETAIL
        self.coefficients[1:] *= np.exp(-fitted.PRIOR_BY_MASK_BLUR * mask.blur * radius**2)
        self.coefficients[:, 0, 0] = fitted.BLOCK_MEAN_PRIOR

        noise = frequency ** (fitted.NOISE_BY_FREQUENCY + fitted.FREQUENCY_SLOPE_BY_MOTION * np.log(motion))
        noise[:, :1] = (
            fitted.STILL_NOISE * length**fitted.STILL_NOISE_BY_T * motion**fitted.STILL_NOISE_BY_MOTION
        )
        noise *= length**fitted.NOISE_BY_T / np.sqrt(mask.buckets)
        detail_prior = np.where(radius > 0, detail, 1) ** (
            fitted.DETAIL_SLOPE_BY_MOTION * np.log(motion[..., None])
        )
        # What moves fast is blurred, so its fine detail in a single subframe is more likely to be error.
        frame_slope = fitted.FRAME_NOISE_BY_MOTION + fitted.FRAME_NOISE_BY_MOTION_AND_DETAIL * np.log(detail)
        spatial = dct(np.eye(SIDE), axis=0, norm="ortho")
        self.tables = Tables(
            temporal_basis(mask.subframes),
            np.array([spatial, spatial.T], float32),
            np.array([radius > 0], float32),
            _GRADES_PER_E_FOLD,
            noise.astype(float32),
            detail_prior.astype(float32),
            (motion[..., None] ** frame_slope).astype(float32),
            np.array([fitted.CHANGE_NOISE * detail**fitted.CHANGE_NOISE_BY_DETAIL], float32),
        )


def _coherence(mask: SpectralMask, variance: np.ndarray) -> float:
    """The most that one projection removes of a spatially smooth error: 1 if all pixels share one code.

    Shrinkage lets such errors through, so this limits how far a step may overshoot.
    """
    height, _, _, width = mask.codes.shape
    rows, columns = np.random.default_rng(0).integers((height, width), size=(_COHERENCE_PIXELS, 2)).T
    codes = mask.codes[rows, :, :, columns].astype(float) * np.sqrt(variance)
    codes /= np.sqrt(np.sum(codes**2, axis=2, keepdims=True) + 1e-4)
    return float(np.linalg.eigvalsh(np.einsum("pbj,pbk->jk", codes, codes))[-1]) / _COHERENCE_PIXELS
