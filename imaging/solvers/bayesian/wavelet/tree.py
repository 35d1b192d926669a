"""The trees that link the coefficients of a volume `(H, K, W)`, as boxes that share their parameters."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple


class Band(NamedTuple):
    """Coefficient `(i, k, j)` has the parent `(i // 2, k >> time_shift, j // 2)`, from level 2 on."""

    level: int
    """0 for scaling coefficients, and then from coarse to fine."""
    top: int
    bottom: int
    first: int
    end: int
    left: int
    right: int
    time_shift: int

    @property
    def box(self) -> tuple[slice, slice, slice]:
        return slice(self.top, self.bottom), slice(self.first, self.end), slice(self.left, self.right)


def bands_of(shape: tuple[int, ...], levels: int, across_time: bool) -> list[Band]:
    """From coarse to fine. The paper's tree also halves the temporal frequency; else each has its own."""
    height, count, width = shape

    def corner(level: int) -> tuple[int, int, int]:
        halvings = levels - level
        return height >> halvings, -(-count >> halvings) if across_time else count, width >> halvings

    rows, frequencies, columns = corner(0)
    bands = [Band(0, 0, rows, 0, frequencies, 0, columns, across_time)]
    for level in range(1, levels + 1):
        halves = [
            ((0, inner), (inner, outer))
            for inner, outer in zip(corner(level - 1), corner(level), strict=True)
        ]
        _, *boxes = product(*halves)
        bands += [Band(level, *y, *k, *x, across_time) for y, k, x in boxes if k[0] < k[1]]
    return bands
