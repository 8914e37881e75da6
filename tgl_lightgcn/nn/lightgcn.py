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
    Matrix,
    NumNodes,
    check_count,
    check_finite,
    check_nodes,
    check_pairs,
    check_tensor,
    checked_index,
    drop_edges,
    edges,
    is_eager,
    mirrored,
    pair_dots,
    prepare,
    propagate,
    sides,
    take,
)
from .alpha import Alpha, check_layers, layer_weights
from .conv import LGConv
from .losses import BPRLoss
from .recommend import recommend

NodeIds = Tensor | tuple[Tensor, Tensor] | None
# torch has no public way to ask whether a hook is registered.
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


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
    """

    alpha: Tensor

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
        self.convs = ModuleList(convs[: self.num_layers])
        if embeddings is None:
            self.embedding = Embedding(*shape)
            self.reset_parameters()
            return
        check_tensor(embeddings, "embeddings")
        if embeddings.shape != shape or not embeddings.is_floating_point():
            raise ValueError(
                f"embeddings must be floats of shape {list(shape)}, "
                f"not {embeddings.dtype} of shape {list(embeddings.shape)}."
            )
        check_finite(embeddings, "embeddings")
        table = kernels.backend(embeddings).empty(shape[0], embeddings).copy_(embeddings.detach())
        self.embedding = Embedding.from_pretrained(table, freeze=False)
        self.to(table.device)

    def reset_parameters(self) -> None:
        """Draw the embeddings anew (Xavier, uniform), and put a learned alpha back to its start."""
        torch.nn.init.xavier_uniform_(self.embedding.weight)
        if hasattr(self, "_first_alpha"):
            self.alpha.detach().copy_(self._first_alpha)
        for conv in self._layers():
            conv.reset_parameters()

    def get_embedding(
        self, edge_index: Adjacency, edge_weight: OptTensor = None, *, n_id: NodeIds = None
    ) -> Tensor:
        """The final embeddings, ``[nodes, embedding_dim]``.

        For a sampled subgraph, ``n_id`` names its nodes (in the pair form, its users and its
        items). The edges and the result then count along ``n_id``.
        """
        x, alpha, num_nodes = self._inputs(n_id)
        return self._combine(x, alpha, prepare(edge_index, edge_weight, num_nodes, x.device))

    def combine(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The layer combination of your own features: ``[..., nodes, F]`` in and out."""
        check_tensor(x, "x")
        count = _total(self.num_nodes)
        if x.dim() < 2 or x.size(-2) != count:
            raise ValueError(f"x must have shape [..., {count}, F], not {list(x.shape)}.")
        graph = prepare(edge_index, edge_weight, self.num_nodes, x.device)
        return self._combine(x, self.alpha, graph)

    def forward(
        self,
        edge_index: Adjacency,
        edge_label_index: OptTensor = None,
        edge_weight: OptTensor = None,
        *,
        n_id: NodeIds = None,
    ) -> Tensor:
        """The scores ``[pairs]`` of ``edge_label_index`` ``[2, pairs]``, or of every edge."""
        x, alpha, num_nodes = self._inputs(n_id)
        graph = prepare(edge_index, edge_weight, num_nodes, x.device)
        pairs = edges(graph)[0] if edge_label_index is None else edge_label_index
        if isinstance(pairs, (tuple, list)):
            pairs = torch.stack([torch.as_tensor(side) for side in pairs])
        check_pairs(pairs, "edge_label_index")
        pairs, (num_sources, num_targets) = pairs.to(x.device), sides(num_nodes)
        source = checked_index(pairs[0].long(), num_sources, "edge_label_index[0]")
        target = checked_index(pairs[1].long(), num_targets, "edge_label_index[1]")
        rows = torch.cat([source, target + (x.size(0) - num_targets)])
        if not is_eager() or x.dtype not in (torch.float32, torch.float64):
            ends = self._combine(x, alpha, graph)[rows].unflatten(0, (2, source.size(0)))
            return (ends[0] * ends[1]).sum(-1)
        needed = None
        if rows.numel() < x.size(0):
            needed, rows = kernels.backend(x).distinct(rows, x.size(0))
        out = self._combine(x, alpha, graph, needed)
        return pair_dots(out, out, *rows.view(2, source.size(0)))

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
        graph = prepare(edge_index, edge_weight, self.num_nodes, self.embedding.weight.device)
        if exclude_seen is None:
            exclude_seen = isinstance(self.num_nodes, tuple)
        out = self.get_embedding(edge_index, edge_weight)
        scores, found = recommend(out, graph, src_index, dst_index, k, exclude_seen, exclude)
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
        if node_id is not None and node_id.dtype == torch.bool:
            table = table[node_id]
        elif node_id is not None:
            table = _rows_of(table, checked_index(node_id.flatten(), table.size(0), "node_id"))
        return BPRLoss(lambda_reg, **kwargs)(pos_edge_rank, neg_edge_rank, table)

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes}, {self.embedding_dim}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({sizes})"

    def _layers(self) -> list[Any]:
        return list(self.convs)

    def _inputs(self, n_id: NodeIds) -> tuple[Tensor, Tensor, NumNodes]:
        """The table, alpha and node count of the whole graph or of a sampled part."""
        table = self.embedding.weight
        if n_id is None:
            return table, self.alpha, self.num_nodes
        count: NumNodes
        if isinstance(n_id, Tensor) and isinstance(self.num_nodes, int):
            rows, count = checked_index(n_id, self.num_nodes, "n_id"), n_id.size(0)
        elif isinstance(n_id, tuple) and isinstance(self.num_nodes, tuple):
            user = checked_index(n_id[0], self.num_nodes[0], "n_id[0]")
            item = checked_index(n_id[1], self.num_nodes[1], "n_id[1]")
            rows, count = torch.cat([user, item + self.num_nodes[0]]), (len(user), len(item))
        else:
            raise ValueError("n_id must be a pair of tensors exactly when num_nodes is a pair.")
        alpha = self.alpha[:, rows] if self.alpha.dim() == 3 else self.alpha
        return _rows_of(table, rows), alpha, count

    def _combine(self, x: Tensor, alpha: Tensor, graph: Graph, rows: OptTensor = None) -> Tensor:
        convs = self._layers()
        if convs and self.training and self.edge_dropout:
            flip = convs[0].flow == "target_to_source"
            graph = drop_edges(graph, self.edge_dropout, flip, convs[0].normalize)
        if is_eager() and (polynomial := self._polynomial(x, graph)):
            return propagate(polynomial[0], x, polynomial[1], rows)
        whole = mirrored(graph) if isinstance(graph.num_nodes, tuple) else graph
        out = alpha[0] * x
        for k, conv in enumerate(convs, 1):
            explained = whole is not graph and getattr(conv, "explain", False)
            x = _both_ways(conv, x, graph) if explained else conv(x, *_as_input(conv, whole))
            out = out + alpha[k] * x
        return out if rows is None else out[rows]

    def _polynomial(self, x: Tensor, graph: Graph) -> tuple[Matrix, list[float]] | None:
        """The one matrix and the coefficients, if the layers are no more than its powers."""
        convs = self._layers() or [LGConv()]
        plain = all(type(conv) is LGConv and _is_plain(conv) for conv in convs)
        if not plain or len({(conv.normalize, conv._powers, conv.flow) for conv in convs}) > 1:
            return None
        fixed = self.alpha.dim() == 1 and not (self.alpha.requires_grad and torch.is_grad_enabled())
        weight = edges(graph)[1]
        dtype = x.dtype if weight is None else torch.promote_types(x.dtype, weight.dtype)
        if not fixed or x.dim() != 2 or dtype != x.dtype or dtype.itemsize < 4:
            return None
        if not dtype.is_floating_point or len(self.alpha) != len(self.convs) + 1:
            return None
        whole = mirrored(graph) if isinstance(graph.num_nodes, tuple) else graph
        return convs[0]._matrix(whole, dtype), self.alpha.tolist()


