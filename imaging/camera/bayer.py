"""Bayer mosaics and their four planes, always in the order R, G1, G2, B. G1 shares its rows with R."""

from __future__ import annotations

from typing import Literal, get_args

import numpy as np

BayerOrder = Literal["RGGB", "BGGR", "GRBG", "GBRG"]
BAYER_ORDERS: tuple[BayerOrder, ...] = get_args(BayerOrder)


def plane_offsets(order: BayerOrder) -> list[tuple[int, int]]:
    """The row and column of R, G1, G2 and B in the 2x2 tile."""
    row, column = divmod(order.index("R"), 2)
    return [(row, column), (row, 1 - column), (1 - row, column), (1 - row, 1 - column)]


def shifted_order(order: BayerOrder, row: int, column: int) -> BayerOrder:
    """The order of a frame whose first pixel is this one, read in either direction."""
    red = order.index("R") ^ (2 * (row % 2) + column % 2)
    return next(other for other in BAYER_ORDERS if other.index("R") == red)


def join_planes(planes: np.ndarray, order: BayerOrder) -> np.ndarray:
    """`(4, ..., H/2, W/2)` back to a mosaic."""
    *others, height, width = planes.shape[1:]
    mosaic = np.empty((*others, 2 * height, 2 * width), planes.dtype)
    for (row, column), plane in zip(plane_offsets(order), planes, strict=True):
        mosaic[..., row::2, column::2] = plane
    return mosaic


def plane_size(height: int, width: int) -> tuple[int, int]:
    return (height + 1) // 2, (width + 1) // 2


def split_planes(mosaic: np.ndarray, order: BayerOrder, out: np.ndarray | None = None) -> np.ndarray:
    """`(..., H, W)` to `(4, ..., H/2, W/2)`. An odd size is mirrored out, which keeps the colours."""
    height, width = mosaic.shape[-2:]
    if height % 2 or width % 2:
        mosaic = np.pad(mosaic, [(0, 0)] * (mosaic.ndim - 2) + [(0, height % 2), (0, width % 2)], "reflect")
    return np.stack([mosaic[..., row::2, column::2] for row, column in plane_offsets(order)], out=out)


def mosaic_of(rgb: np.ndarray, order: BayerOrder) -> np.ndarray:
    """What a Bayer sensor sees of `(..., H, W, 3)`."""
    mosaic = np.empty(rgb.shape[:-1], rgb.dtype)
    for (row, column), channel in zip(plane_offsets(order), (0, 1, 1, 2), strict=True):
        mosaic[..., row::2, column::2] = rgb[..., row::2, column::2, channel]
    return mosaic
