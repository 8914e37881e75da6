"""A snapshot of vectors that were trained elsewhere."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..logs.interactions import Interactions
from ..logs.vocabulary import Vocabulary, given
from ..serving import History, Snapshot
from ..serving.arrays import Array
from ..serving.ids import positions


def from_vectors(users: Any, items: Any, seen: Interactions | None) -> Snapshot:
    events = None if seen is None else seen._events
    user_ids, user_vectors = _table(users, "users", None if events is None else events.users)
    item_ids, item_vectors = _table(items, "items", None if events is None else events.items)
    history = History.empty(len(user_ids))
    if events is not None:
        events, advice = events.compact(), "It is in the log and has no vector."
        user = positions(user_ids, events.users.ids, "user", advice)[events.user]
        item = positions(item_ids, events.items.ids, "item", advice)[events.item]
        history = History.of(replace(events, users=user_ids, items=item_ids, user=user, item=item))
    return Snapshot(user_ids, item_ids, user_vectors, item_vectors, history).checked()


def _table(table: Any, name: str, of_log: Vocabulary | None) -> tuple[Vocabulary, Array]:
    values = table.detach().cpu().float().numpy() if hasattr(table, "detach") else table
    vectors = np.array(values, np.float32, order="C")
    if vectors.ndim != 2 or not vectors.size:
        raise ValueError(f"{name} must be a table with a row for each, not {list(vectors.shape)}.")
    if isinstance(table, pd.DataFrame):
        return given(table.index, len(table), f"The index of {name}"), vectors
    if of_log is not None and len(of_log) != len(vectors):
        raise ValueError(
            f"{name} has {len(vectors):,} rows, and the log has {len(of_log):,} {name}. "
            "Give a DataFrame with the ids as its index."
        )
    return Vocabulary(range(len(vectors))) if of_log is None else of_log, vectors
