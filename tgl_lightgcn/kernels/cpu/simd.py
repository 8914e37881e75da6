"""A vector of float32 for Numba, which LLVM keeps in AVX-512, AVX2 or NEON registers.

A vector is two halves of equal length, read from two places in one row. The halves may overlap,
so 32 + 32 lanes cover any 33 to 64 columns with no mask and no loop for the remainder. Lanes that
overlap compute the same value, so storing both is harmless.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """The Numba type of ``2 * half`` lanes."""

    def __init__(self, half: int) -> None:
        self.half = half
        self.llvm = ir.VectorType(_FLOAT, 2 * half)
        super().__init__(name=f"Vector({half})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, mask)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    """``value`` as a vector: itself, or a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    one = builder.insert_element(ir.Constant(vector.llvm, None), scalar, _INT(0))
    return _shuffle(builder, one, one, [0] * vector.llvm.count)


def _call(builder: Any, name: str, *args: Any) -> Any:
    llvm = args[0].type
    signature = ir.FunctionType(llvm, [llvm] * len(args))
    full_name = f"llvm.{name}.v{llvm.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _halves(context: Any, builder: Any, signature: Any, args: Any, half: int) -> list[Any]:
    """Pointers to the two halves that ``(table, row, span)`` name."""
    table = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    start = builder.gep(table.data, [builder.mul(row, builder.extract_value(table.shape, 1))])
    pointer = ir.VectorType(_FLOAT, half).as_pointer()
    columns = cgutils.unpack_tuple(builder, args[2])
    return [builder.bitcast(builder.gep(start, [column]), pointer) for column in columns]


@intrinsic
def zeros(_: Any, lanes: Any) -> Any:
    """Zeros, with one lane in each half for each element of the tuple ``lanes``.

    A tuple's length is part of its type, so each length gets machine code of its own.
    """
    vector = Vector(len(lanes))
    return vector(lanes), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_: Any, table: Any, row: Any, span: Any, like: Any) -> Any:
    """The halves of ``table[row]`` that start at the two columns in ``span``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _halves(context, builder, signature, args, like.half)
        first, second = (builder.load(pointer, align=4) for pointer in pointers)
        return _shuffle(builder, first, second, range(2 * like.half))

    return like(table, row, span, like), generate


@intrinsic
def store(_: Any, table: Any, row: Any, span: Any, vector: Any) -> Any:
    """The inverse of :func:`load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for n, pointer in enumerate(_halves(context, builder, signature, args, vector.half)):
            lanes = range(n * vector.half, (n + 1) * vector.half)
            builder.store(_shuffle(builder, args[3], args[3], lanes), pointer, align=4)

    return types.void(table, row, span, vector), generate


@intrinsic
def prefetch(_: Any, table: Any, row: Any, span: Any, like: Any) -> Any:
    """Ask for the cache lines that :func:`load` would read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for pointer in _halves(context, builder, signature, args, like.half):
            start = builder.bitcast(pointer, cgutils.voidptr_t)
            for offset in range(0, 4 * like.half, 64):
                builder.call(hint, [builder.gep(start, [_INT(offset)]), _INT(0), _INT(2), _INT(1)])

    return types.void(table, row, span, like), generate


@intrinsic
def fma(_: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """``factor * vector + addend`` for a scalar ``factor``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        spread = _spread(context, builder, args[0], factor, vector)
        return _call(builder, "fmuladd", spread, args[1], args[2])

    return vector(factor, vector, addend), generate


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane."""
    return vector(vector), lambda context, builder, signature, args: _call(builder, "sqrt", *args)


@intrinsic
def any_above(_: Any, vector: Any, limit: Any) -> Any:
    """Whether some lane is greater than the scalar ``limit``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(
            ">", args[0], _spread(context, builder, args[1], limit, vector)
        )
        bits = builder.bitcast(above, ir.IntType(vector.llvm.count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector, limit), generate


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
