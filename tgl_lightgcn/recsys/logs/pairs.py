"""The table of distinct user-item pairs: a sparse matrix in CSR form, in NumPy alone."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._hold_out import group_rows

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Pairs:
    """Row ``u`` holds the distinct items of user ``u``, in ascending order."""

    rowptr: Array  # [users + 1] int64
    item: Array  # [pairs] int32
    weight: Array | None = None  # [pairs] float32
    time: Array | None = None  # [pairs] float64: the time of the pair's latest row in the log

    @classmethod
    def from_rows(
        cls,
        user: Array,
        item: Array,
        num_nodes: tuple[int, int],
        weight: Array | None = None,
        time: Array | None = None,
        count_repeats: bool = False,
    ) -> "Pairs":
        """Merge a log's rows, which may be in any order and may repeat a pair.

        A pair's weight is the sum of its rows' if ``count_repeats``, and else the largest.
        """
        plain = weight is None and time is None
        rowptr, items, order, is_first = group_rows(user, item, num_nodes, need_order=not plain)
        if plain and not count_repeats:
            return cls(rowptr, items)
        starts = np.flatnonzero(is_first)
        if weight is not None:
            combine = np.add if count_repeats else np.maximum
            weight = combine.reduceat(weight[order], starts).astype(np.float32)
        elif count_repeats:
            weight = np.diff(starts, append=len(user)).astype(np.float32)
        if time is not None:
            time = np.maximum.reduceat(time[order], starts)
        return cls(rowptr, items, weight, time)

    @classmethod
    def empty(cls, num_users: int) -> "Pairs":
        return cls(np.zeros(num_users + 1, np.int64), np.zeros(0, np.int32))

    def __len__(self) -> int:
        """The number of rows of the matrix, which is the number of users."""
        return len(self.rowptr) - 1

    def degrees(self) -> Array:
        """The number of items of each user."""
        return np.diff(self.rowptr)

    def users(self) -> Array:
        """The user of each pair."""
        return np.arange(len(self), dtype=np.int64).repeat(self.degrees())

    def edge_index(self) -> Array:
        """The pairs as a new int64 array of shape ``[2, pairs]``."""
        return np.stack([self.users(), self.item])

    def row_slices(self) -> list[slice]:
        """The positions of each user's pairs."""
        return [slice(*bounds) for bounds in pairwise(self.rowptr.tolist())]

    def weights(self) -> Array:
        """The weight of each pair, which is 1 if the table has no weights."""
        return np.ones_like(self.item, np.float32) if self.weight is None else self.weight

    def recency_ranks(self) -> Array:
        """``n`` for each pair that is its user's n-th latest. Equal times share the least ``n``."""
        ranks = np.ones_like(self.item, np.float32)
        if self.time is not None:
            for row in self.row_slices():
                age = -self.time[row]
                ranks[row] += np.sort(age).searchsorted(age)
        return ranks

    def matmul(self, values: Array, table: Array) -> Array:
        """The product of this matrix, with ``values`` as its entries, and ``table``."""
        out = np.empty((len(self), table.shape[1]), np.float32)
        for user, row in enumerate(self.row_slices()):
            out[user] = values[row] @ table[self.item[row]]
        return out

    def add_sums(self, rows: "Pairs", out: Array) -> None:
        """``out += rows @ self``: add the weighted sum of the rows that each of ``rows`` names."""
        weights = rows.weights()
        for sums, own in zip(out, rows.row_slices(), strict=True):
            named = self.take(rows.item[own])
            np.add.at(sums, named.item, named.weights() * weights[own].repeat(named.degrees()))

    def take(self, users: Array) -> "Pairs":
        """The rows of ``users``, in that order. -1, the position of an unknown id, has none."""
        if len(users) == 1 and users[0] >= 0:  # the usual request, which needs no copy
            bounds = self.rowptr[users[0] :][:2]
            return self._pick(bounds - bounds[0], slice(*bounds))
        starts = self.rowptr[users]
        degrees = (self.rowptr[users + 1] - starts) * (users >= 0)
        rowptr = _sums_before(degrees)
        return self._pick(rowptr, np.repeat(starts - rowptr[:-1], degrees) + np.arange(rowptr[-1]))

    def where(self, mask: Array) -> "Pairs":
        """The same users, with only the pairs in ``mask``."""
        return self._pick(_sums_before(mask)[self.rowptr], mask)

    def subset(self, users: Array, items: Array) -> "Pairs":
        """Subset to the users and items in two masks, and number them from 0 again."""
        part = self.where(items[self.item]).take(np.flatnonzero(users))
        return replace(part, item=(np.cumsum(items, dtype=np.int32) - 1)[part.item])

    def transpose(self, num_items: int) -> "Pairs":
        """The table in which row ``i`` holds the users of item ``i``, without times."""
        return Pairs.from_rows(self.item, self.users(), (num_items, len(self)), self.weight)

    def search(self, other: "Pairs") -> tuple[Array, Array]:
        """For each pair of ``other``, its sorted position in this table and whether it is there."""
        ours, theirs = ((part.users() << 31) + part.item for part in (self, other))
        position = ours.searchsorted(theirs)
        return position, np.append(ours, -1)[position] == theirs

    def merge(self, new: "Pairs") -> "Pairs":
        """Add the pairs of ``new``. A pair in both keeps the larger weight and the later time."""
        position, known = self.search(new)

        def join(old: Array | None, values: Array | None) -> Any:
            if old is None or values is None:
                return None
            out = old.copy()
            out[position[known]] = np.maximum(old[position[known]], values[known])
            return np.insert(out, position[~known], values[~known])

        weighted = self.weight is not None or new.weight is not None
        weight = join(self.weights(), new.weights()) if weighted else None
        rowptr = self.rowptr + new.where(~known).rowptr
        return Pairs(rowptr, join(self.item, new.item), weight, join(self.time, new.time))

    def _pick(self, rowptr: Array, pairs: Array | slice) -> "Pairs":
        columns = (self.weight, self.time)
        return Pairs(rowptr, self.item[pairs], *(x if x is None else x[pairs] for x in columns))


def _sums_before(counts: Array) -> Array:
    """0, and then the running sum."""
    return np.append(0, counts).cumsum(dtype=np.int64)
