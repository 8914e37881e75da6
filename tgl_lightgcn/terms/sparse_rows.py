"""Item-to-item tables that keep a bounded number of entries in each row."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..logs.pairs import Array, Pairs

Table = Any  # a SciPy CSR matrix
Rows = tuple[Array, Array, Array]  # some items, and their rows' columns and values, padded with 0
_ROWS_AT_ONCE = 256


class Work(NamedTuple):
    """This process's share of a table's rows, and the time by which it must stop."""

    rank: int = 0
    processes: int = 1
    total: Callable[[Array], Array] = np.asarray  # the sum of an array over the processes
    deadline: float = math.inf  # on the clock of time.monotonic
    rough: bool = False  # whether the table is only for choosing weights, and may be less exact

    def own(self, parts: Sequence[Array]) -> Iterator[Array]:
        """This process's parts, for as long as there is time for one more."""
        last = time.monotonic()
        for part in parts[self.rank :: self.processes]:
            if 2 * (now := time.monotonic()) - last > self.deadline:
                return
            last = now
            yield part

    def gather(self, parts: Iterable[Rows], num_items: int, width: int) -> Table:
        """The ``[items, items]`` table of all processes' rows. Other rows are empty."""
        shape = num_items, min(width, num_items)
        columns, values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        for items, own_columns, own_values in parts:
            cells = items, slice(own_columns.shape[1])
            columns[cells], values[cells] = own_columns, own_values
        columns, values = self.total(columns), self.total(values)
        kept = values != 0
        rowptr = np.append(0, kept.sum(1).cumsum())
        return sparse.csr_matrix((values[kept], columns[kept], rowptr), (num_items, num_items))


def to_scipy(pairs: Pairs, values: Array, num_columns: int) -> Table:
    return sparse.csr_matrix((values, pairs.item, pairs.rowptr), (len(pairs), num_columns))


def to_pairs(table: Table) -> Pairs:
    """The entries of ``table``. Columns stay in the order that they have there."""
    return Pairs(table.indptr.astype("i8"), table.indices.astype("i4"), table.data.astype("f4"))


def in_chunks(items: Array) -> list[Array]:
    return [items[start : start + _ROWS_AT_ONCE] for start in range(0, len(items), _ROWS_AT_ONCE)]


def cooccurrences(by_item: Table, by_user: Table, items: Array) -> Table:
    """These items' rows of the Gram matrix, without its diagonal."""
    shared = by_item[items] @ by_user
    shared.data[shared.indices == items.repeat(np.diff(shared.indptr))] = 0
    return shared


def largest_entries(matrix: Table, width: int) -> tuple[Array, Array]:
    """The columns and values of each row's ``width`` entries of most magnitude, padded with 0."""
    counts = np.diff(matrix.indptr)
    kept, sizes = np.ones(matrix.nnz, bool), abs(matrix.data)
    for row in np.flatnonzero(counts > width):
        own = slice(*matrix.indptr[row : row + 2])
        kept[own] = False
        kept[own][sizes[own].argpartition(-width)[-width:]] = True
    filled = np.arange(min(width, matrix.shape[1])) < counts[:, None]
    columns, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, np.float32)
    columns[filled], values[filled] = matrix.indices[kept], matrix.data[kept]
    return columns, values


def narrowed(table: Table, width: int) -> Table:
    """Keep each row's ``width`` entries of most magnitude."""
    count = table.shape[0]
    return Work().gather([(np.arange(count), *largest_entries(table, width))], count, width)
