"""The best entries of each row of scores. Of equal scores, the lower position comes first."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import in_chunks, inner_products, to_mask

Ranked = tuple[Array, Array]  # scores and positions, [rows, k], best first, padded with (-inf, -1)
_INFINITY = np.float32(np.inf)
_SCORES_AT_ONCE = 1 << 22
_ROWS_AT_ONCE = 64  # at least, so that a large table of items is not read again for every few users


class Filter(NamedTuple):
    """The length of some lists, and the items that each may hold. A list has a row number."""

    k: int
    allowed: Array  # [items] bool, for every row
    denied: Sequence[Pairs] = ()  # for each row
    only: Pairs | None = None  # for each row, the only items to choose from
    tags: Pairs | None = None  # each item's tags, if a list may hold at most `max_per_tag` of each
    max_per_tag: int | None = None

    def top(self, score: Callable[[Array], Array], rows: Array) -> Ranked:
        """The lists of these rows. ``score`` gives the scores of some of them, in a new array."""
        parts = []
        for some in blocks(rows, len(self.allowed)):
            scores = self.bar(score(some), some)
            parts.append(best(scores, self.k) if self.tags is None else self._capped(scores))
        values, found = map(np.concatenate, zip(*parts, strict=True))
        return values, found

    def bar(self, scores: Array, rows: Array) -> Array:
        """Overwrite with minus infinity each score, even NaN, of an item that may not be listed."""
        if not self.allowed.all():
            np.fmin(scores, np.where(self.allowed, _INFINITY, -_INFINITY), scores)
        if self.only is not None:
            scores[~to_mask(self.only.take(rows), len(self.allowed))] = -np.inf
        for pairs in self.denied:
            own = pairs.take(rows)
            scores[own.users(), own.item] = -np.inf
        return scores

    def _capped(self, scores: Array) -> Ranked:
        """Fill each list one item at a time. Once a tag is full, its other items drop out."""
        tags = self.tags
        assert tags is not None
        values = np.full((len(scores), self.k), -np.inf, np.float32)
        found = np.full(values.shape, -1)
        holders = tags.transpose(tags.item.max() + 1)
        for row, own in enumerate(scores):
            counts = np.zeros(len(holders), int)
            for place in range(self.k):
                if own[item := own.argmax()] == -np.inf:
                    break
                values[row, place] = own[item]
                found[row, place] = item
                its_tags = tags.take(item[None]).item
                counts[its_tags] += 1
                own[holders.take(its_tags[counts[its_tags] == self.max_per_tag]).item] = -np.inf
                own[item] = -np.inf
        return values, found


class Device:
    """Computes inner products, in NumPy. ``fit/devices.py`` has the one that may use torch."""

    name: str | None = None

    def products(self, queries: Array, keys: Array) -> Array:
        return inner_products(queries, keys)

    def nearest(self, queries: Array, keys: Array, allowed: Filter, rows: Array) -> Ranked:
        """The best keys by inner product, for these rows of ``queries`` and of ``allowed``."""
        return allowed.top(lambda some: self.products(queries[some], keys), rows)


def blocks(rows: Array, width: int) -> list[Array]:
    """``rows`` in blocks whose scores take a bounded memory."""
    return in_chunks(rows, _ROWS_AT_ONCE * max(1, _SCORES_AT_ONCE // width // _ROWS_AT_ONCE))


def best(scores: Array, k: int, break_ties: bool = True) -> Ranked:
    """The ``k`` best columns of each row, or all if there are fewer."""
    rows = np.arange(len(scores))[:, None]
    columns = np.sort(largest_columns(scores, k + break_ties))  # one more shows a tied last place
    columns = columns[rows, np.argsort(-scores[rows, columns], kind="stable")]
    values = scores[rows, columns]
    if columns.shape[1] > k:
        for row in np.flatnonzero((values[:, k] == values[:, k - 1]) & (values[:, k] > -np.inf)):
            tied = values[row] == values[row, k]
            columns[row, tied] = np.flatnonzero(scores[row] == values[row, k])[: tied.sum()]
    return values[:, :k], np.where(values == -np.inf, -1, columns)[:, :k]


def largest_columns(scores: Array, k: int) -> Array:
    """The columns of each row's ``k`` largest scores, or all if there are fewer, in any order."""
    count, width = scores.shape
    size = min(16, math.isqrt(width // k))
    if size < 4:
        return scores.argpartition(-min(k, width))[:, -k:]
    # A maximum is far cheaper than a partition, and the best k lie in the best k groups.
    groups = width // size
    maxima = scores[:, : groups * size].reshape(count, size, groups).max(1)
    members = maxima.argpartition(-k)[:, -k:].repeat(size, 1) + np.arange(k * size) % size * groups
    rest = np.arange(groups * size, width)[None].repeat(count, 0)
    columns = np.concatenate([members, rest], 1)
    rows = np.arange(count)[:, None]
    return columns[rows, scores[rows, columns].argpartition(-k)[:, -k:]]
