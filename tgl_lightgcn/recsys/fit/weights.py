"""The weights of a sum of scores, fitted to a smooth NDCG of held-out pairs."""

import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..logs.pairs import Array, Pairs
from ..model.arrays import in_chunks, to_mask
from ..model.selection import Filter, best, largest_columns
from ..model.terms import Query
from ..model.trends import discounts

_CANDIDATES = 100  # for each user
_NOMINATED = 60  # by each feature
_LIST_LENGTH = 20
# So many users, or held-out pairs, are enough to fit twenty weights.
_MOST_USERS = 4096
_MOST_PAIRS = 12_288
_SCORES_AT_ONCE = 1 << 21
_STEPS = 40
_RATE = 0.12
_SOFTNESS = 0.07  # of the spread of a user's scores: closer items share their ranks
_PRIOR = 2.0  # the pull towards the first weights, which decides where validation is small
_LEAST_FIRST = 0.03  # LightGCN keeps a weight, because only it knows items newer than the tables


class Feature(NamedTuple):
    """One part of the sum."""

    scores: Callable[[Query], Array]  # [rows, items]
    start: float = math.nan  # the first weight; NaN starts it as strong as the first feature
    signed: bool = False  # whether the weight may be negative
    nominates: bool = True  # whether its best items are candidates
    by_length: bool = False  # whether it is divided by a power, one for all, of the user's pairs
    by_degree: bool = False  # likewise by the item's degree, with a power of its own


class Problem(NamedTuple):
    """Some users, the items that they went on to have, and those that may not be listed."""

    query: Query
    held: Pairs
    denied: list[Pairs]
    degrees: Array  # [items]. An item of degree 0 is unknown, and is never listed.
    deadline: float = math.inf  # on the clock of time.monotonic; fewer users are taken to meet it
    guide: Callable[[Query], Array] | None = None  # an earlier score, which alone nominates


class Weights(NamedTuple):
    weights: list[float]  # the first is 1
    degree_powers: list[float]  # of the features that have one
    length_power: float


def fit_weights(features: list[Feature], problem: Problem) -> Weights | None:
    """The weights that rank the held-out items best, or None if no candidate is among those."""
    blocks = zip(*_candidates(features, problem), strict=True)
    values, *facts = (torch.tensor(np.concatenate(part), dtype=torch.float32) for part in blocks)
    return _maximise(features, values, *facts) if len(values) else None


def _candidates(features: list[Feature], problem: Problem) -> Iterator[list[Array]]:
    """For blocks of users, the items that any feature ranks high, and what is known of them."""
    held = problem.held
    degrees = problem.degrees
    users = np.random.default_rng(0).permutation(np.flatnonzero(held.degrees()))
    enough = held.degrees()[users].clip(max=8).cumsum().searchsorted(_MOST_PAIRS) + 1
    most = _MOST_USERS if problem.deadline == math.inf else 128  # at least one block runs
    size = np.clip(_SCORES_AT_ONCE // len(degrees), 16, most)
    allowed = Filter(_CANDIDATES if problem.guide else _NOMINATED, degrees > 0, problem.denied)
    for rows in in_chunks(users[: min(enough, _MOST_USERS)], size):
        query = problem.query.take(rows)
        scores = [feature.scores(query) for feature in features]
        voters = [own for own, feature in zip(scores, features, strict=True) if feature.nominates]
        votes = np.zeros_like(scores[0])  # by reciprocal rank, which needs no scale
        for own in [problem.guide(query)] if problem.guide else voters:
            values, top = best(allowed.bar(own.copy(), rows), allowed.k, break_ties=False)
            row, place = np.nonzero((top >= 0) & (values != 0))
            votes[row, top[row, place]] += 1 / (place + 10)
        item = largest_columns(votes, _CANDIDATES)
        cells = np.arange(len(rows))[:, None], item
        listed = votes[cells] > 0
        hits = listed & to_mask(held.take(rows), len(degrees))[cells]
        ideal = discounts(_LIST_LENGTH).cumsum().take(held.degrees()[rows, None] - 1, mode="clip")
        lengths = np.sum([pairs.degrees() for pairs in query.history.distinct.values()], 0)
        values = np.stack([own[cells] for own in scores], 1)
        parts = values, listed, hits / ideal, degrees[item], lengths[:, None]
        yield [part[hits.any(1)] for part in parts]
        if time.monotonic() > problem.deadline:
            return


@torch.enable_grad()
def _maximise(
    features: list[Feature],
    values: Tensor,
    listed: Tensor,
    worth: Tensor,
    degree: Tensor,
    length: Tensor,
) -> Weights:
    """Search with ``values [users, features, candidates]`` scaled alike, so one rate fits all."""
    start, signed, _, by_length, by_degree = map(torch.tensor, [*zip(*features, strict=True)][1:])
    spreads = _spread(values, listed[:, None]).square().mean(0).sqrt()
    scales = torch.where(spreads > 1e-6, 1 / spreads, 0)
    scales[0] = scales[0] or 1
    first = (start * spreads * scales[0]).nan_to_num(1)
    first[0] = 1
    first /= first.abs().max().clamp(min=1.5)
    least = torch.where(signed, -math.inf, 0.0)
    least[0] = _LEAST_FIRST
    # The powers apply to a degree or a length over its mean, so that they change no scale.
    degree, length = degree.clamp(min=1).log(), length.clamp(min=1).log()
    rarity = (degree.mean() - degree)[:, None]
    shortness = (length.mean() - length) * by_length
    leaning = values[:, by_degree]
    others = values * ~by_degree[:, None]
    free = first.clone(), torch.zeros(leaning.size(1)), torch.zeros(1)
    weights, powers, length_power = (part.requires_grad_() for part in free)
    optimizer = torch.optim.Adam(free, _RATE, (0.7, 0.9))
    user, place = worth.nonzero().T
    rivals = listed[user]
    worth = worth[user, place]
    for step in range(_STEPS):
        factors = (weights * scales * (length_power * shortness).exp())[:, None]
        leaned = leaning * (powers[:, None] * rarity).exp()
        scores = (factors @ others + factors[..., by_degree] @ leaned)[:, 0]
        # The users' summed NDCG, with each comparison as a sigmoid so that it has a gradient.
        theirs = (scores / (_SOFTNESS * _spread(scores, listed)[:, None] + 1e-9)).index_select(
            0, user
        )
        ahead = (theirs - theirs.gather(1, place[:, None])).sigmoid()
        rank = 0.5 + (ahead * rivals).sum(1)  # an item ties with itself
        ndcg = (worth * ((_LIST_LENGTH + 0.5 - rank) / 4).sigmoid() / (rank + 1).log2()).sum()
        moved = torch.cat([weights - first, powers, length_power])
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
        optimizer.zero_grad()
        (_PRIOR * moved @ moved - ndcg).backward()
        optimizer.step()
        weights.detach().clamp_(min=least)
    weights = weights * scales * (length_power * length.mean() * by_length).exp()
    weights[by_degree] *= (powers * degree.mean()).exp()
    return Weights(_rounded(weights / weights[0]), _rounded(powers), *_rounded(length_power))


def _spread(scores: Tensor, listed: Tensor) -> Tensor:
    """The standard deviation of each user's candidates."""
    share = listed / listed.sum(-1, keepdim=True)
    centred = scores - (scores * share).sum(-1, keepdim=True)
    return ((centred.square() * share).sum(-1) + 1e-20).sqrt()


def _rounded(values: Tensor) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]
