"""Evidence of motion and of noise in a single measurement. It takes arrays and tensors alike.

Divided by the mask's sum, a still scene's measurement is that scene. Whatever moves leaves a fine pattern
in it, which follows how early or late each pixel opened.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.solvers.net.settings import EXIT_CELL

_BLOCK, _CODES = 4, 3
EVIDENCE = 6 + 3 * _CODES
NOISE_EVIDENCE = 4 * _BLOCK**2 + 1
_FLOOR = 1e-8


def temporal_basis(subframes: int) -> np.ndarray:
    """`(3, T)`: the slowest ways for a pixel to change."""
    phases = np.arange(1, _CODES + 1)[:, None] * (np.arange(subframes) + 0.5) * np.pi / subframes
    return np.cos(phases).astype(np.float32)


def code_patterns(mask: Any, basis: Any, spacing: int) -> Any:
    """`(N, 3, H, W)`: the fine pattern that each of those changes leaves through masks `(N, T, H, W)`.

    `spacing` is that of pixels of one colour.
    """
    count, subframes, height, width = mask.shape
    codes = (basis @ mask.reshape(count, subframes, -1)).reshape(count, -1, height, width)
    return _curvature(_curvature(codes / (mask.sum(1)[:, None] + 0.1), -1, spacing), -2, spacing)


def motion_evidence(still: Any, patterns: Any, spacing: int) -> list[Any]:
    """`EVIDENCE` channels for each 16x16 cell of still images `(N, 1, H, W)`. Take their logarithms."""
    across, down = _curvature(still, -1, spacing), _curvature(still, -2, spacing)
    fine, blocks = _curvature(across, -2, spacing), EXIT_CELL // _BLOCK
    energy, strength = _means(fine * fine, _BLOCK), _means(patterns * patterns, _BLOCK) + 1e-3
    # In each block, the energy that each pattern explains by least squares.
    explained = _means(fine * patterns, _BLOCK) ** 2 / strength
    share = explained / (energy + _FLOOR)
    curvatures = [_means(x * x, _BLOCK) for x in (across, down)]
    level = _means(energy, blocks) + _FLOOR
    # Ratios to that level are all of a size, whatever the contrast. The last two say how evenly it is spread.
    relative = [_means(x, blocks) / level for x in (*curvatures, explained)]
    relative += [_means(energy**0.5, blocks) ** 2 / level, _means(energy * energy, blocks) / level**2]
    absolute = [_means(x, blocks) for x in (share, share[:, :1] ** 2 + share[:, 1:2] ** 2, strength)]
    return [30 * level**0.4, *(x + 0.01 for x in relative + absolute)]


def noise_evidence(still: Any, opening: Any, spacing: int) -> tuple[list[Any], Any]:
    """`NOISE_EVIDENCE` channels for each 4x4 block of still images, and each pixel's unit of noise.

    The images and the mask's sum are `(N, 1, H, W)`, and the results have their channels last. Detail is
    taken relative to the finest detail nearby, so that one small network serves every level of noise.
    """
    across, down = _curvature(still, -1, spacing), _curvature(still, -2, spacing)
    level = _means(abs(fine := _curvature(across, -2, spacing)), _BLOCK)[:, 0] + 1e-4
    for axis in (-1, -2):
        level = level + _curvature(level, axis, 1) / 3
    level, weight = level[..., None], _as_blocks(2 / (opening + 1))
    details = [(_as_blocks(x) / level).clip(-4, 4) for x in (across, down, fine)]
    return [*details, 3 * weight - 1.3, 6 * level**0.25 - 2], 0.25 * level * weight


def from_blocks(blocks: Any) -> Any:
    """`(N, H/4, W/4, 16)` to `(N, 1, H, W)`."""
    count, rows, columns, _ = blocks.shape
    pixels = blocks.reshape(count, rows, columns, _BLOCK, _BLOCK).swapaxes(2, 3)
    return pixels.reshape(count, 1, rows * _BLOCK, columns * _BLOCK)


def _as_blocks(images: Any) -> Any:
    count, _, height, width = images.shape
    blocks = images.reshape(count, height // _BLOCK, _BLOCK, width // _BLOCK, _BLOCK).swapaxes(2, 3)
    return blocks.reshape(*blocks.shape[:3], -1)


def _curvature(values: Any, axis: int, spacing: int) -> Any:
    """The second difference along axis -1 or -2. It is 0 at the image's edge."""

    def part(first: int | None, end: int | None) -> tuple[Any, ...]:
        return (..., slice(first, end), *[slice(None)] * (-1 - axis))

    result, inner = 0 * values, part(spacing, -spacing)
    result[inner] = values[part(2 * spacing, None)] + values[part(None, -2 * spacing)] - 2 * values[inner]
    return result


def _means(values: Any, side: int) -> Any:
    """Over squares. Sums of slices are several times faster in NumPy than a mean over short axes."""
    rows = sum(values[..., n::side, :] for n in range(side))
    return sum(rows[..., n::side] for n in range(side)) / side**2  # type: ignore[index]
