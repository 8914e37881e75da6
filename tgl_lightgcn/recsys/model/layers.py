"""LightGCN's layers, in a form that gives a user's embedding as a sum over their items."""

from dataclasses import dataclass, replace

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import check, inverse_power, padded


@dataclass(frozen=True, eq=False)
class Layers:
    r"""The trained parameters, and the message that each item sends to its users.

    .. math::
        e_u = \alpha_0 e^{(0)}_u + d_u^{-l} \sum_j w_{uj} m_j, \qquad
        m_j = d_j^{-r} \sum_{k > 0} \alpha_k (\hat A^{k-1} E^{(0)})_j

    Where each node has its own alpha, there is one table of messages for each layer, without alpha.
    """

    table: Array  # [users + items, F]: layer 0; float16 if it was trained in mixed precision
    alpha: Array  # [layers + 1], or [layers + 1, users + items, 1]
    messages: Array  # [1 or layers, items, F]
    exponent: float  # l

    @property
    def depth(self) -> int:
        return len(self.alpha) - 1

    @property
    def num_users(self) -> int:
        return len(self.table) - self.messages.shape[1]

    def edge_values(self, graph: Pairs) -> Array:
        """The factor of each pair's message."""
        degrees = np.bincount(graph.users(), graph.weights(), len(graph))
        return graph.weights() * inverse_power(degrees, self.exponent).repeat(graph.degrees())

    def shares(self, users: Array) -> Array:
        """``[1 or layers, users, 1]``: the weight of each table of messages; their mean for -1."""
        if self.alpha.ndim == 1:
            return np.ones((1, 1, 1), np.float32)
        alpha = self.alpha[1:, : self.num_users]
        return np.where(users[:, None] < 0, alpha.mean(1, keepdims=True), alpha[:, users])

    def received(self, graph: Pairs, users: Array) -> Array:
        """``[users, F]``: the sum of the messages of each user's items."""
        parts = zip(self.shares(users), self.messages, strict=True)
        values = self.edge_values(graph)
        total = sum(share * graph.matmul(values, table) for share, table in parts)
        return np.asarray(total, np.float32)

    def grown(self, users: int, items: int) -> "Layers":
        """A copy with zeros for so many further users and items."""
        places = np.repeat([self.num_users, len(self.table)], [users, items])
        alpha = self.alpha
        if alpha.ndim > 1:
            alpha = np.insert(alpha, places, 1 / len(alpha), 1)
        messages = padded(self.messages, self.messages.shape[1] + items, axis=1)
        return Layers(np.insert(self.table, places, 0, 0), alpha, messages, self.exponent)

    def subset(self, users: Array, items: Array) -> "Layers":
        """Subset to the users and items in two masks."""
        nodes = np.append(users, items)
        alpha = self.alpha if self.alpha.ndim == 1 else self.alpha[:, nodes]
        return replace(self, table=self.table[nodes], alpha=alpha, messages=self.messages[:, items])

    def check(self, num_users: int, num_items: int, width: int, depth: int) -> None:
        nodes = num_users + num_items
        per_node = self.alpha.ndim > 1
        dtype = np.float16 if self.table.dtype == np.float16 else np.float32
        check("layers.table", self.table, dtype, nodes, width)
        check("layers.alpha", self.alpha, np.float32, depth + 1, *(nodes, 1) * per_node)
        tables = depth if per_node else 1
        check("layers.messages", self.messages, np.float32, tables, num_items, width)
