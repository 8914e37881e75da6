"""The rows of a log as positions, before repeated pairs are merged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .times import Times
from .values import Floats, Mask
from .vocabulary import Positions, Vocabulary


class Pairs(NamedTuple):
    """Distinct pairs, ordered by user and then by item."""

    index: Positions  # type: ignore[assignment]  # [2, pairs]
    weight: NDArray[np.float32] | None
    num_nodes: tuple[int, int]


@dataclass(frozen=True)
class Events:
    """One entry for each row."""

    users: Vocabulary
    items: Vocabulary
    user: Positions
    item: Positions
    weight: Floats | None = None
    times: Times | None = None
    count_repeats: bool = False

    @property
    def num_nodes(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def keys(self) -> Positions:
        """One int64 for each row, which orders them by user and then by item."""
        keys = np.multiply(self.user, len(self.items), dtype=np.int64)
        keys += self.item
        return keys

    def where(self, mask: Mask) -> "Events":
        if mask.all():
            return self
        weight = None if self.weight is None else self.weight[mask]
        times = None if self.times is None else self.times.where(mask)
        return replace(self, user=self.user[mask], item=self.item[mask], weight=weight, times=times)

    def compact(self) -> "Events":
        """The same rows, without the ids that none of them has."""
        (user, users), (item, items) = _used(self.user, self.users), _used(self.item, self.items)
        return replace(self, users=users, items=items, user=user, item=item)

    @cached_property
    def pairs(self) -> Pairs:
        """The distinct pairs, in order. Repeats add up if they count, or else the largest holds."""
        keys, weight = self.keys(), None
        if self.weight is None and not self.count_repeats:
            keys.sort()
            first = np.ones(len(keys), bool)
            np.not_equal(keys[1:], keys[:-1], first[1:])
            keys = keys[first]
        else:
            weights = pd.Series(1.0 if self.weight is None else self.weight, index=keys)
            merged = weights.groupby(level=0).agg("sum" if self.count_repeats else "max")
            keys, weight = merged.index.to_numpy(), merged.to_numpy(np.float32, copy=True)
        pairs = np.empty((2, len(keys)), np.int64)
        np.floor_divide(keys, max(1, len(self.items)), pairs[0])  # vectorised, unlike divmod
        np.subtract(keys, np.multiply(pairs[0], len(self.items), pairs[1]), pairs[1])
        return Pairs(pairs, weight, self.num_nodes)

    def in_core(self, least: int) -> Mask:
        """The rows of the largest part in which each user and item has ``least`` partners."""
        user, item = self.pairs.index
        while True:
            users = np.bincount(user, minlength=len(self.users)) >= least
            items = np.bincount(item, minlength=len(self.items)) >= least
            kept = users[user] & items[item]
            if kept.all():
                return users[self.user] & items[self.item]
            user, item = user[kept], item[kept]


def _used(positions: Positions, vocabulary: Vocabulary) -> tuple[Positions, Vocabulary]:
    used = np.zeros(len(vocabulary), bool)
    used[positions] = True
    if used.all():
        return positions, vocabulary
    return (used.cumsum(dtype=np.int64) - 1)[positions], Vocabulary(vocabulary.ids[used])
