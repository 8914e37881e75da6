"""The sparse kernels' loops. :class:`Backend` says what each computes."""

from typing import Any

import numpy as np

from ..csr import BETA1, BETA2, EPSILON
from .jit import compiled, inlined, summing
from .simd import fma, opaque, sqrt, zeros
from .tables import in_order, load, prefetch, store, zeros_for
from .threads import Threaded

_AHEAD = 32  # edges between asking for a row and reading it
_ONE = np.uint64(1)  # adding a plain 1 would make an unsigned index signed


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
    edge, end = np.uint64(rowptr[np.uint64(row)]), np.uint64(rowptr[np.uint64(row + 1)])
    total, ahead = zero, np.uint64(_AHEAD if np.int64(end) + _AHEAD <= len(col) else 0)
    while edge < end:
        prefetch(x, col[edge + ahead], span, zero)
        total = fma(value[edge], load(x, col[edge], span, zero), total)
        edge = opaque(edge + _ONE)  # rows are short: unrolling adds branches that are mispredicted
    return total


@Threaded
def product(start: int, stop: int, lanes: Any, args: Any) -> None:
    rowptr, col, value, x, scale, addend, add_scale, out = args
    zero = zeros_for(x, zeros(lanes))
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for row in range(start, stop):
            total = _row_sum(rowptr, col, value, row, x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, row, span, zero), total)
            store(out, row, span, total)


@Threaded
def gather(start: int, stop: int, lanes: Any, args: Any) -> None:
    """The rows' entries are first copied together, so that prefetching runs on from row to row."""
    rowptr, col, value, x, scale, addend, add_scale, rows, out = args
    zero, ends = zeros_for(x, zeros(lanes)), np.empty(stop - start + 1, np.int64)
    ends[0] = 0
    for n in range(stop - start):
        ends[n + 1] = ends[n] + rowptr[rows[start + n] + 1] - rowptr[rows[start + n]]
    cols, values = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.float32)
    for n in range(stop - start):
        source, target = np.uint64(rowptr[rows[start + n]]), np.uint64(ends[n])
        for entry in range(np.uint64(ends[n + 1] - ends[n])):
            cols[target + entry], values[target + entry] = (
                col[source + entry],
                value[source + entry],
            )
    for tile in range(tiles(x, lanes)):
        span = span_of(tile, x, lanes)
        for n in range(start, stop):
            prefetch(addend, rows[n], span, zero)
            total = _row_sum(ends, cols, values, n - start, x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, rows[n], span, zero), total)
            store(out, n, span, total)


@Threaded
def scatter(start: int, stop: int, lanes: Any, args: Any) -> None:
    """The product of the entries whose column has a ``slot`` in ``x``: no row is written twice."""
    rowptr, col, value, slot, x, scale, out = args
    first, last, zero = np.uint64(rowptr[start]), np.uint64(rowptr[stop]), zeros(lanes)
    kept, count = np.empty(last - first + _ONE, np.uint64), np.uint64(0)
    for edge in range(first, last):
        kept[count] = edge  # written always and kept only if it has a slot: no branch
        count += np.uint64(slot[col[edge]] >= 0)
    kept[count] = last
    places, values = np.empty(count, np.uint32), np.empty(count, np.float32)
    for entry in range(count):
        places[entry], values[entry] = slot[col[kept[entry]]], value[kept[entry]]
    for tile in range(tiles(x, lanes)):
        span, n = span_of(tile, x, lanes), np.uint64(0)
        for row in range(start, stop):
            total, end = zero, np.uint64(rowptr[row + 1])
            while kept[n] < end:
                prefetch(x, places[min(n + np.uint64(_AHEAD // 2), count - _ONE)], span, zero)
                total = fma(values[n], load(x, places[n], span, zero), total)
                n += _ONE
            store(out, row, span, total * scale)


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
            gradient = in_order(_row_sum(rowptr, col, value, row, x, span, zeros_for(x, zero)))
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


@summing
def dot(x: Any, i: Any, y: Any, j: Any) -> Any:
    """``x[i] @ y[j]``."""
    total = np.float32(0)
    for column in range(x.shape[1]):
        total += x[i, column] * y[j, column]
    return total


@Threaded
def pair_dots(start: int, stop: int, lanes: Any, args: Any) -> None:
    x, y, i, j, out = args
    for pair in range(start, stop):
        out[pair] = dot(x, i[pair], y, j[pair])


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
