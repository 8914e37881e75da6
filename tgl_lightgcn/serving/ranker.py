"""A snapshot's answers by position, in NumPy."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .arrays import Array, inner_products, units
from .history import History
from .layers import Layers
from .selection import Ranked, best
from .snapshot import Snapshot

_SCORES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 64  # at least, so that a large table of items is not read again for every few users
_PAIRS_AT_ONCE = 1 << 14


class Query(NamedTuple):
    """Some users, known or not."""

    vectors: Array  # [rows, F]
    history: History

    def take(self, rows: Array) -> "Query":
        return Query(self.vectors[rows], self.history.take(rows))


class Ranker:
    """Scores and ranks for one snapshot. It holds nothing that a query changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    def known(self, users: Array) -> Query:
        return Query(self.snapshot.user_vectors, self.snapshot.history).take(users)

    def folded_in(self, items: Array) -> Query:
        """Someone who has these items, oldest first, and no embedding."""
        layers = self._layers("fold in a user")
        if not layers.depth:
            raise ValueError("A model with no layers cannot fold in a user. Use update().")
        distinct, age = np.unique(items[::-1], return_index=True)
        history = History(np.array([0, len(distinct)]), distinct.astype(np.int32), None, -1.0 * age)
        return Query(layers.received(history), history)

    def scores(self, query: Query) -> Array:
        """``[rows, items]``."""
        vectors, items, terms = query.vectors, self.snapshot.item_vectors, self.snapshot.terms
        if terms is None:
            return inner_products(vectors, items)
        scores = inner_products(vectors * terms.embedding_scale(vectors)[:, None], items)
        terms.add_to(scores, query.history)
        return scores

    def top(self, query: Query, k: int, allowed: Array | None, exclude_seen: bool) -> Ranked:
        """Each row's best items within the mask ``allowed``."""
        return top_of(self.scores, query, k, len(self.snapshot.items), allowed, exclude_seen)

    def popular(self, k: int, allowed: Array | None) -> Ranked:
        """The items with the most users, scored by that number."""
        counts = self._popularity
        return best((counts if allowed is None else np.where(allowed, counts, -np.inf))[None], k)

    def similar(self, of_items: bool, rows: Array, k: int, allowed: Array | None) -> Ranked:
        """The nearest others by the cosine of the final embeddings."""
        keys = self._unit_items if of_items else self._unit_users
        itself = History(np.arange(len(rows) + 1), rows.astype(np.int32))
        return self._nearest(Query(keys[rows], itself), keys, k, allowed)

    def pair_scores(self, users: Array, items: Array) -> Array:
        """The score of each pair."""
        snapshot, out = self.snapshot, np.empty(len(users), np.float32)
        if self._is_inner_product:
            for start in range(0, len(users), _PAIRS_AT_ONCE):
                some = slice(start, start + _PAIRS_AT_ONCE)
                ends = snapshot.user_vectors[users[some]], snapshot.item_vectors[items[some]]
                out[some] = np.einsum("pf,pf->p", *ends)
            return out
        distinct, row = np.unique(users, return_inverse=True)
        order = np.argsort(row)
        firsts = np.append(0, np.bincount(row).cumsum())
        for block in _blocks(len(distinct), len(snapshot.items)):
            pairs = order[firsts[block[0]] : firsts[block[-1] + 1]]
            scores = self.scores(self.known(distinct[block]))
            out[pairs] = scores[row[pairs] - block[0], items[pairs]]
        return out

    def explain(self, user: int, item: int) -> tuple[Array, Array, float]:
        """The user's items, each one's term of the score, and the term that belongs to none."""
        layers, terms, row = self._layers("explain a score"), self.snapshot.terms, np.array([user])
        query, target = self.known(row), self.snapshot.item_vectors[item]
        sent = layers.shares(row)[0] @ (layers.messages[:, query.history.item] @ target)
        by_item = layers.edge_values(query.history) * sent
        own = query.vectors[0] @ target - by_item.sum()
        by_item, own = self._learned_parts(query, item, by_item, own)
        if terms is None:
            return query.history.item, by_item, own
        scale = terms.embedding_scale(query.vectors)[0]
        through_table, bias = terms.contributions(query.history, item)
        return query.history.item, scale * by_item + through_table, scale * own + bias

    @property
    def _is_inner_product(self) -> bool:
        return self.snapshot.terms is None

    def _learned_parts(
        self, query: Query, item: int, by_item: Array, own: float
    ) -> tuple[Array, float]:
        """The parts of the first term before its scale, given those of the inner product."""
        return by_item, own

    def _nearest(self, query: Query, keys: Array, k: int, allowed: Array | None) -> Ranked:
        return top_of(
            lambda some: inner_products(some.vectors, keys), query, k, len(keys), allowed, True
        )

    def _layers(self, purpose: str) -> Layers:
        if self.snapshot.layers is None:
            raise ValueError(
                f"This recommender has only the vectors of its model, so it cannot {purpose}. "
                "That needs LightGCN: fit without model=."
            )
        return self.snapshot.layers

    @cached_property
    def _popularity(self) -> Array:
        counts = np.bincount(self.snapshot.history.item, minlength=len(self.snapshot.items))
        return counts.astype(np.float32)

    @cached_property
    def _unit_items(self) -> Array:
        return units(self.snapshot.item_vectors)

    @cached_property
    def _unit_users(self) -> Array:
        return units(self.snapshot.user_vectors)


def top_of(
    score: Callable[[Query], Array],
    query: Query,
    k: int,
    width: int,
    allowed: Array | None,
    exclude_seen: bool,
) -> Ranked:
    """The best of each row's ``width`` scores, which are computed a block of rows at a time."""
    count = len(query.vectors)
    values, found = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    barred = None if allowed is None else np.where(allowed, 0, -np.inf).astype(np.float32)
    for block in _blocks(count, width):
        some = query if len(block) == count else query.take(block)
        scores = score(some)
        if barred is not None:
            scores += barred
        if exclude_seen:
            scores[some.history.owners(), some.history.item] = -np.inf
        values[block], found[block] = best(scores, k)
    return values, found


def _blocks(count: int, width: int) -> Iterator[Array]:
    size = _ROWS_AT_ONCE * max(1, _SCORES_AT_ONCE // width // _ROWS_AT_ONCE)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))
