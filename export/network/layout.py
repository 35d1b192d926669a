"""The network keeps frames as `(N, H/c, W/c, c*c*T)`: cells of c x c pixels, channels last.

ONNX Runtime runs int8 convolutions channels last, so in this layout the permutations around each
convolution cancel, and every reshuffle below moves whole spans of bytes.
"""

from __future__ import annotations

from torch import Tensor


def channels_first(cells: Tensor) -> Tensor:
    return cells.permute(0, 3, 1, 2)


def channels_last(planes: Tensor) -> Tensor:
    return planes.permute(0, 2, 3, 1)


def space_to_depth(pixels: Tensor, cell: int) -> Tensor:
    """`(N, H, W, C)` to `(N, H/cell, W/cell, cell*cell*C)`."""
    if cell == 1:
        return pixels
    count, height, width, channels = pixels.shape
    rows = pixels.reshape(-1, cell, width // cell, cell * channels).transpose(1, 2)
    return rows.reshape(count, height // cell, width // cell, cell * cell * channels)


def depth_to_space(cells: Tensor, cell: int) -> Tensor:
    """The inverse of `space_to_depth`."""
    if cell == 1:
        return cells
    count, height, width, channels = cells.shape
    rows = cells.reshape(-1, width, cell, channels // cell).transpose(1, 2)
    return rows.reshape(count, height * cell, width * cell, channels // (cell * cell))
