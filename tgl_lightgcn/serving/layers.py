"""What LightGCN adds to bare vectors: a user's embedding is a sum over their items."""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import Array, check, inverse_power
from .history import History


@dataclass(frozen=True, eq=False)
class Layers:
    r"""The trained parameters, and the message that each item sends to its users.

    .. math::
        e_u = \alpha_0 e^{(0)}_u + d_u^{-l} \sum_j w_{uj} m_j, \qquad
        m_j = d_j^{-r} \sum_{k > 0} \alpha_k (\hat A^{k-1} E^{(0)})_j

    Where each node has its own alpha, the messages are kept apart by layer and without it.
    """

    table: Array  # [users + items, F]: layer 0
    alpha: Array  # [layers + 1], or [layers + 1, users + items, 1]
    messages: Array  # [1 or layers, items, F]
    exponent: float  # l

    @property
    def depth(self) -> int:
        return len(self.alpha) - 1

    def edge_values(self, history: History) -> Array:
        """The factor of each pair's message."""
        owners, weights = history.owners(), history.weights()
        degrees = np.bincount(owners, weights, len(history))
        return weights * inverse_power(degrees, self.exponent)[owners]

    def shares(self, users: Array | None) -> Array:
        """``[users, 1 or layers]``: the weight of each table of messages. None is the mean user."""
        if self.alpha.ndim == 1:
            return np.ones((1, 1), np.float32)
        alpha = self.alpha[1:, : len(self.table) - self.messages.shape[1], 0].T
        return alpha.mean(0, keepdims=True) if users is None else alpha[users]

    def received(self, history: History, users: Array | None = None) -> Array:
        """``[rows, F]``: what each row's items send to it."""
        values, out = self.edge_values(history), np.zeros((len(history), self.table.shape[1]), "f4")
        for share, table in zip(self.shares(users).T, self.messages, strict=True):
            out += share[:, None] * history.sums(values, table)
        return out

    def keeping(self, users: Array, items: Array) -> "Layers":
        """The part within two masks."""
        nodes = np.append(users, items)
        alpha = self.alpha if self.alpha.ndim == 1 else self.alpha[:, nodes]
        return replace(self, table=self.table[nodes], alpha=alpha, messages=self.messages[:, items])

    def check(self, num_users: int, num_items: int, width: int) -> None:
        nodes, per_node = num_users + num_items, self.alpha.ndim > 1
        check("layers.table", self.table, np.float32, nodes, width)
        check("layers.alpha", self.alpha, np.float32, None, *((nodes, 1) if per_node else ()))
        tables = self.depth if per_node else 1
        check("layers.messages", self.messages, np.float32, tables, num_items, width)
