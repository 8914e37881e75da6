"""The sparse kernels' loops. :class:`Backend` says what each computes."""

from typing import Any

import numpy as np

from ..csr import BETA1, BETA2, EPSILON, HASH_FIRST, HASH_SECOND, HASH_STEP
from .jit import compiled, inlined, summing
from .simd import fma, sign, sqrt, zeros
from .tables import load, load_unordered, ordered, prefetch, store
from .threads import Threaded

_AHEAD = 32  # edges between asking for a row and reading it


@inlined
def tiles(x: Any, lanes: Any) -> int:
    """How many vectors cover a row of ``x``."""
    return -(-x.shape[1] // (2 * len(lanes)))


@inlined
def span_of(tile: int, x: Any, lanes: Any) -> tuple[int, int]:
    """Where the two halves of a tile start, with a row of ``x`` cut into even tiles."""
    width, count = x.shape[1], tiles(x, lanes)
    return tile * width // count, (tile + 1) * width // count - len(lanes)


@inlined
def _row_sum(rowptr: Any, col: Any, value: Any, row: int, x: Any, span: Any, zero: Any) -> Any:
    """One tile of one row of ``a @ x``, summed in registers."""
    total = zero
    last = np.uint64(len(col) - 1)
    for edge in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
        prefetch(x, col[min(edge + np.uint64(_AHEAD), last)], span, zero)
        total = fma(value[edge], load_unordered(x, col[edge], span, zero), total)
    return ordered(total, x)


@Threaded
def product(start: int, stop: int, lanes: Any, args: Any) -> None:
    rowptr, col, value, x, scale, addend, add_scale, out = args
    zero = zeros(lanes)
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for row in range(start, stop):
            total = _row_sum(rowptr, col, value, row, x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, row, span, zero), total)
            store(out, row, span, total)


@Threaded
def gather(start: int, stop: int, lanes: Any, args: Any) -> None:
    rowptr, col, value, x, scale, addend, add_scale, rows, out = args
    zero = zeros(lanes)
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for n in range(start, stop):
            total = _row_sum(rowptr, col, value, rows[n], x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, rows[n], span, zero), total)
            store(out, n, span, total)


@Threaded
def scatter(start: int, stop: int, lanes: Any, args: Any) -> None:
    """The product of the entries whose column has a ``slot`` in ``x``: no row is written twice."""
    rowptr, col, value, slot, x, scale, out = args
    room, zero, count = rowptr[stop] - rowptr[start] + 1, zeros(lanes), np.uint64(0)
    ends = np.zeros(stop - start + 1, np.int64)
    slots, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    for row in range(start, stop):
        for edge in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
            place = slot[col[edge]]
            slots[count], values[count] = place, value[edge]  # kept only if it has one: no branch
            count += np.uint64(place >= 0)
        ends[row - start + 1] = count
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for row in range(start, stop):
            store(out, row, span, _row_sum(ends, slots, values, row - start, x, span, zero) * scale)


@Threaded
def add_rows(start: int, stop: int, lanes: Any, args: Any) -> None:
    rows, x, scale, table = args
    zero = zeros(lanes)
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for n, row in enumerate(rows):
            if start <= row < stop:
                total = fma(scale, load(x, n, span, zero), load(table, row, span, zero))
                store(table, row, span, total)


@Threaded
def adam_step(start: int, stop: int, lanes: Any, args: Any) -> None:
    """The gradient of a row goes from registers into Adam, and is never stored."""
    rowptr, col, value, x, slot, addend, table, exp_avg, exp_avg_sq, rounded, rate, debias = args
    zero = zeros(lanes)
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for row in range(start, stop):
            gradient = _row_sum(rowptr, col, value, row, x, span, zero)
            if slot[row] >= 0:
                gradient = gradient + load(addend, slot[row], span, zero)
            first = fma(BETA1, load(exp_avg, row, span, zero), gradient * (1 - BETA1))
            second = fma(
                BETA2, load(exp_avg_sq, row, span, zero), gradient * gradient * (1 - BETA2)
            )
            change = first / (sqrt(second) * debias + EPSILON)
            updated = fma(-rate, change, load(table, row, span, zero))
            store(table, row, span, updated)
            if len(rounded):
                store(rounded, row, span, updated)
            store(exp_avg, row, span, first)
            store(exp_avg_sq, row, span, second)


@inlined
def _hash(bits: Any) -> Any:
    bits = np.uint32(bits)
    bits = np.uint32(np.uint32(bits ^ (bits >> 16)) * np.uint32(HASH_FIRST))
    bits = np.uint32(np.uint32(bits ^ (bits >> 13)) * np.uint32(HASH_SECOND))
    return np.uint32(bits ^ (bits >> 16))


@summing
def _draw(r: Any, key: Any) -> Any:
    """Fill the one row of ``r`` with uniform numbers, and return its length."""
    squares = np.float32(0)
    for column in range(r.shape[1]):
        number = np.float32(np.int32(_hash(key + column * HASH_STEP) >> 9)) + np.float32(0.5)
        r[0, column] = number
        squares += number * number
    return np.sqrt(squares)


@summing
def _dot(x: Any, i: Any, y: Any, j: Any) -> Any:
    total = np.float32(0)
    for column in range(x.shape[1]):
        total += x[i, column] * y[j, column]
    return total


@Threaded
def perturb(start: int, stop: int, lanes: Any, args: Any) -> None:
    """An empty ``rows`` numbers them by their place."""
    x, rows, eps, seed, out = args
    zero, r = zeros(lanes), np.empty((1, x.shape[1]), np.float32)
    for n in range(start, stop):
        key = _hash((rows[n] if len(rows) else n) * HASH_STEP + seed)
        length = _draw(r, key)
        for tile in range(tiles(x, lanes)):
            span = span_of(tile, x, lanes)
            value = load(x, n, span, zero)
            store(out, n, span, fma(eps / length, sign(value) * load(r, 0, span, zero), value))


@Threaded
def pair_dots(start: int, stop: int, lanes: Any, args: Any) -> None:
    x, y, i, j, out = args
    for pair in range(start, stop):
        out[pair] = _dot(x, i[pair], y, j[pair])


@compiled
def compress(
    row: Any,
    col: Any,
    weight: Any,
    left: Any,
    right: Any,
    rowptr: Any,
    out_col: Any,
    out_value: Any,
) -> None:
    """A stable counting sort by row. An empty ``weight`` stands for ones."""
    for edge in range(len(row)):
        rowptr[row[edge]] += 1
    for n in range(1, len(rowptr)):
        rowptr[n] += rowptr[n - 1]
    for edge in range(len(row) - 1, -1, -1):
        rowptr[row[edge]] -= 1
        place = rowptr[row[edge]]
        out_col[place] = col[edge]
        scale = left[row[edge]] * right[col[edge]]
        out_value[place] = scale * weight[edge] if len(weight) else scale


@compiled
def slots(rows: Any, slot: Any) -> bool:
    """Note in ``slot``, which is all -1, a place of each row, and return whether any repeats."""
    repeats = False
    for n, row in enumerate(rows):
        repeats |= slot[row] >= 0
        slot[row] = n
    return repeats


@compiled
def distinct(rows: Any, slot: Any, kept: Any, place: Any) -> int:
    """Fill ``kept`` with the sorted distinct rows, and return how many there are."""
    for row in rows:
        slot[row] = 1
    count = 0
    for row in range(len(slot)):
        present = slot[row]
        kept[count] = row  # written always and kept only if present: no branch to mispredict
        slot[row] = count
        count += present
    for n in range(len(rows)):
        place[n] = slot[rows[n]]
    return count
