"""Programs as people write them for PyG. Each takes its layers from either library.

All have 3 layers of width 64, and train with BPR and fused Adam on ready-made triples.
"""

from collections.abc import Callable
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter
from torch_geometric.typing import Adj
from torch_geometric.utils import degree, dropout_edge

from .peers import L2, LAYERS, WIDTH, normalized


class Program(Module):
    """``forward`` is the part that is compiled, and ``loss`` is the loop's work around it.

    A subclass is made from a ``library``, a first ``table``, the ``edge_index``, and whether it
    will be given its :meth:`fixed_matrix` in place of the edges.
    """

    @staticmethod
    def fixed_matrix(edge_index: Tensor, nodes: int) -> Tensor | None:
        """The normalised ``[targets, sources]`` COO matrix, if it is the same at every step."""
        return normalized(edge_index, nodes)

    def loss(self, forward: Callable[..., Tensor], adjacency: Adj, rows: Tensor) -> Tensor:
        user, positive, negative = forward(adjacency)[rows]
        return F.softplus((user * (negative - positive)).sum(1)).mean()


class OwnModule(Program):
    """A table, a list of layers, and the mean of their outputs."""

    def __init__(
        self, library: ModuleType, table: Tensor, edge_index: Tensor, is_normalized: bool
    ) -> None:
        super().__init__()
        self.table = Parameter(table.clone())
        self.convs = ModuleList(library.LGConv(normalize=not is_normalized) for _ in range(LAYERS))

    def forward(self, adjacency: Adj) -> Tensor:
        weight = self.edge_weight(adjacency)
        total = x = self.table
        for conv in self.convs:
            x = conv(self.before_layer(x), adjacency, weight)
            total = total + x
        return total / (LAYERS + 1)

    def edge_weight(self, adjacency: Adj) -> Tensor | None:
        return None

    def before_layer(self, x: Tensor) -> Tensor:
        return x


class LearnedWeights(OwnModule):
    """Each edge has a learned weight between 0 and 1, as in denoising methods."""

    def __init__(
        self, library: ModuleType, table: Tensor, edge_index: Tensor, is_normalized: bool
    ) -> None:
        super().__init__(library, table, edge_index, is_normalized)
        self.logits = Parameter(torch.randn(edge_index.size(1)).to(table))

    @staticmethod
    def fixed_matrix(edge_index: Tensor, nodes: int) -> None:
        return None

    def edge_weight(self, adjacency: Adj) -> Tensor:
        return self.logits.sigmoid()


class DroppedEdges(OwnModule):
    """Each step loses another tenth of the edges, so each has a new graph."""

    @staticmethod
    def fixed_matrix(edge_index: Tensor, nodes: int) -> None:
        return None

    def loss(self, forward: Callable[..., Tensor], adjacency: Adj, rows: Tensor) -> Tensor:
        return super().loss(forward, dropout_edge(adjacency, 0.1)[0], rows)


class OwnNormalisation(OwnModule):
    """Each layer reads unit rows, and each pass computes its weights from the degrees."""

    def __init__(
        self, library: ModuleType, table: Tensor, edge_index: Tensor, is_normalized: bool
    ) -> None:
        super().__init__(library, table, edge_index, is_normalized=True)
        self.computes_weights = not is_normalized

    @staticmethod
    def fixed_matrix(edge_index: Tensor, nodes: int) -> Tensor:
        values = _skewed_weights(edge_index, nodes)
        return torch.sparse_coo_tensor(
            edge_index.flip(0), values, (nodes, nodes), check_invariants=True
        ).coalesce()

    def edge_weight(self, adjacency: Adj) -> Tensor | None:
        return _skewed_weights(adjacency, len(self.table)) if self.computes_weights else None

    def before_layer(self, x: Tensor) -> Tensor:
        return F.normalize(x)


class LightGCNLoop(Program):
    """The library's ``LightGCN`` and its ``recommendation_loss``, with the paper's L2 term."""

    def __init__(
        self, library: ModuleType, table: Tensor, edge_index: Tensor, is_normalized: bool
    ) -> None:
        super().__init__()
        self.model = library.LightGCN(len(table), WIDTH, LAYERS, normalize=not is_normalized)
        self.model.to(table.device).embedding.weight.data.copy_(table)

    def forward(self, adjacency: Adj, pairs: Tensor) -> Tensor:
        return self.model(adjacency, pairs)

    def loss(self, forward: Callable[..., Tensor], adjacency: Adj, rows: Tensor) -> Tensor:
        pairs = torch.stack([rows[0].repeat(2), rows[1:].flatten()])
        positive, negative = forward(adjacency, pairs).chunk(2)
        return self.model.recommendation_loss(positive, negative, rows.flatten(), L2 / 2)


def _skewed_weights(edge_index: Tensor, nodes: int) -> Tensor:
    source, target = edge_index
    degrees = degree(target, nodes).clamp(min=1)
    return (degrees**-0.2)[source] * (degrees**-0.7)[target]


PROGRAMS: dict[str, type[Program]] = {
    "own_module": OwnModule,
    "learned_weights": LearnedWeights,
    "dropped_edges": DroppedEdges,
    "own_normalisation": OwnNormalisation,
    "lightgcn": LightGCNLoop,
}
