"""The few blocks of a measurement that the tracker looks at, and the mask within them.

A block is 8x8 pixels, and has four cells of 4x4: its quarters, or its four Bayer colours. Within a cell the
scene is taken to be smooth, so that what is left of a measurement's texture is the mask's.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy import float32

from subframes.imaging.camera.bayer import plane_offsets
from subframes.imaging.camera.model import Camera
from subframes.imaging.tracking.state import Pose
from subframes.imaging.tracking.warp import blocks_at, displacements, resampled

BLOCK, CELL = 8, 4
CELL_PIXELS = CELL * CELL
CELL_FREEDOM = CELL_PIXELS - 3
"""What is left of a cell's values once `detail` has taken out their mean and slopes."""

Region = tuple[slice, slice]

_SPREAD_BLOCKS, _LIT_BLOCKS = 48, 96
# Below this relative spread, a mask's sum is as good as the same at every pixel.
_LEAST_MASK_TEXTURE = 0.01
_LARGEST_TILE = 32
# The squares of larger values would overflow. The comparison also leaves out NaN.
_MOST_COUNTS = 1e15


@dataclass
class Sample:
    """Some blocks of one measurement."""

    corners: np.ndarray
    """`(K, 2)`: each block's first row and column on the sensor."""
    counts: np.ndarray
    """`(buckets, K, 4, 16)` float32, by block, cell and pixel."""
    response: np.ndarray
    """The flat field, in a shape that broadcasts to that of `counts`."""
    is_sound: np.ndarray
    """`(buckets, K, 4)`: whether the cell is free of bad pixels and of NaN."""

    def light(self, black: np.ndarray) -> np.ndarray:
        """Counts above each bucket's black, as a pixel of mean response would read them."""
        return (self.counts - black.astype(float32)[:, None, None, None]) / self.response


