"""The one pass over a result: it scales a solver's tiles into contiguous frames, and finds the largest value.

A large result goes to memory that no cache holds, where an ordinary store would first read each line. So each
row is put together in the cache, and leaves it by streaming stores, for which numba has no word of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, int32

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.base import Tile

_LINE = 16
"""The float32 values in a cache line."""
_MAGNITUDE = 0x7FFFFFFF
_LEAST_STREAMED_BYTES = 2**23


def unpack(tiles: Sequence[Tile], scales: np.ndarray, out: np.ndarray) -> bool:
    """Fills `out`, float32 `(T, planes, H, W)`, with the tiles' first T subframes, times each plane's scale.

    Returns whether all that it wrote is finite.
    """
    table = np.array(
        [
            (plane, top, left, *frames.shape[1:], frames.ctypes.data, *frames.strides)
            for plane, top, left, frames in sorted(tiles, key=lambda tile: tile.plane)
        ]
    )
    # The kernel works on bare addresses.
    assert out.flags.c_contiguous and out.dtype == float32
    assert all(tile.frames.dtype == float32 and len(tile.frames) >= len(out) for tile in tiles)
    assert table[:, :3].min() >= 0 and (table[:, 1:3] + table[:, 3:5] <= out.shape[2:]).all()
    firsts = np.searchsorted(table[:, 0], np.arange(out.shape[1] + 1))
    line = np.zeros(out.shape[-1] if out.nbytes >= _LEAST_STREAMED_BYTES else 0, float32)
    bits = _unpack(table, firsts, scales.astype(float32), out, line)
    return float(int32(bits).view(float32)) * float(scales.max()) <= float(np.finfo(float32).max)


@intrinsic(prefer_literal=True)
def _scale_lines(_: Any, source: Any, step: Any, scale: Any, target: Any, count: Any, ahead: Any) -> Any:
    """As `_scale_values`, for a line or more, and a constant step of 1, 2 or -2 values.

    It prefetches the source `ahead` bytes on. With None for that, it streams to whole cache lines.
    """
    if not isinstance(step, types.IntegerLiteral):
        return None
    stride, floats = step.literal_value, ir.VectorType(ir.FloatType(), _LINE)
    streams, integers, lane = ahead == types.none, ir.VectorType(ir.IntType(32), _LINE), ir.IntType(32)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, _, scale, target, count, ahead = arguments
        bytes_at = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [bytes_at, lane, lane, lane])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [bytes_at], kind)

        def line_at(address: Any, index: Any, step: int, offset: int) -> Any:
            distance = builder.add(builder.mul(index, index.type(4 * step)), index.type(4 * offset))
            return builder.inttoptr(builder.add(address, distance), floats.as_pointer())

        def larger(first: Any, second: Any) -> Any:
            return builder.select(builder.icmp_signed(">", first, second), first, second)

        scale = builder.insert_element(floats(None), scale, lane(0))
        scale = builder.shuffle_vector(scale, scale, integers(None))
        highest, last = (
            cgutils.alloca_once_value(builder, integers(None)),
            builder.sub(count, count.type(_LINE)),
        )
        with cgutils.for_range_slice(builder, count.type(0), count, count.type(_LINE)) as (x, _):
            x = builder.select(builder.icmp_signed("<", x, last), x, last)  # The last line may overlap.
            x = x if stride > 0 else builder.sub(last, x)  # Memory is read fastest upwards.
            lowest = min(stride, 0) * (_LINE - 1)
            line = builder.load(line_at(source, x, stride, lowest), align=4)
            if stride != 1:
                # The second half overlaps the first by one value, so that it reads none beyond the last.
                rest = builder.load(line_at(source, x, stride, lowest + _LINE - 1), align=4)
                picks = [*range(0, _LINE, 2), *range(_LINE + 1, 2 * _LINE, 2)]
                line = builder.shuffle_vector(line, rest, integers(picks[:: stride // 2]))
            bits = builder.and_(builder.bitcast(line, integers), integers([_MAGNITUDE] * _LINE))
            builder.store(larger(bits, builder.load(highest)), highest)
            store = builder.store(builder.fmul(line, scale), line_at(target, x, 1, 0), align=4)
            for part in range(0 if streams else abs(stride)):
                later = line_at(builder.add(source, ahead), x, stride, lowest + part * _LINE)
                builder.call(prefetch, [builder.bitcast(later, bytes_at), lane(0), lane(3), lane(1)])
            if streams:
                store.align = 4 * _LINE
                store.set_metadata("nontemporal", builder.module.add_metadata([lane(1)]))
        result = builder.load(highest)
        for half in (8, 4, 2, 1):
            others = builder.shuffle_vector(result, result, integers([n ^ half for n in range(_LINE)]))
            result = larger(result, others)
        return builder.extract_element(result, lane(0))

    return types.int32(
        types.intp, step, types.float32, types.intp, types.intp, ahead if streams else types.intp
    ), generate


@intrinsic
def _floats_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.intp), generate


@intrinsic
def _fence(_: Any) -> Any:
    """Makes streaming stores visible to other processes before any later store."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.none(), generate


@subroutine
def _scale_values(source: int, step: int, scale: float, target: int, count: int) -> int32:
    """Returns the bits of the largest magnitude that it read, since a kernel cannot compare with NaN."""
    values, out, highest = _floats_at(source), _floats_at(target), int32(0)
    for x in range(count):
        value = values[step * x]
        out[x] = scale * value
        highest = max(highest, int32(float32(value).view(int32) & int32(_MAGNITUDE)))
    return highest


@subroutine
def _scale_row(source: int, step: int, scale: float, target: int, count: int, ahead: int) -> int32:
    if count >= _LINE and step == 1:
        return _scale_lines(source, 1, scale, target, count, ahead)
    if count >= _LINE and step == 2:
        return _scale_lines(source, 2, scale, target, count, ahead)
    if count >= _LINE and step == -2:
        return _scale_lines(source, -2, scale, target, count, ahead)
    return _scale_values(source, step, scale, target, count)


@subroutine
def _stream_row(source: int, target: int, count: int) -> None:
    head = min(-(target // 4) % _LINE, count)
    tail, one = count - (count - head) % _LINE, float32(1)
    _scale_values(source, 1, one, target, head)
    _scale_lines(source + 4 * head, 1, one, target + 4 * head, tail - head, None)
    _scale_values(source + 4 * tail, 1, one, target + 4 * tail, count - tail)


@kernel
def _unpack(
    table: np.ndarray, firsts: np.ndarray, scales: np.ndarray, out: np.ndarray, line: np.ndarray
) -> int32:
    """It streams if `line` has room for a row."""
    subframes, planes, height, width = out.shape
    streams, highest = len(line) >= width, int32(0)
    for t in range(subframes):
        for y in range(height):
            # The Bayer planes of one row share their source, so they follow each other.
            for plane in range(planes):
                row = np.intp(out.ctypes.data) + 4 * width * ((t * planes + plane) * height + y)
                target = np.intp(line.ctypes.data) if streams else row
                for n in range(firsts[plane], firsts[plane + 1]):
                    top, left = table[n, 1], table[n, 2]
                    if top <= y < top + table[n, 3]:
                        source = table[n, 5] + t * table[n, 6] + (y - top) * table[n, 7]
                        bits = _scale_row(
                            source,
                            table[n, 8] // 4,
                            scales[plane],
                            target + 4 * left,
                            table[n, 4],
                            table[n, 7],
                        )
                        highest = max(highest, bits)
                if streams:
                    _stream_row(target, row, width)
    _fence()
    return highest
