"""LightGCN's layers, in a form that gives a user's embedding as a sum over their items."""

from dataclasses import dataclass, replace

import numpy as np

from ..logs.pairs import Array, Pairs
from .arrays import check, inverse_power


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

    def edge_values(self, graph: Pairs) -> Array:
        """The factor of each pair's message."""
        users, weights = graph.users(), graph.weights()
        degrees = np.bincount(users, weights, len(graph))
        return weights * inverse_power(degrees, self.exponent)[users]

    def shares(self, users: Array | None) -> Array:
        """``[users, 1 or layers]``: the weight of each table of messages; their mean for None."""
        if self.alpha.ndim == 1:
            return np.ones((1, 1), np.float32)
        alpha = self.alpha[1:, : len(self.table) - self.messages.shape[1], 0].T
        return alpha.mean(0, keepdims=True) if users is None else alpha[users]

    def received(self, graph: Pairs, users: Array | None = None) -> Array:
        """``[rows, F]``: the sum of the messages of each row's items."""
        values, out = self.edge_values(graph), np.zeros((len(graph), self.table.shape[1]), "f4")
        for share, table in zip(self.shares(users).T, self.messages, strict=True):
            out += share[:, None] * graph.matmul(values, table)
        return out

    def subset(self, users: Array, items: Array) -> "Layers":
        """Subset to the users and items in two masks."""
        nodes = np.append(users, items)
        alpha = self.alpha if self.alpha.ndim == 1 else self.alpha[:, nodes]
        return replace(self, table=self.table[nodes], alpha=alpha, messages=self.messages[:, items])

    def check(self, num_users: int, num_items: int, width: int) -> None:
        nodes, per_node = num_users + num_items, self.alpha.ndim > 1
        dtype = np.float16 if self.table.dtype == np.float16 else np.float32
        check("layers.table", self.table, dtype, nodes, width)
        check("layers.alpha", self.alpha, np.float32, None, *((nodes, 1) if per_node else ()))
        tables = self.depth if per_node else 1
        check("layers.messages", self.messages, np.float32, tables, num_items, width)
