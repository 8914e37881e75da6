"""What each user did: weighted rows, in one sparse matrix for each kind of event."""

import time as clock
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import with_rows

TARGET = ""  # the name of the kind of event that is predicted, such as a purchase
_EARLIEST_DATE = 1e8  # in seconds since 1970; smaller times may be positions in a user's history


@dataclass(frozen=True, eq=False)
class History:
    """The users' rows, by kind of event. Either all of them have times, or none has.

    With times, a matrix holds an item once for each time that the user had it, oldest first.
    """

    events: dict[str, Pairs]
    num_items: int
    count_repeats: bool = False  # whether the weights of a pair's rows add up
    event_weights: dict[str, float] = field(default_factory=dict)  # in the graph; 0 if absent
    full_weight: float | None = None  # see strengths()
    _distinct: dict[str, Pairs] = field(default_factory=dict, init=False, repr=False)
    _ranks: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.events[TARGET])

    @property
    def has_times(self) -> bool:
        return self.events[TARGET].time is not None

    def pairs(self, event: str = TARGET) -> Pairs:
        """The distinct pairs of one kind of event, each with its latest time."""
        if event not in self._distinct:
            rows = self.events[event] if event in self.events else Pairs.empty(len(self))
            merged = rows if rows.time is None else _merge_runs(rows, self.count_repeats)
            self._distinct[event] = merged
        return self._distinct[event]

    def recency_ranks(self, event: str) -> Array:
        """``n`` for each of :meth:`pairs` that is its user's n-th latest."""
        if event not in self._ranks:
            self._ranks[event] = self.pairs(event).recency_ranks()
        return self._ranks[event]

    def strengths(self, pairs: Pairs) -> Array:
        """How much each pair counts, from 0 to 1: the root of its share of ``full_weight``."""
        if pairs.weight is None or self.full_weight is None:
            return np.ones(len(pairs.item), np.float32)
        return np.sqrt(np.minimum(pairs.weight / np.float32(self.full_weight), 1))

    @cached_property
    def graph(self) -> Pairs:
        """The edges that LightGCN and the item tables learn from: every event that has weight."""
        graph = self.pairs()
        if self.full_weight is not None and graph.weight is not None:
            graph = replace(graph, weight=self.strengths(graph))
        for event, weight in self.event_weights.items():
            if weight and (pairs := self.pairs(event)).item.size:
                graph = graph.merge(replace(pairs, weight=weight * self.strengths(pairs)))
        return graph

    @cached_property
    def popularity(self) -> Array:
        """The number of users who have each item as a target."""
        return np.bincount(self.pairs().item, minlength=self.num_items).astype(np.float32)

    @cached_property
    def has_clock(self) -> bool:
        """Whether times compare between users. If most users start at the same 0, they do not."""
        rows = self.events[TARGET]
        if rows.time is None or not rows.time.size or np.median(rows.time) > _EARLIEST_DATE:
            return self.has_times
        starters = np.unique(rows.users()[rows.time == rows.time.min()])
        return 2 * len(starters) <= int(np.count_nonzero(rows.degrees()))

    @cached_property
    def latest_time(self) -> float:
        return latest_time(self.all_rows()[1], self.has_clock)

    def all_rows(self) -> tuple[Array, Array]:
        """The item and the time of every row of any kind that has a time."""
        timed = [(rows.item, rows.time) for rows in self.events.values() if rows.time is not None]
        items, times = zip(*timed or [(np.zeros(0, np.int32), np.zeros(0))], strict=True)
        return np.concatenate(items), np.concatenate(times)

    def used_nodes(self) -> tuple[Array, Array]:
        """Masks of the users and of the items that are in any row."""
        users, items = np.zeros(len(self), bool), np.zeros(self.num_items, bool)
        for rows in self.events.values():
            users |= rows.degrees() > 0
            items[rows.item] = True
        return users, items

    def map(self, function: Callable[[Pairs], Pairs]) -> "History":
        """Apply ``function`` to the rows of each kind of event."""
        return replace(self, events={name: function(rows) for name, rows in self.events.items()})

    def take(self, users: Array) -> "History":
        return self.map(lambda rows: rows.take(users))

    def subset(self, users: Array, items: Array) -> "History":
        """Subset to the users and items in two masks."""
        return replace(self.map(lambda rows: rows.subset(users, items)), num_items=int(items.sum()))

    def merge(self, new: "History") -> "History":
        """Add the rows of ``new``, which may have more users, items and kinds of event."""
        events = {name: with_rows(rows, len(new)) for name, rows in self.events.items()}
        for name, rows in new.events.items():
            events[name] = self._merge(events[name], rows) if name in events else rows
        return replace(self, events=events, num_items=new.num_items)

    def _merge(self, old: Pairs, new: Pairs) -> Pairs:
        """Sort the rows of the users in ``new`` again, and copy those of the others."""
        touched = np.flatnonzero(new.degrees())
        both = _stack(old.take(touched), new.take(touched))
        count = len(touched)
        user = both.users() % max(1, count)
        merged = sorted_rows(user, both.item, count, both.weight, both.time, self.count_repeats)
        source = np.arange(len(old))
        source[touched] = len(old) + np.arange(count)
        return _stack(old, merged).take(source)


