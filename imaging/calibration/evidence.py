"""What ordinary captures show of the mask, and how sure a choice between two explanations is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.special import ndtr

Window = tuple[slice, slice]

SURE = 0.999
"""The confidence that it takes to change a camera."""
BLOCK = 8
"""The side of the blocks of pixels that count as separate witnesses."""


class Texture(NamedTuple):
    """Where a scene is smooth, a measurement's fine texture is that of the mask's sum over time."""

    values: np.ndarray
    """Each pixel against the mean of those around it, as a share of that mean, times `weights`."""
    weights: np.ndarray
    """Near 1 in good light, low in the dark, and 0 where a pixel is of no use."""
    sigma: float
    is_bayer: bool

    def expected(self, mask_sum: np.ndarray) -> np.ndarray:
        """The `values` that a plain scene would give through this `(H, W)` sum of a mask."""
        mean = local_mean(mask_sum, self.sigma, self.is_bayer)
        return self.weights * (mask_sum - mean) / np.maximum(mean, 0.1 * mean.mean() + 1e-9)

    def residual(self, mask_sum: np.ndarray) -> np.ndarray:
        """What the mask leaves unexplained, at whatever contrast fits best."""
        expected = self.expected(mask_sum)
        return self.values - max(contrast(self.values, expected), 0) * expected

    def reweighted(self, mask_sum: np.ndarray) -> Texture:
        """The texture with less weight where the scene has its own detail, by a mask that nearly fits."""
        squares = gaussian_filter(np.square(self.residual(mask_sum)), 1.5 * self.sigma)
        # The floor keeps the mask's own misfit from deciding the weights.
        trust = 1 / np.sqrt(1 + squares / (0.1 * np.square(self.expected(mask_sum)).mean() + 1e-20))
        return self._replace(values=self.values * trust, weights=self.weights * trust)

    def unexplained(self, mask_sum: np.ndarray) -> float:
        """The share of the texture's energy in `residual`: one less the square of their correlation."""
        return float(np.square(self.residual(mask_sum)).sum() / (np.square(self.values).sum() + 1e-20))


def texture_of(light: np.ndarray, sigma: float, is_bayer: bool) -> Texture:
    """The detail finer than `sigma` pixels in `(H, W)` light, which is NaN at pixels of no use."""
    is_usable, light = np.isfinite(light).astype(np.float32), np.nan_to_num(light)
    mean = local_mean(light, sigma, is_bayer) / np.maximum(local_mean(is_usable, sigma, is_bayer), 0.01)
    scale = is_usable / (np.abs(mean) + 0.2 * np.abs(mean).mean() + 1e-20)
    # The scene's own sharp edges must not outweigh the mask.
    return Texture(((light - mean) * scale).clip(-1.5, 1.5), np.maximum(mean, 0) * scale, sigma, is_bayer)


def local_mean(image: np.ndarray, sigma: float, is_bayer: bool) -> np.ndarray:
    """A Gaussian mean over the pixels of the same colour."""
    mean, step = np.empty(image.shape, np.float32), 1 + is_bayer
    for row, column in np.ndindex(step, step):
        plane = image[row::step, column::step]
        mean[row::step, column::step] = gaussian_filter(
            plane, max(sigma / step, 1), output="f4", truncate=2.5
        )
    return mean


def contrast(seen: np.ndarray, expected: np.ndarray) -> float:
    """The factor by which `expected` comes closest to `seen`."""
    return float(np.vdot(seen, expected) / (np.vdot(expected, expected) + 1e-20))


def window_around(centre: np.ndarray, side: float, size: tuple[int, ...]) -> Window:
    """A square that is moved and cut to lie within `size`. It starts on even pixels, as the colours do."""
    lengths = np.minimum(round(side), size)
    top, left = np.clip(np.rint(centre - lengths / 2).astype(int), 0, np.array(size) - lengths) // 2 * 2
    return slice(top, top + lengths[0]), slice(left, left + lengths[1])


def best_place(merit: np.ndarray, side: int) -> np.ndarray:
    """The centre of the square with the most `(H, W)` merit. The frame's middle wins if it is close."""
    means = uniform_filter(np.nan_to_num(merit[::4, ::4]), max(side // 4, 1), mode="constant")
    rows, columns = (np.linspace(-1, 1, length) ** 2 for length in means.shape)
    return 4.0 * np.array(np.unravel_index(np.argmax(means * (4 - rows[:, None] - columns)), means.shape))


def by_block(images: np.ndarray, side: int = BLOCK) -> np.ndarray:
    """`(..., H, W)` to `(..., blocks, pixels)`. What is left over at the edges is dropped."""
    *others, height, width = images.shape
    down, across = min(side, height), min(side, width)
    images = images[..., : height - height % down, : width - width % across]
    blocks = images.reshape(*others, height // down, down, width // across, across).swapaxes(-2, -3)
    return blocks.reshape(*others, -1, down * across)


def confidence(advantages: np.ndarray) -> float:
    """How sure it is that one explanation beats another, from how much better it fits each block.

    If they were equally good, each block's advantage could as well have the other sign. This is the share of
    such sign changes that would give a smaller sum, by the normal approximation. The sum is of square roots,
    so that a few blocks do not outweigh all the others.
    """
    roots = np.sign(advantages) * np.sqrt(np.abs(advantages), dtype=float)
    return float(ndtr(roots.sum() / (np.linalg.norm(roots) + 1e-30)))


def stated(level: float) -> str:
    """A confidence in words. Half stands for no evidence at all."""
    return f"confidence over {SURE:.1%}" if level >= SURE else f"confidence {min(max(level, 0.5), 0.998):.1%}"
