"""An 8x8 block of float32 as one value in numba kernels, held in vector registers.

Blocks take `+ - * /` with each other and with numbers. LLVM splits them to fit any
CPU. Left to vectorise plain loops of eight, it makes code that is several times slower.

A volume is a C-contiguous float32 array `(H, K, W)`, and a stack is one of `(K, 8, 8)`.
No bounds are checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Block: TypeAlias = Any

SIDE = 8
AREA = SIDE * SIDE

_INDEX = ir.IntType(32)
_ROW = ir.VectorType(ir.FloatType(), SIDE)
_VECTOR = ir.VectorType(ir.FloatType(), AREA)
_LANES = np.arange(AREA).reshape(SIDE, SIDE)
_DCT = np.cos(np.pi * np.outer(range(SIDE), np.arange(SIDE) + 0.5) / SIDE)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)
# Fused multiply-adds, but no reordering: each block's result is the same whichever thread makes it.
_FLAGS = ("contract",)


class _BlockType(types.Type):
    pass


_block = _BlockType("Block")


@register_model(_BlockType)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block_type: _BlockType) -> None:
        super().__init__(manager, block_type, _VECTOR)


def _shuffle(builder: Any, lanes: Iterable[int] | np.ndarray, first: Any, second: Any = None) -> Any:
    """Lanes past the end of `first` come from `second`, or are zero."""
    indices = [int(lane) for lane in np.ravel(np.asarray(lanes))]
    mask = ir.Constant(ir.VectorType(_INDEX, len(indices)), indices)
    return builder.shuffle_vector(first, second or ir.Constant(first.type, None), mask)


def _rows(builder: Any, block: Any) -> list[Any]:
    return [_shuffle(builder, lanes, block) for lanes in _LANES]


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        lanes = range(2 * parts[0].type.count)
        parts = [_shuffle(builder, lanes, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0]


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each number repeated over a block."""
    vectors = []
    for value, value_type in zip(arguments, signature.args, strict=True):
        if value_type != _block:
            number = context.cast(builder, value, value_type, types.float32)
            lane = builder.insert_element(ir.Constant(_ROW, None), number, _INDEX(0))
            value = _shuffle(builder, 0 * _LANES, lane)
        vectors.append(value)
    return vectors


def _define_operator(symbols: tuple[Any, ...], emit: Callable[[Any, Any, Any], Any]) -> None:
    def typer(context: Any) -> Any:
        return lambda left, right: _block if _block in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit(builder, *_vectors(context, builder, signature, arguments))

    for symbol in symbols:
        type_callable(symbol)(typer)
        for operands in ((_block, _block), (_block, types.Number), (types.Number, _block)):
            lower_builtin(symbol, *operands)(generate)


