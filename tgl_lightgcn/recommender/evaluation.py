"""A recommender's metrics on held-out pairs."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Edges
from ..logs.interactions import Interactions
from ..ranking.evaluation import list_lengths, measure_lists
from ..serving import Snapshot
from ..training.sharding import choose_device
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
    snapshot, device = ranker.snapshot, choose_device(ranker.device)
    train = edges_of_history(snapshot.history, len(snapshot.items))
    held = _held_out(snapshot, train, test, exclude_seen)

    def rank(users: Tensor, length: int) -> Tensor:
        query, length = ranker.known(users.cpu().numpy()), min(length, len(snapshot.items))
        return torch.from_numpy(ranker.top(query, length, None, exclude_seen)[1]).to(device)

    return measure_lists(rank, train.to(device), held.to(device), list_lengths(k), group, **options)


def _held_out(snapshot: Snapshot, train: Edges, test: Interactions, exclude_seen: bool) -> Edges:
    if not isinstance(test, Interactions):
        raise TypeError(f"test must be Interactions, not a {type(test).__name__}.")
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
    return held.where(~(unknown | trained))
