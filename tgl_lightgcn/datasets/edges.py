"""The edges that a model learns to predict, as tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from .._hold_out import hold_out_random
from ..graph import Graph
from ..graph.checks import NumNodes, check_finite, sides
from .hetero_data import as_hetero, end_counts, find_edge_type, read_labels, read_pairs

_BLOCK = 1 << 18  # edges that are copied at a time


class Edges(NamedTuple):
    """Checked edges from users to items, or within one set of nodes."""

    pairs: Tensor  # [2, edges]
    weight: Tensor | None
    num_nodes: NumNodes
    time: Tensor | None = None  # [edges], only where training is to use it
    e_id: Tensor | None = None  # [edges], their places in the data, only where those are needed
    parameter: Parameter | None = None  # the data's weights if they are learned, from ``weight``

    def graph(self, **options: Any) -> Graph:
        graph = Graph(self.pairs, self.weight, self.num_nodes, e_id=self.e_id, **options)
        if self.parameter is not None and self.e_id is not None:
            graph.follow(self.parameter, self.e_id)
        return graph

    def keys(self) -> Tensor:
        """One int64 for each edge, which orders them by user and then by item."""
        return torch.add(self.pairs[1], self.pairs[0].long(), alpha=sides(self.num_nodes)[1])

    def among(self, other: "Edges") -> Tensor:
        """Marks the edges whose pair ``other`` has."""
        return among(self.keys(), other.keys().sort().values)

    def with_ids(self) -> "Edges":
        return self._replace(e_id=torch.arange(self.pairs.size(1), device=self.pairs.device))

    def undirected(self) -> "Edges":
        """The pairs alone. In one set of nodes, each is followed by its reverse."""
        both = [self.pairs, self.pairs.flip(0)] if isinstance(self.num_nodes, int) else [self.pairs]
        return Edges(torch.cat(both, 1), None, self.num_nodes)

    def narrow(self, mask: Tensor | None = None) -> "Edges":
        """An int32 copy of the edges that ``mask`` marks, or of all, with no large temporary."""
        if mask is None:
            return self._replace(pairs=self.pairs.to(torch.int32, copy=True))
        pairs = self.pairs.new_empty(2, int(mask.count_nonzero()), dtype=torch.int32)
        end = 0
        for block, marks in zip(self.pairs.split(_BLOCK, 1), mask.split(_BLOCK), strict=True):
            chosen = block[:, marks]
            pairs[:, end : end + chosen.size(1)] = chosen
            end += chosen.size(1)
        return self._map(lambda part: pairs if part is self.pairs else part[mask])

    def to(self, device: torch.device) -> "Edges":
        return self._map(lambda part: part.to(device))

    def recency(self) -> Tensor:
        """``n`` for each edge that is its user's n-th latest. Equal times share the least ``n``."""
        assert self.time is not None
        moments, age = self.time.neg().unique(return_inverse=True)
        first = self.pairs[0].long() * len(moments)
        ordered = age.add_(first).sort().values
        return torch.searchsorted(ordered, age) - torch.searchsorted(ordered, first) + 1

    def hold_out(self, fraction: float, seed: int) -> Tensor:
        """A mask of about ``fraction`` of each user's items. Repeats of a pair go the same way.

        In one set of nodes, so does its reverse.
        """
        pairs = self.pairs.sort(0).values if isinstance(self.num_nodes, int) else self.pairs
        user, item = pairs.cpu().numpy()
        held = hold_out_random(user, item, sides(self.num_nodes), fraction, seed)
        return torch.from_numpy(held).to(self.pairs.device)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Edges":
        weight, time, e_id = (
            x if x is None else function(x) for x in (self.weight, self.time, self.e_id)
        )
        return Edges(function(self.pairs), weight, self.num_nodes, time, e_id, self.parameter)


def among(values: Tensor, ordered: Tensor) -> Tensor:
    """Marks the ``values`` that the sorted vector ``ordered`` holds."""
    return torch.searchsorted(ordered, values) < torch.searchsorted(ordered, values, right=True)


def edges_of_type(data: HeteroData, edge_type: EdgeType) -> Edges:
    """An edge type's ``edge_index`` and ``edge_weight``."""
    edges = Edges(read_pairs(data, edge_type), None, end_counts(data, edge_type))
    if (weight := data[edge_type].get("edge_weight")) is None:
        return edges
    if isinstance(weight, Parameter) and weight.requires_grad:
        edges = edges.with_ids()._replace(parameter=weight)
        weight = weight.clone()
    check_finite(weight, "edge_weight", non_negative=True)
    return edges._replace(weight=weight.detach())


def train_edges(data: Data | HeteroData | Edges, edge_type: EdgeType | None = None) -> Edges:
    """The edges of the type to predict, which within one node type must be undirected."""
    if isinstance(data, Edges):
        if data.weight is not None:
            check_finite(data.weight, "edge_weight", non_negative=True)
        return data
    data = as_hetero(data)
    edges = edges_of_type(data, find_edge_type(data, edge_type))
    is_one_type = isinstance(edges.num_nodes, int)
    if is_one_type and not edges._replace(pairs=edges.pairs.flip(0)).among(edges).all():
        raise ValueError(
            "Some edges have no reverse, and a model of one node type scores both "
            "directions alike, so a held-out edge's reverse would give it away. For an undirected "
            "graph, apply ToUndirected() and then RandomLinkSplit(is_undirected=True). For a "
            "directed one, use a HeteroData whose sources and targets are two node types."
        )
    return edges


def test_edges(data: Data | HeteroData, edge_type: EdgeType | None = None) -> Edges:
    """The held-out edges, without any sampled non-edges. An undirected one is there both ways."""
    data = as_hetero(data)
    edge_type = find_edge_type(data, edge_type)
    return Edges(read_labels(data, edge_type)[0], None, end_counts(data, edge_type)).undirected()
