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
from scipy.sparse import csr_matrix

from ...kernels.cpu.item_tables import largest_of_product, largest_of_rows
from ..logs.pairs import Array, Pairs
from ..model.arrays import in_chunks, inverse_power, largest_in_rows
from ..model.catalogue import Catalogue
from . import regression
from .work import TableRows, Work, arrays_of, to_pairs, to_scipy

Tables = dict[str, csr_matrix]
LONGEST_HISTORY = 2048  # cost grows with the square of a history's length
# A walk divides by these powers of the degrees of the item that recommends and of the other one.
_SOURCE_POWER = 0.6
_TARGET_POWER = 0.3
_USER_POWER = 0.4  # a user counts as their number of items to the minus this power
_WINDOW = 8  # how far a sequence reaches
_BACKWARDS = 0.5  # how much its reverse counts
_BASKET_HALF_LIFE = 0.2  # as a share of all rows
_CONTENT_WIDTH = 64
_MOST_COMPARED = 32_768  # by content, an item is compared with the most popular


def item_tables(graph: Pairs, num_items: int, width: int, work: Work) -> Tables:
    """Each table that ``graph`` allows, with at most ``width`` entries in a row."""
    graph = latest_pairs(graph, LONGEST_HISTORY)
    tables = {} if graph.time is None else {"sequence": _sequence(graph, num_items, width)}
    matrix, sources, shared = _cooccurrences(graph, num_items, width, work)
    solved = regression.regression_table(matrix, shared, sources, width, work)
    return {"regression": solved, **tables, "walk": _by_degrees(shared, graph)}


def basket_table(baskets: Pairs, num_items: int, width: int, work: Work) -> Pairs:
    """What goes together in one visit, from a matrix with a row for each."""
    time = np.asarray(baskets.time)
    age = 1 - np.sort(time).searchsorted(time) / len(time)
    fading = np.sqrt(0.5 ** (age / _BASKET_HALF_LIFE), dtype=np.float32)  # a step takes it twice
    baskets = latest_pairs(replace(baskets, weight=fading), LONGEST_HISTORY)
    shared = _cooccurrences(baskets, num_items, width, work)[-1]
    return to_pairs(_by_degrees(shared, baskets).sorted_indices())


def content_tables(catalogue: Catalogue, popularity: Array, work: Work) -> Tables:
    """The squared cosines of each item's nearest items, by tf-idf and by the given vectors."""
    order = np.argsort(-popularity, kind="stable")
    compared = order[:_MOST_COMPARED]
    words = to_scipy(*catalogue.tf_idf())
    vectors = catalogue.centred_vectors()

    def by_vectors() -> Iterator[TableRows]:
        keys = vectors[compared].T
        for items in work.own(in_chunks(order)):
            cosines = (vectors[items] @ keys).clip(0)
            cosines[items[:, None] == compared] = 0
            columns, values = largest_of_rows(
                cosines, np.ones_like(compared, "f4"), min(_CONTENT_WIDTH, len(order))
            )
            yield items, compared[columns], values

    tables = {}
    if words.size:
        keys = words.T @ sparse.diags(1.0 * np.isin(np.arange(len(order)), compared))
        tables["words"] = _largest(words, keys, _CONTENT_WIDTH, work, order)
    if vectors.size:
        tables["vectors"] = work.gather(by_vectors(), len(order), _CONTENT_WIDTH)
    return {name: table.power(2) for name, table in tables.items()}


def merged_table(
    tables: Tables, weights: dict[str, dict[str, float]], degrees: Array, width: int
) -> Pairs:
    """The weighted sum of the tables. Each divides by a power of the recommended item's degree."""
    total = csr_matrix((len(degrees), len(degrees)), dtype=np.float32)
    for name, own in weights.items():
        if own["weight"] and name in tables:
            scale = own["weight"] * inverse_power(degrees.clip(1), own["degree_power"])
            total += tables[name] @ sparse.diags(scale)
    return to_pairs(_narrowed(total, width).tocsc().tocsr())  # two conversions sort the columns


