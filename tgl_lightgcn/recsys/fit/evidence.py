"""How much each row counts in the graph, by its weight and by its kind of event."""

from dataclasses import replace
from functools import reduce

import numpy as np

from ...config import Config
from ..logs.pairs import Array, Pairs
from ..model.arrays import without
from ..model.history import TARGET, History
from ..model.selection import Filter
from ..model.trends import discounts
from .holdout import Holdout, gifts, hold_out
from .tables import item_degrees, user_matrix, walk_scales
from .work import to_scipy

_GIFT_SHARE = 0.75  # of the users; an item that fewer got last may be a true hit, and sets trends
_FIRST_WEIGHT = 0.5
_MOST_USERS = 2048
_MOST_WORK = 1 << 30
_LIST_LENGTH = 100


def to_learn_from(
    known: History, config: Config, edges_only: bool
) -> tuple[History, Holdout | None]:
    """The history with each row's weight in the graph, and the rows to validate on.

    A plain LightGCN, or ``edges_only``, takes the targets as they are and lets ``Trainer`` hold out
    edges.
    """
    history = replace(known, event_weights={}, full_weight=None)
    if known.has_times:
        history = replace(history, gifts=gifts(known, _GIFT_SHARE))
    if not config.use_times:
        history = replace(
            history, events={e: replace(p, time=None) for e, p in known.distinct.items()}
        )
    if edges_only or not (config.use_times or config.neighbours):
        return history, None
    if config.neighbours:
        history = replace(history, full_weight=_full_weight(history.pairs()))
    seed = config.seed if config.split_seed is None else config.split_seed
    rows = (
        hold_out(history, config.validation, config.validation_users, seed)
        if config.validation
        else None
    )
    rows = rows if rows and rows.new_pairs().item.size else None
    weights = _event_weights(history, rows)
    rows = rows and rows._replace(train=replace(rows.train, event_weights=weights))
    return replace(history, event_weights=weights), rows


def _full_weight(targets: Pairs) -> float:
    """The weight from which a pair counts fully. Half of all weight is in heavier pairs."""
    if targets.weight is None or not targets.weight.any():
        return 1.0
    weights = np.sort(targets.weight[targets.weight > 0]).astype(np.float64)
    weights = weights.clip(max=np.quantile(weights, 0.99, method="lower"))  # a few huge ones aside
    return float(weights[weights.cumsum().searchsorted(weights.sum() / 2)])


def _event_weights(history: History, split: Holdout | None) -> dict[str, float]:
    """Each kind of event's weight, beside the targets' 1, that best predicts the held-out pairs.

    The model here is a two-step walk, because that needs no training.
    """
    weights = {event: _FIRST_WEIGHT for event in history.events if event != TARGET}
    if split is None or not weights:
        return weights
    count = history.num_items
    own = reduce(Pairs.merge, split.train.distinct.values())
    held = without(split.held.pairs(), own)
    users = np.random.default_rng(0).permutation(np.flatnonzero(held.degrees() * own.degrees()))
    users = users[: np.clip(_MOST_WORK // len(own.item), 256, _MOST_USERS)]
    wanted = held.take(users)
    row = wanted.users()

    def gain(weights: dict[str, float]) -> float:
        """The discounted gain of the walk's lists, which leave out the users' own items."""
        graph = replace(split.train, event_weights=weights).graph
        matrix = user_matrix(graph, count)
        of_source, of_target = walk_scales(item_degrees(graph, count).clip(1))
        there = of_source @ matrix.T
        back = matrix @ of_target

        def walk(some: Array) -> Array:
            return (to_scipy(graph.take(some), count) @ there @ back).toarray()

        values, found = Filter(_LIST_LENGTH, np.ones(count, bool), [own]).top(walk, users)
        hits = (found[row] == wanted.item[:, None]) & (values[row] > 0)
        return (hits @ discounts(found.shape[1]) / wanted.degrees()[row]).sum()

    best = gain(weights)
    for event in sorted(weights, key=lambda event: -len(history.events[event].item)):
        # More weight, or else less for as long as that helps.
        for value in (1.0, 0.2, 0.0):
            is_better = (found := gain(weights | {event: value})) > best
            if is_better:
                best = found
                weights[event] = value
            if is_better == (value > _FIRST_WEIGHT):
                break
    return weights
