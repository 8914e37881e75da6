"""The terms whose sum is a score.

To add a term, write its class here, name it in ``model_file.TERMS``, and offer it in
``fit/choosing.py``. Validation then fits its weights, and every query and ``explain`` use it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import inverse_power, lengths
from .history import TARGET, History
from .trends import POPULARITY, TRENDS, item_signal

if TYPE_CHECKING:
    from .snapshot import Snapshot

Rests = dict[str, float]  # the parts of a score that belong to none of the user's items, by name


class Query(NamedTuple):
    """Some users to score for."""

    vectors: Array  # [rows, F]
    history: History
    users: Array  # their positions, or -1 for those that the model does not know

    def take(self, rows: Array) -> "Query":
        return Query(self.vectors[rows], self.history.take(rows), self.users[rows])


@dataclass(frozen=True, eq=False)
class Term:
    """A part of the score. It is linear in its ``weights``, so that validation can fit them.

    A file stores the fields of a term under their names.
    """

    weights: Sequence[float] = (1.0,)

    @property
    def name(self) -> str:
        """What ``explain`` calls this term."""
        raise NotImplementedError

    def add_to(self, scores: Array, query: Query, model: "Snapshot") -> None:
        """Add this term to ``scores``, which are ``[rows, items]``."""
        raise NotImplementedError

    def scores(self, query: Query, model: "Snapshot") -> Array:
        scores = np.zeros((len(query.users), len(model.items)), np.float32)
        self.add_to(scores, query, model)
        return scores

    def explain(
        self, by_item: Array, rests: Rests, query: Query, item: int, model: "Snapshot"
    ) -> None:
        """Add this term's parts of one user's score of ``item``, by their source."""
        rests[self.name] += self.scores(query, model)[0, item]

    def refresh(self, model: "Snapshot") -> "Term":
        """Recompute what this term derives from the history, which may have more items now."""
        return self


@dataclass(frozen=True, eq=False)
class Embedding(Term):
    r"""The model's own score, :math:`e_u \cdot e_i / \|e_u\|^{p}`, where :math:`p` is 0 or 1."""

    norm_power: float = 0
    name = "own embedding"

    def user_scale(self, vectors: Array) -> Array:
        return self.weights[0] * inverse_power(lengths(vectors), self.norm_power)[:, None]

    def scores(self, query: Query, model: "Snapshot") -> Array:
        scaled = query.vectors * self.user_scale(query.vectors)
        return model.device.products(scaled, model.item_vectors)

    def explain(
        self, by_item: Array, rests: Rests, query: Query, item: int, model: "Snapshot"
    ) -> None:
        """Each item adds its message. The rest is the user's own row of layer 0."""
        layers = model.require_layers("explain a score")
        graph = query.history.graph
        target = model.item_vectors[item] * self.user_scale(query.vectors)[0]
        sent = layers.shares(query.users).ravel() @ (layers.messages[:, graph.item] @ target)
        by_item[graph.item] = layers.edge_values(graph) * sent
        rests[self.name] = query.vectors[0] @ target - by_item.sum()


@dataclass(frozen=True, eq=False)
class ItemTable(Term):
    r"""What the user's items recommend, :math:`n_u^{-q} \sum_j h_{uj} S_{ji}`.

    :math:`S` is one of the model's sparse tables, and :math:`n_u` the number of the user's pairs.
    Each weight belongs to a kind of event and a decay :math:`d`: it adds :math:`r^{-d}`, times
    the pair's strength, to :math:`h_{uj}` for the user's r-th latest item of that kind.
    """

    table: str = "items"
    events: Sequence[str] = (TARGET,)
    decays: Sequence[float] = (0.0,)
    length_power: float = 0.0  # q
    name = "item table"

    def add_to(self, scores: Array, query: Query, model: "Snapshot") -> None:
        for rows in self._weighted_rows(query.history):
            model.tables[self.table].add_sums(rows, scores)

    def explain(
        self, by_item: Array, rests: Rests, query: Query, item: int, model: "Snapshot"
    ) -> None:
        for rows in self._weighted_rows(query.history):
            near = model.tables[self.table].take(rows.item)
            column = np.bincount(near.users(), near.weights() * (near.item == item), len(near))
            by_item[rows.item] += rows.weights() * column

    def _weighted_rows(self, history: History) -> list[Pairs]:
        """The users' pairs of each kind of event, with :math:`n_u^{-q} h_{uj}` as their weights."""
        sizes = np.sum([history.pairs(event).degrees() for event in set(self.events)], 0)
        scale = inverse_power(sizes, self.length_power)
        parts = []
        for kind, pairs in history.distinct.items():
            views = zip(self.events, self.decays, self.weights, strict=True)
            if used := [
                (decay, weight) for event, decay, weight in views if event == kind and weight
            ]:
                weights = history.strengths(pairs) * scale.repeat(pairs.degrees())
                weights *= sum(w * history.recency_ranks[kind] ** -decay for decay, w in used)
                parts.append(Pairs(pairs.rowptr, pairs.item, weights))
        return parts


