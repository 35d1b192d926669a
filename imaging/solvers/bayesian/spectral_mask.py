"""A plane's mask as the Bayesian methods see it: acting on the temporal DCT of the subframes."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy import float32
from scipy.fft import dct
from scipy.ndimage import gaussian_filter

from subframes.imaging.camera.masks import mask_blur
from subframes.imaging.solvers.kernels.blocks import SIDE
from subframes.imaging.solvers.kernels.data_step import Sensing
from subframes.imaging.solvers.kernels.volumes import volume_of

# These keep what is derived from a dead plane, or from a frequency that the mask does not code, finite.
_NEARLY_CLOSED = 1e-3
_LEAST_STRENGTH = 0.02
# Where the mask opens less than this, against 1/2 on average, the still guess falls back on the mean.
_HARDLY_OPEN = 0.02
_LONGEST_PERIOD = 2 * SIDE


class SpectralMask:
    """Holds a mask `(B, T, H, W)` and its statistics.

    Units do not depend on T or on how much light the mask passes: frequency 0 is the mean subframe, and
    its mask averages 1/2.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.buckets, self.subframes = mask.shape[:2]
        self._scale = float32(1 / (2 * self.subframes * max(float(mask.mean()), _NEARLY_CLOSED)))
        self._to_codes = temporal_basis(self.subframes) * self._scale
        is_open = mask.sum(axis=(0, 1)) * self._scale > _HARDLY_OPEN
        self.reach = float(1 / np.sqrt(max(is_open.mean(), 1 / SIDE**2)))
        """The usual distance between pixels that open, which the still guess must bridge."""
        self.peak = max(float(mask.max()), _NEARLY_CLOSED) * float(self._scale)
        """The most that a white subframe adds to a measured value."""
        self.set_codes(mask)
        power = np.einsum("hbkw,hbkw->hk", self.codes, self.codes).mean(axis=0) / self.codes[0, :, 0].size
        self.strength = np.maximum(4 * self.subframes * power.astype(float), _LEAST_STRENGTH)
        """`(K,)`: `power` over that of a random, half-open mask. A blurred one codes changes weakly."""
        self.power = self.strength / (4 * self.subframes)
        """`(K,)`: the mean square of each frequency's mask."""
        self.blur = mask_blur(mask)
        """How alike the codes of neighbouring pixels are, from 0 to 1."""
        self.repetition = max(0.0, _repetition(mask[0]) - self.blur)
        """How much more alike they are some pixels apart: 1 for a small tile, which aliases fine detail."""

    def set_codes(self, mask: np.ndarray) -> None:
        """Takes another mask of the same kind, and keeps the first one's scale and statistics."""
        volume = volume_of(mask)
        self.codes = self._to_codes @ volume.reshape(len(volume), self.buckets, self.subframes, -1)
        """`(H, B, K, W)`"""
        self.volume = self.codes.reshape(volume.shape)
        self._per_openness = 1 / (self._blurred(self.codes[:, :, 0]) + float32(_HARDLY_OPEN))

    def sensing(self, measurement: np.ndarray, ceiling: np.ndarray) -> Sensing:
        measured = volume_of(measurement * self._scale)
        return Sensing(self.volume, measured, ceiling.astype(float32) * self._scale, np.zeros_like(measured))

    def still_guess(self, sensing: Sensing) -> tuple[np.ndarray, float]:
        """Returns a blurred still image `(H, W)` that fits the measurement, and its mean square misfit."""
        mean = 2 * sensing.measured.mean()
        still = (self._blurred(sensing.measured) + float32(_HARDLY_OPEN) * mean) * self._per_openness
        return still, float(np.mean(np.square(sensing.measured - self.codes[:, :, 0] * still[:, None])))

    def _blurred(self, by_bucket: np.ndarray) -> np.ndarray:
        return gaussian_filter(by_bucket.sum(axis=1), self.reach, truncate=2)


@cache
def temporal_basis(subframes: int) -> np.ndarray:
    """Returns `(K, T)`: a subframe is `sum_k basis[k, t] * spectrum[k]`, and the reverse has a factor 1/T."""
    return (dct(np.eye(subframes), axis=0, norm="ortho") * np.sqrt(subframes)).astype(float32)


def _repetition(mask: np.ndarray) -> float:
    """Returns the highest correlation of the codes at any short distance, from the middle of the frame."""
    top, left = (max(0, side // 2 - 2 * _LONGEST_PERIOD) for side in mask.shape[1:])
    part = mask[:, top : top + 4 * _LONGEST_PERIOD, left : left + 4 * _LONGEST_PERIOD]
    code = part - part.mean(axis=0)
    alike = [
        np.mean(lines[:, gap:] * lines[:, :-gap])
        for lines in (code, code.swapaxes(1, 2))
        for gap in range(2, min(_LONGEST_PERIOD, lines.shape[1] // 2) + 1)
    ]
    return min(1.0, float(max(alike, default=0) / (np.mean(code * code) + 1e-12)))
