"""Tables that keep a bounded number of entries in each row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ..serving.arrays import Array

Table = Any  # a SciPy CSR matrix
_ROWS_AT_ONCE = 256


def in_chunks(items: Array) -> list[Array]:
    return np.array_split(items, range(_ROWS_AT_ONCE, len(items), _ROWS_AT_ONCE))


def cooccurrences(by_item: Table, by_user: Table, items: Array) -> Iterator[tuple[Array, Table]]:
    """Some of ``items`` at a time, with their rows of the Gram matrix without its diagonal."""
    for chunk in in_chunks(items):
        shared = by_item[chunk] @ by_user
        shared.data[shared.indices == chunk.repeat(np.diff(shared.indptr))] = 0
        yield chunk, shared


def largest_entries(matrix: Table, width: int) -> tuple[Array, Array]:
    """The columns and values of each row's ``width`` entries of most magnitude, padded with 0."""
    counts = np.diff(matrix.indptr)
    columns, values = (np.zeros((len(counts), width), dtype) for dtype in (np.int32, np.float32))
    for row in np.flatnonzero(counts):
        place = np.arange(*matrix.indptr[row : row + 2])
        if len(place) > width:
            place = place[largest_columns(matrix.data[place], width)]
        columns[row, : len(place)] = matrix.indices[place]
        values[row, : len(place)] = matrix.data[place]
    return columns, values


def largest_columns(rows: Array, width: int) -> Array:
    width = min(width, rows.shape[-1])
    return np.argpartition(-abs(rows), width - 1)[..., :width]


def as_table(columns: Array, values: Array, num_items: int) -> Table:
    kept = values != 0
    rowptr = np.append(0, kept.sum(1).cumsum())
    return sparse.csr_matrix((values[kept], columns[kept], rowptr), (len(columns), num_items))


def stacked(parts: list[tuple[Array, Table]], num_items: int) -> Table:
    """``[items, items]`` from some items and their rows. Other items' rows are empty."""
    items = np.concatenate([np.arange(0), *(items for items, _ in parts)])
    rest = np.setdiff1d(np.arange(num_items), items)
    empty = sparse.csr_matrix((len(rest), num_items), dtype=np.float32)
    rows = sparse.vstack([*(rows for _, rows in parts), empty], "csr")
    return rows[np.append(items, rest).argsort()]
