"""The LightGCN model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, ModuleList, Parameter
from torch_geometric.typing import OptTensor

from .. import kernels
from ..graph import (
    Adjacency,
    Graph,
    NumNodes,
    check_count,
    check_finite,
    check_nodes,
    check_tensor,
    edges,
    is_eager,
    prepare,
    sides,
    to_edges,
)
from ..graph.adjacency import stated_size
from ..graph.checked import node_index
from . import shortcuts
from .alpha import Alpha, check_layers, layer_weights
from .conv import LGConv
from .losses import BPRLoss
from .pairs import label_rows, rows_of, scores_of
from .recommend import recommend
from .stack import Inputs, combined, stacked

NodeIds = Tensor | tuple[Tensor, Tensor] | None


@shortcuts.stock
class LightGCN(torch.nn.Module):
    r"""The model of `LightGCN <https://arxiv.org/abs/2002.02126>`_ (He et al., 2020).

    .. math::
        \mathbf{E} = \sum_{k=0}^{K} \alpha_k \hat{\mathbf{A}}^k \mathbf{E}^{(0)}, \qquad
        s(u, i) = \mathbf{e}_u \cdot \mathbf{e}_i

    With a node count this is PyG's ``LightGCN``: give it edges in both directions. With a pair
    ``(users, items)``, edges run from user to item, each side counts from 0, and the model mirrors
    them itself. Its table then holds the users first.

    Args:
        num_nodes: The node count, or ``(users, items)``.
        embedding_dim: The width of the embeddings.
        num_layers: :math:`K`. With 0 the model is matrix factorisation.
        alpha: A number for all layers, or ``K + 1`` numbers; ``"single"`` for the last layer
            only; ``"learned"``; ``"per-node"``, learned for each node. By default
            :math:`1 / (K + 1)`.
        edge_dropout: The share of edges left out of each pass while training.
        embeddings: A ``[nodes, embedding_dim]`` table to copy in place of the random start.
        **kwargs: Arguments of :class:`LGConv`, such as ``norm``.

    Example:
        >>> model = LightGCN((2, 3), embedding_dim=8, num_layers=2)
        >>> liked = torch.tensor([[0, 0, 1], [0, 1, 1]])
        >>> model.recommend(liked, src_index=torch.tensor([0]))  # the one item not yet liked
        tensor([[2]])
    """

    alpha: Tensor
    _warned = False

    def __init__(
        self,
        num_nodes: NumNodes,
        embedding_dim: int = 64,
        num_layers: int = 3,
        alpha: Alpha = None,
        *,
        edge_dropout: float = 0.0,
        embeddings: OptTensor = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.num_nodes = check_nodes(num_nodes)
        self.embedding_dim = check_count(embedding_dim, "embedding_dim", 1)
        self.num_layers = check_layers(num_layers)
        if not 0 <= edge_dropout < 1:
            raise ValueError(f"edge_dropout must be from 0 to below 1, not {edge_dropout}.")
        self.edge_dropout = edge_dropout
        shape = (_total(self.num_nodes), self.embedding_dim)
        weights = layer_weights(alpha, self.num_layers, shape[0])
        if isinstance(weights, Parameter):
            self.alpha, self._first_alpha = weights, weights.detach().clone()
        else:
            self.register_buffer("alpha", weights)
        convs = [LGConv(**kwargs) for _ in range(max(1, self.num_layers))]  # checks kwargs at K = 0
        self.embedding = Embedding(*shape) if embeddings is None else _copied(embeddings, shape)
        self.convs = ModuleList(convs[: self.num_layers])
        if embeddings is None:
            self.reset_parameters()
        else:
            self.to(embeddings.device)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "convs" and isinstance(getattr(self, "num_nodes", None), tuple):
            for conv in value:
                if isinstance(conv, LGConv):
                    conv._sides = sides(self.num_nodes)

    def reset_parameters(self) -> None:
        """Draw the embeddings anew (Xavier, uniform), and put a learned alpha back to its start."""
        torch.nn.init.xavier_uniform_(self.embedding.weight)
        if hasattr(self, "_first_alpha"):
            self.alpha.detach().copy_(self._first_alpha)
        for conv in self.convs:
            conv.reset_parameters()  # type: ignore[operator]

    def get_embedding(
        self, edge_index: Adjacency, edge_weight: OptTensor = None, *, n_id: NodeIds = None
    ) -> Tensor:
        """The final embeddings, ``[nodes, embedding_dim]``.

        For a sampled subgraph, ``n_id`` names its nodes (in the pair form, its users and its
        items). The edges and the result then count along ``n_id``.
        """
        return combined(self, self._inputs(edge_index, edge_weight, n_id))

    def get_layers(
        self, edge_index: Adjacency, edge_weight: OptTensor = None, *, n_id: NodeIds = None
    ) -> Tensor:
        """The table and each layer's output before ``alpha``: ``[layers + 1, nodes, F]``."""
        return stacked(self, self._inputs(edge_index, edge_weight, n_id))

    def combine(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The layer combination of your own features: ``[..., nodes, F]`` in and out."""
        check_tensor(x, "x")
        count = _total(self.num_nodes)
        if x.dim() < 2 or x.size(-2) != count:
            raise ValueError(f"x must have shape [..., {count}, F], not {list(x.shape)}.")
        return combined(self, Inputs(x, self.alpha, edge_index, edge_weight, self.num_nodes))

    def forward(
        self,
        edge_index: Adjacency,
        edge_label_index: OptTensor = None,
        edge_weight: OptTensor = None,
        *,
        n_id: NodeIds = None,
    ) -> Tensor:
        """The scores ``[pairs]`` of ``edge_label_index`` ``[2, pairs]``, or of every edge."""
        pairs = _edges_of(edge_index) if edge_label_index is None else edge_label_index
        if shortcuts.overrides(self, "get_embedding"):
            sampled = {} if n_id is None else {"n_id": n_id}
            out = self.get_embedding(edge_index, edge_weight, **sampled)
            return scores_of(out, label_rows(pairs, self._counts(out, n_id), out.device))
        inputs = self._inputs(edge_index, edge_weight, n_id)
        x, needed = inputs.x, None
        name = "edge_index" if edge_label_index is None else "edge_label_index"
        rows = label_rows(pairs, inputs.num_nodes, x.device, name)
        if is_eager() and rows.numel() < len(x):
            needed, places = kernels.backend(x).distinct(rows.flatten(), len(x))
            rows = places.view_as(rows)
        return scores_of(combined(self, inputs, needed), rows)

    def predict_link(
        self,
        edge_index: Adjacency,
        edge_label_index: OptTensor = None,
        edge_weight: OptTensor = None,
        prob: bool = False,
    ) -> Tensor:
        """For each pair, 1 or 0 for a link or none, or its probability: ``[pairs]``."""
        probability = self(edge_index, edge_label_index, edge_weight).sigmoid()
        return probability if prob else probability.round()

    @torch.no_grad()
    def recommend(
        self,
        edge_index: Adjacency,
        edge_weight: OptTensor = None,
        src_index: OptTensor = None,
        dst_index: OptTensor = None,
        k: int = 1,
        sorted: bool = True,
        *,
        exclude_seen: bool | None = None,
        exclude: OptTensor = None,
        return_scores: bool = False,
    ) -> Any:
        """The ``k`` best targets of each source, ``[sources, k]``, exactly and in bounded memory.

        Where fewer than ``k`` are left, a row ends in -1, with the score ``-inf``.

        Args:
            edge_index: The graph.
            edge_weight: ``[edges]`` weights.
            src_index: The sources. By default all nodes or, in the pair form, all users.
            dst_index: The candidates. By default all nodes or, in the pair form, all items.
            k: How many to return for each source.
            sorted: PyG's permission to return them in any order. They always come best first.
            exclude_seen: Whether to leave out the graph's own edges. By default, only in the
                pair form.
            exclude: ``[2, n]`` further pairs to leave out.
            return_scores: Whether to return ``(targets, scores)``.
        """
        out = self.get_embedding(edge_index, edge_weight)
        num_nodes = self._counts(out, None)
        if exclude_seen is None:
            exclude_seen = isinstance(num_nodes, tuple)
        seen = prepare(edge_index, edge_weight, num_nodes, out.device) if exclude_seen else None
        scores, found = recommend(out, num_nodes, src_index, dst_index, k, seen, exclude)
        return (found, scores) if return_scores else found

    def link_pred_loss(self, pred: Tensor, edge_label: Tensor, **kwargs: Any) -> Tensor:
        """``BCEWithLogitsLoss(**kwargs)`` of the scores ``[pairs]`` against labels ``[pairs]``."""
        return torch.nn.BCEWithLogitsLoss(**kwargs)(pred, edge_label.to(pred.dtype))

    def recommendation_loss(
        self,
        pos_edge_rank: Tensor,
        neg_edge_rank: Tensor,
        node_id: OptTensor = None,
        lambda_reg: float = 1e-4,
        **kwargs: Any,
    ) -> Tensor:
        """:class:`BPRLoss` of the scores ``[B]``, regularising the rows ``node_id``, or all.

        ``node_id`` counts along the table: in the pair form, item ``i`` is row ``users + i``.
        """
        table = self.embedding.weight
        if node_id is not None:
            table = rows_of(table, node_index(node_id, len(table), "node_id", table.device))
        return BPRLoss(lambda_reg, **kwargs)(pos_edge_rank, neg_edge_rank, table)

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes}, {self.embedding_dim}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({sizes})"

    def _inputs(self, adjacency: Any, weight: OptTensor, n_id: NodeIds) -> Inputs:
        """The table, alpha and node count of the whole graph or of a sampled part."""
        table = self.embedding.weight
        whole = self._counts(table, None)
        if n_id is None:
            return Inputs(table, self.alpha, adjacency, weight, whole)
        count: NumNodes
        if isinstance(n_id, Tensor) and not isinstance(whole, tuple):
            rows = node_index(n_id, whole, "n_id", table.device)
            count = rows.numel()
        elif isinstance(n_id, tuple) and isinstance(whole, tuple):
            user = node_index(n_id[0], whole[0], "n_id[0]", table.device)
            item = node_index(n_id[1], whole[1], "n_id[1]", table.device)
            rows, count = torch.cat([user, item + whole[0]]), (len(user), len(item))
        else:
            raise ValueError("n_id must be a pair of tensors exactly when num_nodes is a pair.")
        if rows.dim() != 1:
            raise ValueError(f"n_id must hold vectors, not the shape {list(rows.shape)}.")
        alpha = self.alpha[:, rows] if self.alpha.dim() == 3 else self.alpha
        return Inputs(rows_of(table, rows), alpha, adjacency, weight, count)

    def _counts(self, table: Tensor, n_id: NodeIds) -> NumNodes:
        """The nodes that the rows stand for. As in PyG, a single count follows the table."""
        if not isinstance(self.num_nodes, tuple):
            return int(table.size(0)) if torch.jit.is_tracing() else table.size(0)
        users, items = (len(n_id[0]), len(n_id[1])) if isinstance(n_id, tuple) else self.num_nodes
        if table.size(0) != users + items:
            raise ValueError(
                f"The embeddings have {table.size(0)} rows, for {users} users and {items} items. "
                "After swapping the table, set num_nodes to its (users, items)."
            )
        return users, items


def _copied(embeddings: Tensor, shape: tuple[int, int]) -> Embedding:
    check_tensor(embeddings, "embeddings")
    if embeddings.shape != shape or not embeddings.is_floating_point():
        raise ValueError(
            f"embeddings must be floats of shape {list(shape)}, "
            f"not {embeddings.dtype} of shape {list(embeddings.shape)}."
        )
    check_finite(embeddings, "embeddings")
    table = kernels.backend(embeddings).empty(shape[0], embeddings).copy_(embeddings.detach())
    return Embedding.from_pretrained(table, freeze=False)


def _total(num_nodes: NumNodes) -> int:
    if isinstance(num_nodes, int):
        return num_nodes
    return check_count(sum(num_nodes), "The number of users and items")


def _edges_of(adjacency: Any) -> Tensor:
    if isinstance(adjacency, Graph):
        return edges(adjacency)[0]
    stated_size(adjacency)  # refuses what is no adjacency
    return to_edges(adjacency, None)[0]
