"""SGL: the whole graph ranks, and two graphs with edges dropped are contrasted."""

from typing import Any

import torch
from torch import Tensor

from ..graph import Graph
from ..nn import LightGCN, bpr_loss, info_nce
from ..training import Batch, Negatives


class SGL(LightGCN):
    r"""`SGL <https://arxiv.org/abs/2010.10783>`_ with edge dropout (Wu et al., 2021).

    .. math::
        \mathcal{L} = \mathrm{BPR}(E) + \lambda \, \mathrm{InfoNCE}(E', E'')

    :math:`E'` and :math:`E''` come from two graphs that are drawn for each epoch, and normalised by
    their own degrees. One InfoNCE holds the batch's distinct users and positive items.

    Args:
        num_nodes: ``(users, items)``, or the count of one set of nodes.
        embedding_dim: The width of the embeddings.
        num_layers: The number of layers.
        strength: :math:`\lambda`.
        edge_dropout: The share :math:`\rho` of the edges that each of the two graphs lacks.
        temperature: InfoNCE's :math:`\tau`.
        precision: As :func:`propagate` takes it.
        **kwargs: Arguments of :class:`LightGCN`.

    Example:
        >>> model = SGL((1, 4), edge_dropout=0.25)
        >>> model.before_epoch(0, Graph(torch.tensor([[0, 0, 0, 0], [0, 1, 2, 3]]), None, (1, 4)))
        >>> [view.num_edges for view in model.views]
        [3, 3]
    """

    negatives = Negatives(1)

    def __init__(
        self,
        num_nodes: int | tuple[int, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        strength: float = 0.1,
        edge_dropout: float = 0.1,
        temperature: float = 0.2,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        if not (0 <= edge_dropout < 1 and strength >= 0):
            raise ValueError("SGL needs edge_dropout from 0 to below 1, and strength from 0 on.")
        super().__init__(num_nodes, embedding_dim, num_layers, **kwargs)
        self.strength = strength
        self.view_dropout = edge_dropout
        self.temperature = temperature
        self.precision = precision
        self.views: list[Graph] = []

    def before_epoch(self, epoch: int, graph: Graph) -> None:
        """Draw the two graphs."""
        if graph.blocks:
            raise ValueError("SGL draws its views from one edge type. Leave out side=.")
        index = graph.edge_index
        weight = graph.edge_weight
        count = graph.num_edges
        self.views = []
        for _ in range(2):
            kept = torch.randperm(count, device=index.device) >= self.view_dropout * count
            weights = None if weight is None else weight[kept]
            self.views.append(Graph(index[:, kept], weights, graph.num_nodes))

    def batch_loss(self, batch: Batch, graph: Graph) -> Tensor:
        """The loss of one batch."""
        if not self.views:  # outside a Trainer
            self.before_epoch(0, graph)
        user, positive, negative = batch.rows(graph.first_item)
        triple = self.embed(graph, torch.cat([user, positive, negative])).chunk(3)
        nodes = torch.cat([user, positive])
        one, other = (self.embed(view, nodes) for view in self.views)
        return bpr_loss(*triple) + self.strength * info_nce(one, other, self.temperature, ids=nodes)
