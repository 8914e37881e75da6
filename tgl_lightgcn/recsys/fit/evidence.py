"""How much each row counts in the graph, by its weight and by its kind of event."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..logs.pairs import Array, Pairs
from ..model.arrays import inverse_power, union
from ..model.history import TARGET, History
from ..model.selection import Filter
from .holdout import Holdout
from .sparse_rows import in_chunks, to_scipy
from .tables import WALK_POWERS, item_degrees, user_matrix

_FIRST_WEIGHT, _OTHER_WEIGHTS = 0.5, (1.0, 0.2, 0.0)
_MOST_USERS, _MOST_WORK, _LIST_LENGTH = 2048, 1 << 30, 100


def full_weight(targets: Pairs) -> float:
    """The weight from which a pair counts fully. Half of all weight is in heavier pairs."""
    if targets.weight is None or not targets.weight.any():
        return 1.0
    weights = np.sort(targets.weight[targets.weight > 0]).astype(np.float64)
    weights = weights.clip(max=weights[int(0.99 * (len(weights) - 1))])  # a few huge ones aside
    return float(weights[weights.cumsum().searchsorted(weights.sum() / 2)])


def event_weights(history: History, split: Holdout | None) -> dict[str, float]:
    """Each kind of event's weight, beside the targets' 1, that best predicts the held-out pairs.

    The model here is a two-step walk, because that needs no training.
    """
    weights = {event: _FIRST_WEIGHT for event in history.events if event != TARGET}
    if split is None or not weights:
        return weights
    own, held = union(*map(split.train.pairs, history.events)), split.held.pairs()
    held = held.where(~own.search(held)[1])
    users = np.random.default_rng(0).permutation(np.flatnonzero(held.degrees() * own.degrees()))
    users = users[: min(_MOST_USERS, max(256, _MOST_WORK // len(own.item)))]

    def gain(weights: dict[str, float]) -> float:
        graph = replace(split.train, event_weights=weights).graph
        return _gain_of_walk(graph, history.num_items, users, own, held)

    best = gain(weights)
    for event in sorted(weights, key=lambda event: -len(history.events[event].item)):
        for value in _OTHER_WEIGHTS:
            if (found := gain(weights | {event: value})) > best:
                best, weights = found, weights | {event: value}
                if value > _FIRST_WEIGHT:
                    break
            elif value < _FIRST_WEIGHT:
                break
    return weights


def _gain_of_walk(graph: Pairs, num_items: int, users: Array, own: Pairs, held: Pairs) -> float:
    """The discounted gain of the walk's lists, which leave out the users' ``own`` items."""
    matrix, degrees = user_matrix(graph, num_items), item_degrees(graph, num_items)
    of_source, of_target = (sparse.diags(inverse_power(degrees.clip(1), p)) for p in WALK_POWERS)
    there, back = (of_source @ matrix.T).tocsr(), (matrix @ of_target).tocsr()
    total, k = 0.0, min(_LIST_LENGTH, num_items)
    for some in in_chunks(users):
        rows, wanted = graph.take(some), held.take(some)
        scores = (to_scipy(rows, rows.weights(), num_items) @ there @ back).toarray()
        values, found = Filter(denied=own.take(some)).select(scores, k)
        hits = (found[wanted.users()] == wanted.item[:, None]) & (values[wanted.users()] > 0)
        gains = hits @ (1 / np.log2(np.arange(k) + 2))
        total += float((gains / wanted.degrees()[wanted.users()]).sum())
    return total
