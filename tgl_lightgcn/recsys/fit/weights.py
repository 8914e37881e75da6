"""The weights of a sum of scores, fitted to a smooth NDCG of held-out pairs."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logs.pairs import Array, Pairs
from ..model.arrays import inverse_power
from ..model.selection import best
from ..model.terms import Query

_CANDIDATES, _NOMINATED, _LIST_LENGTH = 100, 60, 20
_MOST_USERS, _MOST_PAIRS = 4096, 12_288  # held out; enough to fit twenty weights
_SCORES_AT_ONCE = 1 << 21
_STEPS, _RATE = 40, 0.12
_SOFTNESS = 0.07  # of the spread of a user's scores: closer items share their ranks
_PRIOR = 2.0  # the pull towards the first weights, which decides where validation is small


class Feature(NamedTuple):
    """One part of the sum."""

    scores: Callable[[Query], Array]  # [rows, items]
    start: float = math.nan  # the first weight; NaN starts it as strong as the first feature
    signed: bool = False  # whether the weight may be negative
    nominates: bool = True  # whether its best items are candidates
    by_degree: bool = False  # whether it is divided by a power of the item's degree, of its own
    by_length: bool = False  # likewise by the length of the user's history, with one power for all


class Problem(NamedTuple):
    """Some users, the items that they went on to have, and those that may not be listed."""

    query: Query
    held: Pairs
    denied: Pairs
    degrees: Array  # [items]. An item of degree 0 is unknown, and is never listed.
    deadline: float = math.inf  # on the clock of time.monotonic; fewer users are taken to meet it


class Weights(NamedTuple):
    weights: list[float]  # the first is 1
    degree_powers: list[float]
    length_power: float


def fit_weights(
    features: list[Feature], problem: Problem, guide: Callable[[Query], Array] | None = None
) -> Weights | None:
    """The weights that rank the held-out items best, or None if no candidate is among those.

    ``guide`` is an earlier score. If given, it nominates candidates too.
    """
    blocks = list(_candidates(features, problem, guide))
    if not sum(len(block[0]) for block in blocks):
        return None
    parts = (torch.from_numpy(np.concatenate(part)) for part in zip(*blocks, strict=True))
    with torch.enable_grad():
        return _maximise(features, *parts)


def _candidates(
    features: list[Feature], problem: Problem, guide: Callable[[Query], Array] | None
) -> Iterator[tuple[Array, ...]]:
    """For blocks of users, the items that any feature ranks high, and what is known of them."""
    held, count = problem.held, len(problem.degrees)
    users = np.random.default_rng(0).permutation(np.flatnonzero(held.degrees()))
    enough = held.degrees()[users].clip(max=8).cumsum().searchsorted(_MOST_PAIRS) + 1
    users, size = users[: min(int(enough), _MOST_USERS)], max(16, _SCORES_AT_ONCE // count)
    size = size if problem.deadline == math.inf else min(size, 128)  # at least one block runs
    ideal = (1 / np.log2(np.arange(_LIST_LENGTH) + 2)).cumsum()
    unknown = np.where(problem.degrees > 0, np.float32(0), np.float32(-np.inf))
    for rows in (users[start : start + size] for start in range(0, len(users), size)):
        query, wanted, denied = problem.query.take(rows), held.take(rows), problem.denied.take(rows)
        barred = np.tile(unknown, (len(rows), 1))
        barred[denied.users(), denied.item] = -np.inf
        scores = [feature.scores(query) for feature in features]
        voters = [own for own, feature in zip(scores, features, strict=True) if feature.nominates]
        item = _nominate([guide(query), *voters] if guide else voters, barred, bool(guide))
        is_hit = np.zeros(barred.shape, bool)
        is_hit[wanted.users(), wanted.item] = True
        cells = np.arange(len(rows))[:, None], item
        hits = is_hit[cells] & (item >= 0)
        worth = hits / ideal[wanted.degrees().clip(max=_LIST_LENGTH) - 1, None]
        lengths = np.sum([query.history.pairs(e).degrees() for e in query.history.events], 0)
        logs = np.log(problem.degrees.clip(1))[item], np.log(np.maximum(lengths, 1))[:, None]
        parts = np.stack([own[cells] for own in scores], 1), item >= 0, worth, *logs
        yield tuple(part[hits.any(1)].astype(np.float32) for part in parts)
        if time.monotonic() > problem.deadline:
            return


def _nominate(voters: list[Array], barred: Array, first_leads: bool) -> Array:
    """Each row's candidates, padded with -1. Votes go by reciprocal rank, which needs no scale."""
    count, width = barred.shape
    keys, votes = [], []
    for n, scores in enumerate(voters):
        k = min(width, _CANDIDATES if first_leads and not n else _NOMINATED)
        values, top = best(scores + barred, k, break_ties=False)
        row, place = np.nonzero((top >= 0) & (values != 0))
        keys.append(row * width + top[row, place])
        votes.append(1 / (place + 10))
    distinct, group = np.unique(np.concatenate(keys), return_inverse=True)
    order = np.lexsort((-np.bincount(group, np.concatenate(votes)), distinct // width))
    row, item = np.divmod(distinct[order], width)
    place = np.arange(len(row)) - row.searchsorted(row)
    out, kept = np.full((count, _CANDIDATES), -1), place < _CANDIDATES
    out[row[kept], place[kept]] = item[kept]
    return out


def _maximise(
    features: list[Feature],
    values: Tensor,
    listed: Tensor,
    worth: Tensor,
    log_degree: Tensor,
    log_length: Tensor,
) -> Weights:
    """Search with ``values [users, features, candidates]`` scaled alike, so one rate fits all."""
    spreads = _spread(values, listed[:, None]).square().mean(0).sqrt()
    spreads = torch.where(spreads > 1e-6, spreads, 0)
    scales = torch.from_numpy(inverse_power(spreads.numpy(), 1))
    scales[0] = scales[0] or 1
    flags = torch.tensor([(f.signed, f.by_degree, f.by_length) for f in features])
    signed, by_degree, by_length = flags.T
    first = (torch.tensor([f.start for f in features]) * spreads * scales[0]).nan_to_num(1)
    first[0] = 1
    first /= first.abs().max().clamp(min=1.5)
    start = torch.cat([first, torch.zeros(int(by_degree.sum()) + 1)])  # the powers start at 0
    # LightGCN keeps a least weight, because only it knows items that came after the tables.
    least = torch.where(signed, -math.inf, 0.0).index_fill(0, torch.tensor(0), 0.03)
    degree, length = log_degree.mean(), log_length.mean()
    leaning, values = values[:, by_degree], values * ~by_degree[:, None]
    objective, free = _smooth_ndcg(listed, worth), start.clone().requires_grad_()
    optimizer = torch.optim.Adam([free], _RATE, (0.7, 0.9), maximize=True)
    for step in range(_STEPS):
        weights, powers, length_power = free.split([len(features), leaning.size(1), 1])
        weights = weights * scales * (length_power * (length - log_length) * by_length).exp()
        leaned = leaning * (powers[:, None] * (degree - log_degree)[:, None]).exp()
        scores = weights[:, None] @ values + weights[:, None, by_degree] @ leaned
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimizer.zero_grad()
        (objective(scores[:, 0]) - _PRIOR * (free - start).square().sum()).backward()
        optimizer.step()
        free.detach()[: len(features)].clamp_(min=least)
    weights, powers, length_power = free.detach().split([len(features), leaning.size(1), 1])
    powers = torch.zeros(len(features)).masked_scatter(by_degree, powers)
    weights = weights * scales * (powers * degree + length_power * length * by_length).exp()
    return Weights(_rounded(weights / weights[0]), _rounded(powers), _rounded(length_power)[0])


def _smooth_ndcg(listed: Tensor, worth: Tensor) -> Callable[[Tensor], Tensor]:
    """The users' summed NDCG, with each comparison as a sigmoid so that it has a gradient."""
    user, place = worth.nonzero().T
    rivals, worth = listed[user], worth[user, place]

    def value(scores: Tensor) -> Tensor:
        unit = _SOFTNESS * _spread(scores, listed)[:, None] + 1e-9
        theirs = (scores / unit).index_select(0, user)
        ahead = (theirs - theirs.gather(1, place[:, None])).sigmoid()
        rank = 0.5 + (ahead * rivals).sum(1)  # an item ties with itself
        return (worth * ((_LIST_LENGTH + 0.5 - rank) / 4).sigmoid() / (rank + 1).log2()).sum()

    return value


def _spread(scores: Tensor, listed: Tensor) -> Tensor:
    """The standard deviation of each user's candidates."""
    share = listed / listed.sum(-1, keepdim=True)
    centred = scores - (scores * share).sum(-1, keepdim=True)
    return ((centred.square() * share).sum(-1) + 1e-20).sqrt()


def _rounded(values: Tensor) -> Any:
    return [float(f"{value:.3g}") for value in values.tolist()]