_define_operator((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_define_operator((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_define_operator((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_define_operator((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    return _block(number), lambda *call: _vectors(*call)[0]


@intrinsic
def where_below(typing: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(value < limit, then, otherwise)`"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, *choices = _vectors(context, builder, signature, arguments)
        return builder.select(builder.fcmp_ordered("<", left, right), *choices)

    return _block(value, limit, then, otherwise), generate


@intrinsic
def root(typing: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{AREA}f32")
        return builder.call(function, arguments)

    return _block(_block), generate


@intrinsic
def mean(typing: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        while (half := vector.type.count // 2) > 0:
            vector = builder.fadd(*(_shuffle(builder, range(at, at + half), vector) for at in (0, half)))
        return builder.fmul(builder.extract_element(vector, _INDEX(0)), ir.FloatType()(1 / AREA))

    return types.float32(_block), generate


@intrinsic
def neighbour_sum(typing: Any, block: Any) -> Any:
    """Each value's four neighbours, added up. Those beyond the block's edge count as zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = np.pad(_LANES, 1, constant_values=AREA)
        up, down, left, right = (
            _shuffle(builder, lanes[y : y + SIDE, x : x + SIDE], *arguments)
            for y, x in ((0, 1), (2, 1), (1, 0), (1, 2))
        )
        return builder.fadd(builder.fadd(up, down), builder.fadd(left, right))

    return _block(_block), generate


def _pointer(call: tuple[Any, ...], vector: ir.Type, down: int = 0) -> Any:
    """To an element of the array in a call's first argument, `down` rows below the indices in its second."""
    context, builder, signature, (array, indices, *_) = call
    array_type, index_types = signature.args[:2]
    if (array_type.dtype, array_type.layout) != (types.float32, "C"):
        raise TypeError(f"blocks lie in C-contiguous float32 arrays, not in {array_type}")
    values = cgutils.unpack_tuple(builder, indices) if isinstance(index_types, types.BaseTuple) else [indices]
    values = [
        value if value.type == cgutils.intp_t else builder.sext(value, cgutils.intp_t) for value in values
    ]
    values = [builder.add(values[0], cgutils.intp_t(down)), *values[1:]]
    values += [cgutils.intp_t(0)] * (array_type.ndim - len(values))
    view = context.make_array(array_type)(context, builder, array)
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, array_type, view, values), vector.as_pointer()
    )


@intrinsic
def get(typing: Any, stack: Any, index: Any) -> Any:
    """`stack[index]`, or in any other array the 64 values from that index on."""
    return _block(stack, index), lambda *call: call[1].load(_pointer(call, _VECTOR), align=4)


@intrinsic
def put(typing: Any, stack: Any, index: Any, block: Any) -> Any:
    """`stack[index] = block`"""

    def generate(*call: Any) -> None:
        _, builder, _, arguments = call
        builder.store(arguments[2], _pointer(call, _VECTOR), align=4)

    return types.void(stack, index, _block), generate


@intrinsic
def cut(typing: Any, volume: Any, corner: Any) -> Any:
    """`volume[y : y + 8, k, x : x + 8]`, for the corner `(y, k, x)`."""

    def generate(*call: Any) -> Any:
        return _joined(call[1], [call[1].load(_pointer(call, _ROW, row), align=4) for row in range(SIDE)])

    return _block(volume, corner), generate


@intrinsic
def paste(typing: Any, volume: Any, corner: Any, block: Any) -> Any:
    """The reverse of `cut`."""

    def generate(*call: Any) -> None:
        _, builder, _, arguments = call
        for row in range(SIDE):
            builder.store(_shuffle(builder, _LANES[row], arguments[2]), _pointer(call, _ROW, row), align=4)

    return types.void(volume, corner, _block), generate


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Takes three rounds of the shuffles that x86 and ARM each have one instruction for."""
    for distance, low, high in (
        (1, (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)),
        (2, (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)),
        (4, (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)),
    ):
        rows = [
            _shuffle(builder, high if at & distance else low, rows[at & ~distance], rows[at | distance])
            for at in range(SIDE)
        ]
    return [rows[at] for at in (0, 2, 1, 3, 4, 6, 5, 7)]


def _weighted_sum(builder: Any, weights: Iterable[Any], rows: list[Any]) -> Any:
    terms = [builder.fmul(weight, row, flags=_FLAGS) for weight, row in zip(weights, rows, strict=True)]
    return reduce(lambda total, term: builder.fadd(total, term, flags=_FLAGS), terms)


def _constants(values: np.ndarray) -> list[Any]:
    return [ir.Constant(_ROW, [float(np.float32(value))] * SIDE) for value in values]


def _analysed(builder: Any, matrix: np.ndarray, rows: list[Any]) -> list[Any]:
    """Returns `matrix @ rows` for a DCT, whose rows are symmetric and antisymmetric in turn."""
    if len(rows) == 1:
        return [_weighted_sum(builder, _constants(matrix[0]), rows)]
    half, result = len(rows) // 2, list(rows)
    pairs = [(rows[at], rows[-1 - at]) for at in range(half)]
    differences = [builder.fsub(*pair) for pair in pairs]
    result[::2] = _analysed(builder, matrix[::2, :half], [builder.fadd(*pair) for pair in pairs])
    result[1::2] = [_weighted_sum(builder, _constants(row), differences) for row in matrix[1::2, :half]]
    return result


def _synthesised(builder: Any, matrix: np.ndarray, rows: list[Any]) -> list[Any]:
    """Returns `matrix.T @ rows` for the same."""
    if len(rows) == 1:
        return [_weighted_sum(builder, _constants(matrix[0]), rows)]
    half = len(rows) // 2
    even = _synthesised(builder, matrix[::2, :half], rows[::2])
    odd = [_weighted_sum(builder, _constants(column), rows[1::2]) for column in matrix[1::2, :half].T]
    pairs = list(zip(even, odd, strict=True))
    return [builder.fadd(*pair) for pair in pairs] + [builder.fsub(*pair) for pair in reversed(pairs)]


def _on_both_axes(transform: Callable[[Any, np.ndarray, list[Any]], list[Any]]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = transform(builder, _DCT, _rows(builder, *arguments))
        return _joined(builder, transform(builder, _DCT, _transposed(builder, rows)))

    return _block(_block), generate


@intrinsic
def block_dct(typing: Any, block: Any) -> Any:
    """Returns the orthonormal 2-D DCT, transposed, which spares a second transposition."""
    return _on_both_axes(_analysed)


@intrinsic
def inverse_block_dct(typing: Any, block: Any) -> Any:
    return _on_both_axes(_synthesised)


@intrinsic
def transpose(typing: Any, block: Any) -> Any:
    return _block(_block), lambda _, builder, __, x: _joined(
        builder, _transposed(builder, _rows(builder, *x))
    )


@intrinsic
def product(typing: Any, stack: Any, index: Any, block: Any) -> Any:
    """Returns `stack[index] @ block`."""

    def generate(*call: Any) -> Any:
        _, builder, _, arguments = call
        start, rows = _pointer(call, ir.FloatType()), _rows(builder, arguments[2])

        def repeated(lane: int) -> Any:
            value = builder.load(builder.gep(start, [_INDEX(int(lane))]))
            return _shuffle(
                builder, [0] * SIDE, builder.insert_element(ir.Constant(_ROW, None), value, _INDEX(0))
            )

        return _joined(builder, [_weighted_sum(builder, map(repeated, lanes), rows) for lanes in _LANES])

    return _block(stack, index, _block), generate
