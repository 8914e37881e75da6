"""From logs and tables in users' own ids to the parts of a snapshot."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..._checks import check_type
from ..logs.ids import Vocabulary, checked_ids
from ..logs.interactions import Interactions
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import candidates, listed
from ..logs.rows import Rows, compact
from ..logs.values import factorize, spread, warn
from .continuity import check_continues
from .fold_in import fold_in
from .history import TARGET, History, plausible, sorted_rows
from .requests import positions
from .rules import Rules
from .snapshot import Snapshot

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_REMEMBERED_LOGS = 1000
_AGAIN = "To count them all the same, pass again=True (--again)."
_NO_VECTOR = "It is in the log and has no vector."


def as_log(log: "Interactions | HeteroData") -> Interactions:
    if isinstance(log, Interactions):
        return log
    if not hasattr(log, "edge_types"):
        raise TypeError(
            f"log must be Interactions, not a {type(log).__name__}. "
            "Use Interactions.read(path) or Interactions.from_frame(frame)."
        )
    return Interactions.from_hetero_data(log)


def untrained(
    log: Interactions, friends: pd.DataFrame | None = None, keep_rows: bool = False
) -> Snapshot:
    """A snapshot that knows all of ``log``, and has vectors of width 0.

    Unless ``keep_rows``, the rows of one pair are merged even if their times differ.
    """
    if not log.rows.user.size:
        raise ValueError("The log has no rows to fit on.")
    count_repeats = log.rows.count_repeats
    times = _times(log)
    events = {}
    for name, rows in _kinds(log).items():
        time = np.nan_to_num(times[name], nan=np.nanmin(_joined(times))) if times else None
        events[name] = (
            _sorted(rows, time, count_repeats) if keep_rows and times else rows.to_pairs(time)
        )
    users = log.rows.users
    items = log.rows.items
    return Snapshot(
        users,
        items,
        np.zeros((len(users), 0), np.float32),
        np.zeros((len(items), 0), np.float32),
        History(events, len(items), count_repeats),
        friends=None if friends is None else _friend_pairs(friends, users),
        rules=Rules().with_ratings(log.rows, log.disliked),
        reading={**log.reading, "count_repeats": count_repeats},
        counted_logs=(_fingerprint(log.rows),) if count_repeats else (),
    )


def from_vectors(users: Any, items: Any, seen: Interactions | None) -> Snapshot:
    """A snapshot of vectors that were trained elsewhere."""
    user_ids, user_vectors = _vectors(users, "users", seen)
    item_ids, item_vectors = _vectors(items, "items", seen)
    pairs = Pairs.empty(len(user_ids))
    rules = Rules()
    if seen is not None:
        (rows,) = compact(seen.rows)
        positions(user_ids, rows.users.ids, "user", _NO_VECTOR)
        positions(item_ids, rows.items.ids, "item", _NO_VECTOR)
        pairs = rows.renumber(user_ids, item_ids).to_pairs()
        rules = rules.with_ratings(rows, seen.disliked)
    history = History({TARGET: pairs}, len(item_ids))
    return Snapshot(user_ids, item_ids, user_vectors, item_vectors, history, rules=rules).checked()


def add_log(old: Snapshot, log: Interactions, again: bool) -> Snapshot:
    """``old`` with the rows of ``log``, folded in with no training."""
    old.require_layers("be updated")
    log = log.compact()
    counted = old.counted_logs
    check_continues(old, log)
    # A file of version 1 does not say how its log was read.
    count_repeats = old.reading["count_repeats"] if old.reading else log.rows.count_repeats
    if log.rows.count_repeats and not count_repeats:
        warn("The model does not count repeats, so those of this log count once.")
    if count_repeats and log.rows.user.size:
        if (fingerprint := _fingerprint(log.rows)) in counted and not again:
            warn(f"These very rows were counted before, so they are left out. {_AGAIN}")
            return old
        counted = (*counted, fingerprint)[-_REMEMBERED_LOGS:]
    old = replace(old, rules=old.rules.with_ratings(log.rows, log.disliked), counted_logs=counted)
    history, rated_again = _without_dislikes(old, log.disliked)
    kinds = _kinds(log)
    if not (rated_again.size or any(rows.user.size for rows in kinds.values())):
        return old
    users = old.users.extended(log.rows.users)
    items = old.items.extended(log.rows.items)
    own_times = _times(log, old.history.latest_time)
    history, times = _common_times(replace(history, count_repeats=count_repeats), kinds, own_times)
    events = {
        name: _sorted(rows.renumber(users, items), times.get(name), count_repeats)
        for name, rows in kinds.items()
    }
    new = History(events, len(items), count_repeats)
    if count_repeats and own_times and old.history.has_times and not again:
        _refuse_overlap(history.pairs(), new.targets)
    merged = history.merge(new)
    touched = np.union1d(np.flatnonzero(new.used_nodes()[0]), rated_again)
    added = sum(len(rows.item) for rows in events.values())
    if not count_repeats:
        before = history.take(touched[touched < len(history)])
        added = _count_pairs(merged.take(touched)) - _count_pairs(before)
    old = replace(old, untrained_pairs=old.untrained_pairs + added)
    return fold_in(old, users, items, merged, touched)


def untrained_share(snapshot: Snapshot) -> float:
    """The share of the pairs that were added after the last training."""
    return snapshot.untrained_pairs / max(1, _count_pairs(snapshot.history))


def _count_pairs(history: History) -> int:
    return sum(len(pairs.item) for pairs in history.distinct.values())


def _kinds(log: Interactions) -> dict[str, Rows]:
    return {TARGET: log.rows, **log.events}


def _sorted(rows: Rows, time: Any, count_repeats: bool) -> Pairs:
    return sorted_rows(rows.user, rows.item, len(rows.users), rows.weight, time, count_repeats)


def _without_dislikes(old: Snapshot, disliked: Rows | None) -> tuple[History, Array]:
    """The history without the targets that are now rated low, and the users who had such."""
    history = old.history
    if disliked is None:
        return history, np.zeros(0, np.int64)
    targets = history.targets
    gone = disliked.renumber(old.users, old.items).to_pairs().search(targets)[1]
    events = {**history.events, TARGET: targets.where(~gone)}
    return replace(history, events=events), targets.users()[gone]


def _times(log: Interactions, before: float = -np.inf) -> dict[str, Array]:
    """The time of each row by kind of event, or NaN. It is empty if no row has a time.

    ``before`` is the latest time of any earlier log.
    """
    times = {name: rows.times.seconds() for name, rows in _kinds(log).items() if rows.times}
    return {} if np.isnan(_joined(times)).all() else plausible(times, before)


def _joined(times: dict[str, Array]) -> Array:
    return np.concatenate([[np.nan], *times.values()])


def _common_times(
    old: History, kinds: dict[str, Rows], times: dict[str, Array]
) -> tuple[History, dict[str, Array]]:
    """Give times to the old rows or to the new ones, if only the others have them."""
    if not old.has_times:
        if not times:
            return old, times
        before = np.nextafter(np.nanmin(_joined(times)), -np.inf)
        old = old.map(lambda rows: replace(rows, time=np.full(len(rows.item), before)))
    after = np.nextafter(np.nanmax(_joined(times), initial=old.latest_time), np.inf)
    times = times or {name: np.full(len(rows.user), np.nan) for name, rows in kinds.items()}
    return old, {name: np.nan_to_num(time, nan=after) for name, time in times.items()}


def _refuse_overlap(old: Pairs, new: Pairs) -> None:
    assert old.time is not None and new.time is not None
    place, known = old.search(new)
    if overlap := int((new.time[known] <= old.time[place[known]]).sum()):
        raise ValueError(
            f"{overlap:,} rows are no later than rows of the same pairs that were counted before, "
            f"so the two logs may overlap. Leave out the rows that the model has. {_AGAIN}"
        )


def _fingerprint(rows: Rows) -> str:
    """A hash of the rows, in whatever order they stand."""
    ends = ("user", rows.users.ids, rows.user), ("item", rows.items.ids, rows.item)
    cells = {key: pd.util.hash_array(ids.astype(str).astype(object))[at] for key, ids, at in ends}
    cells["weight"] = np.ones(len(rows.user)) if rows.weight is None else rows.weight
    if rows.times:
        cells["time"] = rows.seconds()
    return f"{pd.util.hash_pandas_object(pd.DataFrame(cells), index=False).to_numpy().sum():016x}"


def _friend_pairs(frame: pd.DataFrame, users: Vocabulary) -> Pairs:
    """``[users, users]``, in which each friendship goes both ways."""
    check_type(frame, "friends", pd.DataFrame, "a pandas DataFrame")
    names = columns = list(frame.columns)
    if len(columns) != 2:
        names = candidates(columns, "user") + candidates(columns, "user", "friend")
    if len(names) != 2:
        raise ValueError(f"friends needs the columns user and friend, and has {listed(columns)}.")
    coded = (factorize(frame[name]) for name in names)
    ends = np.stack([spread(users.find(ids), codes, -1) for codes, ids in coded])
    ends = ends[:, (ends >= 0).all(0) & (ends[0] != ends[1])]
    if not ends.size:
        raise ValueError("No row of friends names two users of the log. Check the ids.")
    return Pairs.from_rows(ends.ravel(), ends[::-1].ravel(), (len(users), len(users)))


def _vectors(table: Any, name: str, seen: Interactions | None) -> tuple[Vocabulary, Array]:
    values = table.detach().cpu().float().numpy() if hasattr(table, "detach") else table
    vectors = np.array(values, np.float32, order="C")
    if vectors.ndim != 2 or not vectors.size:
        raise ValueError(f"{name} must be a table with a row for each, not {list(vectors.shape)}.")
    if isinstance(table, pd.DataFrame):
        return checked_ids(table.index, len(table), f"The index of {name}"), vectors
    ids = Vocabulary(range(len(vectors))) if seen is None else getattr(seen.rows, name)
    if len(ids) != len(vectors):
        raise ValueError(
            f"{name} has {len(vectors):,} rows, and the log has {len(ids):,} {name}. "
            "Give a DataFrame with the ids as its index."
        )
    return ids, vectors
