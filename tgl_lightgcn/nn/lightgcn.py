"""The LightGCN model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, ModuleList, Parameter
from torch_geometric.typing import OptTensor

from .. import kernels
from .._checks import SHARE, check_count
from ..graph.checks import (
    NumNodes,
    check_finite,
    check_nodes,
    check_tensor,
    node_index,
    sides,
    total_nodes,
)
from ..graph.graph import Adjacency
from . import fast_path
from .alpha import Alpha, check_layers, layer_weights
from .conv import LGConv
from .links import final_of, full_precision, score_pairs
from .losses import BPRLoss
from .node_types import SidesOf, add_side_data, reset_side_data, with_features
from .propagation import Noise, Request, RowIndex
from .scores import Score, recommend, rows_of
from .stack import NodeIds, Stack, stack_of


@fast_path.stock
class LightGCN(torch.nn.Module):
    r"""The model of `LightGCN <https://arxiv.org/abs/2002.02126>`_ (He et al., 2020).

    .. math::
        \mathbf{E} = \sum_{k=0}^{K} \alpha_k \hat{\mathbf{A}}^k \mathbf{E}^{(0)}, \qquad
        s(u, i) = \mathbf{e}_u \cdot \mathbf{e}_i

    With a node count this is PyG's ``LightGCN``: give it edges in both directions. With a pair
    ``(users, items)``, edges run from user to item, each side counts from 0, and the model mirrors
    them itself. Its table then holds the users first.

    ``Trainer`` may give a model two more parts. One is another score than the inner product, which
    :meth:`forward` and :meth:`recommend` then use. The other is side data, whose features the
    methods take among their ``inputs``: ``x`` for a ``Data``, and otherwise as
    :class:`HeteroLightGCN` does.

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
    precision = "float32"  # with "mixed", embed reads bfloat16 copies of tables while training
    warned_of_asymmetry = False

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
        layout = num_nodes.layout if isinstance(num_nodes, SidesOf) else None
        self.num_nodes: Any = check_nodes(num_nodes) if layout is None else layout.num_nodes
        self.embedding_dim = check_count(embedding_dim, "embedding_dim", 1)
        self.num_layers = check_layers(num_layers)
        self.edge_dropout = SHARE.check(edge_dropout, "edge_dropout")
        # torch 2.9 cannot export these two as attributes of the class.
        self.ranks_by = Score()
        self.node_types: Mapping[str, int] = {}  # filled if the model has side data
        count = check_count(total_nodes(self.num_nodes), "The number of users and items")
        shape = (count, self.embedding_dim)
        weights = layer_weights(alpha, self.num_layers, shape[0])
        if isinstance(weights, Parameter):
            self.alpha = weights
            self._first_alpha = weights.detach().clone()
        else:
            self.register_buffer("alpha", weights)
        convs = [LGConv(**kwargs) for _ in range(max(1, self.num_layers))]  # checks kwargs at K = 0
        self.embedding = Embedding(*shape) if embeddings is None else _copy_of(embeddings, shape)
        self.convs = ModuleList(convs[: self.num_layers])
        if embeddings is None:
            self.reset_parameters()
        else:
            self.to(embeddings.device)
        if layout is not None:
            add_side_data(self, layout)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "convs" and isinstance(getattr(self, "num_nodes", None), tuple):
            for conv in value:
                if isinstance(conv, LGConv):
                    conv.owner_sides = sides(self.num_nodes)

    def reset_parameters(self) -> None:
        """Draw the embeddings anew (Xavier, uniform), and reset all else that is learned."""
        torch.nn.init.xavier_uniform_(self.embedding.weight)
        if self.node_types:
            reset_side_data(self)
        if hasattr(self, "_first_alpha"):
            self.alpha.detach().copy_(self._first_alpha)
        for conv in self.convs:
            conv.reset_parameters()  # type: ignore[operator]

    def initial_embedding(self) -> Tensor:
        r"""Layer 0, :math:`\mathbf{E}^{(0)}`: ``[nodes, F]``. Override it for one of your own."""
        return self.embedding.weight

    def get_embedding(
        self,
        edge_index: Adjacency,
        edge_weight: OptTensor = None,
        *,
        n_id: NodeIds = None,
        **inputs: Any,
    ) -> Tensor:
        """The final embeddings, ``[nodes, embedding_dim]``.

        For a sampled subgraph, ``n_id`` names its nodes (in the pair form, its users and its
        items). The edges and the result then count along ``n_id``.
        """
        stack = stack_of(self, edge_index, edge_weight, n_id, **inputs)
        if fast_path.overrides(self, "embed"):
            return stack.shaped(self.embed(stack.as_argument()))
        return stack.shaped(_weighted_sum(stack))

    def get_layers(
        self,
        edge_index: Adjacency,
        edge_weight: OptTensor = None,
        *,
        n_id: NodeIds = None,
        **inputs: Any,
    ) -> Tensor:
        """The table and each layer's output before ``alpha``: ``[layers + 1, nodes, F]``."""
        return torch.stack(list(stack_of(self, edge_index, edge_weight, n_id, **inputs).layers()))

    def combine(self, x: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The layer combination of your own layer 0: ``[..., nodes, F]`` in and out."""
        check_tensor(x, "x")
        count = total_nodes(self.num_nodes)
        if x.dim() < 2 or x.size(-2) != count:
            raise ValueError(f"x must have shape [..., {count}, F], not {list(x.shape)}.")
        return _weighted_sum(stack_of(self, edge_index, edge_weight, table=x))

    def embed(
        self,
        graph: Any,
        rows: RowIndex = None,
        layers: Sequence[int] = (),
        noise: Noise = 0.0,
        **inputs: Any,
    ) -> Tensor:
        """:func:`propagate` with the model's own layer 0, ``alpha``, ``norm`` and edge dropout.

        ``rows`` count along the table: in the pair form, item ``i`` is row ``users + i``. On a GPU
        they are checked there, so one out of range ends in a device-side assertion, as in
        ``table[rows]``. With ``model.precision = "mixed"``, products read bfloat16 copies of the
        tables while the model trains.
        """
        stack = stack_of(self, graph, **inputs)
        precision = self.precision if self.training else "float32"
        request = Request.checked(stack.x, self.num_layers, rows, layers, noise, precision)
        return stack.combined(request)

    def get_vectors(
        self, edge_index: Adjacency, edge_weight: OptTensor = None, **inputs: Any
    ) -> tuple[Tensor, Tensor]:
        """A vector for each source and for each target, whose inner product is the score.

        These are for an index of nearest neighbours. They lack any graph filter's part.
        """
        return self.ranks_by.vectors(final_of(self, edge_index, edge_weight, **inputs))

    def forward(
        self,
        edge_index: Adjacency,
        edge_label_index: OptTensor = None,
        edge_weight: OptTensor = None,
        *,
        n_id: NodeIds = None,
        **inputs: Any,
    ) -> Tensor:
        """The scores ``[pairs]`` of ``edge_label_index`` ``[2, pairs]``, or of every edge."""
        return score_pairs(self, edge_label_index, edge_index, edge_weight, n_id=n_id, **inputs)

    def predict_link(
        self,
        edge_index: Adjacency,
        edge_label_index: OptTensor = None,
        edge_weight: OptTensor = None,
        prob: bool = False,
        **inputs: Any,
    ) -> Tensor:
        """For each pair, 1 or 0 for a link or none, or its probability: ``[pairs]``."""
        third = inputs.pop("edge_type", edge_weight)  # dicts of edges have their type in that place
        probability = self(edge_index, edge_label_index, third, **inputs).sigmoid()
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
        **inputs: Any,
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
            exclude_seen: Whether to leave out the graph's own edges, and each node itself. By
                default they are left out unless ``num_nodes`` is one count, as in PyG.
            exclude: ``[2, n]`` further pairs to leave out.
            return_scores: Whether to return ``(targets, scores)``.
        """
        if exclude_seen is None:
            exclude_seen = isinstance(self.num_nodes, (tuple, dict))
        with full_precision(self):
            final = final_of(self, edge_index, edge_weight, **inputs)
            request = src_index, dst_index, k, exclude_seen, exclude
            scores, found = recommend(self.ranks_by, final, *request)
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
        table = self.initial_embedding()
        if (x_dict := kwargs.pop("x_dict", None)) is not None:
            table = with_features(self, table, dict(self.node_types), x_dict)
        if node_id is not None:
            table = rows_of(table, node_index(node_id, len(table), "node_id", table.device))
        return BPRLoss(lambda_reg, **kwargs)(pos_edge_rank, neg_edge_rank, table)

    def __repr__(self) -> str:
        sizes = f"{self.num_nodes}, {self.embedding_dim}, num_layers={self.num_layers}"
        return f"{type(self).__name__}({sizes})"


def _weighted_sum(stack: Stack) -> Tensor:
    r""":math:`\sum_k \alpha_k \mathbf{E}^{(k)}`."""
    out = stack.as_polynomial()  # the fast path, unless it would skip a user's code
    if out is None:
        for k, layer in enumerate(stack.layers()):
            out = layer * stack.alpha[k] if out is None else out + layer * stack.alpha[k]
    return out


def _copy_of(embeddings: Tensor, shape: tuple[int, int]) -> Embedding:
    check_tensor(embeddings, "embeddings")
    if embeddings.shape != shape or not embeddings.is_floating_point():
        raise ValueError(
            f"embeddings must be floats of shape {list(shape)}, "
            f"not {embeddings.dtype} of shape {list(embeddings.shape)}."
        )
    check_finite(embeddings, "embeddings")
    table = kernels.backend(embeddings).empty(shape[0], embeddings).copy_(embeddings.detach())
    return Embedding.from_pretrained(table, freeze=False)
