"""The terms whose sum is a score.

To add a term, write its class here, give it a line in ``model_file.TERMS``, and offer it in
``terms/choosing.py``. Validation then fits its weights, and every query and ``explain`` use it.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import check, inner_products, inverse_power, lengths, padded
from .history import TARGET, History
from .layers import Layers
from .trends import POPULARITY, TRENDS, item_signals


class Query(NamedTuple):
    """Some users to score for, who may be known to the model or not."""

    vectors: Array  # [rows, F]
    history: History
    users: Array | None = None  # their positions, if they are known
    session: "Query | None" = None  # what each of them has in the cart now

    def take(self, rows: Array) -> "Query":
        users = None if self.users is None else self.users[rows]
        session = self.session and self.session.take(rows)
        return Query(self.vectors[rows], self.history.take(rows), users, session)


class Model(Protocol):
    """The parts of a snapshot that terms read."""

    @property
    def item_vectors(self) -> Array: ...
    @property
    def history(self) -> History: ...
    @property
    def layers(self) -> Layers | None: ...
    @property
    def tables(self) -> dict[str, Pairs]: ...
    @property
    def friends(self) -> Pairs | None: ...


class Share(NamedTuple):
    """A term's share of one score: what each of some items adds, and a named rest."""

    name: str | None = None
    rest: float = 0.0
    items: Array = np.zeros(0, np.int32)
    by_item: Array = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Term:
    """A part of the score. It is linear in its ``weights``, so that validation can fit them."""

    weights: tuple[float, ...] = (1.0,)

    @property
    def name(self) -> str:
        """What ``explain`` calls this term."""
        raise NotImplementedError

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        """Add this term to ``scores``, which are ``[rows, items]``."""
        raise NotImplementedError

    def scores(self, query: Query, model: Model) -> Array:
        scores = np.zeros((len(query.vectors), len(model.item_vectors)), np.float32)
        self.add_to(scores, query, model)
        return scores

    def explain(self, query: Query, item: int, model: Model) -> Share:
        """This term's share of the score of ``item``, for a query of one user."""
        return Share(self.name, self.scores(query, model)[0, item])

    def refresh(self, history: History) -> "Term":
        """Recompute what this term derives from the history, which may have more items now."""
        return self

    def subset(self, items: Array) -> "Term":
        """Subset to the items in a mask."""
        return self

    def check(self, model: Model) -> None:
        """Raise an error unless this term fits ``model``."""
        check("weights", np.array(self.weights, np.float32), np.float32, None)


@dataclass(frozen=True, eq=False)
class Embedding(Term):
    r"""The model's own score, :math:`e_u \cdot e_i / \|e_u\|^{p}`, where :math:`p` is 0 or 1."""

    norm_power: float = 0
    name = "own embedding"

    def user_scale(self, vectors: Array) -> Array:
        return self.weights[0] * inverse_power(lengths(vectors), self.norm_power)

    def scores(self, query: Query, model: Model) -> Array:
        scaled = query.vectors * self.user_scale(query.vectors)[:, None]
        return inner_products(scaled, model.item_vectors)

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        scores += self.scores(query, model)

    def explain(self, query: Query, item: int, model: Model) -> Share:
        """Each item adds its message. The rest is the user's own row of layer 0."""
        layers, graph, target = model.layers, query.history.graph, model.item_vectors[item]
        assert layers is not None
        sent = layers.shares(query.users)[0] @ (layers.messages[:, graph.item] @ target)
        by_item, scale = layers.edge_values(graph) * sent, self.user_scale(query.vectors)[0]
        rest = query.vectors[0] @ target - by_item.sum()
        return Share(self.name, scale * rest, graph.item, scale * by_item)


@dataclass(frozen=True, eq=False)
class ItemTable(Term):
    r"""What the user's items recommend, :math:`n_u^{-q} \sum_j h_{uj} S_{ji}`.

    :math:`S` is one of the model's sparse tables, and :math:`n_u` the number of the user's pairs.
    Each weight belongs to a kind of event and a decay :math:`d`: it adds :math:`r^{-d}`, times
    the pair's strength, to :math:`h_{uj}` for the user's r-th latest item of that kind.
    """

    table: str = "items"
    events: tuple[str, ...] = (TARGET,)
    decays: tuple[float, ...] = (0.0,)
    length_power: float = 0.0  # q
    name = "item table"

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        for rows in self._weighted_rows(query.history):
            model.tables[self.table].add_sums(rows, scores)

    def explain(self, query: Query, item: int, model: Model) -> Share:
        items, by_item = [Share().items], [Share().by_item]
        for rows in self._weighted_rows(query.history):
            near = model.tables[self.table].take(rows.item)
            column = np.bincount(near.users(), near.weights() * (near.item == item), len(near))
            items, by_item = [*items, rows.item], [*by_item, rows.weights() * column]
        return Share(items=np.concatenate(items), by_item=np.concatenate(by_item))

    def check(self, model: Model) -> None:
        numbers = np.array([self.weights, self.decays], np.float32) + np.float32(self.length_power)
        check("weights", numbers, np.float32, 2, len(self.events))
        if self.table not in model.tables:
            raise ValueError(f"there is no table {self.table!r}")

    def _weighted_rows(self, history: History) -> list[Pairs]:
        """The users' pairs of each kind of event, with :math:`n_u^{-q} h_{uj}` as their weights."""
        sizes = sum(history.pairs(event).degrees() for event in set(self.events))
        scale, parts = inverse_power(np.asarray(sizes), self.length_power), []
        for kind in dict.fromkeys(self.events):
            views = zip(self.events, self.decays, self.weights, strict=True)
            used = [(decay, weight) for event, decay, weight in views if event == kind and weight]
            if used and (pairs := history.pairs(kind)).item.size:
                ranks = history.recency_ranks(kind) if any(d for d, _ in used) else np.float32(1)
                weights = history.strengths(pairs) * scale.repeat(pairs.degrees())
                weights *= sum(weight * ranks**-decay for decay, weight in used)
                parts.append(Pairs(pairs.rowptr, pairs.item, weights))
        return parts


