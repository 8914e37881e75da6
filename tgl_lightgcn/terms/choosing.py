"""The weights of the terms, fitted to a smooth NDCG of validation pairs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..serving import History
from ..serving.arrays import Array, inverse_power
from ..serving.terms import item_signals
from .sparse_rows import Table
from .tables import history_matrix

Chosen = dict[str, Any]
# For a log that has nothing to validate on. A regression's scores are about a tenth of a cosine.
DEFAULT_WEIGHTS: Chosen = {"tables": {"regression": {"weight": 10.0, "degree_power": 0.1}}}
_DECAYS = (0.0, 0.4, 0.8, 1.3)
_CANDIDATES, _LIST_LENGTH = 150, 20
_MOST_USERS, _MOST_PAIRS = 4096, 8192  # held out: plenty for a dozen numbers
_LATE_SHARE, _MOST_EMPHASIS = 0.1, 5  # late visits count up to as much as all others together
_SCORES_AT_ONCE = 1 << 22
_STEPS, _RATE = 40, 0.12
_SOFTNESS = 0.2  # of the spread of a user's scores: closer items share their ranks
_PRIOR = 2.0  # the pull towards the first weights, which decides where validation is small


class _Candidates(NamedTuple):
    """Each term's value for some users' likeliest items, ``[users, candidates]``."""

    item: Tensor
    unseen: Tensor
    embedding: Tensor
    tables: Tensor  # [decays, tables, users, candidates]


def choose_weights(
    user_vectors: Array,
    item_vectors: Array,
    tables: dict[str, Table],
    train: History,
    held: History,
) -> Chosen:
    """The settings of :class:`Terms` and :func:`merged_table` that rank ``held`` best.

    The vectors' inner product is the first term. They must have been trained without ``held``.
    """
    signals = item_signals(train, len(item_vectors))
    decays = _DECAYS if train.time is not None else (0.0,)
    users = _sampled_users(train, held)
    theirs = train.take(users)
    blocks = _candidates(
        user_vectors[users], item_vectors, theirs, [*tables.values()], signals, decays
    )
    candidates = _Candidates(*(torch.cat(part, -2) for part in zip(*blocks, strict=True)))
    held = held.take(users)
    objective = _SmoothNdcg(
        candidates, held, _emphasis(train, held), theirs.counts(), train, signals
    )
    fits = [objective.maximised(values) for values in candidates.tables]
    best = max(range(len(decays)), key=lambda n: fits[n][0])
    weights, powers, of_signals, length_power = fits[best][1]
    return {
        "decay": decays[best],
        "length_power": length_power,
        "tables": {
            name: {"weight": weight, "degree_power": power}
            for name, weight, power in zip(tables, weights, powers, strict=True)
        },
        **dict(zip(signals, of_signals, strict=True)),
    }


def _sampled_users(train: History, held: History) -> Array:
    """Users with pairs on both sides, in random order, as many as are needed."""
    users = np.random.default_rng(0).permutation(np.flatnonzero(train.counts() * held.counts()))
    return users[: np.searchsorted(held.counts()[users].cumsum(), _MOST_PAIRS) + 1][:_MOST_USERS]


def _emphasis(train: History, held: History) -> Array:
    """Each user's weight. Visits at the log's end are most like the future, so they count more."""
    if train.time is None or held.time is None:
        return np.ones(len(held), np.float32)
    late = held.time[held.rowptr[:-1]] >= np.quantile(train.time, 1 - _LATE_SHARE)
    weight = np.clip((~late).sum() / max(1, late.sum()), 1, _MOST_EMPHASIS)
    return np.where(late, weight, 1).astype(np.float32)


def _candidates(
    queries: Array,
    keys: Array,
    history: History,
    tables: list[Table],
    signals: dict[str, Array],
    decays: tuple[float, ...],
) -> Iterator[_Candidates]:
    """The items that any term ranks high, for a block of users at a time."""
    for rows in np.array_split(
        np.arange(len(queries)), len(queries) * len(keys) // _SCORES_AT_ONCE + 1
    ):
        some = history.take(rows)
        recency = some.recency()
        rows_of = [history_matrix(some, recency**-decay, len(keys)) for decay in decays]
        through = [[torch.from_numpy((h @ table).toarray()) for table in tables] for h in rows_of]
        embedding = torch.from_numpy(queries[rows] @ keys.T)
        seen = torch.from_numpy(rows_of[0].toarray()) > 0
        trends = [torch.from_numpy(v).expand_as(seen) for k, v in signals.items() if "trend" in k]
        nominating = [embedding, *through[0], *(through[-1] if len(decays) > 1 else []), *trends]
        votes, count = torch.zeros_like(embedding), min(_CANDIDATES, len(keys))
        for scores in nominating:  # by reciprocal rank, so that no scale is needed
            top = scores.masked_fill(seen, -torch.inf).topk(count).indices
            votes.scatter_add_(1, top, (1 / torch.arange(10.0, count + 10)).expand(len(top), -1))
        item = votes.masked_fill_(seen, -1).topk(count).indices
        values = torch.stack([torch.stack([s.gather(1, item) for s in row]) for row in through])
        yield _Candidates(item, ~seen.gather(1, item), embedding.gather(1, item), values)


class _SmoothNdcg:
    """NDCG with each comparison of two scores as a sigmoid, so that it has a gradient."""

    def __init__(
        self,
        candidates: _Candidates,
        held: History,
        emphasis: Array,
        lengths: Array,
        train: History,
        signals: dict[str, Array],
    ) -> None:
        item, self._unseen = candidates.item, candidates.unseen.float()
        num_items = len(signals["popularity"])
        keys = torch.arange(len(item))[:, None] * num_items + item
        wanted = torch.from_numpy(held.owners() * num_items + held.item)
        self._user, self._place = torch.isin(keys, wanted).nonzero().T
        ideal = (1 / np.log2(np.arange(_LIST_LENGTH) + 2)).cumsum()
        ideal = ideal[held.counts().clip(max=_LIST_LENGTH) - 1].astype(np.float32)
        self._worth = torch.from_numpy(emphasis / ideal)[self._user]
        log_degree = np.log(np.bincount(train.item, minlength=num_items).clip(1), dtype=np.float32)
        self._log_degree = torch.from_numpy(log_degree)[item]
        self._log_length = torch.from_numpy(np.log(lengths, dtype=np.float32))[:, None]
        self._embedding = candidates.embedding
        self._signals = torch.stack([torch.from_numpy(v)[item] for v in signals.values()])

    def maximised(self, tables: Tensor) -> tuple[float, list[Any]]:
        """Its best value, with the tables' weights and powers, the signals' and ``length_power``.

        The search is over terms of equal spread and centred logarithms, so that one rate fits all.
        """
        degree, length = self._log_degree.mean(), self._log_length.mean()
        terms = torch.cat([self._embedding[None], tables, self._signals])
        scales = torch.from_numpy(inverse_power(self._spread(terms).mean(1).numpy(), 1))
        scales[0] = scales[0] or 1
        sizes = [1, len(tables), len(self._signals), len(tables), 1]
        start = torch.zeros(sum(sizes))
        start[: 1 + len(tables)] = 0.5
        start[1] = 1
        free = start.clone().requires_grad_()

        def value() -> Tensor:
            weights, powers, length_power = free.split([len(terms), len(tables), 1])
            own, of_tables, of_signals = (weights * scales).split(sizes[:3])
            by_degree = (powers[:, None, None] * (degree - self._log_degree)).exp()
            by_length = (length_power * (length - self._log_length)).exp()
            scores = own * self._embedding + torch.tensordot(of_signals, self._signals, 1)
            scores = scores + by_length * torch.tensordot(of_tables, tables * by_degree, 1)
            return self._sum(scores) - _PRIOR * (free - start).square().sum()

        optimizer = torch.optim.Adam([free], _RATE, (0.7, 0.9), maximize=True)
        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS)
            optimizer.zero_grad()
            with torch.enable_grad():
                value().backward()
            optimizer.step()
            # LightGCN keeps a say, since it alone knows items that came after the table.
            free.detach()[0].clamp_(min=0.05)
            free.detach()[1 : 1 + len(tables)].clamp_(min=0)
        weights, powers, length_power = free.detach().split([len(terms), len(tables), 1])
        own, of_tables, of_signals = (weights * scales).split(sizes[:3])
        of_tables = of_tables * (powers * degree + length_power * length).exp()
        parts = of_tables / own, powers, of_signals / own, length_power[0]
        return float(value().detach()), [_rounded(part) for part in parts]

    def _sum(self, scores: Tensor) -> Tensor:
        spread = _SOFTNESS * self._spread(scores)[:, None] + 1e-9
        theirs = (scores / spread)[self._user]
        ahead = (theirs - theirs.gather(1, self._place[:, None])).sigmoid()
        rank = 0.5 + (ahead * self._unseen[self._user]).sum(1)  # an item ties with itself
        listed = ((_LIST_LENGTH + 0.5 - rank) / 4).sigmoid()
        return (self._worth * listed / (rank + 1).log2()).sum()

    def _spread(self, scores: Tensor) -> Tensor:
        """The standard deviation of each user's unseen candidates."""
        share = self._unseen / self._unseen.sum(1, keepdim=True).clamp(min=1)
        centred = scores - (scores * share).sum(-1, keepdim=True)
        return ((centred.square() * share).sum(-1) + 1e-20).sqrt()


def _rounded(values: Tensor) -> Any:
    return np.vectorize(lambda value: float(f"{value:.3g}"))(values.numpy()).tolist()