def user_matrix(graph: Pairs, num_items: int) -> csr_matrix:
    """``[users, items]``, in which users with many items count less."""
    counts = graph.degrees()
    share = inverse_power(counts, _USER_POWER)
    share *= counts.sum() / (share @ counts)
    return to_scipy(
        replace(graph, weight=np.sqrt(share).repeat(counts) * graph.weights()), num_items
    )


def item_degrees(graph: Pairs, num_items: int) -> Array:
    return np.bincount(graph.item, graph.weight, num_items)


def walk_scales(degrees: Array) -> list[sparse.dia_matrix]:
    """A walk's factors for the item that recommends and for the one recommended."""
    return [sparse.diags(inverse_power(degrees, p)) for p in (_SOURCE_POWER, _TARGET_POWER)]


def latest_pairs(pairs: Pairs, most: int) -> Pairs:
    """Keep at most ``most`` pairs of each user: the latest, or without times random ones."""
    if pairs.degrees().max(initial=0) <= most:
        return pairs
    time = 0 if pairs.time is None else pairs.time - pairs.time.min()
    return largest_in_rows(pairs, time + np.random.default_rng(0).random(len(pairs.item)), most)


def _cooccurrences(
    graph: Pairs, num_items: int, width: int, work: Work
) -> tuple[csr_matrix, Array, csr_matrix]:
    """The user matrix, the items that get a row, and those rows of its Gram matrix.

    An item with one user gets no row, which would hold only that user's own items. A row is cut to
    the entries that are largest in the walk.
    """
    matrix = user_matrix(graph, num_items)
    degrees = item_degrees(graph, num_items)
    sources = np.flatnonzero((matrix.getnnz(0) > 1) | (num_items <= regression.SOLVED_AT_ONCE))
    order = sources[np.argsort(-degrees[sources])]  # a deadline then cuts only the rarest
    scale = inverse_power(degrees, _TARGET_POWER)
    return matrix, sources, _largest(matrix.T, matrix, width, work, order, scale)


def _by_degrees(counts: csr_matrix, graph: Pairs) -> csr_matrix:
    of_source, of_target = walk_scales(item_degrees(graph, counts.shape[0]))
    return of_source @ counts @ of_target


def _largest(
    a: sparse.spmatrix,
    b: sparse.spmatrix,
    width: int,
    work: Work,
    rows: Array,
    scale: Array | float = 1,
) -> csr_matrix:
    """These ``rows`` of ``a @ b``, cut to the largest entries by ``scale`` off the diagonal."""
    both = arrays_of(a.tocsr()), arrays_of(b.tocsr())
    scale = np.full(b.shape[1], scale, np.float32)
    width = min(width, len(scale))
    chunks = work.own(in_chunks(rows))
    parts = ((some, *largest_of_product(*both, some, scale, width)) for some in chunks)
    return work.gather(parts, len(scale), width)


def _narrowed(table: csr_matrix, width: int) -> csr_matrix:
    """Keep each row's ``width`` entries of most magnitude."""
    return _largest(sparse.eye(*table.shape), table, width, Work(), np.arange(table.shape[0]))


def _sequence(graph: Pairs, num_items: int, width: int) -> csr_matrix:
    assert graph.time is not None
    user = graph.users()
    order = np.lexsort((graph.time, user))
    item = graph.item[order]
    time = graph.time[order]
    weight = graph.weights()[order]
    total = csr_matrix((num_items, num_items), dtype=np.float32)
    for gap in range(1, _WINDOW + 1):
        first = np.flatnonzero((user[gap:] == user[:-gap]) & (time[gap:] > time[:-gap]))
        values = weight[first] * weight[first + gap] * gap**-0.5
        total += csr_matrix((values, (item[first], item[first + gap])), total.shape)
    return _narrowed(_by_degrees(total + _BACKWARDS * total.T, graph), width)
