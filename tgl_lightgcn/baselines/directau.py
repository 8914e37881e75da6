"""DirectAU: pull each pair together, and spread users and items over the sphere."""

from typing import Any

import torch
from torch import Tensor

from ..graph import Graph
from ..nn import LightGCN, alignment_loss, uniformity_loss
from ..training import Batch, Negatives


class DirectAU(LightGCN):
    r"""`DirectAU <https://arxiv.org/abs/2206.12811>`_ on a LightGCN (Wang et al., 2022).

    .. math::
        \mathcal{L} = \mathrm{align}(E_u, E_i)
        + \frac{\gamma}{2} \big(\mathrm{uniform}(E_u) + \mathrm{uniform}(E_i)\big)

    It needs no negatives. The losses are on unit vectors, and ranking uses the inner product.

    Args:
        num_nodes: ``(users, items)``, or the count of one set of nodes.
        embedding_dim: The width of the embeddings.
        num_layers: The number of layers.
        strength: :math:`\gamma`.
        precision: As :func:`propagate` takes it.
        **kwargs: Arguments of :class:`LightGCN`.

    Example:
        >>> DirectAU((100, 50), 32, strength=1.0)
        DirectAU((100, 50), 32, num_layers=3)
    """

    negatives = Negatives(0)

    def __init__(
        self,
        num_nodes: int | tuple[int, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        strength: float = 2.0,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        if not strength >= 0:
            raise ValueError(f"strength must be from 0 on, not {strength}.")
        super().__init__(num_nodes, embedding_dim, num_layers, **kwargs)
        self.strength = strength
        self.precision = precision

    def batch_loss(self, batch: Batch, graph: Graph) -> Tensor:
        """The loss of one batch."""
        user, item = self.embed(graph, torch.cat(batch.rows(graph.first_item)[:2])).chunk(2)
        if len(user) == 1:  # an epoch's last batch may have no pair to spread
            return alignment_loss(user, item)
        spread = (uniformity_loss(user) + uniformity_loss(item)) / 2
        return alignment_loss(user, item) + self.strength * spread
