"""The light graph convolution."""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import Adj, OptPairTensor, OptTensor
from torch_geometric.utils import spmm

from ..graph.adjacency import to_edges
from ..graph.graph import Adjacency
from ..graph.matrix import NORMS, Norm, edge_degrees, exponents, normalized_weights
from . import fast_path
from .dispatch import dispatch, sources_and_counts


@fast_path.stock
class LGConv(MessagePassing):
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

    owner_sides = (0, 0)  # the users and items of the model in the pair form that owns this layer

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
        if not torch.jit.is_scripting():
            return dispatch(self, x, edge_index, edge_weight)  # checks, and takes the fast path
        # What every path computes. TorchScript runs it as it stands.
        flip = self.flow == "target_to_source"
        sources, counts = sources_and_counts(x, edge_index, self.node_dim, flip)
        index, weight = to_edges(edge_index, edge_weight)
        if self.normalize:
            degrees = edge_degrees(index, weight, counts, flip)
            weight = normalized_weights(index, weight, degrees, self.powers, flip, sources.dtype)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return self.propagate(index, x=sources, edge_weight=weight, size=(counts[0], counts[-1]))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Each source's features, times its edge's normalised weight."""
        if edge_weight is None:
            return x_j
        shape = [1] * x_j.dim()
        shape[self.node_dim] = x_j.size(self.node_dim)
        return edge_weight.view(shape) * x_j

    def message_and_aggregate(self, adj_t: Adj, x: Tensor) -> Tensor:
        """The product of the normalised matrix and the features."""
        return spmm(adj_t, x, reduce=self.aggr)
