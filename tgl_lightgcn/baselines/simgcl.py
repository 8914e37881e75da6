"""SimGCL: a clean pass ranks, and two noisy passes are contrasted."""

from typing import Any

import torch
from torch import Tensor

from ..graph import Graph
from ..nn import LightGCN, bpr_loss, info_nce
from ..training import Batch, Negatives


class SimGCL(LightGCN):
    r"""`SimGCL <https://arxiv.org/abs/2112.08679>`_ (Yu et al., 2022).

    .. math::
        \mathcal{L} = \mathrm{BPR}(E) + \lambda \, \mathrm{InfoNCE}(E', E''), \qquad
        E = \frac{1}{K} \sum_{k=1}^{K} E^{(k)}

    :math:`E'` and :math:`E''` have the noise of :func:`propagate`. InfoNCE is taken over the
    batch's distinct users and, apart, its distinct positive items.

    Args:
        num_nodes: ``(users, items)``, or the count of one set of nodes.
        embedding_dim: The width of the embeddings.
        num_layers: :math:`K`.
        strength: :math:`\lambda`.
        noise: The length :math:`\epsilon` of each row's noise.
        temperature: InfoNCE's :math:`\tau`.
        precision: As :func:`propagate` takes it.
        **kwargs: Arguments of :class:`LightGCN`.

    Example:
        >>> SimGCL((100, 50), num_layers=2).alpha.tolist()
        [0.0, 0.5, 0.5]
    """

    negatives = Negatives(1)

    def __init__(
        self,
        num_nodes: int | tuple[int, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        strength: float = 0.5,
        noise: float = 0.1,
        temperature: float = 0.2,
        precision: str = "float32",
        **kwargs: Any,
    ) -> None:
        if num_layers < 1 or not strength >= 0:
            raise ValueError("num_layers must be from 1 on, and strength from 0 on.")
        kwargs.setdefault("alpha", [0] + [1 / num_layers] * num_layers)
        super().__init__(num_nodes, embedding_dim, num_layers, **kwargs)
        self.strength = strength
        self.noise = noise
        self.temperature = temperature
        self.precision = precision

    def batch_loss(self, batch: Batch, graph: Graph) -> Tensor:
        """The loss of one batch."""
        user, positive, negative = batch.rows(graph.first_item)
        rows = torch.cat([user, positive, negative])
        clean, one, other = self.embed(graph, rows, noise=(0, self.noise, self.noise))
        sides = zip(one.chunk(3), other.chunk(3), (user, positive), strict=False)
        contrast = sum(info_nce(a, b, self.temperature, ids=ids) for a, b, ids in sides)
        return bpr_loss(*clean.chunk(3)) + self.strength * contrast
