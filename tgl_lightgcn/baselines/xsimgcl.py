"""XSimGCL: one noisy pass, whose output is contrasted with one of its layers."""

from typing import Any

import torch
from torch import Tensor

from ..graph import Graph
from ..nn import bpr_loss, info_nce
from ..training import Batch
from .simgcl import SimGCL


class XSimGCL(SimGCL):
    r"""`XSimGCL <https://arxiv.org/abs/2209.02544>`_ (Yu et al., 2023).

    .. math::
        \mathcal{L} = \mathrm{BPR}(\tilde E)
        + \lambda \, \mathrm{InfoNCE}(\tilde E, \tilde E^{(l)}), \qquad
        \tilde E = \frac{1}{K} \sum_{k=1}^{K} \tilde E^{(k)}

    Each :math:`\tilde E^{(k)}` has the noise of :func:`propagate`. InfoNCE is taken over the
    batch's distinct users and, apart, its distinct positive items. Ranking uses no noise.

    Args:
        num_nodes: ``(users, items)``, or the count of one set of nodes.
        embedding_dim: The width of the embeddings.
        num_layers: :math:`K`.
        strength: :math:`\lambda`.
        noise: The length :math:`\epsilon` of each row's noise.
        temperature: InfoNCE's :math:`\tau`.
        layer: :math:`l`.
        precision: As :func:`propagate` takes it.
        **kwargs: Arguments of :class:`LightGCN`.

    Example:
        >>> XSimGCL((100, 50), strength=0.1)
        XSimGCL((100, 50), 64, num_layers=3)
    """

    def __init__(
        self,
        num_nodes: int | tuple[int, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        strength: float = 0.2,
        noise: float = 0.2,
        temperature: float = 0.15,
        layer: int = 1,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_nodes, embedding_dim, num_layers, strength, noise, temperature, precision, **kwargs
        )
        self.layer = layer

    def batch_loss(self, batch: Batch, graph: Graph) -> Tensor:
        """The loss of one batch."""
        user, positive, negative = batch.rows(graph.first_item)
        rows = torch.cat([user, positive, negative, user, positive])
        out = self.embed(graph, rows, layers=[self.layer], noise=self.noise)
        *triple, users, items = out.chunk(5, dim=1)
        sides = (users, user), (items, positive)
        contrast = sum(info_nce(a, b, self.temperature, ids=ids) for (a, b), ids in sides)
        return bpr_loss(*(final for final, _ in triple)) + self.strength * contrast
