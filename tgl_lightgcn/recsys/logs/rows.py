"""The rows of a log as positions, before repeated pairs are merged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .ids import Positions, Vocabulary
from .pairs import Pairs
from .times import Times
from .values import Floats, Mask, used_positions


@dataclass(frozen=True)
class Rows:
    """The user, item, weight and time of each row. Splits and updates need them unmerged."""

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

    def seconds(self) -> Floats | None:
        """Each row's time in seconds since 1970, or NaN. Unclear times raise a ValueError."""
        return self.times and self.times.seconds()

    def to_pairs(self, time: Floats | None = None) -> Pairs:
        """The distinct pairs, with the latest ``time`` of each."""
        return self._pairs if time is None else self._merge(time)

    def where(self, mask: Mask) -> "Rows":
        """The rows in ``mask``, with the same vocabularies."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)  # several times as fast as a mask, where that is irregular
        weight = None if self.weight is None else self.weight[rows]
        times = self.times and self.times.take(rows)
        return replace(self, user=self.user[rows], item=self.item[rows], weight=weight, times=times)

    def renumber(self, users: Vocabulary, items: Vocabulary) -> "Rows":
        """The rows in other vocabularies. A row is dropped if they lack its user or its item."""
        if users is self.users and items is self.items:
            return self
        user = users.find(self.users.ids)[self.user]
        item = items.find(self.items.ids)[self.item]
        rows = replace(self, users=users, items=items, user=user, item=item)
        return rows.where((user >= 0) & (item >= 0))

    @cached_property
    def _pairs(self) -> Pairs:
        return self._merge(None)

    def _merge(self, time: Floats | None) -> Pairs:
        return Pairs.from_rows(
            self.user, self.item, self.num_nodes, self.weight, time, self.count_repeats
        )


def compact(*tables: Rows) -> list[Rows]:
    """Drop the ids that none of ``tables`` uses. They share their vocabularies."""
    first = tables[0]
    users, new_user = _used_ids(first.users, [rows.user for rows in tables])
    items, new_item = _used_ids(first.items, [rows.item for rows in tables])
    if users is first.users and items is first.items:
        return list(tables)
    return [
        replace(rows, users=users, items=items, user=new_user[rows.user], item=new_item[rows.item])
        for rows in tables
    ]


def _used_ids(ids: Vocabulary, positions: list[Positions]) -> tuple[Vocabulary, Positions]:
    """The ids at any of ``positions``, and the new position of each old one."""
    used = used_positions(len(ids), positions)
    return ids if used.all() else Vocabulary(ids.ids[used]), used.cumsum(dtype=np.int32) - 1
