"""Puts a solver's planes into the images that a network takes, and finds the planes in what it gives."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder, join_planes, plane_offsets
from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.base import Tile
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.interpolation import knot_basis, knot_gain
from subframes.imaging.solvers.net.tiling import Span, spans


class Layout:
    """The N images of a camera with masks `(P, B, T, H, W)`: tiles of each plane, or of one RGGB mosaic.

    Images are padded by mirroring, since a mirrored mask and measurement are a true measurement of a mirrored
    scene. Without `most_side`, there is one tile.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        info: ArtifactInfo,
        order: BayerOrder | None,
        most_side: int | None = None,
    ) -> None:
        self._info, (planes, _, self._subframes, *self._size) = info, shape
        self.basis = knot_basis(self._subframes, info.subframes)
        """`(T, K)`: the subframes that the knots stand for."""
        self._gain = np.float32(knot_gain(self.basis))
        is_mosaic = order is not None and info.bayer
        self._period = 2 if is_mosaic else 1
        # Every Bayer order is RGGB in a mirror.
        self._mirrored = plane_offsets(order)[0] if order and is_mosaic else (0, 0)
        multiple = np.lcm(info.size_multiple, self._period)
        axes = [spans(self._period * length, int(multiple), most_side) for length in self._size]
        self._images = list(product(range(1 if is_mosaic else planes), product(*axes)))
        self._planes = np.array([plane for plane, _ in self._images])
        self._rows, self._columns = (
            np.array([self._sources(image[axis], axis) for _, image in self._images], np.uint32)
            for axis in range(2)
        )
        self._parts = []
        for number, (plane, image) in enumerate(self._images):
            for index, offsets in enumerate(np.ndindex(self._period, self._period)):
                (top, rows), (left, columns) = (self._part(image[x], x, offsets[x]) for x in range(2))
                own = slice(self._subframes), rows, columns
                self._parts.append(((plane + index, top, left), number, own))

    def mask(self, mask: np.ndarray) -> np.ndarray:
        """The mask that the knots see, as `(N, K, H', W')`, or `(N, 2, K, H', W')` for two buckets."""
        if self._subframes != self._info.subframes:
            mask = (self.basis.T @ mask.reshape(*mask.shape[:3], -1)).reshape(
                *mask.shape[:2], -1, *self._size
            )
        return self._packed(mask)

    def measurement(self, measurement: np.ndarray) -> np.ndarray:
        """`(P, B, H, W)` to `(N, H', W')`, or `(N, 2, H', W')` for two buckets."""
        return self._packed(measurement)

    def ceiling(self, ceiling: np.ndarray) -> np.ndarray:
        """`(P, B)` to `(N,)`, with an axis of 2 for two buckets, and a last one of 4 for a mosaic."""
        ceiling = self._gain * (ceiling.T[None] if self._period == 2 else ceiling)[self._planes]
        return (ceiling[:, 0] if self._info.buckets == 1 else ceiling).astype(np.float32)

    def tiles(self, knots: np.ndarray) -> list[Tile]:
        """`(N, K, H', W')` as parts of the planes' subframes. Unless T exceeds K, they are views."""
        if self._subframes > knots.shape[1]:
            knots = (self.basis @ knots.reshape(*knots.shape[:2], -1)).reshape(
                len(knots), -1, *knots.shape[2:]
            )
        return self.tiles_of_subframes(knots)

    def tiles_of_subframes(self, images: np.ndarray | Sequence[np.ndarray]) -> list[Tile]:
        """`(N, T or more, H', W')` as views."""
        return [Tile(*place, images[number][index]) for place, number, index in self._parts]

    def frames(self, knots: np.ndarray) -> np.ndarray:
        """`(N, K, H', W')` to `(P, T, H, W)`."""
        tiles = self.tiles(knots)
        if len(tiles) == 1:
            return tiles[0].frames[None]
        planes = np.empty((tiles[-1].plane + 1, self._subframes, *self._size), np.float32)
        for plane, top, left, frames in tiles:
            planes[plane, :, top : top + frames.shape[1], left : left + frames.shape[2]] = frames
        return planes

    def _sources(self, span: Span, axis: int) -> np.ndarray:
        """For each row or column of a tile, that of its plane."""
        length = self._size[axis]
        places = np.arange(span.start, span.stop) // self._period % (2 * length)
        places = np.minimum(places, 2 * length - 1 - places)
        return length - 1 - places if self._mirrored[axis] else places

    def _part(self, span: Span, axis: int, offset: int) -> tuple[int, slice]:
        """Where in its plane a tile's own part begins, and where that part lies in the tile."""
        first, end = span.first // self._period, span.end // self._period
        own = range(span.first - span.start + offset, span.end - span.start, self._period)
        if not self._mirrored[axis]:
            return first, slice(own.start, own.stop, own.step)
        return self._size[axis] - end, slice(own[-1], own.start - 1 if own.start else None, -own.step)

    def _packed(self, planes: np.ndarray) -> np.ndarray:
        between, size = planes.shape[1:-2], (self._rows.shape[1], self._columns.shape[1])
        source = np.ascontiguousarray(planes, np.float32).reshape(len(planes), -1, *self._size)
        images = np.empty((len(self._images), source.shape[1], *size), np.float32)
        _gather(source, self._planes, self._rows, self._columns, self._period, self._gain, images)
        images = images.reshape(len(images), *between, *size)
        return images[:, 0] if self._info.buckets == 1 else images


@kernel
def _gather(
    source: np.ndarray,
    planes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    period: int,
    gain: float,
    images: np.ndarray,
) -> None:
    """Scales, mirrors, pads, interleaves and tiles in one pass."""
    for image in range(len(images)):
        places, straight = columns[image, ::period], 1
        first, step = np.intp(places[0]), -1 if places[min(1, len(places) - 1)] < places[0] else 1
        while straight < len(places) and places[straight] == first + step * straight:
            straight += 1
        for channel in range(images.shape[1]):
            for row in range(images.shape[2]):
                out, plane = images[image, channel, row], planes[image] + period * (row % period)
                even = source[plane, channel, rows[image, row]]
                odd = source[plane + period - 1, channel, rows[image, row]]
                # Up to the padding, the columns follow each other, and constant steps let that vectorise.
                if period == 1:
                    _copy_cells(even, odd, first, 1, straight, 1, gain, out)
                elif step == 1:
                    _copy_cells(even, odd, first, 1, straight, 2, gain, out)
                else:
                    _copy_cells(even, odd, first, -1, straight, 2, gain, out)
                for cell in range(straight, len(places)):
                    out[period * cell + period - 1] = gain * odd[places[cell]]
                    out[period * cell] = gain * even[places[cell]]


@subroutine
def _copy_cells(
    even: np.ndarray,
    odd: np.ndarray,
    first: int,
    step: int,
    count: int,
    period: int,
    gain: float,
    out: np.ndarray,
) -> None:
    for cell in range(count):
        place = np.uintp(first + step * cell)
        out[np.uintp(period * cell)] = gain * even[place]
        if period == 2:
            out[np.uintp(2 * cell + 1)] = gain * odd[place]


def rggb_mosaic(planes: np.ndarray, order: BayerOrder) -> np.ndarray:
    """`(4, ..., H, W)` as a joint network sees them."""
    row, column = plane_offsets(order)[0]
    return join_planes(planes[..., :: 1 - 2 * row, :: 1 - 2 * column], "RGGB")
