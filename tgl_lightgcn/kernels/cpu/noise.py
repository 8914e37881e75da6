"""Random numbers as hashes: SimGCL's noise and edge dropout. :class:`Backend` defines both."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import uint32
from numba.core import cgutils
from numba.extending import intrinsic

from ..csr import HASH_ROUNDS, HASH_STEP
from .jit import compiled
from .simd import INT, fma, shuffle, sign, zeros
from .sparse import dot, span_of, tiles, value_of
from .table_rows import load, store
from .threads import Threaded


@Threaded
def perturb(start: int, stop: int, lanes: Any, args: Any) -> None:
    """An empty ``rows`` numbers them by their place."""
    x, rows, eps, seed, out = args
    zero = zeros(lanes)
    r = np.empty((1, x.shape[1]), np.float32)
    for n in range(start, stop):
        key = (rows[n] if len(rows) else n) * HASH_STEP + seed
        for tile in range(tiles(x, lanes)):
            span = span_of(tile, x, lanes)
            store(r, 0, span, _uniform(key, span, zero))
        scale = np.float32(eps) / np.sqrt(dot(r, 0, r, 0))
        for tile in range(tiles(x, lanes)):
            span = span_of(tile, x, lanes)
            value = load(x, n, span, zero)
            store(out, n, span, fma(scale, sign(value) * load(r, 0, span, zero), value))


@Threaded
def drop_entries(start: int, stop: int, lanes: Any, args: Any) -> None:
    a, words, limit, scale, out = args
    rowptr, col, _, _ = a
    for row in range(start, stop):
        word = words[row]
        for edge in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
            kept = np.uint32(word * words[col[edge]]) >= limit
            out[edge] = value_of(a, np.uint64(row), edge) * (scale * np.float32(kept))


@compiled
def node_words(seed: int, words: Any) -> None:
    for node in range(len(words)):
        words[node] = _hashed(node * HASH_STEP + seed) | 1


@intrinsic
def _hashed(_: Any, key: Any) -> Any:
    return uint32(key), lambda _, builder, __, args: _hash(builder, builder.trunc(args[0], INT))


@intrinsic
def _uniform(_: Any, key: Any, span: Any, like: Any) -> Any:
    """For each column of ``span``, a number from 0 to 2^23 that is a hash of it and ``key``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(INT, 2 * like.half)
        hashed = _hash(builder, builder.trunc(args[0], INT))
        starts = ir.Constant(ir.VectorType(INT, 2), None)
        for n, column in enumerate(cgutils.unpack_tuple(builder, args[1])):
            start = builder.add(hashed, builder.mul(builder.trunc(column, INT), INT(HASH_STEP)))
            starts = builder.insert_element(starts, start, INT(n))
        starts = shuffle(builder, starts, starts, [0] * like.half + [1] * like.half)
        steps = words([lane * HASH_STEP % 2**32 for lane in range(like.half)] * 2)
        bits = builder.lshr(_hash(builder, builder.add(starts, steps)), words(9))
        return builder.fadd(builder.sitofp(bits, like.llvm), like.llvm(0.5))

    return like(key, span, like), generate


def _hash(builder: Any, bits: Any) -> Any:
    for shift, factor in HASH_ROUNDS:
        mixed = builder.xor(bits, builder.lshr(bits, bits.type(shift)))
        bits = builder.mul(mixed, bits.type(factor))
    return bits
