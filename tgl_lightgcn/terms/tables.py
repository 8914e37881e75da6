r"""Three sparse item-to-item tables. In each, row :math:`j` says what item :math:`j` recommends.

- ``regression`` is EASE (Steck, 2019): each item as a ridge regression on the others.
- ``walk`` is RP3beta (Paudel et al., 2016): two steps over the graph. It is the better guide to
  rare items, of which a regression sees too little.
- ``sequence`` counts what users had soon after, or shortly before.

Time and memory grow with the pairs, because every dense part has a fixed size.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ..serving import History
from ..serving.arrays import Array, inverse_power
from .blocks import related_groups

Table = Any  # a SciPy CSR matrix, [items, items]
SOLVED_AT_ONCE = 4096  # items in one dense solve: half a group, and half the items nearest to it
_LONGEST_HISTORY = 2048  # a history costs its square, and one this long tells little
_USER_POWER = 0.4  # a user counts as their number of items to the minus this power
_RIDGE, _RIDGE_PER_USER = 60.0, 0.3  # an item's penalty grows with its users, as under dropout
_WALK_POWERS = 0.6, 0.3  # of the degrees of the item that recommends and of the one recommended
_WINDOW, _BACKWARDS = 8, 0.5  # how far a sequence reaches, and what its reverse counts


def item_tables(history: History, num_items: int, width: int) -> dict[str, Table]:
    """Each table that ``history`` allows, with at most ``width`` entries in a row."""
    history = _shortened(history)
    counts, degrees = history.counts(), np.bincount(history.item, minlength=num_items)
    share = inverse_power(counts, _USER_POWER)
    share *= counts.sum() / (share @ counts)
    matrix = history_matrix(history, np.sqrt(share).repeat(counts), num_items)
    tables = _by_cooccurrence(matrix, degrees, width)
    if history.time is not None:
        tables["sequence"] = _sequence(history, degrees, width)
    return tables


def merged_table(
    tables: dict[str, Table], weights: dict[str, dict[str, float]], history: History, width: int
) -> tuple[Array, Array]:
    """``(neighbours, similarity)``, each ``[items, width]``: the weighted sum of the tables."""
    num_items = tables["regression"].shape[0]
    degrees = np.bincount(history.item, minlength=num_items)
    total = sparse.csr_matrix((num_items, num_items), dtype=np.float32)
    for name, table in tables.items():
        if name in weights:
            scale = inverse_power(degrees.clip(1), weights[name]["degree_power"])
            total += table @ sparse.diags(weights[name]["weight"] * scale)
    return _largest(total, min(width, num_items))


def history_matrix(history: History, values: Array, num_items: int) -> Any:
    """``[rows, items]``, with a value for each pair."""
    return sparse.csr_matrix((values, history.item, history.rowptr), (len(history), num_items))


def _shortened(history: History) -> History:
    """Without the excess of the longest histories: their oldest items, or else random ones."""
    if history.counts().max() <= _LONGEST_HISTORY:
        return history
    time = np.zeros(len(history.item)) if history.time is None else history.time
    shuffled = np.random.default_rng(0).random(len(time))
    distinct_times = np.lexsort((shuffled, time)).argsort().astype(np.float64)
    return history.where(replace(history, time=distinct_times).recency() <= _LONGEST_HISTORY)


def _by_cooccurrence(matrix: Any, degrees: Array, width: int) -> dict[str, Table]:
    """The regression and the walk, a group of items at a time.

    A catalogue that fits one solve gets the exact regression. In a larger one, a group is solved
    together with the items that best explain it, and keeps its own rows of the inverse.
    """
    by_item, num_items = matrix.T.tocsr(), matrix.shape[1]
    diagonal = by_item.power(2).sum(1).A1 * (1 + _RIDGE_PER_USER) + np.float32(_RIDGE)
    groups, rest = [np.arange(num_items)], np.arange(0)
    if num_items > SOLVED_AT_ONCE:
        # An item with one user has nothing to tell that user, and is often half of a catalogue.
        linking, rest = np.flatnonzero(degrees > 1), np.flatnonzero(degrees <= 1)
        size = SOLVED_AT_ONCE if len(linking) <= SOLVED_AT_ONCE else SOLVED_AT_ONCE // 2
        groups = [linking[group] for group in related_groups(by_item[linking].T.tocsr(), size)]
    of_source, of_target = (inverse_power(degrees, power) for power in _WALK_POWERS)
    regression, walk, precision = [], [], 1 / diagonal
    for group in groups:
        relevance = np.zeros(num_items, np.float32)
        for items in np.array_split(group, -(-len(group) // 256)):
            shared = by_item[items] @ matrix
            shared.data[shared.indices == items.repeat(np.diff(shared.indptr))] = 0
            relevance += shared.power(2).T @ (1 / diagonal[items])
            shared.data *= of_target[shared.indices]
            walk.append(_as_table(*_largest(shared, width), num_items))
        relevance[group] = 0
        nearest = np.argsort(-relevance / diagonal)[: SOLVED_AT_ONCE - len(group)]
        block = np.append(group, nearest[relevance[nearest] > 0])
        rows, own = _inverse_rows(by_item[block], diagonal[block], len(group))
        columns = _largest_columns(rows / own, width)
        values = -np.take_along_axis(rows, columns, 1)
        regression.append(_as_table(block[columns], values, num_items))
        precision[group] = own[: len(group)]
    place = np.concatenate([*groups, rest]).argsort()
    empty = sparse.csr_matrix((len(rest), num_items), dtype=np.float32)
    return {
        "regression": sparse.vstack([*regression, empty], "csr")[place]
        @ sparse.diags(1 / precision),
        "walk": sparse.diags(of_source) @ sparse.vstack([*walk, empty], "csr")[place],
    }


def _inverse_rows(by_item: Any, diagonal: Array, count: int) -> tuple[Array, Array]:
    """The first rows of the inverse Gram matrix without its diagonal, and that diagonal."""
    gram = (by_item @ by_item.T).toarray()
    np.fill_diagonal(gram, diagonal)
    factor = lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]
    lower = lapack.spotri(factor, lower=True, overwrite_c=True)[0]
    rows = lower[:count] + lower.T[:count]
    np.fill_diagonal(rows, 0)
    return rows, lower.diagonal().copy()


def _sequence(history: History, degrees: Array, width: int) -> Table:
    assert history.time is not None
    user, shape = history.owners(), (len(degrees), len(degrees))
    order = np.lexsort((history.time, user))
    item, time = history.item[order], history.time[order]
    total = sparse.csr_matrix(shape, dtype=np.float32)
    for gap in range(1, _WINDOW + 1):
        follows = (user[gap:] == user[:-gap]) & (time[gap:] > time[:-gap])
        pairs = item[:-gap][follows], item[gap:][follows]
        total += sparse.csr_matrix((np.full(len(pairs[0]), gap**-0.5, np.float32), pairs), shape)
    of_source, of_target = (sparse.diags(inverse_power(degrees, p)) for p in _WALK_POWERS)
    total = of_source @ (total + _BACKWARDS * total.T) @ of_target
    return _as_table(*_largest(total.tocsr(), width), len(degrees))


def _largest(matrix: Any, width: int) -> tuple[Array, Array]:
    """The columns and values of each row's ``width`` entries of most magnitude, padded with 0."""
    counts = np.diff(matrix.indptr)
    columns, values = (np.zeros((len(counts), width), dtype) for dtype in (np.int32, np.float32))
    for row in np.flatnonzero(counts):
        place = np.arange(*matrix.indptr[row : row + 2])
        if len(place) > width:
            place = place[_largest_columns(matrix.data[place], width)]
        columns[row, : len(place)] = matrix.indices[place]
        values[row, : len(place)] = matrix.data[place]
    return columns, values


def _largest_columns(rows: Array, width: int) -> Array:
    width = min(width, rows.shape[-1])
    return np.argpartition(-abs(rows), width - 1)[..., :width]


def _as_table(columns: Array, values: Array, num_items: int) -> Table:
    kept = values != 0
    rowptr = np.append(0, kept.sum(1).cumsum())
    return sparse.csr_matrix((values[kept], columns[kept], rowptr), (len(columns), num_items))
