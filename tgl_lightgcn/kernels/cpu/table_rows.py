"""Move vectors of float32 to and from the rows of float32, bfloat16 and float16 tables.

A vector is two halves of equal length, read from two places in one row, which a ``span`` names.
The halves may overlap, so 32 + 32 lanes cover any 33 to 64 columns with no mask and no loop for the
remainder. Lanes that overlap compute the same value, so storing both is harmless. A span that is
one column stands for two halves that follow each other from there.

Numba has no 16-bit floats, so a bfloat16 table arrives as uint16, and a float16 table as int16.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .simd import FLOAT, INT, Vector, shuffle

_BFLOAT16 = types.uint16
_FLOAT16 = types.int16
_SHORT = ir.IntType(16)
_HALF = ir.HalfType()
_HIGH = -(1 << 16)
_LINE = 64  # bytes


def converts_float16() -> bool:
    """Whether Numba's target has instructions for it. LLVM would call a missing library."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


@intrinsic
def zeros_for(_: Any, table: Any, like: Any) -> Any:
    """Zeros with their lanes in the order that ``table`` is quickest to read in.

    Two bfloat16 share a word, so a shift gives the even columns and a mask the odd ones.
    """
    vector = Vector(like.half, like.whole, table.dtype == _BFLOAT16)
    return vector(table, like), lambda *_: vector.llvm(None)


@intrinsic
def in_order(_: Any, vector: Any) -> Any:
    """``vector`` with its lanes in the order of the columns."""
    plain = Vector(vector.half, vector.whole)
    return plain(vector), lambda _, builder, __, args: _unpair(builder, args[0], vector)


@intrinsic
def load(_: Any, table: Any, row: Any, span: Any, like: Any) -> Any:
    """The halves of ``table[row]`` that start at the two columns in ``span``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = table.dtype.bitwidth // 8
        pointers = _halves(context, builder, signature, args)
        first, second = (builder.load(pointer, align=size) for pointer in pointers)
        stored = shuffle(builder, first, second, range(2 * like.half))
        if like.paired and table.dtype == _BFLOAT16:
            words = builder.bitcast(stored, ir.VectorType(INT, like.half))
            even = builder.shl(words, words.type(16))
            odd = builder.and_(words, words.type(_HIGH))
            return builder.bitcast(shuffle(builder, even, odd, range(2 * like.half)), like.llvm)
        floats = _widened(builder, stored, table)
        lanes = range(2 * like.half)
        order = [*lanes[::2], *lanes[1::2]] if like.paired else lanes
        return shuffle(builder, floats, floats, order)

    return like(table, row, span, like), generate


@intrinsic
def store(_: Any, table: Any, row: Any, span: Any, vector: Any) -> Any:
    """The inverse of :func:`load`. It rounds to the nearest, and ties to even, as torch does."""
    halves = range(vector.half), range(vector.half, 2 * vector.half)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if vector.paired and table.dtype == _BFLOAT16:
            bits = _rounded(builder, args[3])
            even, odd = (shuffle(builder, bits, bits, half) for half in halves)
            even = builder.lshr(even, even.type(16))
            odd = builder.and_(odd, odd.type(_HIGH))
            stored = builder.bitcast(builder.or_(even, odd), ir.VectorType(_SHORT, 2 * vector.half))
        else:
            stored = _narrowed(builder, _unpair(builder, args[3], vector), table)
        for half, pointer in zip(halves, _halves(context, builder, signature, args), strict=True):
            part = shuffle(builder, stored, stored, half)
            builder.store(part, pointer, table.dtype.bitwidth // 8)

    return types.void(table, row, span, vector), generate


@intrinsic
def prefetch(_: Any, table: Any, row: Any, span: Any, like: Any) -> Any:
    """Ask for the cache lines that :func:`load` would read."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _halves(context, builder, signature, args)
        size = like.half * table.dtype.bitwidth // 8
        if like.whole:
            pointers = pointers[:1]
            size = 2 * size
        for pointer in pointers:
            start = builder.bitcast(pointer, cgutils.voidptr_t)
            for offset in range(0, size, _LINE):
                _prefetch(builder, builder.gep(start, [INT(offset)]))

    return types.void(table, row, span, like), generate


@intrinsic
def prefetch_value(_: Any, vector: Any, index: Any) -> Any:
    """Ask for the cache line of ``vector[index]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(vector)(context, builder, args[0]).data
        at = builder.gep(data, [context.cast(builder, args[1], index, types.intp)])
        _prefetch(builder, builder.bitcast(at, cgutils.voidptr_t))

    return types.void(vector, index), generate


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    # Zen 5 is faster with rows fetched into the first level of cache (3) than the second (2).
    processor = cpu_target.target_context.codegen().magic_tuple()[1]
    locality = 3 if processor == "znver5" else 2
    builder.call(hint, [address, INT(0), INT(locality), INT(1)])  # 0 is to read, and 1 is data


def _halves(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Pointers to the two halves that ``(table, row, span, vector)`` name."""
    vector: Vector = signature.args[3]
    table = context.make_array(signature.args[0])(context, builder, args[0])
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    if vector.whole:
        width, *columns = map(cgutils.intp_t, (2 * vector.half, 0, vector.half))
    else:
        width = builder.extract_value(table.shape, 1)
        if isinstance(signature.args[2], types.BaseTuple):
            columns = cgutils.unpack_tuple(builder, args[2])
        else:
            columns = [args[2], builder.add(args[2], cgutils.intp_t(vector.half))]
    start = builder.gep(table.data, [builder.mul(row, width)])
    element = context.get_data_type(signature.args[0].dtype)
    pointer = ir.VectorType(element, vector.half).as_pointer()
    return [builder.bitcast(builder.gep(start, [column]), pointer) for column in columns]


def _unpair(builder: Any, lanes: Any, vector: Vector) -> Any:
    order = [n // 2 + n % 2 * vector.half for n in range(2 * vector.half)]
    return shuffle(builder, lanes, lanes, order) if vector.paired else lanes


def _widened(builder: Any, stored: Any, table: Any) -> Any:
    floats, words, halves = (ir.VectorType(kind, stored.type.count) for kind in (FLOAT, INT, _HALF))
    if table.dtype == _BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(stored, words), words(16)), floats)
    if table.dtype == _FLOAT16:
        return builder.fpext(builder.bitcast(stored, halves), floats)
    return stored


def _narrowed(builder: Any, floats: Any, table: Any) -> Any:
    shorts, words, halves = (ir.VectorType(x, floats.type.count) for x in (_SHORT, INT, _HALF))
    if table.dtype == _BFLOAT16:
        return builder.trunc(builder.lshr(_rounded(builder, floats), words(16)), shorts)
    if table.dtype == _FLOAT16:
        return builder.bitcast(builder.fptrunc(floats, halves), shorts)
    return floats


def _rounded(builder: Any, floats: Any) -> Any:
    """Words whose high halves are the nearest bfloat16."""
    words = ir.VectorType(INT, floats.type.count)
    bits = builder.bitcast(floats, words)
    odd = builder.and_(builder.lshr(bits, words(16)), words(1))
    nan = builder.fcmp_unordered("uno", floats, floats)  # rounding could carry a NaN over to 0
    return builder.or_(builder.add(builder.add(bits, words(0x7FFF)), odd), builder.sext(nan, words))
