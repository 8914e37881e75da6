r"""Sparse item-to-item tables. In each, row :math:`j` says what item :math:`j` recommends.

- ``regression`` is EASE (Steck, 2019): each item as a ridge regression on the others.
- ``walk`` is RP3beta (Paudel et al., 2016): two steps over the graph. It is the better guide to
  rare items, of which a regression sees too little.
- ``sequence`` counts what users had soon after, or shortly before.
- ``words`` and ``vectors`` hold the items with the most similar content.
- ``baskets`` is the walk with a row for each visit in place of each user. Recent ones count more.

Time and memory grow with the pairs, because every dense part has a fixed size.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from ...kernels.cpu.item_tables import largest_of_product
from ..logs.pairs import Array, Pairs
from ..model.arrays import inverse_power
from ..model.catalogue import Catalogue
from ..model.selection import largest_columns
from . import regression
from .sparse_rows import Table, TableRows, Work, arrays_of, in_chunks, narrowed, to_pairs, to_scipy

LONGEST_HISTORY = 2048  # cost grows with the square of a history's length
WALK_POWERS = 0.6, 0.3  # see _by_degrees
_USER_POWER = 0.4  # a user counts as their number of items to the minus this power
_WINDOW, _BACKWARDS = 8, 0.5  # how far a sequence reaches, and how much its reverse counts
_BASKET_HALF_LIFE = 0.2  # as a share of all rows
_CONTENT_WIDTH, _MOST_COMPARED = 64, 32_768  # by content, an item is compared with the most popular


def item_tables(graph: Pairs, num_items: int, width: int, work: Work) -> dict[str, Table]:
    """Each table that ``graph`` allows, with at most ``width`` entries in a row."""
    graph = latest_pairs(graph, LONGEST_HISTORY)
    tables = {} if graph.time is None else {"sequence": _sequence(graph, num_items, width)}
    matrix, sources = user_matrix(graph, num_items), _sources(graph, num_items)
    degrees = item_degrees(graph, num_items)
    shared = _cooccurrences(matrix, sources, degrees, width, work)
    solved = regression.regression_table(matrix, shared, sources, width, work)
    return {"regression": solved, **tables, "walk": _by_degrees(shared, degrees)}


def basket_table(baskets: Pairs, num_items: int, width: int, work: Work) -> Pairs:
    """What goes together in one visit, from a matrix with a row for each."""
    time = np.asarray(baskets.time)
    age = 1 - np.sort(time).searchsorted(time) / len(time)
    fading = np.sqrt(0.5 ** (age / _BASKET_HALF_LIFE), dtype=np.float32)  # a step takes it twice
    baskets = latest_pairs(replace(baskets, weight=fading), LONGEST_HISTORY)
    matrix, degrees = user_matrix(baskets, num_items), item_degrees(baskets, num_items)
    shared = _cooccurrences(matrix, _sources(baskets, num_items), degrees, width, work)
    return to_pairs(_by_degrees(shared, degrees).sorted_indices())


def content_tables(catalogue: Catalogue, popularity: Array, work: Work) -> dict[str, Table]:
    """The squared cosines of each item's nearest items, by tf-idf and by the given vectors."""
    (words, num_words), count = catalogue.tf_idf(), len(popularity)
    order = np.argsort(-popularity, kind="stable")
    compared = order[:_MOST_COMPARED]

    def nearest(content: Table) -> Iterator[TableRows]:
        keys = content[compared].T
        keys = keys.tocsr() if sparse.issparse(keys) else keys
        for items in work.own(in_chunks(order)):
            cosines = content[items] @ keys
            cosines = cosines.toarray() if sparse.issparse(cosines) else cosines.clip(0)
            cosines[items[:, None] == compared] = 0
            columns = largest_columns(cosines, min(_CONTENT_WIDTH, len(compared)))
            yield items, compared[columns], np.take_along_axis(cosines, columns, 1) ** 2

    tf_idf = to_scipy(words, words.weights(), num_words)
    kinds = {"words": tf_idf, "vectors": catalogue.centred_vectors()}
    return {k: work.gather(nearest(x), count, _CONTENT_WIDTH) for k, x in kinds.items() if x.size}


