"""An 8x8 block of float32 as one value in numba kernels, held in vector registers.

Blocks take `+ - * /` with each other and with numbers, and `@` as matrices. LLVM splits them to fit any
CPU. Left to vectorise plain loops of eight, it makes code that is several times slower.

A volume is a C-contiguous float32 array `(H, K, W)`, and a stack is one of `(K, 8, 8)`.
No bounds are checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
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


def _matrix_product(builder: Any, left: Any, right: Any) -> Any:
    rows, columns = np.indices(_LANES.shape)
    result = None
    for inner in range(SIDE):
        factors = (
            _shuffle(builder, _LANES[rows, inner], left),
            _shuffle(builder, _LANES[inner, columns], right),
        )
        term = builder.fmul(*factors, flags=_FLAGS)
        result = builder.fadd(result, term, flags=_FLAGS) if result else term
    return result


_define_operator((operator.add, operator.iadd), lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
_define_operator((operator.sub, operator.isub), lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
_define_operator((operator.mul, operator.imul), lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
_define_operator((operator.truediv,), lambda builder, a, b: builder.fdiv(a, b))
_define_operator((operator.matmul,), _matrix_product)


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


def _pointer(call: tuple[Any, ...], vector: ir.VectorType, down: int = 0) -> Any:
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
        builder = call[1]
        parts = [builder.load(_pointer(call, _ROW, row), align=4) for row in range(SIDE)]
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [_shuffle(builder, lanes, *parts[at : at + 2]) for at in range(0, len(parts), 2)]
        return parts[0]

    return _block(volume, corner), generate


@intrinsic
def paste(typing: Any, volume: Any, corner: Any, block: Any) -> Any:
    """The reverse of `cut`."""

    def generate(*call: Any) -> None:
        _, builder, _, arguments = call
        for row in range(SIDE):
            builder.store(_shuffle(builder, _LANES[row], arguments[2]), _pointer(call, _ROW, row), align=4)

    return types.void(volume, corner, _block), generate
