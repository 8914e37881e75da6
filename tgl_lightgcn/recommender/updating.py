"""A log's rows as a history, and the next snapshot after more of them."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..logs.events import Events
from ..logs.interactions import Interactions
from ..serving import History, Snapshot
from ..serving.arrays import Array
from ..serving.fold_in import fold_in

_REMEMBERED_LOGS = 1000


def history_of(log: Interactions, events: Events) -> History:
    """The pairs of ``events``, which are the log's rows, with their times if those are clear."""
    time = _times(log)
    return History.of(events, None if time is None else _filled(time, np.nanmin(time)))


def remembering(snapshot: Snapshot, log: Interactions) -> Snapshot:
    """``snapshot``, which was fitted on ``log``, with what later updates must know of that."""
    counted = (_fingerprint(log),) if log._events.count_repeats else ()
    reading = {**log._reading, "count_repeats": log._events.count_repeats}
    return replace(snapshot, reading=reading, counted_logs=counted)


def with_log(old: Snapshot, log: Interactions, again: bool) -> Snapshot:
    """``old`` with the rows of ``log``, folded in with no training."""
    if old.layers is None:
        raise ValueError(
            "This recommender has only the vectors of its model, so it cannot be updated. "
            "Fit it again on all the rows."
        )
    events, counted = _as_the_model_reads(log, old.reading).compact(), old.counted_logs
    if events.count_repeats:
        fingerprint = _fingerprint(log)
        if fingerprint in counted and not again:
            _warn("These very rows were counted before, so they are left out. To count them twice, "
                  "pass again=True (--again).")  # fmt: skip
            return old
        counted = (*counted, fingerprint)[-_REMEMBERED_LOGS:]
    users, items = old.users.extended(events.users), old.items.extended(events.items)
    user, item = (
        users.find(events.users.ids)[events.user],
        items.find(events.items.ids)[events.item],
    )
    events, time = replace(events, users=users, items=items, user=user, item=item), None
    if old.history.time is not None:
        time, now = _times(log), np.nextafter(old.history.time.max(initial=0), np.inf)
        time = np.full(len(user), now) if time is None else _filled(time, max(now, np.nanmax(time)))
    new = History.of(events, time)
    if events.count_repeats and not again:
        _warn_of_overlap(old.history, new)
    history = old.history.merged(new, events.count_repeats)
    added = len(new.item) if events.count_repeats else len(history.item) - len(old.history.item)
    folded = fold_in(old, users, items, history, np.unique(user))
    return replace(folded, counted_logs=counted, untrained_pairs=old.untrained_pairs + added)


def _as_the_model_reads(log: Interactions, reading: dict[str, Any] | None) -> Events:
    """The log's rows under the model's options, or an error if it is too late to apply one."""
    events = log._events
    if reading is None:  # a file of version 1 does not say
        return events
    least = reading.get("min_rating")
    if least is not None and "rating" in log.columns and "min_rating" not in log._reading:
        raise ValueError(
            f"The model took only ratings from {least:g} on, and this log has all of them. "
            f"Read it with min_rating={least:g}, or with **recommender.reading."
        )
    if reading.get("weight") is not None and events.weight is None:
        _warn(f"The model's weights are from the column {reading['weight']!r}. This log was read "
              "without weight=, so each of its rows weighs 1.")  # fmt: skip
    if events.count_repeats and not reading["count_repeats"]:
        _warn("The model does not count repeats, so those of this log count once.")
    return replace(events, count_repeats=reading["count_repeats"])


def _warn_of_overlap(old: History, new: History) -> None:
    if old.time is not None and new.time is not None:
        place, known = old.find(new)
        if overlap := int((new.time[known] <= old.time[place[known]]).sum()):
            _warn(f"{overlap:,} pairs are no later than rows of them that were counted before. "
                  "If the two logs overlap, those rows now count twice.")  # fmt: skip


def _times(log: Interactions) -> Array | None:
    try:
        time = log._seconds()
    except ValueError as error:
        _warn(f"The log's times are not used. {error}")
        return None
    if time is None or not np.isfinite(time).any():
        return None
    return np.where(np.isfinite(time), time, np.nan)


def _filled(time: Array, value: float) -> Array:
    return np.where(np.isnan(time), value, time)


def _fingerprint(log: Interactions) -> str:
    """A hash of the rows, in whatever order they stand."""
    events = log._events
    rows = {
        role: pd.util.hash_array(ids.astype(str).astype(object))[place]
        for role, ids, place in (
            ("user", events.users.ids, events.user),
            ("item", events.items.ids, events.item),
        )
    }
    rows["weight"] = np.ones(len(events.user)) if events.weight is None else events.weight
    if events.times is not None:
        try:
            rows["time"] = log._seconds()
        except ValueError:
            rows["time"] = np.asarray(events.times.written())
    return f"{pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy().sum():016x}"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)
