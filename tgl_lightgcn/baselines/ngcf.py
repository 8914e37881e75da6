"""Neural graph collaborative filtering, which LightGCN simplifies."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Dropout, Identity, LeakyReLU, Linear, ModuleList
from torch_geometric.typing import OptTensor

from .._checks import check_count, one_of
from ..graph.cache import prepare
from ..graph.derived import mirrored
from ..graph.graph import Adjacency
from ..nn import LGConv
from .table import TableModel


class NGCFConv(LGConv):
    r"""The layer of `NGCF <https://arxiv.org/abs/1905.08108>`_ (Wang et al., 2019).

    .. math::
        \mathbf{x}'_u = \mathrm{LeakyReLU}\Big(W_1 \mathbf{x}_u + \sum_{i \in \mathcal{N}(u)}
        \frac{W_1 \mathbf{x}_i + W_2 (\mathbf{x}_i \odot \mathbf{x}_u)}{\sqrt{\deg u \deg i}}\Big)

    Both :math:`W` and :math:`\mathbf{x}_u` factor out of the sum, which leaves one :class:`LGConv`.

    Args:
        channels: The width of the input and the output.
        transform: Whether there are :math:`W_1` and :math:`W_2`.
        activation: Whether there is a LeakyReLU.
        node_dropout: The share of nodes that send nothing, while training.
        message_dropout: The share of output values that are dropped, while training.
        **kwargs: Arguments of :class:`LGConv`.

    Shapes:
        - **input:** features ``[nodes, channels]``, ``edge_index``, ``edge_weight`` (optional)
        - **output:** ``[nodes, channels]``

    Example:
        >>> NGCFConv(8)(torch.randn(2, 8), torch.tensor([[0, 1], [1, 0]])).shape
        torch.Size([2, 8])
    """

    def __init__(
        self,
        channels: int,
        transform: bool = True,
        activation: bool = True,
        node_dropout: float = 0.0,
        message_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.channels = check_count(channels, "channels", 1)
        self.lin1, self.lin2 = (
            Linear(channels, channels, bias=False) if transform else Identity() for _ in range(2)
        )
        self.activation = LeakyReLU(0.2) if activation else Identity()
        self.node_dropout = Dropout(node_dropout)
        self.message_dropout = Dropout(message_dropout)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the matrices anew (Xavier, uniform)."""
        super().reset_parameters()
        for matrix in (*self.lin1.parameters(), *self.lin2.parameters()):
            torch.nn.init.xavier_uniform_(matrix)

    def forward(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """Run the layer."""
        sent = x * self.node_dropout(torch.ones_like(x[..., :1])) if self.node_dropout.p else x
        received = super().forward(sent, edge_index, edge_weight)
        out = self.activation(self.lin1(x + received) + self.lin2(x * received))
        return self.message_dropout(out)


class NGCF(TableModel):
    """A table and its :class:`NGCFConv` layers, each scaled to unit length and then combined.

    Args:
        num_nodes: ``(users, items)``.
        embedding_dim: The width of the table and of each layer.
        num_layers: The number of layers.
        combine: ``"concat"``, or ``"sum"`` as in the LightGCN paper's ablation.
        message_dropout: As :class:`NGCFConv` takes it.
        **kwargs: Its other arguments. ``transform=False`` is NGCF-f, ``activation=False`` NGCF-n.

    Example:
        >>> NGCF((2, 3), 8, num_layers=2).get_embedding(torch.tensor([[0, 1], [0, 2]])).shape
        torch.Size([5, 24])
    """

    def __init__(
        self,
        num_nodes: tuple[int, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        combine: str = "concat",
        message_dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_nodes, embedding_dim)
        self.combine = one_of("concat", "sum").check(combine, "combine")
        self.convs = ModuleList(
            NGCFConv(embedding_dim, message_dropout=message_dropout, **kwargs)
            for _ in range(check_count(num_layers, "num_layers", 1))
        )

    def get_embedding(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """``[users + items, F]``. Concatenating makes ``F = (layers + 1) * embedding_dim``."""
        x = self.embedding.weight
        graph = mirrored(prepare(edge_index, edge_weight, self.num_nodes, x.device))
        layers = [x]
        for conv in self.convs:
            x = conv(x, graph)
            layers.append(F.normalize(x))
        return torch.cat(layers, 1) if self.combine == "concat" else sum(layers[1:], layers[0])