@dataclass(frozen=True, eq=False)
class OwnHistory(Term):
    """The user's own rows of this very item: a purchase to repeat, or a cart to complete.

    Each weight multiplies ``log1p`` of their count, in which a row halves with each half-life of
    its age. A half-life of None counts all rows alike.
    """

    event: str = TARGET
    half_lives: Sequence[float | None] = (None,)

    @property
    def name(self) -> str:
        return f"own {self.event or 'repeats'}"

    def add_to(self, scores: Array, query: Query, model: "Snapshot") -> None:
        if (rows := query.history.events.get(self.event)) is None:
            return
        pairs = query.history.pairs(self.event)
        pair_of_row = pairs.search(rows)[0]
        for half_life, weight in zip(self.half_lives, self.weights, strict=True):
            counted = query.history.strengths(rows)
            if half_life and rows.time is not None:
                counted *= np.exp2((rows.time - model.history.latest_time).clip(max=0) / half_life)
            scores[pairs.users(), pairs.item] += weight * np.log1p(
                np.bincount(pair_of_row, counted)
            )


@dataclass(frozen=True, eq=False)
class Friends(Term):
    """The items of the user's friends. A friend counts less among many, or with many items."""

    name = "friends"

    def add_to(self, scores: Array, query: Query, model: "Snapshot") -> None:
        assert model.friends is not None
        friends = model.friends.take(query.users)
        theirs = model.history.pairs().take(friends.item)
        sizes = friends.degrees()[friends.users()] * theirs.degrees()
        values = self.weights[0] * inverse_power(sizes, 0.5)[theirs.users()]
        np.add.at(scores, (friends.users()[theirs.users()], theirs.item), values)


@dataclass(frozen=True, eq=False)
class Bias(Term):
    """The same for every user: a weighted sum of the signals of :func:`item_signal`."""

    signals: Sequence[str] = (POPULARITY,)
    # [items]: that sum, as of the last change
    values: Array = field(default_factory=lambda: np.zeros(0))

    @property
    def name(self) -> str:
        kinds = (POPULARITY if POPULARITY in name else "trend" for name in self.signals)
        return " and ".join(dict.fromkeys(kinds))

    def add_to(self, scores: Array, query: Query, model: "Snapshot") -> None:
        scores += self.values

    def refresh(self, model: "Snapshot") -> "Bias":
        values = np.zeros(len(model.items), np.float32)
        for name, weight in zip(self.signals, self.weights, strict=True):
            if weight:
                values += weight * item_signal(model.history, name)
        if model.catalogue is not None:  # a bias for rare items would lift those without users
            values[model.catalogue.placed] = values.min()
        return replace(self, values=values)


def terms_of_settings(chosen: dict[str, Any], has_table: bool) -> tuple[Term, ...]:
    """The terms of a score that a few numbers describe, as in files of version 2.

    An absent number is 0. The bias has no values yet.
    """
    terms: list[Term] = [Embedding(norm_power=chosen.get("norm_power", 0))]
    if has_table:
        decays = (chosen.get("decay", 0),)
        terms.append(ItemTable(decays=decays, length_power=chosen.get("length_power", 0)))
    weights = {name: chosen[name] for name in (POPULARITY, *TRENDS) if name in chosen}
    if "embedding_popularity" in chosen:
        weights[POPULARITY] = weights.get(POPULARITY, 0) + chosen["embedding_popularity"]
    if weights:
        terms.append(Bias([*weights.values()], [*weights]))
    return tuple(terms)
