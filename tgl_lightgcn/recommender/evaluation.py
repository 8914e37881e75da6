"""A recommender's metrics on held-out pairs, alone or beside others'."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data import Edges
from ..logs.interactions import Interactions
from ..logs.vocabulary import Vocabulary
from ..ranking.evaluation import list_lengths, measure_lists
from ..serving import History, Snapshot
from ..serving.arrays import Array
from ..serving.ids import column
from ..training.sharding import choose_device
from .comparison import Comparison, Lists, compare_ranker, on_tensors, served_lists
from .fitting import edges_of_history
from .rankers import HostRanker


def evaluate(
    ranker: HostRanker,
    test: Interactions,
    k: int | Sequence[int],
    group: Any,
    exclude_seen: bool,
    **options: Any,
) -> dict[str, Any]:
    """The metrics of the very lists that ``ranker`` serves."""
    train, held, _ = _edges(ranker, test, exclude_seen)
    rank = partial(on_tensors, served_lists(ranker, exclude_seen))
    return measure_lists(rank, train, held, list_lengths(k), group, **options)


def compare(
    ranker: HostRanker,
    test: Interactions,
    k: int | Sequence[int],
    lists: Mapping[str, pd.DataFrame],
    exclude_seen: bool,
    group: Any,
) -> Comparison:
    """The same beside the baselines', and those of the user's own ``lists``."""
    if not isinstance(lists, Mapping) or not all(
        isinstance(f, pd.DataFrame) for f in lists.values()
    ):
        raise TypeError('lists must map names to DataFrames, such as {"ours": frame}.')
    if "model" in lists:
        raise ValueError("The name 'model' is this recommender's. Give the lists another.")
    train, held, items = _edges(ranker, test, exclude_seen)
    others = {
        name: _given_lists(name, frame, ranker.snapshot, items, held, exclude_seen)
        for name, frame in lists.items()
    }
    return compare_ranker(ranker, train, held, list_lengths(k), exclude_seen, group, others)


def _edges(
    ranker: HostRanker, test: Interactions, exclude_seen: bool
) -> tuple[Edges, Edges, Vocabulary]:
    """The training pairs, the held-out pairs that count, and the items of both."""
    if not isinstance(test, Interactions):
        raise TypeError(f"test must be Interactions, not a {type(test).__name__}.")
    snapshot, device = ranker.snapshot, choose_device(ranker.device)
    train = edges_of_history(snapshot.history, len(snapshot.items))
    events, items = test._events, snapshot.items.extended(test._events.items)
    user, item = events.pairs.index
    user, item = snapshot.users.find(events.users.ids)[user], items.find(events.items.ids)[item]
    held = Edges(torch.from_numpy(np.stack([user, item])), None, (len(snapshot.users), len(items)))
    unknown = held.pairs[0] < 0
    trained = (
        torch.isin(held.keys(), train._replace(num_nodes=held.num_nodes).keys()) & exclude_seen
    )
    report = f"{int(unknown.sum()):,} pairs of unknown users and {int(trained.sum()):,} trained on"
    if (unknown | trained).all():
        raise ValueError(f"No held-out pair is left, with {report}. Split before training.")
    if (unknown | trained).any():
        warnings.warn(f"Left out of the evaluation: {report}.", stacklevel=4)
    return train.to(device), held.where(~(unknown | trained)).to(device), items


def _given_lists(
    name: str,
    frame: pd.DataFrame,
    snapshot: Snapshot,
    items: Vocabulary,
    held: Edges,
    exclude_seen: bool,
) -> Lists:
    """Lists from another tool, by ``rank``, or else by ``score``, or else as their rows stand."""
    by_name = {str(key).strip().lower(): key for key in frame.columns}
    for key, sign in (("score", -1), ("rank", 1)):
        if key in by_name:
            frame = frame.iloc[np.argsort(sign * pd.to_numeric(frame[by_name[key]]), kind="stable")]
    pairs = pd.DataFrame({role: column(frame, role).to_numpy() for role in ("user", "item")})
    pairs = pairs.drop_duplicates()
    user, item = snapshot.users.find(pairs["user"]), items.find(pairs["item"])
    kept = user >= 0
    if exclude_seen:  # the model's lists spend no rank on these either
        seen = snapshot.history.owners() * len(items) + snapshot.history.item
        kept &= (item < 0) | ~np.isin(user * len(items) + item, seen)
    if not (item[kept] >= 0).any():
        raise ValueError(
            f"The lists {name!r} hold no pair of a known user and item. Check the ids."
        )
    if missing := len(np.setdiff1d(held.pairs[0].cpu().numpy(), user[kept])):
        warnings.warn(f"{name!r} has no list for {missing:,} users, who score 0.", stacklevel=5)
    order = np.flatnonzero(kept)[np.argsort(user[kept], kind="stable")]
    rows = History(np.searchsorted(user[order], np.arange(len(snapshot.users) + 1)), item[order])

    def first(users: Array, k: int) -> Array:
        place = rows.rowptr[users, None] + np.arange(k)
        listed = place < rows.rowptr[users + 1, None]
        return np.where(listed, rows.item.take(place, mode="clip"), -1)

    return first
