"""How the rows of an item table are computed: by which process, until when, and in what form."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from ...kernels.cpu.item_tables import add_product
from ..logs.pairs import Array, Pairs

TableRows = tuple[Array, Array, Array]  # items, and their rows' columns and values, padded with 0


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
            if part.size:
                yield part

    def gather(self, parts: Iterable[TableRows], num_items: int, width: int) -> csr_matrix:
        """The ``[items, items]`` table of all processes' rows. Other rows are empty."""
        columns = np.zeros((num_items, min(width, num_items)), np.int32)
        values = np.zeros_like(columns, np.float32)
        for items, own_columns, own_values in parts:
            cells = items, slice(own_columns.shape[1])
            columns[cells] = own_columns
            values[cells] = own_values
        columns = self.total(columns)
        values = self.total(values)
        kept = values != 0
        rowptr = np.append(0, kept.sum(1).cumsum())
        return csr_matrix((values[kept], columns[kept], rowptr), (num_items, num_items))


class FastPairs(Pairs):
    """Gives the same bits as NumPy, several times as fast. Serving alone does not load Numba."""

    def add_sums(self, rows: Pairs, out: Array) -> None:
        add_product(arrays_of(rows), arrays_of(self), out)


def to_scipy(pairs: Pairs, num_columns: int) -> csr_matrix:
    return csr_matrix((pairs.weights(), pairs.item, pairs.rowptr), (len(pairs), num_columns))


def to_pairs(table: csr_matrix) -> Pairs:
    """The entries of ``table``. Columns stay in the order that they have there."""
    rowptr = np.asarray(table.indptr, np.int64)
    return FastPairs(
        rowptr, np.asarray(table.indices, np.int32), np.asarray(table.data, np.float32)
    )


def arrays_of(table: Pairs | csr_matrix) -> tuple[Array, Array, Array]:
    """``table`` as the kernels take it."""
    pairs = table if isinstance(table, Pairs) else to_pairs(table)
    return pairs.rowptr, pairs.item.view(np.uint32), pairs.weights()
