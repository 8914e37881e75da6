"""The terms of a score beside the embeddings'."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array, check, check_range, inverse_power, lengths, padded
from .history import History

_TRENDS = {"short_trend": 0.02, "long_trend": 0.1}  # the latest share of all pairs


def item_signals(history: History, num_items: int) -> dict[str, Array]:
    """The log of each item's users and, with times, of those among the latest pairs.

    Each is centred on the pairs, so that a typical item's bias is 0.
    """
    signals = {"popularity": np.log(np.bincount(history.item, minlength=num_items).clip(1))}
    if history.time is not None and len(history.time):
        starts = np.quantile(history.time, [1 - share for share in _TRENDS.values()])
        for name, start in zip(_TRENDS, starts, strict=True):
            recent = history.item[history.time >= start]
            signals[name] = np.log1p(np.bincount(recent, minlength=num_items))
    return {
        name: (values - values[history.item].sum() / max(1, len(history.item))).astype(np.float32)
        for name, values in signals.items()
    }


@dataclass(frozen=True, eq=False)
class Terms:
    r"""A sparse item-to-item table :math:`S` and a bias :math:`b`, each optional.

    .. math::
        s(u, i) = a_u \, e_u \cdot e_i + c_u \sum_j h_{uj} S_{ji} + b_i

    ``chosen`` is a JSON object. These keys of it take part, and each is 0 if absent:

    - ``norm_power``: :math:`a_u = \|e_u\|^{-power}`.
    - ``decay``: :math:`h_{uj} = n^{-decay}` for the user's n-th latest item.
    - ``length_power``: :math:`c_u` is the number of the user's items to the minus this power.
    - ``embedding_popularity``, and the names in :func:`item_signals`: their weights in :math:`b`.
    """

    neighbours: Array | None = None  # [items, n] int32: row j lists its targets i
    similarity: Array | None = None  # [items, n] float32, padded with zeros
    bias: Array | None = None  # [items] float32
    chosen: dict[str, Any] = field(default_factory=dict)

    def embedding_scale(self, vectors: Array) -> Array:
        """:math:`a_u` for each of the users' vectors."""
        return inverse_power(lengths(vectors), self.chosen.get("norm_power", 0))

    def first_term(self, vectors: Array, history: History, of_items: bool) -> Array:
        """One side's vectors, such that their inner products are LightGCN's own scores."""
        if not of_items:
            vectors = vectors * self.embedding_scale(vectors)[:, None]
        if not (weight := self.chosen.get("embedding_popularity")):
            return vectors
        last = np.ones(len(vectors), np.float32)
        if of_items:
            last *= weight * item_signals(history, len(vectors))["popularity"]
        return np.column_stack([vectors, last])

    def history_weights(self, history: History) -> Array:
        """:math:`c_u h_{uj}` for each pair."""
        counts, decay = history.counts(), self.chosen.get("decay", 0)
        scale = inverse_power(counts, self.chosen.get("length_power", 0))
        weights = np.repeat(scale, counts)
        return weights * history.recency() ** -decay if decay else weights

    def add_to(self, scores: Array, history: History) -> None:
        """Add the last two terms to the ``[rows, items]`` scores of these histories."""
        if self.bias is not None:
            scores += self.bias
        if self.neighbours is None or self.similarity is None:
            return
        weights = self.history_weights(history)
        for row, span in zip(scores, history.spans(), strict=True):
            items = history.item[span]
            values = self.similarity.take(items, 0)
            values *= weights[span, None]
            np.add.at(row, self.neighbours.take(items, 0).ravel(), values.ravel())

    def contributions(self, history: History, item: int) -> tuple[Array, float]:
        """What each pair adds to the score of ``item`` through the table, and the item's bias."""
        bias = 0.0 if self.bias is None else float(self.bias[item])
        if self.neighbours is None or self.similarity is None:
            return np.zeros(len(history.item), np.float32), bias
        column = (self.similarity[history.item] * (self.neighbours[history.item] == item)).sum(1)
        return self.history_weights(history) * column, bias

    def with_bias(self, history: History, num_items: int) -> "Terms":
        """With the bias that the chosen weights give on this history, if they name any."""
        signals = item_signals(history, num_items)
        signals["embedding_popularity"] = signals["popularity"]
        parts = [self.chosen[name] * signals[name] for name in signals if name in self.chosen]
        return replace(self, bias=np.array(parts, np.float32).sum(0)) if parts else self

    def grown(self, num_items: int) -> "Terms":
        """With further items, which have no neighbours and the lowest bias."""
        neighbours, similarity = (
            table if table is None or len(table) == num_items else padded(table, num_items)
            for table in (self.neighbours, self.similarity)
        )
        bias = None if self.bias is None else padded(self.bias, num_items, self.bias.min())
        return Terms(neighbours, similarity, bias, self.chosen)

    def keeping(self, items: Array) -> "Terms":
        """The part within a mask of items, numbered anew."""
        terms = replace(self, bias=None if self.bias is None else self.bias[items])
        if self.neighbours is None or self.similarity is None:
            return terms
        targets, position = self.neighbours[items], (np.cumsum(items, dtype=np.int32) - 1) * items
        similarity = np.where(items[targets], self.similarity[items], np.float32(0))
        return replace(terms, neighbours=position[targets], similarity=similarity)

    def check(self, num_items: int) -> None:
        if (self.neighbours is None) != (self.similarity is None):
            raise ValueError("terms.neighbours and terms.similarity go together")
        if self.neighbours is not None and self.similarity is not None:
            check("terms.neighbours", self.neighbours, np.int32, num_items, None)
            check("terms.similarity", self.similarity, np.float32, *self.neighbours.shape)
            check_range("terms.neighbours", self.neighbours, num_items)
        if self.bias is not None:
            check("terms.bias", self.bias, np.float32, num_items)
