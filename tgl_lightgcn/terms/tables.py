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

from ..serving import History
from ..serving.arrays import Array, inverse_power
from . import regression
from .sparse_rows import Table, as_table, cooccurrences, largest_entries, stacked

_LONGEST_HISTORY = 2048  # a history costs its square, and one this long tells little
_USER_POWER = 0.4  # a user counts as their number of items to the minus this power
_WALK_POWERS = 0.6, 0.3  # of the degrees of the item that recommends and of the one recommended
_WINDOW, _BACKWARDS = 8, 0.5  # how far a sequence reaches, and what its reverse counts


def item_tables(history: History, num_items: int, width: int) -> dict[str, Table]:
    """Each table that ``history`` allows, with at most ``width`` entries in a row."""
    history = _shortened(history)
    counts, degrees = history.counts(), np.bincount(history.item, minlength=num_items)
    share = inverse_power(counts, _USER_POWER)
    share *= counts.sum() / (share @ counts)
    matrix = history_matrix(history, np.sqrt(share).repeat(counts), num_items)
    # An item with one user has nothing to tell that user, and is often half of a large catalogue.
    sources = np.flatnonzero((degrees > 1) | (num_items <= regression.SOLVED_AT_ONCE))
    tables = {
        "regression": regression.regression_table(matrix, sources, width),
        "walk": _walk(matrix, degrees, sources, width),
    }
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
    return largest_entries(total, min(width, num_items))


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


def _walk(by_user: Table, degrees: Array, sources: Array, width: int) -> Table:
    of_source, of_target = (inverse_power(degrees, power) for power in _WALK_POWERS)
    parts = []
    for items, shared in cooccurrences(by_user.T.tocsr(), by_user, sources):
        shared.data *= of_target[shared.indices]
        parts.append((items, as_table(*largest_entries(shared, width), len(degrees))))
    return sparse.diags(of_source) @ stacked(parts, len(degrees))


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
    return as_table(*largest_entries(total.tocsr(), width), len(degrees))
