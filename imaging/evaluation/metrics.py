"""PSNR and SSIM, frame by frame, as the field reports them."""

from __future__ import annotations

import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.errors import InputError

_WINDOW_RADIUS = 5


def psnr(frames: np.ndarray, truth: np.ndarray, peak: float = 255) -> np.ndarray:
    """Returns each frame's PSNR in dB, `10 * log10(peak**2 / mean((frame - true)**2))`, as `(N,)`.

    Both arrays are `(N, H, W)` or `(N, H, W, 3)`, and `peak` is white. Equal frames give infinity.
    """
    _check_shapes(frames, truth)
    errors = [
        np.mean(np.square(np.subtract(a, b, dtype=np.float64))) for a, b in zip(frames, truth, strict=True)
    ]
    with np.errstate(divide="ignore"):
        return 10 * np.log10(peak**2 / np.array(errors))


def ssim(frames: np.ndarray, truth: np.ndarray, peak: float = 255) -> np.ndarray:
    """Returns each frame's structural similarity (SSIM), as `(N,)`. The arguments are those of `psnr`.

    It uses an 11x11 Gaussian window of sigma 1.5, with K1 = 0.01 and K2 = 0.03, and averages over colours.
    """
    _check_shapes(frames, truth)
    if min(frames.shape[1:3]) <= 2 * _WINDOW_RADIUS:
        raise InputError("SSIM needs frames of at least 11x11")
    pairs = zip(frames, truth, strict=True)
    return np.array([_frame_ssim(a.astype(float) / peak, b.astype(float) / peak) for a, b in pairs])


def _frame_ssim(a: np.ndarray, b: np.ndarray) -> float:
    def local_mean(image: np.ndarray) -> np.ndarray:
        inside = slice(_WINDOW_RADIUS, -_WINDOW_RADIUS)
        return gaussian_filter(image, 1.5, radius=_WINDOW_RADIUS, axes=(0, 1))[inside, inside]

    mean_a, mean_b = local_mean(a), local_mean(b)
    product, squares = mean_a * mean_b, mean_a**2 + mean_b**2
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (local_mean(a * b) - product) + 0.03**2) / (
        local_mean(a * a + b * b) - squares + 0.03**2
    )
    return float(np.mean(luminance * structure))


def _check_shapes(frames: np.ndarray, truth: np.ndarray) -> None:
    # An opened file has a shape too, and is then read frame by frame.
    shape, true_shape = (getattr(x, "shape", type(x).__name__) for x in (frames, truth))
    if shape != true_shape or len(shape) not in (3, 4) or isinstance(shape, str):
        raise InputError(f"cannot score frames of shape {shape} against a truth of shape {true_shape}")
