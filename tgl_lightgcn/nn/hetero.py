"""LightGCN on several node types and edge types."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ModuleDict, Parameter, ParameterDict

from .._counts import check_count
from ..graph import Graph
from ..graph.autograd import propagate
from ..graph.blocks import (
    Block,
    EdgeType,
    HeteroGraph,
    block_matrix,
    block_nodes,
    first_rows,
    with_reverses,
)
from ..graph.cache import prepare
from ..graph.checks import check_device, check_tensor, is_eager
from ..graph.matrix import Matrix, Powers
from . import fast_path
from .lightgcn import LightGCN
from .propagation import Step
from .scores import label_rows, recommend, scores_of
from .stack import Stack, run_layer

Blocks = Mapping[EdgeType, Any] | HeteroGraph | Graph
Features = Mapping[str, Tensor] | None
EdgeWeights = Mapping[EdgeType, Tensor] | None
_NO_FLOW = "flow cannot apply to a HeteroLightGCN. Give the reverse edge types."


@fast_path.stock
class HeteroLightGCN(LightGCN):
    r"""LightGCN on a heterogeneous graph, with optional node features.

    .. math::
        \mathbf{E}^{(0)}_t = \mathbf{T}_t + \mathbf{X}_t \mathbf{W}_t^\top, \qquad
        \mathbf{E}^{(k+1)}_t = \sum_{r = (s, \cdot, t)} w_r \hat{\mathbf{A}}_r \mathbf{E}^{(k)}_s

    A layer is ``HeteroConv`` with an :class:`LGConv` for each edge type that it is given, summed
    with the weights. One table :math:`\mathbf{T}`, ``embedding.weight``, holds the node types in
    the order of ``num_nodes``, and the ``rows`` of :meth:`embed` count along it.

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

    def __init__(
        self,
        num_nodes: Mapping[str, int],
        embedding_dim: int = 64,
        num_layers: int = 3,
        weights: Mapping[EdgeType | str, float | Parameter] | None = None,
        in_channels: Mapping[str, int] | None = None,
        *,
        mirror: bool = False,
        **kwargs: Any,
    ) -> None:
        if not isinstance(num_nodes, Mapping):
            raise TypeError(f"num_nodes must be a dict by node type, not {num_nodes!r}.")
        if kwargs.get("flow", "source_to_target") != "source_to_target":
            raise ValueError(_NO_FLOW)
        counts = {kind: check_count(n, f"num_nodes[{kind!r}]") for kind, n in num_nodes.items()}
        super().__init__(sum(counts.values()), embedding_dim, num_layers, **kwargs)
        self.num_nodes, self.weights, self.mirror = counts, dict(weights or {}), mirror
        self.learned_weights, self.projections = ParameterDict(), ModuleDict()
        for key, weight in self.weights.items():
            if isinstance(weight, Parameter) and weight.numel() == 1:
                self.learned_weights[_name(key)] = weight
            if self._reads(key) and key not in counts:
                block_nodes(key, counts)
        self._first_weights = {name: w.item() for name, w in self.learned_weights.items()}
        for kind, width in (in_channels or {}).items():
            if kind not in counts:
                raise ValueError(f"in_channels names {kind!r}, which is not in {list(counts)}.")
            width, table = check_count(width, f"in_channels[{kind!r}]", 1), self.embedding.weight
            linear = Linear(width, table.size(1), bias=False, device=table.device)
            # ModuleDict's own setter refuses node types such as "items" and "type".
            self.projections._modules[kind] = linear.to(table.dtype)

    @property
    def offsets(self) -> dict[str, int]:
        """Each node type's first row in the table."""
        return first_rows(self.num_nodes)

    def reset_parameters(self) -> None:
        """Draw the table and the projections anew, and put learned weights back to their start."""
        super().reset_parameters()
        if hasattr(self, "projections"):  # LightGCN's constructor calls this before they exist
            for projection in self.projections.values():
                projection.reset_parameters()  # type: ignore[operator]
            for name, start in self._first_weights.items():
                self.learned_weights[name].detach().fill_(start)

    def weight_of(self, key: EdgeType | str) -> Any:
        """The weight of an edge type, or of a node type's features: a number or a tensor."""
        weight = self.weights.get(key, 1.0)
        if isinstance(weight, Parameter) and _name(key) in self.learned_weights:
            return self.learned_weights[_name(key)].reshape(())
        if not (isinstance(weight, Real) and math.isfinite(weight)):
            raise ValueError(
                f"The weight of {key} must be a finite number, or a Parameter of one number that "
                f"is given to the constructor, not {weight!r}."
            )
        return weight

    def get_embedding(  # type: ignore[override]
        self,
        edge_index_dict: Blocks,
        x_dict: Features = None,
        edge_weight_dict: EdgeWeights = None,
    ) -> dict[str, Tensor]:
        """The final embeddings ``[nodes, embedding_dim]`` of each node type.

        Features may be dense or sparse. Only those that ``in_channels`` names are used.
        """
        graph = self.hetero_graph(edge_index_dict, x_dict, edge_weight_dict)
        out = self.embed(graph) if fast_path.extends_embed(self) else self._stack(graph).combined()
        return _by_type(out, self.num_nodes)

    def combine(
        self, x: Tensor, edge_index_dict: Blocks, edge_weight_dict: EdgeWeights = None
    ) -> Tensor:
        """The layer combination of your own layer 0: ``[nodes, F]`` in and out."""
        return self.stack_on(x, edge_index_dict, edge_weight_dict).combined()

    def forward(  # type: ignore[override]
        self,
        edge_index_dict: Blocks,
        edge_label_index: Tensor,
        edge_type: EdgeType,
        **inputs: Any,
    ) -> Tensor:
        """The scores ``[pairs]`` of ``edge_label_index``, which holds pairs of ``edge_type``.

        ``inputs`` are ``x_dict`` and ``edge_weight_dict``.
        """
        table, counts = self._ends(edge_type, self.get_embedding(edge_index_dict, **inputs))
        return scores_of(table, label_rows(edge_label_index, counts, table.device))

    @torch.no_grad()
    def recommend(  # type: ignore[override]
        self,
        edge_index_dict: Blocks,
        edge_type: EdgeType,
        src_index: Tensor | None = None,
        dst_index: Tensor | None = None,
        k: int = 1,
        *,
        exclude_seen: bool = True,
        exclude: Tensor | None = None,
        return_scores: bool = False,
        **inputs: Any,
    ) -> Any:
        """:meth:`LightGCN.recommend` for one edge type. ``inputs`` are as in :meth:`forward`."""
        table, counts = self._ends(edge_type, self.get_embedding(edge_index_dict, **inputs))
        edges = self.hetero_graph(edge_index_dict).blocks.get(edge_type) if exclude_seen else None
        seen = None if edges is None else prepare(edges, None, counts, table.device)
        scores, found = recommend(table, counts, src_index, dst_index, k, seen, exclude)
        return (found, scores) if return_scores else found

    def _ends(self, edge_type: EdgeType, out: dict[str, Tensor]) -> tuple[Tensor, Any]:
        """The embeddings of an edge type's sources and then of its targets, and their counts."""
        counts = block_nodes(edge_type, self.num_nodes)
        return torch.cat([out[kind] for kind in dict.fromkeys(edge_type[::2])]), counts

    def layer_zero_on(self, graph: Any) -> Tensor:
        """For the library's use: :meth:`initial_embedding`, plus the projected features."""
        table, x_dict = self.initial_embedding(), self.hetero_graph(graph).x_dict
        used = [kind for kind in self.projections if self._reads(kind)]
        if not self.projections and (given := [kind for kind in x_dict if self._reads(kind)]):
            raise ValueError(f"x_dict has features for {given}. Name their widths in in_channels.")
        parts = _by_type(table, self.num_nodes)
        for kind in used:
            parts[kind] = self._add_features(parts[kind], kind, x_dict.get(kind))
        return torch.cat(list(parts.values())) if used else table

    def stack_on(self, x: Tensor, adjacency: Any, weight: Any = None) -> Stack:
        """For the library's use: one call of the layers, with ``x`` as layer 0."""
        graph, blocks = self.hetero_graph(adjacency, None, weight), []
        _by_type(x, self.num_nodes)  # checks the shape
        for edge_type in filter(self._reads, graph.blocks):
            counts = block_nodes(edge_type, self.num_nodes)
            with _errors_of(edge_type):
                prepared = prepare(graph.blocks[edge_type], None, counts, x.device)
            blocks.append(Block(edge_type[0], edge_type[2], prepared, self.weight_of(edge_type)))
        known = graph.blocks.keys() | self.num_nodes.keys()
        if lacking := [key for key in self.weights if key not in known and self._reads(key)]:
            warnings.warn(f"weights names {lacking}, which the graph lacks.", stacklevel=2)
        blocks = with_reverses(blocks) if self.mirror else blocks
        return _BlockStack(self, x, self.alpha, blocks, None, len(x))

    def _reads(self, key: EdgeType | str) -> bool:
        weight = self.weight_of(key)
        return isinstance(weight, Tensor) or weight != 0

    def hetero_graph(
        self, edges: Any, x_dict: Features = None, edge_weight_dict: Any = None
    ) -> HeteroGraph:
        """For the library's use: a call's arguments as one object."""
        edges = edges.context if isinstance(edges, Graph) and edges.context else edges
        if isinstance(edges, HeteroGraph) and not (x_dict or edge_weight_dict):
            return edges
        if not isinstance(edges, Mapping):
            raise TypeError(
                f"edge_index_dict must be a dict by edge type, not a {type(edges).__name__}. "
                "Use data.edge_index_dict."
            )
        weights, blocks = edge_weight_dict or {}, dict(edges)
        if unknown := [edge_type for edge_type in weights if edge_type not in edges]:
            raise ValueError(f"edge_weight_dict names {unknown}, which edge_index_dict lacks.")
        for edge_type in filter(self._reads, weights):
            counts, device = block_nodes(edge_type, self.num_nodes), self.alpha.device
            with _errors_of(edge_type):
                blocks[edge_type] = prepare(edges[edge_type], weights[edge_type], counts, device)
        return HeteroGraph(blocks, self.num_nodes, x_dict or {})

    def _add_features(self, rows: Tensor, kind: str, x: Tensor | None) -> Tensor:
        name, projection, weight = f"x_dict[{kind!r}]", self.projections[kind], self.weight_of(kind)
        if x is None:
            raise ValueError(f"in_channels names {kind!r}, so pass its features as {name}.")
        check_tensor(x, name)
        check_device(x, rows.device, name)
        shape = (len(rows), getattr(projection, "in_features", x.size(-1)))
        if x.shape != shape:
            raise ValueError(f"{name} must have shape {list(shape)}, not {list(x.shape)}.")
        on_kernels = is_eager() and rows.itemsize >= 4 and fast_path.fits_kernels(rows)
        if x.layout != torch.strided and on_kernels and fast_path.is_plain_linear(projection):
            entries = prepare(x, None, (shape[1], shape[0]), x.device)
            matrix = entries.matrix(None, False, rows.dtype)
            projected = propagate(matrix, projection.weight.T)  # type: ignore[arg-type]
        else:
            projected = projection(x.to(rows.dtype))
        if isinstance(weight, Tensor):
            return rows + weight * projected
        return rows.add(projected, alpha=weight)


