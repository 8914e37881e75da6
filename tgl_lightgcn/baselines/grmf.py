"""Graph-regularised matrix factorisation."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .._checks import NOT_NEGATIVE
from ..graph.autograd import take
from ..graph.cache import prepare
from ..graph.checks import checked_index
from ..graph.graph import Adjacency
from ..graph.matrix import inverse_power
from ..training import Batch
from .table import TableModel


class GRMF(TableModel):
    r"""Matrix factorisation with a Laplacian term on the observed pairs (Rao et al., 2015).

    .. math::
        \lambda_g \|\mathbf{e}_u - \mathbf{e}_i\|^2 \quad \text{or, normalised,} \quad
        \lambda_g \|\mathbf{e}_u / \sqrt{\deg u} - \mathbf{e}_i / \sqrt{\deg i}\|^2

    Args:
        num_nodes: ``(users, items)``.
        embedding_dim: The width of the embeddings.
        strength: :math:`\lambda_g`.
        normalize: Whether this is GRMF-norm.

    Example:
        >>> GRMF((2, 3), 8).get_embedding(torch.tensor([[0, 1], [0, 2]])).shape
        torch.Size([5, 8])
    """

    def __init__(
        self,
        num_nodes: tuple[int, int],
        embedding_dim: int = 64,
        strength: float = 1e-3,
        normalize: bool = False,
    ) -> None:
        super().__init__(num_nodes, embedding_dim)
        self.strength = NOT_NEGATIVE.check(strength, "strength")
        self.normalize = normalize

    def get_embedding(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The table itself, ``[users + items, embedding_dim]``."""
        return self.embedding.weight

    def penalty(self, batch: Batch, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The term's mean over the batch's positive pairs."""
        table = self.embedding.weight
        (num_users, num_items) = self.num_nodes
        user = checked_index(batch.user, num_users, "batch.user")
        item = checked_index(batch.positive, num_items, "batch.positive")
        rows = torch.cat([user, item + num_users])
        ends = take(table, rows)
        if self.normalize:
            graph = prepare(edge_index, edge_weight, self.num_nodes, table.device)
            degree = torch.cat(graph.degrees(False, table.dtype))[rows, None]
            ends = ends * inverse_power(degree, 0.5, table.dtype)
        of_user, of_item = ends.chunk(2)
        return self.strength * (of_user - of_item).square().sum(1).mean()
