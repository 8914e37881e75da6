"""The loops that make and apply the item tables. They run on the CPU only.

A sparse matrix is ``(rowptr, col, value)``, of int64, uint32 and float32.
"""

from typing import Any

import numpy as np

from .jit import inlined
from .threads import Threaded

_WORK_OF_ROW = 1 << 12  # a guess, by which a few rows stay on one thread


def add_product(a: Any, b: Any, out: Any) -> Any:
    """``out += a @ b`` for sparse ``a`` and ``b``."""
    _add_product(len(out), len(out) * _WORK_OF_ROW, a, b, out)
    return out


def largest_of_product(a: Any, b: Any, rows: Any, scale: Any, width: int) -> tuple[Any, Any]:
    """:func:`largest_of_rows` for these int64 ``rows`` of ``a @ b``, without its diagonal."""
    out = np.zeros((len(rows), width), np.int32), np.zeros((len(rows), width), np.float32)
    _largest_of_product(len(rows), len(rows) * _WORK_OF_ROW, a, b, rows, scale, *out)
    return out


def largest_of_rows(table: Any, scale: Any, width: int) -> tuple[Any, Any]:
    """The columns and values of each row's ``width`` largest entries, padded with zeros.

    Entries compare by their magnitude times their column's ``scale``.
    """
    out = np.zeros((len(table), width), np.int32), np.zeros((len(table), width), np.float32)
    _largest_of_rows(len(table), 16 * table.size, table, scale, *out)
    return out


@inlined
def _entries(matrix: Any, row: int) -> Any:
    return range(np.uint64(matrix[0][row]), np.uint64(matrix[0][row + 1]))


@Threaded
def _add_product(start: int, stop: int, a: Any, b: Any, out: Any) -> None:
    for row in range(start, stop):
        for first in _entries(a, row):
            factor = a[2][first]
            for second in _entries(b, a[1][first]):
                out[row, b[1][second]] += factor * b[2][second]


@Threaded
def _largest_of_product(
    start: int, stop: int, a: Any, b: Any, rows: Any, scale: Any, columns: Any, values: Any
) -> None:
    """A row is summed in a dense vector, of which only the columns in use are read and cleared."""
    sums = np.zeros(len(scale), np.float32)
    is_used = np.zeros(len(scale), np.bool_)
    used = np.empty(len(scale) + 1, np.uint32)
    sizes = np.empty(len(scale), np.float32)
    for n in range(start, stop):
        count = 0
        for first in _entries(a, rows[n]):
            factor = a[2][first]
            for second in _entries(b, a[1][first]):
                used[count] = column = b[1][second]  # written always and kept if new: no branch
                count += not is_used[column]
                sums[column] = sums[column] + factor * b[2][second]
                is_used[column] = True
        sums[rows[n]] = 0
        for place in range(count):
            sizes[place] = abs(sums[used[place]]) * scale[used[place]]
        for place in range(_find_largest(sizes[:count].view(np.int32), columns[n])):
            columns[n, place] = used[columns[n, place]]
            values[n, place] = sums[columns[n, place]]
        for place in range(count):
            sums[used[place]] = 0
            is_used[used[place]] = False


@Threaded
def _largest_of_rows(
    start: int, stop: int, table: Any, scale: Any, columns: Any, values: Any
) -> None:
    sizes = np.empty(len(scale), np.float32)
    for n in range(start, stop):
        for place in range(len(scale)):
            sizes[place] = abs(table[n, place]) * scale[place]
        for place in range(_find_largest(sizes.view(np.int32), columns[n])):
            values[n, place] = table[n, columns[n, place]]


@inlined
def _find_largest(bits: Any, places: Any) -> int:
    """Fill ``places`` with those of the largest floats, and return how many there are.

    Floats from 0 on order as their ``bits`` do. Bisection on those counts in vectors, so it is
    faster than a partition.
    """
    least, reaching, ties, found = np.int32(0), len(bits), len(places), 0
    for step in range(30, -1, -1):
        if reaching > len(places):
            trial = np.int32(least | 1 << step)
            count = np.int32(0)
            for place in range(len(bits)):
                count = np.int32(count + (bits[place] >= trial))
            if count >= len(places):
                least = trial
                reaching = int(count)
    for place in range(len(bits)):
        ties -= bits[place] > least
    for place in range(len(bits)):
        if bits[place] > least or (bits[place] == least and ties > 0):
            places[found], found, ties = place, found + 1, ties - (bits[place] == least)
    return found