def _total(num_nodes: NumNodes) -> int:
    if isinstance(num_nodes, int):
        return num_nodes
    return check_count(sum(num_nodes), "The number of users and items")


def _rows_of(table: Tensor, rows: Tensor) -> Tensor:
    if rows.is_floating_point() or rows.dim() != 1:
        raise ValueError(f"Node ids must be a vector of integers, not {rows.dtype} {rows.shape}.")
    rows = rows.to(table.device, torch.long)
    return take(table, rows) if is_eager() else table[rows]


def _is_plain(conv: LGConv) -> bool:
    hooked = any(getattr(conv, hooks) for hooks in _MODULE_HOOKS)
    return conv._sums() and conv.node_dim in (-2, 0) and not hooked and not conv._customised()


def _as_input(conv: torch.nn.Module, graph: Graph) -> tuple[Any, OptTensor]:
    """The graph as ``conv`` takes it: a user may have put any PyG layer in ``convs``."""
    if isinstance(conv, LGConv):
        return graph, None
    index, weight = edges(graph)
    return index.long(), weight


def _both_ways(conv: LGConv, x: Tensor, graph: Graph) -> Tensor:
    """One layer as two bipartite passes, so an explainer's mask has one value for each edge."""
    (index, weight), (user, item) = edges(graph), x.split(list(sides(graph.num_nodes)), -2)
    return torch.cat([conv((item, user), index.flip(0), weight), conv((user, item), graph)], -2)
