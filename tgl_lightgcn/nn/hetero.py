"""LightGCN on several node types and edge types."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import EdgeType, OptTensor

from .._checks import check_count, check_type
from ..graph import Graph
from . import fast_path
from .lightgcn import LightGCN
from .node_types import Layout, Source, add_side_data, with_features
from .stack import NO_FLOW

Edges = Mapping[EdgeType, Any] | Graph
Features = Mapping[str, Tensor] | None
EdgeWeights = Mapping[EdgeType, Tensor] | None


@fast_path.stock
class HeteroLightGCN(LightGCN):
    r"""LightGCN on a heterogeneous graph, with optional node features.

    .. math::
        \mathbf{E}^{(0)}_t = \mathbf{T}_t + \mathbf{X}_t \mathbf{W}_t^\top, \qquad
        \mathbf{E}^{(k+1)}_t = \sum_{r = (s, \cdot, t)} w_r \hat{\mathbf{A}}_r \mathbf{E}^{(k)}_s

    A layer is ``HeteroConv`` with an :class:`LGConv` for each edge type that it is given, summed
    with the weights. One table :math:`\mathbf{T}`, ``embedding.weight``, holds the node types in
    the order of ``num_nodes``, and the ``rows`` of :meth:`embed` count along it.

    Every method takes dicts of edges, and among its ``inputs`` the dicts ``x_dict`` and
    ``edge_weight_dict``. For a sampled subgraph, ``n_id`` is a dict of each type's nodes, along
    which the edges, the features and the result count.

    Args:
        num_nodes: Each node type's count.
        embedding_dim: The width of the embeddings.
        num_layers: The number of layers.
        weights: :math:`w_r` by edge type, 1 by default. A ``Parameter`` is learned. A node type's
            weight multiplies its projected features. What has the weight 0 is not read.
        in_channels: The width of :math:`\mathbf{X}_t`, for each node type whose features to use.
            :math:`\mathbf{W}_t` is ``projections[t]``, a ``Linear``.
        mirror: Whether the model adds the reverse of each edge type, with the same weight.
            Otherwise give the reverse types too, as ``ToUndirected`` does.
        **kwargs: Arguments of :class:`LightGCN`, such as ``alpha`` or ``edge_dropout``.

    Example:
        >>> import torch
        >>> buys, knows = torch.tensor([[0, 1], [0, 2]]), torch.tensor([[0, 1], [1, 0]])
        >>> edges = {
        ...     ("user", "buys", "item"): buys,
        ...     ("item", "bought_by", "user"): buys.flip(0),
        ...     ("user", "knows", "user"): knows,
        ... }
        >>> model = HeteroLightGCN({"user": 2, "item": 3}, 8, in_channels={"item": 5})
        >>> model.get_embedding(edges, {"item": torch.randn(3, 5)})["item"].shape
        torch.Size([3, 8])
    """

    num_nodes: Any  # a dict by node type
    offsets: Mapping[str, int] = {}  # each node type's first row in the table

    def __init__(
        self,
        num_nodes: Mapping[str, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        weights: Mapping[Source, float | Parameter] | None = None,
        in_channels: Mapping[str, int] | None = None,
        *,
        mirror: bool = False,
        **kwargs: Any,
    ) -> None:
        check_type(num_nodes, "num_nodes", Mapping, "a dict by node type")
        if kwargs.get("flow", "source_to_target") != "source_to_target":
            raise ValueError(NO_FLOW)
        counts = {kind: check_count(n, f"num_nodes[{kind!r}]") for kind, n in num_nodes.items()}
        super().__init__(sum(counts.values()), embedding_dim, num_layers, **kwargs)
        self.num_nodes = counts
        add_side_data(self, Layout(counts, dict(weights or {}), dict(in_channels or {}), mirror))

    def get_embedding(  # type: ignore[override]
        self,
        edge_index_dict: Edges,
        x_dict: Features = None,
        edge_weight_dict: EdgeWeights = None,
        **inputs: Any,
    ) -> dict[str, Tensor]:
        """The final embeddings ``[nodes, embedding_dim]`` of each node type.

        Features may be dense or sparse. Only those that ``in_channels`` names are used.
        """
        inputs = {"x_dict": x_dict, "edge_weight_dict": edge_weight_dict, **inputs}
        return super().get_embedding(edge_index_dict, **inputs)  # type: ignore[return-value]

    def combine(
        self,
        x: Tensor,
        edge_index_dict: Edges,
        edge_weight_dict: EdgeWeights = None,
        x_dict: Features = None,
    ) -> Tensor:
        """The layer combination of your own table ``[nodes, F]``, with any features added."""
        x = x if x_dict is None else with_features(self, x, self.num_nodes, x_dict)
        return super().combine(x, edge_index_dict, edge_weight_dict)

    def forward(  # type: ignore[override]
        self, edge_index_dict: Edges, edge_label_index: Tensor, edge_type: EdgeType, **inputs: Any
    ) -> Tensor:
        """The scores ``[pairs]`` of ``edge_label_index``, which holds pairs of ``edge_type``."""
        return super().forward(edge_index_dict, edge_label_index, edge_type=edge_type, **inputs)

    def recommend(  # type: ignore[override]
        self,
        edge_index_dict: Edges,
        edge_type: EdgeType,
        src_index: OptTensor = None,
        dst_index: OptTensor = None,
        k: int = 1,
        *,
        exclude_seen: bool = True,
        exclude: OptTensor = None,
        return_scores: bool = False,
        **inputs: Any,
    ) -> Any:
        """:meth:`LightGCN.recommend` for one edge type."""
        inputs |= {"exclude_seen": exclude_seen, "exclude": exclude, "return_scores": return_scores}
        inputs["edge_type"] = edge_type
        return super().recommend(edge_index_dict, None, src_index, dst_index, k, **inputs)
