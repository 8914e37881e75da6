"""The light graph convolution."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptPairTensor, OptTensor
from torch_geometric.utils import spmm

from ..graph.autograd import propagate
from ..graph.graph import Adjacency
from ..graph.matrix import NORMS, Matrix, Norm, exponents
from . import fast_path
from .dispatch import Dispatcher


@fast_path.stock
class LGConv(Dispatcher):
    r"""The light graph convolution of `LightGCN <https://arxiv.org/abs/2002.02126>`_.

    .. math::
        \mathbf{x}'_i = \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\deg(i)^l \deg(j)^r} \mathbf{x}_j

    It adds no self-loops and has no parameters; a node without neighbours gives zeros. Sums and
    means run as one sparse product. Overriding or hooking a stage of message passing, explaining,
    or any other ``aggr`` takes PyG's path, with one message for each edge.

    Args:
        normalize: Whether to divide by the degrees.
        norm: :math:`(l, r)`, or a name: ``"sym"`` (1/2, 1/2), ``"left"`` (1/2, 0), ``"right"``
            (0, 1/2), ``"l1"`` (1, 1), ``"l1-left"`` (1, 0) or ``"l1-right"`` (0, 1).
        **kwargs: Arguments of :class:`~torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features ``[..., nodes, F]`` or, if bipartite, ``([..., sources, F],
          [..., targets, any])``; ``edge_index`` ``[2, edges]``, a sparse matrix or a
          :class:`Graph`; ``edge_weight`` ``[edges]`` (optional)
        - **output:** ``[..., nodes, F]`` or ``[..., targets, F]``

    Example:
        >>> edge_index = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
        >>> LGConv()(torch.ones(3, 1), edge_index).flatten()
        tensor([0.7071, 1.4142, 0.7071])
    """

    def __init__(self, normalize: bool = True, norm: Norm = "sym", **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "add")
        super().__init__(**kwargs)
        if normalize and (isinstance(normalize, (tuple, list)) or str(normalize) in NORMS):
            raise TypeError(f"normalize must be True or False, not {normalize!r}. See norm=.")
        self.normalize = bool(normalize)
        self.powers = exponents(norm)
        if not normalize and norm != "sym":
            raise ValueError(f"norm={norm!r} cannot apply with normalize=False. Leave one out.")

    def forward(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007  (as TorchScript reads it)
        edge_index: Adjacency,
        edge_weight: OptTensor = None,
    ) -> Tensor:
        """Normalise the edges, and sum each target's messages."""
        return self._dispatch(x, edge_index, edge_weight)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Each source's features, times its edge's normalised weight."""
        if edge_weight is None:
            return x_j
        shape = [1] * x_j.dim()
        shape[self.node_dim] = x_j.size(self.node_dim)
        return edge_weight.view(shape) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        """The product of the normalised matrix and the features."""
        if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript skips this block only whole)
            if isinstance(adj_t, Matrix):
                return self._from_table(propagate(adj_t, self._to_table(x)), x)
        return spmm(adj_t, x, reduce=self.aggr)
