"""Item-to-item tables that keep a bounded number of entries in each row."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...kernels.cpu.item_tables import add_product, largest_of_product
from ..logs.pairs import Array, Pairs

Table = Any  # a SciPy CSR matrix
TableRows = tuple[Array, Array, Array]  # items, and their rows' columns and values, padded with 0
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

    def gather(self, parts: Iterable[TableRows], num_items: int, width: int) -> Table:
        """The ``[items, items]`` table of all processes' rows. Other rows are empty."""
        shape = num_items, min(width, num_items)
        columns, values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        for items, own_columns, own_values in parts:
            cells = items, slice(own_columns.shape[1])
            columns[cells], values[cells] = own_columns, own_values
        return _to_table(self.total(columns), self.total(values))


def to_scipy(pairs: Pairs, values: Array, num_columns: int) -> Table:
    return sparse.csr_matrix((values, pairs.item, pairs.rowptr), (len(pairs), num_columns))


def to_pairs(table: Table) -> Pairs:
    """The entries of ``table``. Columns stay in the order that they have there."""
    rowptr, col, value = arrays_of(table)
    return _KernelPairs(rowptr, col.view(np.int32), value)


def arrays_of(table: Table) -> tuple[Array, Array, Array]:
    """``table`` as the kernels take it."""
    col = table.indices.astype("i4", copy=False).view(np.uint32)
    return table.indptr.astype("i8", copy=False), col, table.data.astype("f4", copy=False)


class _KernelPairs(Pairs):
    """Gives the same bits as NumPy, several times as fast. Serving alone does not load Numba."""

    def add_sums(self, rows: Pairs, out: Array) -> None:
        a, b = ((x.rowptr, x.item.view(np.uint32), x.weights()) for x in (rows, self))
        add_product(a, b, out)


def in_chunks(items: Array) -> list[Array]:
    return [items[start : start + _ROWS_AT_ONCE] for start in range(0, len(items), _ROWS_AT_ONCE)]


def narrowed(table: Table, width: int) -> Table:
    """Keep each row's ``width`` entries of most magnitude."""
    items, ones = np.arange(table.shape[0], dtype="i8"), np.ones(table.shape[0], np.float32)
    identity = arrays_of(sparse.diags(ones).tocsr())
    return _to_table(*largest_of_product(identity, arrays_of(table), items, ones, width))


def _to_table(columns: Array, values: Array) -> Table:
    kept = values != 0
    rowptr = np.append(0, kept.sum(1).cumsum())
    return sparse.csr_matrix((values[kept], columns[kept], rowptr), (len(kept), len(kept)))