@dataclass(frozen=True, eq=False)
class OwnHistory(Term):
    """The user's own rows of this very item: a purchase to repeat, or a cart to complete.

    Each weight multiplies ``log1p`` of their count, in which a row halves with each half-life of
    its age. A half-life of None counts all rows alike.
    """

    event: str = TARGET
    half_lives: tuple[float | None, ...] = (None,)

    @property
    def name(self) -> str:
        return f"own {self.event or 'repeats'}"

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        rows, pairs = query.history.events.get(self.event), query.history.pairs(self.event)
        if rows is None or not rows.item.size:
            return
        pair_of_row, values = pairs.search(rows)[0], np.zeros(len(pairs.item))
        for half_life, weight in zip(self.half_lives, self.weights, strict=True):
            counted = query.history.strengths(rows)
            if half_life and rows.time is not None:
                age = (model.history.latest_time - rows.time).clip(0)
                counted = counted * np.exp2(-age / half_life)
            values += weight * np.log1p(np.bincount(pair_of_row, counted))
        scores[pairs.users(), pairs.item] += values.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Friends(Term):
    """The items of the user's friends. A friend counts less among many, or with many items."""

    name = "friends"

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        if query.users is None or model.friends is None:
            return
        friends = model.friends.take(query.users)
        theirs = model.history.pairs().take(friends.item)
        scale = self.weights[0] * inverse_power(friends.degrees(), 0.5)[friends.users()]
        values = (scale * inverse_power(theirs.degrees(), 0.5))[theirs.users()]
        np.add.at(scores, (friends.users()[theirs.users()], theirs.item), values)


@dataclass(frozen=True, eq=False)
class Bias(Term):
    """The same for every user: a weighted sum of the signals of :func:`item_signals`."""

    signals: tuple[str, ...] = (POPULARITY,)
    # [items]: that sum, as of the last update
    values: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def name(self) -> str:
        kinds = ("trend" if name in TRENDS else POPULARITY for name in self.signals)
        return " and ".join(dict.fromkeys(kinds))

    def add_to(self, scores: Array, query: Query, model: Model) -> None:
        scores += self.values

    def refresh(self, history: History) -> "Bias":
        used = [n for n, weight in enumerate(self.weights) if weight]
        signals = item_signals(history, tuple(self.signals[n] for n in used))
        return replace(self, values=np.array(self.weights, np.float32)[used] @ signals)

    def lowest_for(self, items: Array) -> "Bias":
        """Give the items in a mask, which may be longer than the values, the least value of all."""
        values = padded(self.values, len(items))
        return replace(self, values=np.where(items, self.values.min(), values))

    def subset(self, items: Array) -> "Bias":
        return replace(self, values=self.values[items])

    def check(self, model: Model) -> None:
        check("weights", np.array(self.weights, np.float32), np.float32, len(self.signals))
        check("bias", self.values, np.float32, len(model.item_vectors))


def terms_of_settings(chosen: dict[str, Any], has_table: bool) -> tuple[Term, ...]:
    """The terms of a score that a few numbers describe, as in files of version 2.

    An absent number is 0. The bias has no values yet.
    """
    terms: list[Term] = [Embedding(norm_power=chosen.get("norm_power", 0))]
    if has_table:
        decay, length_power = chosen.get("decay", 0), chosen.get("length_power", 0)
        terms.append(ItemTable(decays=(decay,), length_power=length_power))
    weights = {name: chosen[name] for name in (POPULARITY, *TRENDS) if name in chosen}
    if "embedding_popularity" in chosen:
        weights[POPULARITY] = weights.get(POPULARITY, 0) + chosen["embedding_popularity"]
    return (*terms, Bias(tuple(weights.values()), tuple(weights))) if weights else tuple(terms)
