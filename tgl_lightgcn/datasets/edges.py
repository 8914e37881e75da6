"""The edges that a model learns to predict, as tensors."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from .._hold_out import hold_out_random
from ..graph import Graph
from ..graph.checks import check_finite
from .hetero_data import read_edges

_BLOCK = 1 << 18  # edges that are copied at a time


class Edges(NamedTuple):
    """Checked user to item edges."""

    pairs: Tensor  # [2, edges]
    weight: Tensor | None
    num_nodes: tuple[int, int]
    time: Tensor | None = None  # [edges], only where training is to use it

    def graph(self) -> Graph:
        return Graph(self.pairs, self.weight, self.num_nodes)

    def keys(self) -> Tensor:
        """One int64 for each edge, which orders them by user and then by item."""
        return torch.add(self.pairs[1], self.pairs[0].long(), alpha=self.num_nodes[1])

    def where(self, mask: Tensor) -> "Edges":
        return self._map(lambda part: part[..., mask])

    def narrow(self, mask: Tensor | None = None) -> "Edges":
        """An int32 copy of the edges that ``mask`` marks, or of all, with no large temporary."""
        if mask is None:
            return self._replace(pairs=self.pairs.to(torch.int32, copy=True))
        pairs, end = self.pairs.new_empty(2, int(mask.count_nonzero()), dtype=torch.int32), 0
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
        """A mask of about ``fraction`` of each user's items. Repeats of a pair go the same way."""
        user, item = self.pairs.cpu().numpy()
        held = hold_out_random(user, item, self.num_nodes, fraction, seed)
        return torch.from_numpy(held).to(self.pairs.device)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "Edges":
        weight, time = (x if x is None else function(x) for x in (self.weight, self.time))
        return Edges(function(self.pairs), weight, self.num_nodes, time)


def train_edges(data: HeteroData | Edges, edge_type: EdgeType | None = None) -> Edges:
    """``edge_index`` and ``edge_weight`` of the edge type to predict."""
    train = data if isinstance(data, Edges) else Edges(*read_edges(data, edge_type))
    if train.weight is not None:
        check_finite(train.weight, "edge_weight", non_negative=True)
    return train


def test_edges(data: HeteroData, edge_type: EdgeType | None = None) -> Edges:
    """``edge_label_index``, less the pairs that ``edge_label`` marks as negative samples."""
    return Edges(*read_edges(data, edge_type, test=True))