class Sampler:
    """Takes blocks from a camera's measurements, and the same blocks from its moved masks."""

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.grid = camera.size[0] // BLOCK, camera.size[1] // BLOCK
        offsets = plane_offsets(camera.bayer) if camera.bayer else []
        self._plane_order = np.argsort([2 * row + column for row, column in offsets])
        self._sums: dict[int, np.ndarray] = {}
        self.mean_sum = float(self.mask_sum(0).mean())
        """How many subframes' worth of light a mean pixel gets."""
        sums = self.mask_cells(self.mask_sum(0), self.spread_blocks(), Pose())
        self.tile = _tile_of(self.mask_sum(0)[0])
        """The side of the tile that the mask repeats, or infinity if it repeats none of up to 32 pixels."""
        is_flat = not sums.size or float(detail(sums).std()) <= _LEAST_MASK_TEXTURE * self.mean_sum
        self.is_even = is_flat or self.tile <= CELL
        """Whether all cells have one and the same sum, whose trace could as well be the scene's."""

    def mask_sum(self, index: int) -> np.ndarray:
        """`(buckets, H, W)`: the sum over time of the camera's mask number `index`."""
        if index not in self._sums:
            self._sums[index] = patterns_of(self.camera, index).sum(axis=1)
        return self._sums[index]

    @cached_property
    def travel(self) -> np.ndarray:
        """How many rows and columns a translated mask moves in a subframe. It is 0 for any other mask."""
        (height, width), patterns = self.camera.size, patterns_of(self.camera, 0)[0]
        top, left = max(0, height // 2 - 32), max(0, width // 2 - 32)
        window = patterns[:8, top : top + 64, left : left + 64]
        spectra = np.fft.rfft2(window - window.mean())
        cross, own = (
            np.fft.irfft2((x * spectra[:-1].conj()).sum(axis=0)) for x in (spectra[1:], spectra[:-1])
        )
        shift = np.array(np.unravel_index(cross.argmax(), cross.shape))
        return np.minimum(shift, cross.shape - shift) * (cross.max() > 0.6 * own.max())

    def spread_blocks(self) -> np.ndarray:
        """The corners of blocks that lie evenly over the frame."""
        return BLOCK * np.stack(np.divmod(_spread(*self.grid), max(self.grid[1], 1)), axis=1)

    def brightness(self, counts: np.ndarray) -> np.ndarray:
        """About the mean count in each block of the first bucket, from a quarter of its pixels."""
        rows, columns = self.grid
        side = CELL if self.camera.bayer else BLOCK
        lines = counts[:, 0, 1 : rows * side : CELL, : columns * side].astype(float32)
        sums = lines.reshape(-1, side) @ np.full(side, 1 / 16, float32)
        return np.nan_to_num(sums.reshape(len(lines), rows, -1, columns).sum(axis=(0, 2)), False, 0, 0, 0)

    def choose(self, brightness: np.ndarray, white: float, region: Region | None = None) -> np.ndarray:
        """The corners of some evenly spread blocks, and of more where the light is, short of `white`."""
        region = region or (slice(0, None), slice(0, None))
        brightness = brightness[region]
        chosen = np.arange(brightness.size)
        if brightness.size > _SPREAD_BLOCKS + _LIT_BLOCKS:
            spread, values = _spread(*brightness.shape), brightness.ravel()
            ground = np.partition(values[spread], rank := len(spread) // 10)[rank]
            shares = np.cumsum(np.square((values - ground).clip(0) * (values < 0.9 * white), dtype=float))
            marks = (np.arange(_LIT_BLOCKS) + 0.5) / _LIT_BLOCKS
            lit = np.searchsorted(shares, marks * shares[-1]) if shares[-1] else int(values.size) * marks
            chosen = np.union1d(spread, lit.astype(int))
        row, column = np.divmod(chosen, brightness.shape[1])
        return BLOCK * np.stack([row + region[0].start, column + region[1].start], axis=1)

    def take(self, counts: np.ndarray, corners: np.ndarray) -> Sample:
        """`counts` is `(planes, buckets, H, W)`."""
        camera, values = self.camera, self.count_cells(counts, corners)
        is_sound = cell_means(np.abs(values)) < _MOST_COUNTS
        values[~is_sound] = 0
        if camera.bad_pixels is not None:
            is_sound &= ~self.cells(blocks_at(camera.bad_pixels, corners, BLOCK)).any(axis=-1)
        flat = None if camera.flat is None else self.cells(blocks_at(camera.flat, corners, BLOCK))
        return Sample(corners, values, np.ones(1, float32) if flat is None else flat, is_sound)

    def count_cells(self, counts: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """`(planes, buckets, H, W)` to float32 `(buckets, K, 4, 16)`."""
        if not self.camera.bayer:
            return self.cells(blocks_at(counts[0], corners, BLOCK)).astype(float32, copy=False)
        blocks = np.moveaxis(blocks_at(counts, corners // 2, CELL)[self._plane_order], 0, 2)
        return blocks.reshape(*blocks.shape[:3], CELL_PIXELS).astype(float32, copy=False)

    def places(self, corners: np.ndarray) -> np.ndarray:
        """`(K, 4, 16)`: where the first bucket's cells lie in flattened `(planes, buckets, H, W)` counts."""
        row, column = self.cells(corners.T[..., None, None] + np.indices((BLOCK, BLOCK))[:, None])
        height, width = self.camera.planes_shape[-2:]
        if not self.camera.bayer:
            return row * width + column
        return (self._plane_order[:, None] * self.camera.buckets * height + row // 2) * width + column // 2

    def cells(self, blocks: np.ndarray) -> np.ndarray:
        """`(..., 8, 8)` to `(..., 4, 16)`."""
        if self.camera.bayer:
            cells = blocks.reshape(-1, CELL, 2, CELL, 2).transpose(0, 2, 4, 1, 3)
        else:
            cells = blocks.reshape(-1, 2, CELL, 2, CELL).transpose(0, 1, 3, 2, 4)
        return cells.reshape(*blocks.shape[:-2], 4, CELL_PIXELS)

    def shifts(self, corners: np.ndarray, pose: Pose) -> np.ndarray:
        """`(K, 2)`: how far the mask has moved in each block."""
        return displacements(pose, corners + (BLOCK - 1) / 2, self.camera.size)

    def mask_cells(
        self, planes: np.ndarray, corners: np.ndarray, pose: Pose, nudge: tuple[float, float] = (0, 0)
    ) -> np.ndarray:
        """Calibrated planes `(..., H, W)` to cells `(..., K, 4, 16)`, at `pose` and a further shift."""
        shifts = self.shifts(corners, pose) + nudge
        return self.cells(resampled(planes, corners, BLOCK, shifts, pose.sharpness))

    def is_within_mask(self, corners: np.ndarray, pose: Pose) -> np.ndarray:
        """`(K,)`: whether the moved mask is known throughout the block."""
        source = corners - self.shifts(corners, pose)
        return ((source > -0.1) & (source < np.array(self.camera.size) - BLOCK + 0.1)).all(axis=1)


def patterns_of(camera: Camera, index: int) -> np.ndarray:
    """The camera's mask number `index` as `(buckets, T, H, W)`, with no bad pixel closed, since they stay."""
    if index and camera.return_mask is not None:
        return camera.return_mask.reshape(camera.buckets, -1, *camera.size)
    return camera.patterns.reshape(camera.buckets, -1, camera.subframes, *camera.size)[:, index]


def mask_index(camera: Camera, position: int) -> int:
    """Which of the camera's masks stands at this place in its cycle."""
    return camera.mask_index(position - camera.phase)


def detail(cells: np.ndarray) -> np.ndarray:
    """Cells `(..., 16)` without their mean and their two slopes."""
    return (cells.reshape(-1, CELL_PIXELS) @ _detail_projection()).reshape(cells.shape)


def cell_means(cells: np.ndarray) -> np.ndarray:
    """Cells `(..., 16)` to their means. It is several times faster than `mean` on so short an axis."""
    return (cells.reshape(-1, CELL_PIXELS) @ np.full(CELL_PIXELS, 1 / CELL_PIXELS, float32)).reshape(
        cells.shape[:-1]
    )


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The inner products of cells `(..., 16)`."""
    return CELL_PIXELS * cell_means(first * second)


def _tile_of(mask_sum: np.ndarray) -> float:
    middle = tuple(slice(max(0, n // 2 - 48), n // 2 + 48) for n in mask_sum.shape)
    window = mask_sum[middle] - mask_sum[middle].mean()
    sides = []
    for lines in (window, window.T):
        lags = range(1, min(_LARGEST_TILE, len(lines) // 2) + 1)
        differences = np.array([np.square(lines[lag:] - lines[:-lag]).mean() for lag in lags])
        # A smooth mask is also like itself one pixel on, but it does not come back.
        repeats = differences <= np.minimum(0.1 * window.var(), 0.2 * np.maximum.accumulate(differences))
        sides.append(1 + repeats.argmax() if repeats.any() else np.inf)
    return float(max(sides))


@cache
def _detail_projection() -> np.ndarray:
    smooth = np.concatenate([np.ones((1, CELL_PIXELS)), np.indices((CELL, CELL)).reshape(2, -1)]).T
    return (np.eye(CELL_PIXELS) - smooth @ np.linalg.pinv(smooth)).astype(float32)


@cache
def _spread(rows: int, columns: int) -> np.ndarray:
    """Numbers of blocks on a Fibonacci lattice, which covers a grid of any shape evenly."""
    if rows * columns <= _SPREAD_BLOCKS:
        return np.arange(rows * columns)
    steps = np.arange(_SPREAD_BLOCKS) + 0.5
    row, column = steps / _SPREAD_BLOCKS * rows, steps * (np.sqrt(5) - 1) / 2 % 1 * columns
    return np.unique(row.astype(int) * columns + column.astype(int))
