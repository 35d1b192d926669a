"""A plane's mask as the Bayesian methods see it: acting on the temporal DCT of the subframes."""

from __future__ import annotations

import numpy as np
from numpy import float32
from scipy.fft import dct
from scipy.ndimage import gaussian_filter

from subframes.imaging.camera.masks import mask_blur
from subframes.imaging.solvers.kernels.data_step import Sensing
from subframes.imaging.solvers.kernels.volumes import volume_of

# Keeps what is derived from a dead plane, or from a frequency that the mask does not code, finite.
_NEARLY_CLOSED = 1e-3
_STRENGTH_RANGE = (0.02, 8)


class SpectralMask:
    """For a mask `(B, T, H, W)`.

    Units do not depend on T or on how much light the mask passes: frequency 0 is the mean subframe, and
    its mask averages 1/2.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.buckets, self.subframes = mask.shape[:2]
        self._scale = float32(1 / (2 * self.subframes * max(float(mask.mean()), _NEARLY_CLOSED)))
        self._to_codes = temporal_basis(self.subframes) * self._scale
        self.set_codes(mask)
        self.power = np.mean(np.square(self.codes), axis=(0, 1, 3))
        """The mean square of each frequency's mask."""
        self.strength = np.clip(4 * self.subframes * self.power, *_STRENGTH_RANGE)
        """`power` over that of a random binary mask. A blurred, translated mask codes fast changes weakly."""
        self.strength[0] = 1
        self.blur = mask_blur(mask)

    def set_codes(self, mask: np.ndarray) -> None:
        """Takes another mask of the same kind, and keeps the first one's scale and statistics."""
        volume = volume_of(mask)
        self.codes = self._to_codes @ volume.reshape(len(volume), self.buckets, self.subframes, -1)
        """`(H, B, K, W)`"""
        self.volume = self.codes.reshape(volume.shape)
        self._mask_sum = np.maximum(_blurred(self.codes[:, :, 0]), _NEARLY_CLOSED)

    def sensing(self, measurement: np.ndarray, ceiling: np.ndarray) -> Sensing:
        measured = volume_of(measurement * self._scale)
        return Sensing(self.volume, measured, ceiling.astype(float32) * self._scale, np.zeros_like(measured))

    def still_guess(self, sensing: Sensing) -> tuple[np.ndarray, float]:
        """The blurred still image `(H, W)` that fits the measurement, and the mean square of its misfit."""
        still = _blurred(sensing.measured) / self._mask_sum
        return still, float(np.mean(np.square(sensing.measured - self.codes[:, :, 0] * still[:, None])))


def temporal_basis(subframes: int) -> np.ndarray:
    """`(K, T)`: a subframe is `sum_k basis[k, t] * spectrum[k]`, and the reverse has a factor 1/T."""
    return (dct(np.eye(subframes), axis=0, norm="ortho") * np.sqrt(subframes)).astype(float32)


def _blurred(by_bucket: np.ndarray) -> np.ndarray:
    return gaussian_filter(by_bucket.sum(axis=1), 1, radius=2)