def latest_time(times: Array, is_clock: bool) -> float:
    """The latest of ``times``, apart from any that are dated far ahead by mistake."""
    if not times.size:
        return -np.inf
    first, last = np.quantile(times, [0.01, 0.99], method="lower")
    limit = last + (last - first) / 2 if is_clock and last > first else np.inf
    if first <= (now := clock.time()):
        limit = min(limit, now)
    return float(times[times <= limit].max())


def sorted_rows(
    user: Array,
    item: Array,
    num_users: int,
    weight: Array | None,
    time: Array | None,
    count_repeats: bool,
) -> Pairs:
    """A log's rows as a matrix of :class:`History`. Rows that differ only in weight are merged."""
    if time is None:
        shape = num_users, int(item.max(initial=0)) + 1
        return Pairs.from_rows(user, item, shape, weight, None, count_repeats)
    order = np.argsort(time, kind="stable")
    order = order[np.argsort(((user.astype(np.int64) << 31) + item)[order], kind="stable")]
    weight = np.ones(len(user)) if weight is None and count_repeats else weight
    rowptr = np.append(0, np.bincount(user, minlength=num_users).cumsum(dtype=np.int64))
    weight = None if weight is None else weight[order].astype(np.float32)
    rows = Pairs(rowptr, item[order].astype(np.int32), weight, time[order])
    return _merge_runs(rows, count_repeats, same_time=True)


def _merge_runs(rows: Pairs, count_repeats: bool, same_time: bool = False) -> Pairs:
    """Merge each run of a user's rows that have the same item and, if asked, the same time."""
    assert rows.time is not None
    is_first = np.ones(len(rows.item) + 1, bool)
    is_first[1:-1] = rows.item[1:] != rows.item[:-1]
    if same_time:
        is_first[1:-1] |= rows.time[1:] != rows.time[:-1]
    is_first[rows.rowptr] = True
    if is_first.all():
        return rows
    bounds, combine = np.flatnonzero(is_first), np.add if count_repeats else np.maximum
    weight = None if rows.weight is None else combine.reduceat(rows.weight, bounds[:-1])
    rowptr = bounds.searchsorted(rows.rowptr).astype(np.int64)
    return Pairs(rowptr, rows.item[bounds[:-1]], weight, rows.time[bounds[1:] - 1])


def _stack(top: Pairs, bottom: Pairs) -> Pairs:
    """The rows of ``top``, then those of ``bottom``."""
    weighted = top.weight is not None or bottom.weight is not None
    return Pairs(
        np.append(top.rowptr, top.rowptr[-1] + bottom.rowptr[1:]),
        np.append(top.item, bottom.item),
        np.append(top.weights(), bottom.weights()) if weighted else None,
        None if top.time is None or bottom.time is None else np.append(top.time, bottom.time),
    )