class _BlockStack(Stack):
    """Layers whose ``adjacency`` is a list of blocks: one matrix, or else a call for each block."""

    def _graph(self, convs: list[Any]) -> list[Block]:
        return self.adjacency

    def _is_one_matrix(self, graph: list[Block]) -> bool:
        return all(
            fast_path.fits_weights(self.x, edges)
            and not edges.is_learned
            and not (isinstance(weight, Tensor) and fast_path.constants(weight[None]) is None)
            for _, _, edges, weight in graph
        )

    def _matrix(self, graph: list[Block], powers: Powers, flip: bool) -> Matrix:
        if flip:
            raise ValueError(_NO_FLOW)
        return block_matrix(graph, self.model.num_nodes, powers, self.x, self.model.mirror)

    def _steps(self, convs: list[Any], graph: list[Block]) -> list[Step]:
        if convs and self._dropout:
            seed, starts, whole, graph = self._draw_seed(), self.model.offsets, graph, []
            for block in whole:
                ends = starts[block.source], starts[block.target]
                dropped = block.graph.dropped(self._dropout, seed, ends, convs[0])
                graph.append(block._replace(graph=dropped))
        return [partial(self._sum_of_blocks, conv, graph) for conv in convs]

    def _sum_of_blocks(self, conv: Any, blocks: list[Block], x: Tensor) -> Tensor:
        parts, sums = _by_type(x, self.model.num_nodes), dict[str, Tensor]()
        for source, target, edges, weight in blocks:
            ends = parts[source] if source == target else (parts[source], parts[target])
            term = weight * run_layer(conv, edges, ends)
            sums[target] = sums[target] + term if target in sums else term
        return torch.cat([sums[kind] if kind in sums else 0 * parts[kind] for kind in parts])


def _by_type(table: Tensor, num_nodes: dict[str, int]) -> dict[str, Tensor]:
    counts = list(num_nodes.values())
    if table.dim() != 2 or len(table) != sum(counts):
        raise ValueError(f"The table must have shape [{sum(counts)}, F], not {list(table.shape)}.")
    return dict(zip(num_nodes, table.split(counts), strict=True))


def _name(key: EdgeType | str) -> str:
    """A name for a parameter, which may hold no dot and be no attribute of a module."""
    return "__".join(key if isinstance(key, tuple) else (key, "x")).replace(".", "#")


@contextmanager
def _errors_of(edge_type: EdgeType) -> Iterator[None]:
    """Put the edge type before the message of an error in its edges."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"In {edge_type}: {error}") from None
