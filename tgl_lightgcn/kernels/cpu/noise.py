"""Random numbers as hashes: SimGCL's noise and edge dropout. :class:`Backend` defines both."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import uint32
from numba.extending import intrinsic

from ..csr import HASH_ROUNDS, HASH_STEP
from .simd import INT, fma, in_every_lane, sign, zeros
from .sparse import dot, spans, value_of
from .table_rows import load, store
from .threads import Threaded


@Threaded
def perturb(
    start: int, stop: int, x: Any, lanes: Any, rows: Any, eps: float, seed: int, out: Any
) -> None:
    zero = zeros(lanes)
    r = np.empty((1, x.shape[1]), np.float32)
    columns = np.arange(x.shape[1], dtype=np.float32).reshape(r.shape)
    tiles = spans(x, lanes)
    for n in range(start, stop):
        key = _hashed(rows[n] * HASH_STEP + seed)
        for span in tiles:
            store(r, 0, span, _uniform(key, load(columns, 0, span, zero)))
        scale = np.float32(eps) / np.sqrt(dot(r, 0, r, 0))
        for span in tiles:
            value = load(x, n, span, zero)
            store(out, n, span, fma(scale, sign(value) * load(r, 0, span, zero), value))


@Threaded
def drop_entries(
    start: int, stop: int, a: Any, words: Any, limit: Any, scale: Any, out: Any
) -> None:
    rowptr, col, _, _ = a
    for row in range(start, stop):
        word = words[row]
        for edge in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
            kept = np.uint32(word * words[col[edge]]) >= limit
            out[edge] = value_of(a, np.uint64(row), edge) * (scale * np.float32(kept))


@Threaded
def node_words(start: int, stop: int, seed: int, words: Any) -> None:
    for node in range(start, stop):
        words[node] = _hashed(node * HASH_STEP + seed) | 1


@intrinsic
def _hashed(_: Any, key: Any) -> Any:
    return uint32(key), lambda _, builder, __, args: _hash(builder, builder.trunc(args[0], INT))


@intrinsic
def _uniform(_: Any, key: Any, columns: Any) -> Any:
    """For each of a vector of ``columns``, a hash of it and ``key``, from 0 to 2^23."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(INT, columns.llvm.count)
        steps = builder.mul(builder.fptosi(args[1], words), words(HASH_STEP))
        bits = _hash(builder, builder.add(in_every_lane(builder, args[0], words), steps))
        floats = builder.sitofp(builder.lshr(bits, words(9)), columns.llvm)
        return builder.fadd(floats, columns.llvm(0.5))

    return columns(key, columns), generate


def _hash(builder: Any, bits: Any) -> Any:
    for shift, factor in HASH_ROUNDS:
        mixed = builder.xor(bits, builder.lshr(bits, bits.type(shift)))
        bits = builder.mul(mixed, bits.type(factor))
    return bits
