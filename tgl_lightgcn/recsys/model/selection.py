"""The best entries of each row of scores. Of equal scores, the lower position comes first."""

import math
from typing import NamedTuple

import numpy as np

from ..logs.pairs import Array, Pairs

Ranked = tuple[Array, Array]  # scores and positions, [rows, k], best first, padded with (-inf, -1)


class Filter(NamedTuple):
    """Which items the rows of a query may be given."""

    allowed: Array | None = None  # [items] bool, for every row
    denied: Pairs | None = None  # for each row
    only: Pairs | None = None  # for each row, the only items to choose from
    tags: Pairs | None = None  # each item's tags, if a list may hold at most `max_per_tag` of each
    max_per_tag: int = 0

    def take(self, rows: Array) -> "Filter":
        denied, only = (part if part is None else part.take(rows) for part in self[1:3])
        return self._replace(denied=denied, only=only)

    def select(self, scores: Array, k: int) -> Ranked:
        """The ``k`` best of each row of ``scores`` that pass. It overwrites ``scores``."""
        if self.only is not None:
            cells = self.only.users(), self.only.item
            kept = scores[cells]
            scores.fill(-np.inf)
            scores[cells] = kept
        if self.allowed is not None:
            scores += np.where(self.allowed, np.float32(0), np.float32(-np.inf))
        if self.denied is not None:
            scores[self.denied.users(), self.denied.item] = -np.inf
        if self.tags is None:
            return best(scores, k)
        return _capped(scores, k, self.tags, self.max_per_tag)


def best(scores: Array, k: int, break_ties: bool = True) -> Ranked:
    """The ``k`` best columns of each row, where ``k`` is at most the number of columns."""
    rows = np.arange(len(scores))[:, None]
    # One more than k shows whether the last place is tied.
    columns = largest_columns(scores, min(k + break_ties, scores.shape[1]))
    columns.sort()
    columns = columns[rows, np.argsort(-scores[rows, columns], kind="stable")]
    values = scores[rows, columns]
    if columns.shape[1] > k:
        for row in np.flatnonzero((values[:, k] == values[:, k - 1]) & (values[:, k] > -np.inf)):
            tied = values[row] == values[row, k]
            columns[row, tied] = np.flatnonzero(scores[row] == values[row, k])[: tied.sum()]
    return values[:, :k], np.where(values == -np.inf, -1, columns)[:, :k]


def largest_columns(scores: Array, k: int) -> Array:
    """The columns of each row's ``k`` largest scores, in any order."""
    count, width = scores.shape
    size = min(16, math.isqrt(width // k))
    if size < 4:
        return scores.argpartition(-k)[:, -k:]
    # A maximum is far cheaper than a partition, and the best k lie in the best k groups.
    groups, rows = width // size, np.arange(count)[:, None]
    maxima = scores[:, : groups * size].reshape(count, size, groups).max(1)
    members = maxima.argpartition(-k)[:, None, -k:] + groups * np.arange(size)[:, None]
    columns = np.empty((count, k * size + width % size), np.int64)
    columns[:, : k * size] = members.reshape(count, k * size)
    columns[:, k * size :] = np.arange(groups * size, width)
    return columns[rows, scores[rows, columns].argpartition(-k)[:, -k:]]


def _capped(scores: Array, k: int, tags: Pairs, most: int) -> Ranked:
    """Fill each list one item at a time. Once a tag is in it ``most`` times, its items drop out."""
    values, found = np.full((len(scores), k), -np.inf, np.float32), np.full((len(scores), k), -1)
    num_tags = int(tags.item.max(initial=0)) + 1
    holders = tags.transpose(num_tags)
    for row, own in enumerate(scores):
        counts = np.zeros(num_tags, np.int64)
        for place in range(k):
            if own[item := own.argmax()] == -np.inf:
                break
            values[row, place], found[row, place], own[item] = own[item], item, -np.inf
            its_tags = tags.item[tags.rowptr[item] : tags.rowptr[item + 1]]
            counts[its_tags] += 1
            for tag in its_tags[counts[its_tags] == most]:
                own[holders.item[holders.rowptr[tag] : holders.rowptr[tag + 1]]] = -np.inf
    return values, found
