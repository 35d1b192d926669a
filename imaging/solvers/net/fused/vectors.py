"""Four or eight floats in registers, for numba: SSE or AVX on x86, and NEON on ARM.

The compiler vectorises only long, plain loops. These kernels work on short rows, and keep many sums at once.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from subframes.imaging.jit import subroutine

_INDEX = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"float32x{width}")
        self.width = width

    @property
    def floats(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType(), self.width)


_FOUR, _EIGHT = _Vector(4), _Vector(8)


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.floats)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: _Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), vector.floats.as_pointer())


def _holds_floats(array: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C"


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: _Vector) -> Any:
    if given == vector:
        return value
    value = context.cast(builder, value, given, types.float32)
    first = builder.insert_element(vector.floats(None), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, vector.width)(None))


def _loading(vector: _Vector) -> Any:
    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        """Reads a contiguous float32 array at a flat offset, which is not checked."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _address(context, builder, signature, arguments, vector)
            return builder.load(address, align=4, typ=vector.floats)

        return (vector(array, offset), emit) if _holds_floats(array) else None

    return load


def _splatting(vector: _Vector) -> Any:
    @intrinsic
    def splat(_: Any, value: Any) -> Any:
        """Puts one number in every lane."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _as_vector(context, builder, arguments[0], value, vector)

        return vector(value), emit

    return splat


load, load8, splat, splat8 = _loading(_FOUR), _loading(_EIGHT), _splatting(_FOUR), _splatting(_EIGHT)


@intrinsic
def value_at(_: Any, array: Any, offset: Any) -> Any:
    """Reads one number as `load` reads several."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, _FOUR)
        return builder.load(builder.bitcast(address, ir.FloatType().as_pointer()), typ=ir.FloatType())

    return (types.float32(array, offset), emit) if _holds_floats(array) else None


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """The inverse of `load` and `load8`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, vector), align=4)

    return (types.void(array, offset, vector), emit) if _holds_floats(array) else None


@intrinsic
def at_least(_: Any, vector: Any, floor: Any) -> Any:
    """Raises each lane to a number. NaN stays NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        least = _as_vector(context, builder, arguments[1], floor, vector)
        return builder.select(builder.fcmp_ordered(">", least, arguments[0]), least, arguments[0])

    return vector(vector, floor), emit


@intrinsic
def lanes(_: Any, vector: Any) -> Any:
    """The four numbers, as a tuple."""
    result = types.UniTuple(types.float32, 4)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.extract_element(arguments[0], _INDEX(lane)) for lane in range(4)]
        return context.make_tuple(builder, result, values)

    return result(vector), emit


@intrinsic
def pack(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The inverse of `lanes`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _FOUR.floats(None)
        for lane, (value, given) in enumerate(zip(arguments, signature.args, strict=True)):
            value = context.cast(builder, value, given, types.float32)
            vector = builder.insert_element(vector, value, _INDEX(lane))
        return vector

    return _FOUR(a, b, c, d), emit


@subroutine
def total(vector: Any) -> float:
    """The sum of four lanes."""
    a, b, c, d = lanes(vector)
    return (a + b) + (c + d)


def _define(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _Vector) else right

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(arguments, signature.args, strict=True)
            operands = (_as_vector(context, builder, *operand, vector) for operand in given)
            return getattr(builder, instruction)(*operands, flags=("fast",))

        return vector(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba wants both signatures alike.
        return (lambda left, right: apply(left, right)) if {left, right} & {_FOUR, _EIGHT} else None

    for function in operators:
        overload(function, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