def merged_table(
    tables: dict[str, Table], weights: dict[str, dict[str, float]], degrees: Array, width: int
) -> Pairs:
    """The weighted sum of the tables. Each divides by a power of the recommended item's degree."""
    total = sparse.csr_matrix((len(degrees), len(degrees)), dtype=np.float32)
    for name, table in tables.items():
        if name in weights and weights[name]["weight"]:
            scale = inverse_power(degrees.clip(1), weights[name]["degree_power"])
            values = weights[name]["weight"] * table.data * scale[table.indices]
            total += sparse.csr_matrix((values, table.indices, table.indptr), table.shape)
    return to_pairs(narrowed(total, width).tocsc().tocsr())  # two conversions sort the columns


def user_matrix(graph: Pairs, num_items: int) -> Table:
    """``[users, items]``, in which users with many items count less."""
    counts = graph.degrees()
    share = inverse_power(counts, _USER_POWER)
    share *= counts.sum() / (share @ counts)
    return to_scipy(graph, np.sqrt(share).repeat(counts) * graph.weights(), num_items)


def item_degrees(graph: Pairs, num_items: int) -> Array:
    return np.bincount(graph.item, graph.weight, num_items)


def latest_pairs(pairs: Pairs, most: int) -> Pairs:
    """Keep at most ``most`` pairs of each user: the latest, or without times random ones."""
    if pairs.degrees().max(initial=0) <= most:
        return pairs
    time = np.zeros(len(pairs.item)) if pairs.time is None else pairs.time
    shuffled = np.random.default_rng(0).random(len(time))
    distinct_times = np.lexsort((shuffled, time)).argsort().astype(np.float64)
    return pairs.where(replace(pairs, time=distinct_times).recency_ranks() <= most)


def _sources(graph: Pairs, num_items: int) -> Array:
    """The items that get a row. With one user, a row would hold only that user's own items."""
    users = np.bincount(graph.item, minlength=num_items)
    return np.flatnonzero((users > 1) | (num_items <= regression.SOLVED_AT_ONCE))


def _cooccurrences(by_user: Table, sources: Array, degrees: Array, width: int, work: Work) -> Table:
    """The rows of ``sources`` in the Gram matrix, each cut to the walk's largest entries."""
    both = arrays_of(by_user.T.tocsr()), arrays_of(by_user)
    scale = inverse_power(degrees, WALK_POWERS[1])
    sources = sources[np.argsort(-degrees[sources])]  # a deadline then cuts only the rarest
    chunks, width = work.own(in_chunks(sources)), min(width, len(degrees))
    parts = ((items, *largest_of_product(*both, items, scale, width)) for items in chunks)
    return work.gather(parts, len(degrees), width)


def _by_degrees(counts: Table, degrees: Array) -> Table:
    """Divide by powers of the degrees of the item that recommends and of the one recommended."""
    of_source, of_target = (sparse.diags(inverse_power(degrees, power)) for power in WALK_POWERS)
    return (of_source @ counts @ of_target).tocsr()


def _sequence(graph: Pairs, num_items: int, width: int) -> Table:
    assert graph.time is not None
    user, degrees, shape = graph.users(), item_degrees(graph, num_items), (num_items, num_items)
    order = np.lexsort((graph.time, user))
    item, time, weight = graph.item[order], graph.time[order], graph.weights()[order]
    total = sparse.csr_matrix(shape, dtype=np.float32)
    for gap in range(1, _WINDOW + 1):
        first = np.flatnonzero((user[gap:] == user[:-gap]) & (time[gap:] > time[:-gap]))
        values = weight[first] * weight[first + gap] * np.float32(gap**-0.5)
        total += sparse.csr_matrix((values, (item[first], item[first + gap])), shape)
    return narrowed(_by_degrees(total + _BACKWARDS * total.T, degrees), width)
