"""Each user's items, as a sparse matrix by rows."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..logs.events import Events
from .arrays import Array, check, check_range, padded


@dataclass(frozen=True, eq=False)
class History:
    """Row ``u`` holds the distinct items of user ``u``, in ascending order."""

    rowptr: Array  # [rows + 1] int64
    item: Array  # [pairs] int32
    weight: Array | None = None  # [pairs] float32
    time: Array | None = None  # [pairs] float64: when the user last had the item

    @classmethod
    def of(cls, events: Events, time: Array | None = None) -> "History":
        """The pairs of ``events``, whose rows happened at ``time``."""
        (user, item), weight, (num_users, num_items) = events.pairs
        latest = None
        if time is not None:
            keys = events.keys()
            order = np.argsort(keys)
            firsts = np.searchsorted(keys[order], user * num_items + item)
            latest = np.maximum.reduceat(time[order], firsts)
        return cls(_rowptr(user, num_users), item.astype(np.int32), weight, latest)

    @classmethod
    def empty(cls, rows: int) -> "History":
        return cls(np.zeros(rows + 1, np.int64), np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.rowptr) - 1

    def counts(self) -> Array:
        """The number of items in each row."""
        return self.rowptr[1:] - self.rowptr[:-1]

    def owners(self) -> Array:
        """The row of each pair."""
        return np.repeat(np.arange(len(self)), self.counts())

    def spans(self) -> list[slice]:
        """Where each row's pairs are."""
        return [slice(*bounds) for bounds in pairwise(self.rowptr.tolist())]

    def weights(self) -> Array:
        return np.ones(len(self.item), np.float32) if self.weight is None else self.weight

    def recency(self) -> Array:
        """``n`` for each pair that is its row's n-th latest. Equal times share the least ``n``."""
        ranks = np.ones(len(self.item), np.float32)
        if self.time is not None:
            for span in self.spans():
                age = -self.time[span]
                ranks[span] += np.sort(age).searchsorted(age)
        return ranks

    def sums(self, values: Array, table: Array) -> Array:
        """This matrix, with ``values`` as its entries, times ``table``."""
        out = np.empty((len(self), table.shape[1]), np.float32)
        for row, span in enumerate(self.spans()):
            out[row] = values[span] @ table[self.item[span]]
        return out

    def take(self, rows: Array) -> "History":
        """These rows, in this order."""
        starts, counts = self.rowptr[rows], self.rowptr[rows + 1] - self.rowptr[rows]
        rowptr = np.zeros(len(rows) + 1, np.int64)
        np.cumsum(counts, out=rowptr[1:])
        return self._pick(rowptr, np.repeat(starts - rowptr[:-1], counts) + np.arange(rowptr[-1]))

    def where(self, kept: Array) -> "History":
        """The same rows, with only the ``kept`` pairs."""
        return self._pick(_rowptr(self.owners()[kept], len(self)), kept)

    def keeping(self, users: Array, items: Array) -> "History":
        """The part within two masks, numbered anew."""
        part = self.where(items[self.item]).take(np.flatnonzero(users))
        return replace(part, item=(np.cumsum(items, dtype=np.int32) - 1)[part.item])

    def transposed(self, num_items: int) -> "History":
        """Each item's users."""
        order = np.argsort(self.item, kind="stable")
        by_item = self._pick(_rowptr(self.item, num_items), order)
        return replace(by_item, item=self.owners()[order].astype(np.int32))

    def find(self, other: "History") -> tuple[Array, Array]:
        """Where each pair of ``other`` belongs among these, and whether it is there."""
        ours, theirs = ((part.owners() << 31) + part.item for part in (self, other))
        place = ours.searchsorted(theirs)
        return place, np.append(ours, -1)[place] == theirs

    def merged(self, new: "History", count_repeats: bool) -> "History":
        """With the pairs of ``new``, which may have more rows, and has times if this one has.

        The weights of a pair in both add up if repeats count, or else the larger holds.
        """
        place, known = self.find(new)

        def joined(old: Array, values: Array, combine: np.ufunc) -> Array:
            out = old.copy()
            out[place[known]] = combine(old[place[known]], values[known])
            return np.insert(out, place[~known], values[~known])

        weight = time = None
        if count_repeats or self.weight is not None or new.weight is not None:
            weight = joined(self.weights(), new.weights(), np.add if count_repeats else np.maximum)
        if self.time is not None and new.time is not None:
            time = joined(self.time, new.time, np.maximum)
        rowptr = padded(self.rowptr, len(new) + 1, self.rowptr[-1]) + new.where(~known).rowptr
        return History(rowptr, joined(self.item, new.item, np.maximum), weight, time)

    def check(self, num_users: int, num_items: int) -> None:
        check("history.rowptr", self.rowptr, np.int64, num_users + 1)
        check("history.item", self.item, np.int32, self.rowptr[-1])
        check_range("history.item", self.item, num_items)
        if self.rowptr[0] or (self.counts() < 0).any():
            raise ValueError("history.rowptr must rise from 0")
        if not np.isin(np.flatnonzero(self.item[1:] <= self.item[:-1]) + 1, self.rowptr).all():
            raise ValueError("history.item must rise within each row")
        if self.weight is not None:
            check("history.weight", self.weight, np.float32, len(self.item))
        if self.time is not None:
            check("history.time", self.time, np.float64, len(self.item))

    def _pick(self, rowptr: Array, pairs: Array) -> "History":
        weight, time = (None if part is None else part[pairs] for part in (self.weight, self.time))
        return History(rowptr, self.item[pairs], weight, time)


def _rowptr(owners: Array, rows: int) -> Array:
    return np.append(0, np.bincount(owners, minlength=rows).cumsum(dtype=np.int64))
