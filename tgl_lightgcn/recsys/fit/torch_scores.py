"""The parts of a score that run in torch: on a GPU, or with a graph filter."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ... import kernels
from ...config import restore
from ...graph import Graph
from ...nn import Blend, GraphFilter
from ...nn.calling import SCORED_AT_ONCE
from ...training.models import with_filter
from ...training.sharding import choose_device
from ..logs.pairs import Array, Pairs
from ..model.selection import Filter, Ranked
from ..model.snapshot import Snapshot
from ..model.terms import Embedding, Model, Query, Share
from .pair_edges import edges_of


class KernelSearch:
    """The best keys by inner product, which the kernels find without storing the scores."""

    def __init__(self) -> None:
        self._keys: dict[tuple[int, torch.device], Tensor] = {}

    def nearest(
        self, queries: Array, keys: Array, k: int, allowed: Filter, name: str | None
    ) -> Ranked:
        device = choose_device(name)
        if (id(keys), device) not in self._keys:  # the ranker's tables last as long as this object
            self._keys[id(keys), device] = _tensor(keys, device)
        denied = None if allowed.denied is None else _csr(allowed.denied, len(keys), device)
        rows = torch.arange(len(queries), device=device)
        mask, stored = allowed.allowed, self._keys[id(keys), device]
        among = None if mask is None else _tensor(np.flatnonzero(mask), device)
        best, found = kernels.top_k(_tensor(queries, device), stored, k, denied, rows, among)
        return best.cpu().numpy(), found.cpu().numpy()


def embedding_on(snapshot: Snapshot, device: str) -> Embedding:
    """The first term of ``snapshot`` on ``device``, with its graph filter if it has one."""
    first, items = snapshot.terms[0], _tensor(snapshot.item_vectors, choose_device(device))
    assert isinstance(first, Embedding)
    blend = with_filter(restore(snapshot.config or {}), snapshot.num_nodes, torch.nn.Module())
    if isinstance(blend, Blend):
        return _BlendedEmbedding(items=items, blend=blend, snapshot=snapshot)
    return _DeviceEmbedding(first.weights, first.norm_power, items=items)


@dataclass(frozen=True, eq=False, kw_only=True)
class _DeviceEmbedding(Embedding):
    items: Tensor

    def scores(self, query: Query, model: Model) -> Array:
        return self._products(query).cpu().numpy()

    def _products(self, query: Query) -> Tensor:
        scaled = query.vectors * self.user_scale(query.vectors)[:, None]
        return _tensor(scaled, self.items.device) @ self.items.T


@dataclass(frozen=True, eq=False, kw_only=True)
class _BlendedEmbedding(_DeviceEmbedding):
    blend: Blend
    snapshot: Snapshot

    def scores(self, query: Query, model: Model) -> Array:
        chunks = torch.arange(len(query.vectors)).split(SCORED_AT_ONCE)
        return torch.cat([self._mix(query.take(rows.numpy()))[0] for rows in chunks]).cpu().numpy()

    def explain(self, query: Query, item: int, model: Model) -> Share:
        """The filter is linear in the user's items too. Its transpose gives each one's share."""
        share, config = super().explain(query, item, model), restore(self.snapshot.config or {})
        of_model, of_filter = map(float, self._mix(query)[1:])
        settings = config.filter_order, config.filter_flatness, -config.filter_beta
        target = self.items.new_zeros(1, len(self.items))
        target[0, item] = 1
        filtered = GraphFilter(self.snapshot.num_nodes, *settings)(target, self._graph)[0]
        filtered = query.history.graph.weights() * filtered.cpu().numpy()[share.items]
        by_item = of_model * share.by_item + of_filter * filtered
        return share._replace(rest=of_model * share.rest, by_item=by_item)

    def _mix(self, query: Query) -> tuple[Tensor, ...]:
        history = _csr(query.history.graph, len(self.items), self.items.device)
        rows = torch.arange(len(query.vectors), device=self.items.device)
        return self.blend.mix(self._products(query), self._graph, history, rows)

    @cached_property
    def _graph(self) -> Graph:
        edges = edges_of(self.snapshot.history.graph, len(self.items))
        return edges.to(self.items.device).graph()


def _csr(pairs: Pairs, width: int, device: torch.device) -> kernels.Csr:
    rowptr, item, weight = (_tensor(x, device) for x in (pairs.rowptr, pairs.item, pairs.weights()))
    return kernels.Csr(rowptr, item, weight, width)


def _tensor(array: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)
