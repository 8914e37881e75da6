"""The terms of a score beside the embeddings'."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array, check, check_range, inverse_power, lengths, padded
from .history import History


@dataclass(frozen=True, eq=False)
class Terms:
    r"""A sparse item-to-item table :math:`S` and a bias :math:`b`, each optional.

    .. math::
        s(u, i) = a_u \, e_u \cdot e_i + c_u \sum_j h_{uj} S_{ji} + b_i

    ``chosen`` is any JSON object. These keys of it take part, with these defaults:

    - ``decay`` (0): :math:`h_{uj} = n^{-decay}` for the user's n-th latest item.
    - ``embedding_weight`` (1), ``norm_power`` (0): :math:`a_u = weight \, \|e_u\|^{-power}`.
    - ``neighbour_weight`` (1), ``length_power`` (0): :math:`c_u = weight \, items_u^{-power}`.
    """

    neighbours: Array | None = None  # [items, n] int32: row j lists its targets i
    similarity: Array | None = None  # [items, n] float32, padded with zeros
    bias: Array | None = None  # [items] float32
    chosen: dict[str, Any] = field(default_factory=dict)

    def embedding_scale(self, vectors: Array) -> Array:
        """:math:`a_u` for each of the users' vectors."""
        scale = inverse_power(lengths(vectors), self.chosen.get("norm_power", 0))
        return scale * self.chosen.get("embedding_weight", 1)

    def history_weights(self, history: History) -> Array:
        """:math:`c_u h_{uj}` for each pair."""
        counts, decay = history.counts(), self.chosen.get("decay", 0)
        scale = inverse_power(counts, self.chosen.get("length_power", 0))
        weights = np.repeat(scale * self.chosen.get("neighbour_weight", 1), counts)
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
