"""The sparse kernels' loops. :class:`Backend` says what each computes."""

from typing import Any

import numpy as np

from ..csr import BETA1, BETA2, EPSILON
from .jit import compiled, inlined, summing
from .simd import fma, opaque, sqrt, sum_lanes, zeros
from .table_rows import in_order, load, prefetch, prefetch_value, store, zeros_for
from .threads import Threaded

# Edges between asking for a row and reading it. Other distances do not help, and neither do stores
# that bypass the cache or narrower slabs of columns.
_AHEAD = 32
_ONE = np.uint64(1)  # adding a plain 1 would make an unsigned index signed


@compiled
def spans(x: Any, lanes: Any) -> list[tuple[int, int]]:
    """Where the two halves of each vector start, with a row of ``x`` cut into even tiles."""
    width = x.shape[1]
    count = -(-width // (2 * len(lanes)))
    return [(n * width // count, (n + 1) * width // count - len(lanes)) for n in range(count)]


@inlined
def value_of(a: Any, row: Any, edge: Any) -> Any:
    """The value of an entry. ``a`` is ``(rowptr, col, value, row_factor)``, as in a ``Csr``."""
    _, col, value, row_factor = a
    return row_factor[row] * value[col[edge]] if len(row_factor) else value[edge]


@inlined
def _row_sum(a: Any, row: int, x: Any, span: Any, zero: Any) -> Any:
    """One tile of one row of ``a @ x``, summed in registers."""
    rowptr, col, value, row_factor = a
    edge = np.uint64(rowptr[np.uint64(row)])
    end = np.uint64(rowptr[np.uint64(row + 1)])
    total = zero
    ahead = np.uint64(_AHEAD if np.int64(end) + _AHEAD <= len(col) else 0)
    # Rows are short, so opaque() stops unrolling, which would add mispredicted branches.
    if len(row_factor):
        factor = row_factor[np.uint64(row)]
        while edge < end:
            prefetch(x, col[edge + ahead], span, zero)
            prefetch_value(value, col[edge + ahead])
            total = fma(factor * value[col[edge]], load(x, col[edge], span, zero), total)
            edge = opaque(edge + _ONE)
    while edge < end:
        prefetch(x, col[edge + ahead], span, zero)
        total = fma(value[edge], load(x, col[edge], span, zero), total)
        edge = opaque(edge + _ONE)
    return total


@Threaded
def product(
    start: int,
    stop: int,
    a: Any,
    x: Any,
    lanes: Any,
    scale: float,
    addend: Any,
    add_scale: float,
    out: Any,
) -> None:
    zero = zeros_for(x, zeros(lanes))
    for span in spans(x, lanes):
        for row in range(start, stop):
            total = _row_sum(a, row, x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, row, span, zero), total)
            store(out, row, span, total)


@Threaded
def product_and_dots(
    start: int, stop: int, a: Any, x: Any, lanes: Any, y: Any, share: Any, out: Any, dots: Any
) -> None:
    """Each row of ``x`` is read once, for both. ``share`` is 1/2 in columns that lanes repeat."""
    rowptr, col, value, _ = a
    zero = zeros(lanes)
    for span in spans(x, lanes):
        for row in range(start, stop):
            own = load(y, row, span, zero) * load(share, 0, span, zero)
            entry = np.uint64(rowptr[row])
            end = np.uint64(rowptr[row + 1])
            ahead = np.uint64(_AHEAD if np.int64(end) + _AHEAD <= len(col) else 0)
            total = zero
            while entry < end:
                prefetch(x, col[entry + ahead], span, zero)
                other = load(x, col[entry], span, zero)
                total = fma(value[entry], other, total)
                dots[entry] += sum_lanes(own * other)
                entry = opaque(entry + _ONE)
            store(out, row, span, total)


@Threaded
def mark_nonzero(start: int, stop: int, bits: Any, step: int, marks: Any) -> None:
    """Marks those of every ``step``-th row that hold more than zeros."""
    for n in range(start, stop):
        joined = np.uint32(0)
        for column in range(np.uint64(bits.shape[1])):
            joined = np.uint32(joined | bits[np.uint64(n * step), column])
        marks[n] = joined != 0


@Threaded
def gather(
    start: int,
    stop: int,
    a: Any,
    x: Any,
    lanes: Any,
    scale: float,
    addend: Any,
    add_scale: float,
    rows: Any,
    out: Any,
) -> None:
    """The rows' entries are first copied together, so that prefetching runs on from row to row."""
    rowptr, col, _, row_factor = a
    zero = zeros_for(x, zeros(lanes))
    ends = np.empty(stop - start + 1, np.int64)
    ends[0] = 0
    for n in range(stop - start):
        ends[n + 1] = ends[n] + rowptr[rows[start + n] + 1] - rowptr[rows[start + n]]
    cols = np.empty(ends[-1], np.uint32)
    values = np.empty(ends[-1], np.float32)
    for n in range(stop - start):
        source = np.uint64(rowptr[rows[start + n]])
        target = np.uint64(ends[n])
        for entry in range(np.uint64(ends[n + 1] - ends[n])):
            cols[target + entry] = col[source + entry]
            values[target + entry] = value_of(a, np.uint64(rows[start + n]), source + entry)
    copied = ends, cols, values, row_factor[:0]
    for span in spans(x, lanes):
        for n in range(start, stop):
            prefetch(addend, rows[n], span, zero)
            total = _row_sum(copied, n - start, x, span, zero) * scale
            if add_scale != 0:
                total = fma(add_scale, load(addend, rows[n], span, zero), total)
            store(out, n, span, total)


@Threaded
def scatter(
    start: int, stop: int, a: Any, x: Any, lanes: Any, slot: Any, scale: float, out: Any
) -> None:
    """The product of the entries whose column has a ``slot`` in ``x``: no row is written twice."""
    rowptr, col, value, row_factor = a
    first = np.uint64(rowptr[start])
    last = np.uint64(rowptr[stop])
    zero = zeros(lanes)
    kept = np.empty(last - first + _ONE, np.uint64)
    count = np.uint64(0)
    for edge in range(first, last):
        kept[count] = edge  # written always and kept only if it has a slot: no branch
        count += np.uint64(slot[col[edge]] >= 0)
    kept[count] = last
    places = np.empty(count, np.uint32)
    values = np.empty(count, np.float32)
    for entry in range(count):
        column = np.uint64(col[kept[entry]])
        places[entry] = slot[column]
        values[entry] = value[column if len(row_factor) else kept[entry]]
    for span in spans(x, lanes):
        n = np.uint64(0)
        for row in range(start, stop):
            total = zero
            end = np.uint64(rowptr[row + 1])
            factor = row_factor[np.uint64(row)] if len(row_factor) else np.float32(1)
            while kept[n] < end:
                prefetch(x, places[min(n + np.uint64(_AHEAD // 2), count - _ONE)], span, zero)
                total = fma(factor * values[n], load(x, places[n], span, zero), total)
                n += _ONE
            store(out, row, span, total * scale)


@Threaded
def add_rows(
    start: int, stop: int, rows: Any, x: Any, lanes: Any, scale: float, table: Any
) -> None:
    zero = zeros(lanes)
    for span in spans(x, lanes):
        for n, row in enumerate(rows):
            if start <= row < stop:
                total = fma(scale, load(x, n, span, zero), load(table, row, span, zero))
                store(table, row, span, total)


@Threaded
def adam_step(
    start: int,
    stop: int,
    a: Any,
    x: Any,
    lanes: Any,
    addend: Any,
    slot: Any,
    table: Any,
    exp_avg: Any,
    exp_avg_sq: Any,
    rounded: Any,
    rate: float,
    debias: float,
) -> None:
    """The gradient of a row goes from registers into Adam, and is never stored."""
    zero = zeros(lanes)
    for span in spans(x, lanes):
        for row in range(start, stop):
            gradient = in_order(_row_sum(a, row, x, span, zeros_for(x, zero)))
            if slot[row] >= 0:
                gradient = gradient + load(addend, slot[row], span, zero)
            first = fma(BETA1, load(exp_avg, row, span, zero), gradient * (1 - BETA1))
            square = gradient * gradient * (1 - BETA2)
            second = fma(BETA2, load(exp_avg_sq, row, span, zero), square)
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
def pair_dots(start: int, stop: int, x: Any, y: Any, i: Any, j: Any, out: Any) -> None:
    for pair in range(start, stop):
        out[pair] = dot(x, i[pair], y, j[pair])


@Threaded
def nth_absent(start: int, stop: int, a: Any, rows: Any, nth: Any, out: Any) -> None:
    rowptr, col, _, _ = a
    for n in range(start, stop):
        own = col[rowptr[rows[n]] : rowptr[rows[n] + 1]]
        for m, wanted in enumerate(nth[n]):
            low = 0
            high = len(own)
            while low < high:
                middle = (low + high) // 2
                if own[middle] - middle <= wanted:
                    low = middle + 1
                else:
                    high = middle
            out[n, m] = wanted + low
