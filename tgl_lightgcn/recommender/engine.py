"""Serving by position: top-k, folding in, and the terms of a score."""

from functools import cached_property

import torch
from torch import Tensor

from .. import kernels
from ..data import Edges
from ..graph import Matrix, by_source, check_finite, exponents, inverse_power, matrix_of, mirrored
from ..kernels import Csr
from ..nn import Blend, LightGCN
from ..ranking.evaluation import SCORED_AT_ONCE
from ..training import Config
from ..training.initialization import blended

Ranked = tuple[Tensor, Tensor]  # scores and positions, [queries, k]


class Engine:
    """A trained model on its graph, with the final embeddings computed once."""

    def __init__(self, model: LightGCN, train: Edges, config: Config) -> None:
        self.model, self.config = model.eval().requires_grad_(False), config
        self.device = model.embedding.weight.device
        self.train = train.to(self.device)
        self.graph = self.train.graph()
        self.seen = by_source(self.graph)
        final = model.get_embedding(self.graph)
        check_finite(final, "The model's embedding")
        self.users, self.items = final.split(train.num_nodes)
        self.scoring = blended(config, train.num_nodes, model)

    def top(self, users: Tensor, k: int, candidates: Tensor | None, unseen: bool) -> Ranked:
        """The best items of known users."""
        return self._top(self.users[users], self.seen, users, k, candidates, unseen)

    def top_for(self, items: Tensor, k: int, candidates: Tensor | None, unseen: bool) -> Ranked:
        """The best items of someone with these distinct ``items`` and no embedding."""
        if not self.model.num_layers:
            raise ValueError("A model with no layers cannot fold in a user. Use update().")
        ones = self.items.new_ones(len(items))
        history = Csr(items.new_tensor([0, len(items)]), items.int(), ones, len(self.items))
        query = self._edge_values(items, ones) @ self._sent_by_items[items]
        return self._top(query[None], history, items.new_zeros(1), k, candidates, unseen)

    def popular(self, k: int, candidates: Tensor | None) -> Ranked:
        """The items with the most users, scored by that number."""
        counts = torch.bincount(self.train.pairs[1], minlength=len(self.items)).float()
        return kernels.select(counts[None], k, None, self.train.pairs.new_zeros(1), candidates)

    def similar(self, of_items: bool, rows: Tensor, k: int) -> Ranked:
        """The nearest others by the cosine of the final embeddings."""
        units, each = self._units[of_items], torch.arange(len(rows) + 1, device=self.device)
        itself = Csr(each, rows.int(), units.new_ones(len(rows)), len(units))
        return kernels.top_k(units[rows], units, k, itself, each[:-1])

    def terms(self, user: int, item: int) -> tuple[Tensor, Tensor, Tensor]:
        """The user's items, each one's term of the score, and the term of the user's own row."""
        span = slice(*self.seen.rowptr[user : user + 2].tolist())
        history, weights = self.seen.col[span].long(), self.seen.value[span]
        alpha = self.model.alpha if self.model.alpha.dim() == 1 else self.model.alpha[:, user, 0]
        sent = self._sent(alpha, history) @ self.items[item]
        terms = self._edge_values(history, weights) * sent
        own = alpha[0] * self.model.embedding.weight[user] @ self.items[item]
        if not isinstance(self.scoring, Blend):
            return history, terms, own
        row, low_pass = history.new_tensor([user]), self.scoring.graph_filter
        _, of_model, of_filter = self.scoring._mix(
            self.users[row] @ self.items.T, self.graph, self.seen, row
        )
        target = self.items.new_zeros(1, len(self.items))
        target[0, item] = 1
        filtered = weights * low_pass._filter(target, self.graph, -low_pass.beta)[0, history]
        return history, of_model[0] * terms + of_filter[0] * filtered, of_model[0, 0] * own

    def _top(
        self,
        queries: Tensor,
        history: Csr,
        rows: Tensor,
        k: int,
        candidates: Tensor | None,
        unseen: bool,
    ) -> Ranked:
        exclude = history if unseen else None
        if not isinstance(self.scoring, Blend) or not len(rows):
            return kernels.top_k(queries, self.items, k, exclude, rows, candidates)
        found = []
        for some, their in zip(
            queries.split(SCORED_AT_ONCE), rows.split(SCORED_AT_ONCE), strict=True
        ):
            scores = self.scoring._mix(some @ self.items.T, self.graph, history, their)[0]
            found.append(kernels.select(scores, k, exclude, their, candidates))
        return torch.cat([best for best, _ in found]), torch.cat([item for _, item in found])

    def _edge_values(self, items: Tensor, weights: Tensor) -> Tensor:
        """The normalised row of a user with these items."""
        own = inverse_power(weights.sum(), exponents(self.config.norm)[0], weights.dtype)
        return own * weights * self._matrix.right[items + len(self.users)]

    def _sent(self, alpha: Tensor, items: Tensor) -> Tensor:
        r"""What ``items`` send: their rows of :math:`\sum_{k>0} \alpha_k A^{k-1} E^{(0)}`."""
        table, rows = self.model.embedding.weight, items + len(self.users)
        return kernels.polynomial(self._matrix.csr, table, alpha[1:].tolist() or [0.0], rows)

    @cached_property
    def _matrix(self) -> Matrix:
        return matrix_of(mirrored(self.graph), exponents(self.config.norm), False, self.items.dtype)

    @cached_property
    def _sent_by_items(self) -> Tensor:
        alpha = self.model.alpha
        typical = alpha if alpha.dim() == 1 else alpha[:, : len(self.users), 0].mean(1)
        return self._sent(typical, torch.arange(len(self.items), device=self.device))

    @cached_property
    def _units(self) -> list[Tensor]:
        return [torch.nn.functional.normalize(side) for side in (self.users, self.items)]
