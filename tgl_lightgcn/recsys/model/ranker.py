"""A snapshot's answers by position, in NumPy."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import inner_products, units
from .history import TARGET
from .layers import Layers
from .selection import Filter, Ranked
from .snapshot import Snapshot
from .terms import Bias, Embedding, Query, Share, Term
from .trends import trending

_SCORES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 64  # at least, so that a large table of items is not read again for every few users
_PAIRS_AT_ONCE = 1 << 14


class Ranker:
    """Scores and ranks for one snapshot. It holds nothing that a query changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.terms = snapshot, snapshot.terms
        first = self.terms[0]
        plain = type(first) is Embedding and not first.norm_power
        self.is_inner_product = plain and len(self.terms) == 1

    def known(self, users: Array) -> Query:
        """The query for the users at these positions."""
        return Query(self.snapshot.user_vectors[users], self.snapshot.history.take(users), users)

    def folded_in(self, baskets: Pairs) -> Query:
        """The query for new users, who each have a row of ``baskets`` and no embedding."""
        snapshot, layers = self.snapshot, self.snapshot.layers
        if baskets.weight is not None and (full := snapshot.history.full_weight):
            largest = np.zeros(len(baskets), np.float32)
            np.maximum.at(largest, baskets.users(), baskets.weight)
            baskets = replace(baskets, weight=full * baskets.weight / largest[baskets.users()])
        history = replace(snapshot.history, events={TARGET: baskets})
        if layers is not None and layers.depth:
            return Query(layers.received(history.graph), history)
        weights, row = baskets.weights(), baskets.users()
        shares = weights / np.bincount(row, weights)[row]
        return Query(baskets.matmul(shares, snapshot.item_vectors), history)

    def scores(self, query: Query) -> Array:
        """``[rows, items]``. With a session, that is its score plus a share of the user's own."""
        if query.session is None:
            return self.sum_of(self.terms, query)
        scores = self.sum_of(self.snapshot.session_terms or self.terms, query.session)
        if query.users is not None:
            scores += self.snapshot.user_weight * self.personal_scores(query)
        return scores

    def personal_scores(self, query: Query) -> Array:
        """The score without the terms that are the same for every user."""
        return self.sum_of(tuple(t for t in self.terms if not isinstance(t, Bias)), query)

    def sum_of(self, terms: tuple[Term, ...], query: Query) -> Array:
        scores = terms[0].scores(query, self.snapshot)
        for term in terms[1:]:
            term.add_to(scores, query, self.snapshot)
        return scores

    def top(self, query: Query, k: int, allowed: Filter) -> Ranked:
        """Each row's best items."""
        if self.is_inner_product and query.session is None:
            return self.nearest(query.vectors, self.snapshot.item_vectors, k, allowed)
        count = len(query.vectors)

        def score(rows: Array) -> Array:
            return self.scores(query if len(rows) == count else query.take(rows))

        return top_of(score, (count, len(self.snapshot.items)), k, allowed)

    def nearest(self, queries: Array, keys: Array, k: int, allowed: Filter) -> Ranked:
        """Each query's best keys by inner product."""
        shape = len(queries), len(keys)
        return top_of(lambda rows: inner_products(queries[rows], keys), shape, k, allowed)

    def pair_scores(self, users: Array, items: Array) -> Array:
        """The score of each pair."""
        snapshot, out = self.snapshot, np.empty(len(users), np.float32)
        if self.is_inner_product:
            for start in range(0, len(users), _PAIRS_AT_ONCE):
                some = slice(start, start + _PAIRS_AT_ONCE)
                ends = snapshot.user_vectors[users[some]], snapshot.item_vectors[items[some]]
                out[some] = np.einsum("pf,pf->p", *ends)
            return out
        distinct, row = np.unique(users, return_inverse=True)
        order = np.argsort(row)
        firsts = np.append(0, np.bincount(row).cumsum())
        for block in blocks(len(distinct), len(snapshot.items)):
            pairs = order[firsts[block[0]] : firsts[block[-1] + 1]]
            scores = self.scores(self.known(distinct[block]))
            out[pairs] = scores[row[pairs] - block[0], items[pairs]]
        return out

    def explain(self, user: int, item: int) -> list[Share]:
        """Each term's share of one score."""
        require_layers(self.snapshot, "explain a score")
        query = self.known(np.array([user]))
        return [term.explain(query, item, self.snapshot) for term in self.terms]

    @cached_property
    def trending(self) -> Array:
        return trending(self.snapshot.history)

    @cached_property
    def unblocked(self) -> Array | None:
        """A mask of the items that are not on the block list, or None if that is empty."""
        blocked, items = self.snapshot.rules.blocked, self.snapshot.items
        return ~np.isin(np.arange(len(items)), items.find(blocked.ids)) if len(blocked) else None

    def disliked(self, user_ids: Array | list[object]) -> list[Pairs]:
        """The items that each of these users rated low, as one matrix; or none if nobody did."""
        rules = self.snapshot.rules
        if not rules.disliked.item.size:
            return []
        rows = rules.users.find(user_ids)
        return [self._disliked.take(np.where(rows < 0, len(rules.users), rows))]

    @cached_property
    def unit_items(self) -> Array:
        return units(self.snapshot.item_vectors)

    @cached_property
    def unit_users(self) -> Array:
        return units(self.snapshot.user_vectors)

    @cached_property
    def _disliked(self) -> Pairs:
        return self.snapshot.rules.disliked_among(self.snapshot.items)


def require_layers(snapshot: Snapshot, purpose: str) -> Layers:
    if snapshot.layers is None:
        raise ValueError(
            f"This recommender has only the vectors of its model, so it cannot {purpose}. "
            "That needs LightGCN: fit again without model=."
        )
    return snapshot.layers


def top_of(
    score: Callable[[Array], Array], shape: tuple[int, int], k: int, allowed: Filter
) -> Ranked:
    """The best of each row of a matrix of this shape. ``score`` gives a block of its rows."""
    count, k = shape[0], min(k, shape[1])
    values, found = np.empty((count, k), np.float32), np.empty((count, k), np.int64)
    for rows in blocks(*shape):
        own = allowed if len(rows) == count else allowed.take(rows)
        values[rows], found[rows] = own.select(score(rows), k)
    return values, found


def top_for_all(scores: Array, count: int, k: int, allowed: Filter) -> Ranked:
    """:func:`top_of` for ``count`` rows that all have the same ``scores``."""
    return top_of(lambda rows: np.tile(scores, (len(rows), 1)), (count, len(scores)), k, allowed)


def blocks(count: int, width: int) -> Iterator[Array]:
    """The numbers of ``count`` rows, in blocks whose scores take a bounded memory."""
    size = _ROWS_AT_ONCE * max(1, _SCORES_AT_ONCE // width // _ROWS_AT_ONCE)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))
