"""The graph filter of the preset "best", as a term of the served score."""

from functools import cached_property

import torch
from torch import Tensor

from ...config import restore
from ...graph import Graph
from ...nn.graph_filter import GraphFilter, mix
from ..logs.pairs import Array
from ..model.snapshot import Snapshot
from ..model.terms import Query, Rests, Term
from .devices import require_torch
from .pair_edges import csr_of, edges_of


class FilterTerm(Term):
    """Blends the filter's scores into those of the embedding, which it scales for each user."""

    name = "graph filter"

    def __init__(self, model: Snapshot) -> None:
        self._model = model
        self._config = restore(model.config or {})
        self._device = torch.device(model.device.name or "cpu")

    def add_to(self, scores: Array, query: Query, model: Snapshot) -> None:
        scores[:] = self._mix(scores, query)[0].cpu().numpy()

    def explain(
        self, by_item: Array, rests: Rests, query: Query, item: int, model: Snapshot
    ) -> None:
        """The filter is linear in the user's items too. Its transpose gives each one's share."""
        of_model, of_filter = map(float, self._mix(model.terms[0].scores(query, model), query)[1:])
        target = torch.zeros(1, len(by_item), device=self._device)
        target[0, item] = of_filter
        shares = self._filter(-1)(target, self._graph)[0].cpu().numpy()
        own = query.history.graph
        by_item *= of_model
        by_item[own.item] += own.weights() * shares[own.item]
        rests[model.terms[0].name] *= of_model

    def _filter(self, sign: int) -> GraphFilter:
        """The filter, or with -1 its transpose."""
        config = self._config
        beta = sign * config.filter_beta
        return GraphFilter(self._model.num_nodes, config.filter_order, config.filter_flatness, beta)

    def _mix(self, scores: Array, query: Query) -> tuple[Tensor, ...]:
        require_torch(self.name)
        history = csr_of(query.history.graph, scores.shape[1], self._device)
        rows = torch.arange(len(scores), device=self._device)
        learned = torch.as_tensor(scores, device=self._device)
        return mix(learned, self._filter(1), self._config.filter_weight, self._graph, history, rows)

    @cached_property
    def _graph(self) -> Graph:
        return edges_of(self._model.history.graph, len(self._model.items)).to(self._device).graph()
