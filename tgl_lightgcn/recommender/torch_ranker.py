"""A snapshot's answers through torch: for many users, on a GPU, or with a graph filter."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from .. import kernels
from ..graph import Graph
from ..nn import Blend, GraphFilter
from ..nn.calling import SCORED_AT_ONCE
from ..serving import History, Query, Ranked, Snapshot
from ..serving.arrays import Array
from ..training import Config
from ..training.models import with_filter
from ..training.sharding import choose_device
from .fitting import edges_of_history
from .rankers import HostRanker, require_torch


class TorchRanker(HostRanker):
    """Gives the same answers as its base, which only lacks the filter."""

    def __init__(self, snapshot: Snapshot, device: str | None) -> None:
        super().__init__(snapshot, device)
        self._device = choose_device(device)
        self._items = self._tensor(snapshot.item_vectors)
        self._keys: dict[int, Tensor] = {}
        config, absent = Config(**snapshot.config or {}), torch.nn.Module()
        blend = with_filter(config, snapshot.num_nodes, absent)
        self._blend = blend if isinstance(blend, Blend) else None

    def scores(self, query: Query) -> Array:
        return self._scores(query).cpu().numpy()

    def top(self, query: Query, k: int, allowed: Array | None, exclude_seen: bool) -> Ranked:
        if self._is_inner_product or not len(query.vectors):
            return self._top_k(query, self._items, k, allowed, exclude_seen)
        found, candidates = [], self._candidates(allowed)
        for start in range(0, len(query.vectors), SCORED_AT_ONCE):
            some = query.take(np.arange(start, min(start + SCORED_AT_ONCE, len(query.vectors))))
            scores, (seen, rows) = self._scores(some), self._sparse(some.history, len(self._items))
            found.append(
                kernels.select(scores, k, seen if exclude_seen else None, rows, candidates)
            )
        best, items = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
        return best, items

    @property
    def _is_inner_product(self) -> bool:
        return self._blend is None and super()._is_inner_product

    def _nearest(self, query: Query, keys: Array, k: int, allowed: Array | None) -> Ranked:
        if id(keys) not in self._keys:  # the caller's two tables last as long as this ranker
            self._keys[id(keys)] = self._tensor(keys)
        return self._top_k(query, self._keys[id(keys)], k, allowed, True)

    def _top_k(
        self, query: Query, keys: Tensor, k: int, allowed: Array | None, exclude_seen: bool
    ) -> Ranked:
        vectors, (seen, rows) = self._tensor(query.vectors), self._sparse(query.history, len(keys))
        exclude, candidates = seen if exclude_seen else None, self._candidates(allowed)
        best, found = kernels.top_k(vectors, keys, k, exclude, rows, candidates)
        return best.cpu().numpy(), found.cpu().numpy()

    def _scores(self, query: Query) -> Tensor:
        scores, terms = self._mixed(query)[0], self.snapshot.terms
        if terms is None:
            return scores
        neighbours, similarity, bias = self._terms
        scores *= self._tensor(terms.embedding_scale(query.vectors))[:, None]
        if neighbours is not None and similarity is not None:
            items, rows = (self._tensor(a) for a in (query.history.item, query.history.owners()))
            values = similarity[items] * self._tensor(terms.history_weights(query.history))[:, None]
            scores.index_put_((rows[:, None], neighbours[items].long()), values, accumulate=True)
        return scores if bias is None else scores.add_(bias)

    def _mixed(self, query: Query) -> tuple[Tensor, ...]:
        """The inner products or else their blend, followed by the factors of its two parts."""
        learned = self._tensor(query.vectors) @ self._items.T
        if self._blend is None:
            return (learned,)
        return self._blend.mix(learned, self._graph, *self._sparse(query.history, len(self._items)))

    def _learned_parts(
        self, query: Query, item: int, by_item: Array, own: float
    ) -> tuple[Array, float]:
        if self._blend is None:
            return by_item, own
        of_model, of_filter = map(float, self._mixed(query)[1:])
        config = Config(**self.snapshot.config or {})
        transposed = GraphFilter(
            self.snapshot.num_nodes,
            config.filter_order,
            config.filter_flatness,
            -config.filter_beta,
        )
        target = self._items.new_zeros(1, len(self._items))
        target[0, item] = 1
        filtered = transposed(target, self._graph)[0].cpu().numpy()[query.history.item]
        return of_model * by_item + of_filter * query.history.weights() * filtered, of_model * own

    def _sparse(self, history: History, width: int) -> tuple[kernels.Csr, Tensor]:
        rowptr, item, weight = map(self._tensor, (history.rowptr, history.item, history.weights()))
        rows = torch.arange(len(history), device=self._device)
        return kernels.Csr(rowptr, item, weight, width), rows

    def _candidates(self, allowed: Array | None) -> Tensor | None:
        return None if allowed is None else self._tensor(np.flatnonzero(allowed))

    def _tensor(self, array: Array) -> Tensor:
        require_torch("Ranking")
        return torch.from_numpy(array).to(self._device)

    @cached_property
    def _graph(self) -> Graph:
        edges = edges_of_history(self.snapshot.history, len(self._items))
        return edges.to(self._device).graph()

    @cached_property
    def _terms(self) -> list[Tensor | None]:
        terms = self.snapshot.terms
        parts = [] if terms is None else [terms.neighbours, terms.similarity, terms.bias]
        return [None if part is None else self._tensor(part) for part in parts]
