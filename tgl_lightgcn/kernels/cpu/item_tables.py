"""Products of two sparse matrices, from which the item tables are made. They run on the CPU only.

Each takes SciPy CSR matrices of float32, and adds up a row of the product in a dense vector.
"""

from typing import Any

import numpy as np

from .jit import inlined
from .threads import Threaded

_WORK_OF_ROW = 1 << 12  # a guess, by which a few rows stay on one thread


def dense_product(a: Any, b: Any) -> Any:
    """``a @ b`` as an array."""
    out = np.zeros((a.shape[0], b.shape[1]), np.float32)
    _dense_product(len(out), len(out) * _WORK_OF_ROW, (0,), (_arrays(a), _arrays(b), out))
    return out


def largest_of_product(a: Any, b: Any, rows: Any, scale: Any, width: int) -> tuple[Any, Any]:
    """The columns and values of the ``width`` largest entries in these ``rows`` of ``a @ b``.

    Entries compare by their magnitude times their column's ``scale``. The diagonal is left out,
    and a short row is padded with zeros.
    """
    columns, values = (np.zeros((len(rows), width), kind) for kind in (np.int32, np.float32))
    args = _arrays(a), _arrays(b), rows.astype(np.int64), scale, columns, values
    _largest_of_product(len(rows), len(rows) * _WORK_OF_ROW, (0,), args)
    return columns, values


def _arrays(matrix: Any) -> tuple[Any, Any, Any]:
    kinds = (matrix.indptr, "i8"), (matrix.indices, "i4"), (matrix.data, "f4")
    rowptr, col, value = (array.astype(kind, copy=False) for array, kind in kinds)
    return rowptr, col.view(np.uint32), value


@inlined
def _entries(matrix: Any, row: int) -> Any:
    return range(np.uint64(matrix[0][row]), np.uint64(matrix[0][row + 1]))


@Threaded
def _dense_product(start: int, stop: int, lanes: Any, args: Any) -> None:
    a, b, out = args
    for row in range(start, stop):
        for first in _entries(a, row):
            factor = a[2][first]
            for second in _entries(b, a[1][first]):
                out[row, b[1][second]] += factor * b[2][second]


@Threaded
def _largest_of_product(start: int, stop: int, lanes: Any, args: Any) -> None:
    a, b, rows, scale, columns, values = args
    sums, is_used = np.zeros(len(scale), np.float32), np.zeros(len(scale), np.bool_)
    used, sizes = np.empty(len(scale) + 1, np.uint32), np.empty(len(scale), np.float32)
    for n in range(start, stop):
        count = kept = 0
        for first in _entries(a, rows[n]):
            factor = a[2][first]
            for second in _entries(b, a[1][first]):
                used[count] = column = b[1][second]  # written always and kept if new: no branch
                count += not is_used[column]
                sums[column], is_used[column] = sums[column] + factor * b[2][second], True
        sums[rows[n]] = 0
        for place in range(count):
            sizes[place] = abs(sums[used[place]]) * scale[used[place]]
        least, ties = _least_of_largest(sizes[:count].view(np.int32), columns.shape[1])
        for place, size in enumerate(sizes[:count].view(np.int32)):
            ties -= size == least
            if size > least or (size == least and ties >= 0):
                columns[n, kept], values[n, kept] = used[place], sums[used[place]]
                kept += 1
            sums[used[place]], is_used[used[place]] = 0, False


@inlined
def _least_of_largest(bits: Any, k: int) -> tuple[int, int]:
    """The k-th largest of floats from 0 on, and how many of the ``k`` equal it.

    Their bits order as they do. Bisection counts in vectors, so it is faster than a partition.
    """
    least, above = np.int32(0), len(bits)
    for step in range(30, -1, -1):
        trial, count = np.int32(least | 1 << step), np.int32(0)
        for place in range(len(bits) if len(bits) > k else 0):
            count = np.int32(count + (bits[place] >= trial))
        least = trial if count >= k else least
    for place in range(len(bits)):
        above -= bits[place] <= least
    return int(least), k - above
