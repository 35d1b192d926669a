"""Float convolutions on `(H, W, C)` arrays, whose output channels are a multiple of 16.

3x3 kernels use Winograd's F(4x4, 3x3), which needs a quarter of the multiplications. On a CPU without
instructions for int8 dot products, that makes float faster than int8.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.jit import Threads, kernel, subroutine
from subframes.imaging.solvers.net.fused.vectors import at_least, load8, splat8, store, value_at
from subframes.imaging.solvers.net.fused.workspace import aligned_empty

COLUMNS = 16
"""Products are made in panels of 6 rows and 16 columns, whose sums fill 12 of AVX2's 16 registers."""
_TILES = 18  # Transformed together. More would leave the second-level cache.
_NO_FLOOR = -3e38
_ONE_WAY = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
FILTER_TRANSFORM = np.kron(_ONE_WAY, _ONE_WAY).astype(np.float32)


def _panels(matrices: np.ndarray) -> np.ndarray:
    """`(..., inputs, outputs)` to `(..., outputs / 16, inputs, 16)`."""
    panels = matrices.reshape(*matrices.shape[:-1], -1, COLUMNS).swapaxes(-2, -3)
    packed = aligned_empty(*panels.shape)
    packed[...] = panels
    return packed


class Pointwise:
    """`out[i, b] = bias[b] + sum_a source[i, a] @ matrices[a, b]`, for each row i.

    One a and one b make a 1x1 convolution. Two a make a 2x2 one of stride 2, and two b its transpose.
    """

    def __init__(self, matrices: np.ndarray, bias: np.ndarray, rectified: bool = False) -> None:
        self._panels, self._floor = _panels(matrices), np.float32(0 if rectified else _NO_FLOOR)
        self._bias = np.ascontiguousarray(bias, np.float32).reshape(matrices.shape[1], -1)
        self.outputs = matrices.shape[-1]

    @classmethod
    def of(cls, weight: np.ndarray, bias: np.ndarray, rectified: bool = False) -> Pointwise:
        """From a 1x1 kernel `(outputs, inputs, 1, 1)`. The outputs are padded to a multiple of 16."""
        extra = -len(bias) % COLUMNS
        matrix = np.pad(weight[:, :, 0, 0].T, ((0, 0), (0, extra)))
        return cls(matrix[None, None], np.pad(bias, (0, extra)), rectified)

    def __call__(
        self, threads: Threads, source: np.ndarray, out: np.ndarray, adds: bool = False
    ) -> np.ndarray:
        joined, split, _, depth, _ = self._panels.shape
        rows = len(source) // joined
        arrays = source.reshape(rows, joined, -1, depth), out.reshape(rows, split, -1, self.outputs)
        threads.run(_pointwise, rows, *arrays, self._panels, self._bias, adds, self._floor)
        return out


