"""A model beside the simple ways of recommending that it has to beat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Edges
from ..ranking.evaluation import measure, measure_lists
from ..serving import History, Query, Ranker, Terms
from ..serving.arrays import Array
from ..serving.ranker import top_of

Comparison = dict[str, dict[str, float]]  # by model and metric, with "model" first
Lists = Callable[[Array, int], Array]  # users and k to their best items, or -1
_RECENT = 0.1  # the latest share of the pairs


def compare_ranker(
    ranker: Ranker,
    train: Edges,
    test: Edges,
    lengths: Sequence[int] = (20,),
    exclude_seen: bool = True,
    group: Any = None,
    others: dict[str, Lists] | None = None,
) -> Comparison:
    """The lists that ``ranker`` serves, the baselines' and any ``others``."""
    snapshot = ranker.snapshot
    lists = {
        "model": served_lists(ranker, exclude_seen),
        **_baselines(snapshot.history, len(snapshot.items), snapshot.terms, exclude_seen),
        **(others or {}),
    }
    return _measured(lists, train, test, lengths, group)


def compare_model(
    model: torch.nn.Module, train: Edges, history: History, test: Edges, exclude_seen: bool = True
) -> Comparison:
    """The same for a torch model, whose ``train`` edges are ``history``."""
    own = measure(
        model, train, train.graph(), test, [20], None, exclude_seen=exclude_seen, popularity=True
    )
    lists = _baselines(history, train.num_nodes[1], None, exclude_seen)
    return {"model": _numbers(own), **_measured(lists, train, test, [20], None)}


def served_lists(ranker: Ranker, exclude_seen: bool) -> Lists:
    num_items = len(ranker.snapshot.items)
    return lambda users, k: ranker.top(ranker.known(users), min(k, num_items), None, exclude_seen)[
        1
    ]


def on_tensors(lists: Lists, users: Tensor, k: int) -> Tensor:
    """``lists`` as the metrics call it."""
    return torch.from_numpy(lists(users.cpu().numpy(), k)).to(users.device)


def _measured(
    lists: dict[str, Lists], train: Edges, test: Edges, lengths: Sequence[int], group: Any
) -> Comparison:
    return {
        name: _numbers(
            measure_lists(partial(on_tensors, own), train, test, [*lengths], group, popularity=True)
        )
        for name, own in lists.items()
    }


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def _baselines(
    history: History, num_items: int, terms: Terms | None, exclude_seen: bool
) -> dict[str, Lists]:
    """Each baseline that applies. Popularity breaks its ties."""
    counts = np.bincount(history.item, minlength=num_items).astype(np.float32)
    popularity = counts / (counts.max() + 1)

    def for_all(scores: Array) -> Callable[[History], Array]:
        return lambda rows: np.tile(scores, (len(rows), 1))

    def bought_again(rows: History) -> Array:
        scores = for_all(popularity)(rows)
        scores[rows.owners(), rows.item] = 1 + rows.weights() + 1 / (1 + rows.recency())
        return scores

    def through_table(rows: History) -> Array:
        assert terms is not None
        scores = for_all(1e-6 * popularity)(rows)
        replace(terms, bias=None).add_to(scores, rows)
        return scores

    def top(score: Callable[[History], Array], users: Array, k: int) -> Array:
        query, k = Query(np.empty((len(users), 0)), history.take(users)), min(k, num_items)
        return top_of(lambda some: score(some.history), query, k, num_items, None, exclude_seen)[1]

    scorers = {"most popular": for_all(counts)}
    if history.time is not None:
        recent = history.item[history.time >= np.quantile(history.time, 1 - _RECENT)]
        recent_counts = np.bincount(recent, minlength=num_items).astype(np.float32)
        scorers["recently popular"] = for_all(recent_counts + popularity)
    if not exclude_seen:
        scorers["buy again"] = bought_again
    if terms is not None and terms.neighbours is not None:
        scorers["item table alone"] = through_table
    return {name: partial(top, score) for name, score in scorers.items()}
