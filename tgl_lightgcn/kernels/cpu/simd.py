"""A vector of float32 for Numba, which LLVM keeps in AVX-512, AVX2 or NEON registers."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FLOAT = ir.FloatType()
INT = ir.IntType(32)
_LEAST_EXPONENT = -80.0  # what is smaller counts as 0, so that no product of it is subnormal
_POWER_OF_TWO = [math.log(2) ** n / math.factorial(n) for n in range(7)]  # its Taylor series


class Vector(types.Type):
    """The Numba type of ``2 * half`` lanes.

    If ``whole``, they are exactly a row of each table. If ``paired``, they hold the even columns
    and then the odd ones.
    """

    def __init__(self, half: int, whole: bool, paired: bool = False) -> None:
        self.half = half
        self.whole = whole
        self.paired = paired
        self.llvm = ir.VectorType(FLOAT, 2 * half)
        super().__init__(name=f"Vector({half}, {whole}, {paired})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def lanes_for(table: Any) -> tuple[int, ...]:
    """What :func:`zeros` takes for the shortest vector that covers a row, or 64 columns of it.

    A tuple's length and the type of its elements are part of its type, so each gets machine code
    of its own. The length is the lanes in a half. Bools say that the vector is the whole row, whose
    size is then a constant.
    """
    width = table.shape[1]
    half = min(32, 1 << max(0, (width - 1).bit_length() - 1))
    return (True if width == 2 * half else 0,) * half


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """Zeros in the vector that ``lanes`` describes. See :func:`lanes_for`."""
    vector = Vector(len(lanes), lanes.dtype == types.boolean)
    return vector(lanes), lambda *_: vector.llvm(None)


@intrinsic
def fma(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """``factor * vector + addend`` for a scalar or a vector ``factor``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spread = _spread(context, builder, args[0], factor, vector)
        return _call(builder, "fmuladd", spread, args[1], args[2])

    return vector(factor, vector, addend), generate


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane."""
    return vector(vector), lambda context, builder, signature, args: _call(builder, "sqrt", *args)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """Two to the power of each lane, which is below 128, to a few units in the last place."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,) = args
        floats = vector.llvm
        words = ir.VectorType(INT, vector.llvm.count)
        # Adding this leaves the nearest whole number, and an exponent's bias, in the low bits.
        rounder = floats(1.5 * 2**23 + 127)
        shifted = builder.fadd(x, rounder)
        fraction = builder.fsub(x, builder.fsub(shifted, rounder))
        total = floats(_POWER_OF_TWO[-1])
        for coefficient in _POWER_OF_TWO[-2::-1]:
            total = _call(builder, "fmuladd", total, fraction, floats(coefficient))
        power = builder.bitcast(builder.shl(builder.bitcast(shifted, words), words(23)), floats)
        tiny = builder.fcmp_ordered("<", x, floats(_LEAST_EXPONENT))
        return builder.select(tiny, floats(0.0), builder.fmul(total, power))

    return vector(vector), generate


@intrinsic
def sign(_: Any, vector: Any) -> Any:
    """1, 0 or -1 for each lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = vector.llvm(0.0)
        unit = _call(builder, "copysign", vector.llvm(1.0), args[0])
        return builder.select(builder.fcmp_ordered("==", args[0], zero), zero, unit)

    return vector(vector), generate


@intrinsic
def maximum(_: Any, first: Any, second: Any) -> Any:
    """The greater of each two lanes."""
    return first(first, second), lambda context, builder, signature, args: _greater(builder, *args)


@intrinsic
def max_lane(_: Any, vector: Any) -> Any:
    """The greatest lane."""
    return types.float32(vector), lambda _, builder, __, args: _fold(builder, args[0], _greater)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    add = ir.IRBuilder.fadd
    return types.float32(vector), lambda _, builder, __, args: _fold(builder, args[0], add)


@intrinsic
def any_reaches(_: Any, vector: Any, limit: Any) -> Any:
    """Whether some lane is at least the scalar ``limit``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _spread(context, builder, args[1], limit, vector)
        reaching = builder.fcmp_ordered(">=", args[0], limits)
        bits = builder.bitcast(reaching, ir.IntType(vector.llvm.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector, limit), generate


@intrinsic
def opaque(_: Any, number: Any) -> Any:
    """``number``, hidden from LLVM. A loop that counts through this is not unrolled."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.asm(kind, "", "=r,0", args, side_effect=False)

    return number(number), generate


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """The given lanes of two LLVM vectors, counted through both."""
    mask = ir.VectorType(INT, len(lanes))(list(lanes))
    return builder.shuffle_vector(first, second, mask)


def in_every_lane(builder: Any, scalar: Any, llvm: Any) -> Any:
    """An LLVM vector of the type ``llvm`` that repeats ``scalar``."""
    one = builder.insert_element(llvm(None), scalar, INT(0))
    return shuffle(builder, one, one, [0] * llvm.count)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """``value`` as a vector: itself, or a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    return in_every_lane(builder, context.cast(builder, value, kind, types.float32), vector.llvm)


def _call(builder: Any, name: str, *args: Any) -> Any:
    llvm = args[0].type
    signature = ir.FunctionType(llvm, [llvm] * len(args))
    full_name = f"llvm.{name}.v{llvm.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _greater(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", first, second), first, second)


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        halves = (shuffle(builder, vector, vector, range(at, at + half)) for at in (0, half))
        vector = combine(builder, *halves)
    return builder.extract_element(vector, INT(0))


def _define(operation: Any, instruction: str) -> None:
    """Give vectors an arithmetic operator, with a vector or a scalar on its right."""

    @type_callable(operation)
    def infer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Float)
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        right = _spread(context, builder, args[1], signature.args[1], signature.args[0])
        return getattr(builder, instruction)(args[0], right)


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
