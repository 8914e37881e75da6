"""What each user did: weighted rows, in one sparse matrix for each kind of event."""

import time as clock
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import with_rows

TARGET = ""  # the name of the kind of event that is predicted, such as a purchase
_EARLIEST_DATE = 1e8  # in seconds since 1970; smaller times may be positions in a user's history
_DAY = 86_400  # more than any time zone is ahead
_MOST_WEIGHT = 3.4e38  # float32 holds no more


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
    gifts: Sequence[int] = ()  # items that users got last without choosing them; they set no trend

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def targets(self) -> Pairs:
        return self.events[TARGET]

    @property
    def has_times(self) -> bool:
        return self.targets.time is not None

    def pairs(self, event: str = TARGET) -> Pairs:
        """The distinct pairs of one kind of event, each with its latest time."""
        return self.distinct.get(event) or Pairs.empty(len(self))

    @cached_property
    def distinct(self) -> dict[str, Pairs]:
        """:meth:`pairs` of each kind of event."""
        found = dict(self.events)
        for event, rows in self.events.items():
            if rows.time is not None and not np.diff(rows.item).all():
                shape = len(self), self.num_items
                adds_up = self.count_repeats and rows.weight is not None
                found[event] = Pairs.from_rows(
                    rows.users(), rows.item, shape, rows.weight, rows.time, adds_up
                )
        return found

    @cached_property
    def recency_ranks(self) -> dict[str, Array]:
        """By kind of event, ``n`` for each of :meth:`pairs` that is its user's n-th latest."""
        return {event: pairs.recency_ranks() for event, pairs in self.distinct.items()}

    def strengths(self, pairs: Pairs) -> Array:
        """How much each pair counts, from 0 to 1: the root of its share of ``full_weight``."""
        if pairs.weight is None or self.full_weight is None:
            return np.ones(len(pairs.item), np.float32)
        return np.sqrt(np.minimum(pairs.weight / self.full_weight, 1))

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
        rows = self.targets
        if rows.time is None or not rows.time.size or np.median(rows.time) > _EARLIEST_DATE:
            return self.has_times
        starters = np.unique(rows.users()[rows.time == rows.time.min()])
        return 2 * len(starters) <= int(np.count_nonzero(rows.degrees()))

    @cached_property
    def latest_time(self) -> float:
        times = self.timed_rows()[1]  # those of an older file may be dated far ahead
        return np.nanmax(plausible({TARGET: times})[TARGET]) if times.size else -np.inf

    def timed_rows(self, *events: str) -> tuple[Array, Array]:
        """The item and the time of the rows of these kinds, or of all, apart from the gifts."""
        chosen = [self.events[event] for event in events or self.events]
        items = np.concatenate([rows.item for rows in chosen])
        if not self.has_times:
            return items[:0], np.zeros(0)
        kept = ~np.isin(items, self.gifts)
        return items[kept], np.concatenate([rows.time for rows in chosen])[kept]

    def used_nodes(self) -> tuple[Array, Array]:
        """Masks of the users and of the items that are in any row."""
        users = np.zeros(len(self), bool)
        items = np.zeros(self.num_items, bool)
        for rows in self.events.values():
            users |= rows.degrees() > 0
            items[rows.item] = True
        return users, items

    def check_weights(self) -> None:
        """Refuse weights whose sum, and so perhaps a pair's weight or a degree, is not finite."""
        if not sum(rows.weights().sum(dtype=float) for rows in self.events.values()) < _MOST_WEIGHT:
            raise ValueError(f"The weights sum to more than {_MOST_WEIGHT}. Scale them down.")

    def map(self, function: Callable[[Pairs], Pairs]) -> "History":
        """Apply ``function`` to the rows of each kind of event."""
        return replace(self, events={name: function(rows) for name, rows in self.events.items()})

    def with_targets(self, targets: Pairs) -> "History":
        """A history with the same settings and only these rows."""
        return replace(self, events={TARGET: targets})

    def take(self, users: Array) -> "History":
        """The rows of these users, of whom -1 has none."""
        return self.map(lambda rows: rows.take(users))

    def subset(self, users: Array, items: Array) -> "History":
        """Subset to the users and items in two masks."""
        part = self.map(lambda rows: rows.subset(users, items))
        gifts = np.flatnonzero(np.isin(np.flatnonzero(items), self.gifts))
        return replace(part, num_items=int(items.sum()), gifts=gifts.tolist())

    def merge(self, new: "History") -> "History":
        """Add the rows of ``new``, which may have more users, items and kinds of event."""
        events = dict(new.events)
        for name, rows in self.events.items():
            rows = with_rows(rows, len(new))
            events[name] = self._merge(rows, events[name]) if name in events else rows
        return replace(self, events=self.events | events, num_items=new.num_items)

    def _merge(self, old: Pairs, new: Pairs) -> Pairs:
        """Sort the rows of the users in ``new`` again, and copy those of the others."""
        touched = np.repeat(new.degrees() > 0, old.degrees())
        own = old.where(touched)
        is_weighted = own.weight is not None or new.weight is not None
        merged = sorted_rows(
            np.append(own.users(), new.users()),
            np.append(own.item, new.item),
            len(new),
            np.append(own.weights(), new.weights()) if is_weighted else None,
            None if own.time is None or new.time is None else np.append(own.time, new.time),
            self.count_repeats,
        )
        return old.where(~touched).merge(merged)


def plausible(times: dict[str, Array], before: float = -np.inf) -> dict[str, Array]:
    """The times of each kind of event, with NaN for those that are dated far ahead by mistake.

    Those are among the latest tenth. They lie in the future although the rest does not, or after a
    gap that is longer than the whole rest. ``before`` is the latest time of any earlier log.
    """
    every = np.concatenate([*times.values()])
    first, last = np.nanquantile(every, [0.01, 0.9], method="higher")
    latest = np.sort(every[every >= last])
    limit = latest[:-1][np.diff(latest) > (last - first or np.inf)].min(initial=np.inf)
    if (before if before > -np.inf else last) <= (now := clock.time() + _DAY):
        limit = min(limit, now)
    return {event: np.where(time <= limit, time, np.nan) for event, time in times.items()}


def sorted_rows(
    user: Array,
    item: Array,
    num_users: int,
    weight: Array | None,
    time: Array | None,
    count_repeats: bool,
) -> Pairs:
    """A log's rows as a matrix of :class:`History`. Rows that differ only in weight are merged."""
    # Each distinct item and time is a column of its own, in that order.
    moments, moment = ([0], 0) if time is None else np.unique(time, return_inverse=True)
    keys, column = np.unique(item.astype(np.int64) * len(moments) + moment, return_inverse=True)
    rows = Pairs.from_rows(user, column, (num_users, len(keys)), weight, time, count_repeats)
    return replace(rows, item=(keys[rows.item] // len(moments)).astype(np.int32))
