"""The score that a sampled softmax loss on cosines estimates."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..graph.graph import Adjacency, Graph, edge_list
from ..graph.prepared import Prepared
from ..nn import fast_path
from ..nn.calling import Wrapper, final_embeddings


@fast_path.stock
class CosineScore(Wrapper):
    r"""Ranks by :math:`\cos(e_u, e_i) + w \log \deg(i)`, as an inner product one column wider.

    Against negatives drawn by :math:`\deg^p`, a softmax at temperature :math:`\tau` learns
    :math:`\cos / \tau = \log P(i \mid u) - p \log \deg(i)`. So :math:`w = p \tau` gives back the
    popularity that the negatives took away. The embeddings' lengths, which the loss never saw, are
    left out.
    """

    def __init__(self, model: torch.nn.Module, num_nodes: tuple[int, int], weight: float) -> None:
        super().__init__(model, num_nodes)
        self.weight = weight

    def get_embedding(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """``[users + items, F + 1]``."""
        graph = self._graph(edge_index, edge_weight)
        units = F.normalize(final_embeddings(self.model, graph))
        counts = torch.bincount(edge_list(graph)[1], minlength=self.num_nodes[1])
        popularity = counts.clamp(min=1).to(units.dtype).log()
        popularity -= (popularity * counts).sum() / counts.sum().clamp(min=1)
        last = torch.cat([units.new_ones(self.num_nodes[0]), self.weight * popularity])
        return torch.cat([units, last[:, None]], 1)

    def _scorer(self, graph: Graph | Prepared) -> Callable[[Tensor], Tensor]:
        of_users, of_items = self.get_embedding(graph).split(list(self.num_nodes))
        return lambda users: of_users[users] @ of_items.T