class Winograd:
    """A 3x3 convolution with zero padding, from a kernel `(outputs, inputs, 3, 3)`."""

    def __init__(self, weight: np.ndarray, bias: np.ndarray, rectified: bool = False) -> None:
        taps = _panels(weight.reshape(*weight.shape[:2], 9).T)
        self._panels = aligned_empty(36, *taps.shape[1:])
        _transform_filters(FILTER_TRANSFORM, taps.reshape(9, -1), self._panels)
        self._bias, self.outputs = np.ascontiguousarray(bias, np.float32), len(bias)
        self._floor = np.float32(0 if rectified else _NO_FLOOR)

    def __call__(
        self, threads: Threads, source: np.ndarray, out: np.ndarray, adds: bool = False
    ) -> np.ndarray:
        tiles = -(-source.shape[0] // 4) * -(-source.shape[1] // 4)
        threads.run(
            _winograd, -(-tiles // _TILES), source, out, self._panels, self._bias, adds, self._floor, least=1
        )
        return out


@kernel
def _transform_filters(transform: np.ndarray, taps: np.ndarray, out: np.ndarray) -> None:
    """`transform @ taps`. BLAS would round it differently for each number of threads."""
    length = taps.shape[1]
    for row in range(len(transform)):
        for at in range(0, length, 8):
            total = splat8(0)
            for tap in range(len(taps)):
                total += load8(taps, tap * length + at) * transform[row, tap]
            store(out, row * length + at, total)


@subroutine
def _panel_product(source: np.ndarray, rows: Any, depth: int, panels: np.ndarray, at: int) -> Any:
    """Multiplies six rows, given by their offsets, with a panel. Each row of the result is two vectors."""
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = e0 = e1 = f0 = f1 = splat8(0)
    for k in range(depth):
        left, right = load8(panels, at + 16 * k), load8(panels, at + 16 * k + 8)
        x = splat8(value_at(source, rows[0] + k))
        a0, a1 = a0 + x * left, a1 + x * right
        x = splat8(value_at(source, rows[1] + k))
        b0, b1 = b0 + x * left, b1 + x * right
        x = splat8(value_at(source, rows[2] + k))
        c0, c1 = c0 + x * left, c1 + x * right
        x = splat8(value_at(source, rows[3] + k))
        d0, d1 = d0 + x * left, d1 + x * right
        x = splat8(value_at(source, rows[4] + k))
        e0, e1 = e0 + x * left, e1 + x * right
        x = splat8(value_at(source, rows[5] + k))
        f0, f1 = f0 + x * left, f1 + x * right
    return (a0, a1), (b0, b1), (c0, c1), (d0, d1), (e0, e1), (f0, f1)


@subroutine
def _six(first: int, step: int, last: int) -> Any:
    """Six offsets, of which none lies past the last."""
    return (
        first,
        min(first + step, last),
        min(first + 2 * step, last),
        min(first + 3 * step, last),
        min(first + 4 * step, last),
        min(first + 5 * step, last),
    )


@subroutine
def _put(out: np.ndarray, at: int, value: Any, adds: bool, floor: float) -> None:
    store(out, at, at_least(value + load8(out, at) if adds else value, floor))


@subroutine
def _store_pair(out: np.ndarray, at: int, pair: Any) -> None:
    store(out, at, pair[0])
    store(out, at + 8, pair[1])


@subroutine
def _store_panel(out: np.ndarray, at: int, stride: int, sums: Any) -> None:
    _store_pair(out, at, sums[0])
    _store_pair(out, at + stride, sums[1])
    _store_pair(out, at + 2 * stride, sums[2])
    _store_pair(out, at + 3 * stride, sums[3])
    _store_pair(out, at + 4 * stride, sums[4])
    _store_pair(out, at + 5 * stride, sums[5])


@kernel
def _pointwise(
    first: int,
    end: int,
    source: np.ndarray,
    out: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    adds: bool,
    floor: float,
) -> None:
    joined, split, count, depth, _ = panels.shape
    pixels, outputs = out.shape[2:]
    sums = np.empty(6 * 16, np.float32)
    for i, b, a in np.ndindex(end - first, split, joined):
        source_row, out_row = ((first + i) * joined + a) * pixels, ((first + i) * split + b) * pixels
        least, share = floor if a == joined - 1 else np.float32(_NO_FLOOR), np.float32(a == 0)
        for j in range(0, pixels, 6):
            rows = _six((source_row + j) * depth, depth, (source_row + pixels - 1) * depth)
            for panel in range(count):
                at = ((a * split + b) * count + panel) * depth * 16
                _store_panel(sums, 0, 16, _panel_product(source, rows, depth, panels, at))
                at = b * outputs + 16 * panel
                left, right = load8(bias, at) * share, load8(bias, at + 8) * share
                for row in range(min(6, pixels - j)):
                    at = (out_row + j + row) * outputs + 16 * panel
                    _put(out, at, load8(sums, 16 * row) + left, adds or a > 0, least)
                    _put(out, at + 8, load8(sums, 16 * row + 8) + right, adds or a > 0, least)


@subroutine
def _load_six(source: np.ndarray, at: int, step: int) -> Any:
    a, b, c = load8(source, at), load8(source, at + step), load8(source, at + 2 * step)
    return a, b, c, load8(source, at + 3 * step), load8(source, at + 4 * step), load8(source, at + 5 * step)


@subroutine
def _transform_input(source: np.ndarray, at: int, step: int, out: np.ndarray, to: int, stride: int) -> None:
    a, b, c, d, e, f = _load_six(source, at, step)
    even, odd, near, far = e - c * 4, d - b * 4, e - c, d - b
    store(out, to, a * 4 - c * 5 + e)
    store(out, to + stride, even + odd)
    store(out, to + 2 * stride, even - odd)
    store(out, to + 3 * stride, near + far * 2)
    store(out, to + 4 * stride, near - far * 2)
    store(out, to + 5 * stride, b * 4 - d * 5 + f)


@subroutine
def _transform_output(source: np.ndarray, at: int, step: int, out: np.ndarray, to: int, stride: int) -> None:
    a, b, c, d, e, f = _load_six(source, at, step)
    near_sum, near, far_sum, far = b + c, b - c, d + e, d - e
    store(out, to, a + near_sum + far_sum)
    store(out, to + stride, near + far * 2)
    store(out, to + 2 * stride, near_sum + far_sum * 4)
    store(out, to + 3 * stride, near + far * 8 + f)


@subroutine
def copy_square(source: np.ndarray, top: int, left: int, side: int, out: np.ndarray, to: int) -> None:
    """Copies the pixels from `(top, left)` to a flat offset, with zeros beyond the image."""
    height, width, channels = source.shape
    for row in range(side):
        for column in range(side):
            is_inside = 0 <= top + row < height and 0 <= left + column < width
            at, place = (
                ((top + row) * width + left + column) * channels,
                to + (side * row + column) * channels,
            )
            for c in range(0, channels, 8):
                store(out, place + c, load8(source, at + c) if is_inside else splat8(0))


@subroutine
def read_tile(source: np.ndarray, top: int, left: int, out: np.ndarray, to: int, work: np.ndarray) -> None:
    """Transforms the 6x6 pixels from `(top, left)` into a column of `out`. `work` holds 72 C values."""
    height, width, channels = source.shape
    stride, patch = out.shape[1], 36 * channels
    if 0 <= top <= height - 6 and 0 <= left <= width - 6:
        for column in range(6):
            at = (top * width + left + column) * channels
            for c in range(0, channels, 8):
                _transform_input(source, at + c, width * channels, work, column * channels + c, 6 * channels)
    else:
        copy_square(source, top, left, 6, work, patch)
        for c in range(0, 6 * channels, 8):
            _transform_input(work, patch + c, 6 * channels, work, c, 6 * channels)
    for row in range(6):
        for c in range(0, channels, 8):
            _transform_input(work, 6 * row * channels + c, channels, out, 6 * row * stride + to + c, stride)


@subroutine
def _write_tile(
    products: np.ndarray, at: int, out: np.ndarray, corner: Any, work: np.ndarray, finish: Any
) -> None:
    (height, width, channels), (top, left), (bias, adds, floor) = out.shape, corner, finish
    stride, line = products.shape[1], 24 * channels
    for column in range(6):
        for c in range(0, channels, 8):
            _transform_output(
                products, column * stride + at + c, 6 * stride, work, column * channels + c, 6 * channels
            )
    for row in range(min(4, height - top)):
        for c in range(0, channels, 8):
            _transform_output(work, 6 * row * channels + c, channels, work, line + c, channels)
        for column in range(min(4, width - left)):
            to = ((top + row) * width + left + column) * channels
            for c in range(0, channels, 8):
                _put(out, to + c, load8(work, line + column * channels + c) + load8(bias, c), adds, floor)


@kernel
def _winograd(
    first: int,
    end: int,
    source: np.ndarray,
    out: np.ndarray,
    panels: np.ndarray,
    bias: np.ndarray,
    adds: bool,
    floor: float,
) -> None:
    (height, width, depth), outputs = source.shape, out.shape[2]
    across = (width + 3) // 4
    tiles = (height + 3) // 4 * across
    # The extra cache line keeps the 36 rows from sharing the cache's sets.
    transformed = np.empty((36, _TILES * depth + 16), np.float32)
    products = np.empty((36, _TILES * outputs + 16), np.float32)
    work = np.empty(72 * max(depth, outputs), np.float32)
    for start in range(first * _TILES, min(end * _TILES, tiles), _TILES):
        count = min(_TILES, tiles - start)
        for n in range(count):
            i, j = divmod(start + n, across)
            read_tile(source, 4 * i - 1, 4 * j - 1, transformed, n * depth, work)
        for place in range(36):
            row = place * transformed.shape[1]
            for panel in range(outputs // 16):
                at, to = (place * outputs + 16 * panel) * depth, place * products.shape[1] + 16 * panel
                for n in range(0, count, 6):
                    rows = _six(row + n * depth, depth, row + (count - 1) * depth)
                    sums = _panel_product(transformed, rows, depth, panels, at)
                    _store_panel(products, to + n * outputs, outputs, sums)
        for n in range(count):
            i, j = divmod(start + n, across)
            _write_tile(products, n * outputs, out, (4 * i, 4 * j), work, (bias, adds, floor))
