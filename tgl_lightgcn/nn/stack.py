"""How a ``LightGCN`` runs its layers: as one polynomial where that is allowed, else one by one."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..graph import Graph
from ..graph.blocks import Block, block_matrix, first_rows
from ..graph.cache import prepare
from ..graph.checks import has_tangent, index_vector, is_eager, sides, total_nodes
from ..graph.derived import dropped, mirrored, swapped
from ..graph.matrix import Powers
from ..graph.operators import matrix_of
from . import fast_path
from .conv import LGConv
from .node_types import NODE, blocks_of, by_type, typed_graph, with_features
from .propagation import Request, Step, by_matrix, by_steps
from .scores import rows_of

NodeIds = Tensor | tuple[Tensor, Tensor] | Mapping[str, Tensor] | None
NO_FLOW = "flow cannot apply to a HeteroLightGCN. Give the reverse edge types."
_WHOLE_TABLE = Request()


def stack_of(
    model: Any,
    adjacency: Any,
    weight: Any = None,
    n_id: NodeIds = None,
    table: OptTensor = None,
    **inputs: Any,
) -> "Stack":
    """A call of ``model``. Layer 0 is ``table``, or else the model's own with any features."""
    x = model.initial_embedding() if table is None else table
    counts = node_counts(model, x) if table is None else model.num_nodes
    alpha = model.alpha
    if n_id is not None:
        rows, counts = _sampled_rows(counts, n_id, x.device)
        x = rows_of(x, rows)
        alpha = alpha[:, rows] if alpha.dim() == 3 else alpha
    adjacency, weight = _with_inputs(model, counts, adjacency, weight, **inputs)
    if model.node_types and table is None:
        types = counts if isinstance(counts, dict) else {NODE: counts}
        x = with_features(model, x, types, getattr(adjacency, "x_dict", {}))
    kind = _BlockStack if isinstance(counts, dict) else Stack
    return kind(model, x, alpha, adjacency, weight, counts, n_id is not None)


def _with_inputs(
    model: Any, counts: Any, adjacency: Any, weight: Any, x: OptTensor = None, **dicts: Any
) -> tuple[Any, OptTensor]:
    """``edge_index`` and ``edge_weight``, as one ``Graph`` if there is side data to carry."""
    if isinstance(counts, dict) and x is None:
        return typed_graph(model, counts, adjacency, weight, **dicts), None
    if dicts or (x is not None and NODE not in model.node_types):
        raise TypeError(
            f"This model takes no {next(iter(dicts), 'x')}. Trainer(data, side='all') builds one "
            "that takes the x of a Data, or the x_dict of a HeteroData."
        )
    if x is None:
        return adjacency, weight
    graph = prepare(adjacency, weight, counts, model.alpha.device)
    return graph.with_side_data({}, {NODE: x}), None


def node_counts(model: Any, table: Tensor, n_id: NodeIds = None) -> Any:
    """The nodes that the rows of ``table`` stand for. As in PyG, one count follows the table."""
    if isinstance(model.num_nodes, dict):
        return model.num_nodes
    if not isinstance(model.num_nodes, tuple):
        return table.size(0)
    users, items = (len(n_id[0]), len(n_id[1])) if isinstance(n_id, tuple) else model.num_nodes
    if table.size(0) != users + items:
        raise ValueError(
            f"The embeddings have {table.size(0)} rows, for {users} users and {items} items. "
            "Give a row for each user and then each item, or set num_nodes to the new counts."
        )
    return users, items


@dataclass
class Stack:
    """One call of a model's layers, on layer 0 ``x`` and the graph as the user gave it."""

    model: Any
    x: Tensor
    alpha: Tensor
    adjacency: Any
    weight: OptTensor
    num_nodes: Any
    is_sample: bool

    def as_polynomial(self, request: Request = _WHOLE_TABLE) -> OptTensor:
        """The fast path to the layers' weighted sum, or None if it would skip a user's code."""
        convs = fast_path.layers_of(self.model)
        form = fast_path.layer_form(convs, self.x)
        alpha = self.alpha[: len(convs) + 1]
        is_plain = isinstance(alpha, Tensor) and alpha.shape[1:] in ((), (self.x.size(0), 1))
        if form is None or not is_plain or has_tangent(alpha):
            return None
        if (matrix := self.matrix(*form)) is None or (matrix.is_learned and self._dropout):
            return None
        if self._dropout:
            matrix = matrix.dropped(self._dropout, _draw_seed())
        return by_matrix(matrix, self.x, alpha, request)

    def combined(self, request: Request) -> Tensor:
        """The layers' weighted sum, and whatever else ``request`` asks for."""
        out = self.as_polynomial(request)
        return by_steps(self._steps(), self.x, self.alpha, request) if out is None else out

    def layers(self) -> Iterator[Tensor]:
        """Layer 0, and each layer's output."""
        yield (x := self.x)
        for step in self._steps():
            yield (x := step(x))

    def matrix(self, powers: Powers, flip: bool) -> Any:
        """The square matrix of such a layer before dropout, unless that would round the weights."""
        graph = self._graph()
        fits = fast_path.fits_weights(self.x, graph)
        return matrix_of(graph, powers, flip, self.x.dtype, square=True) if fits else None

    def as_argument(self) -> Any:
        """The graph as one argument, for an override of ``embed``."""
        if self.is_sample:
            raise ValueError("n_id cannot reach an override of embed. Override get_embedding.")
        return self.adjacency if self.weight is None else self._graph()

    def shaped(self, table: Tensor) -> Any:
        """A table as the model's user takes it."""
        return table

    @property
    def _dropout(self) -> float:
        return self.model.edge_dropout if self.model.training and self.model.num_layers else 0.0

    def _graph(self) -> Graph:
        counts = self.num_nodes
        if isinstance(self.adjacency, Graph) and counts == total_nodes(self.adjacency.num_nodes):
            counts = self.adjacency.num_nodes  # a model with one count takes users and items
        graph = prepare(self.adjacency, self.weight, counts, self.x.device)
        if self.model.num_layers and is_eager() and isinstance(counts, int):
            graph.of_edges["warned"] = True  # this warning covers the layers' own
            # The edges of a sample may rightly run one way.
            if not self.is_sample and graph.given_degrees is None:
                _warn_if_asymmetric(self.model, graph)
        return graph

    def _steps(self) -> list[Step]:
        convs = fast_path.layers_of(self.model)
        # PyG's model takes this call too, and hands the arguments on to each layer.
        is_pyg_call = not (
            isinstance(self.num_nodes, tuple) or isinstance(self.adjacency, Graph) or self._dropout
        )
        as_given: list[Step] = [partial(_call, conv, self.adjacency, self.weight) for conv in convs]
        if is_pyg_call and any(fast_path.sees_calls(conv) for conv in convs):
            return as_given
        graph = self._graph()
        if is_pyg_call and not all(fast_path.reduction(conv) for conv in convs):
            return as_given
        if self._dropout:
            starts = 0, graph.first_item
            graph = dropped(graph, self._dropout, _draw_seed(), starts, convs[0])
        whole = mirrored(graph)
        return [
            partial(_both_ways, conv, graph)
            if whole is not graph and getattr(conv, "explain", False)
            else partial(_run_layer, conv, whole)
            for conv in convs
        ]


class _BlockStack(Stack):
    """Layers on several edge types: one matrix, or else a call for each type."""

    def matrix(self, powers: Powers, flip: bool) -> Any:
        if flip:
            raise ValueError(NO_FLOW)
        if not is_eager():
            return None
        blocks = self._blocks()
        for _, _, graph, weight in blocks:
            if not fast_path.fits_weights(self.x, graph):
                return None
            if isinstance(weight, Tensor) and has_tangent(weight):
                return None
        mirror = self.model.mirror
        return block_matrix(blocks, self.num_nodes, powers, self.x, mirror) if blocks else None

    def shaped(self, table: Tensor) -> Any:
        return by_type(table, self.num_nodes)

    def _blocks(self) -> list[Block]:
        by_type(self.x, self.num_nodes)  # checks the shape
        return blocks_of(self.model, self.adjacency, self.num_nodes)

    def _steps(self) -> list[Step]:
        convs = fast_path.layers_of(self.model)
        blocks = self._blocks()
        if self._dropout:
            seed = _draw_seed()
            starts = first_rows(self.num_nodes)
            for n, (source, target, graph, weight) in enumerate(blocks):
                ends = starts[source], starts[target]
                graph = dropped(graph, self._dropout, seed, ends, convs[0])
                blocks[n] = Block(source, target, graph, weight)
        return [partial(self._sum_of_blocks, conv, blocks) for conv in convs]

    def _sum_of_blocks(self, conv: Any, blocks: list[Block], x: Tensor) -> Tensor:
        parts = by_type(x, self.num_nodes)
        sums: dict[str, Tensor] = {}
        for source, target, edges, weight in blocks:
            ends = parts[source] if source == target else (parts[source], parts[target])
            term = weight * _run_layer(conv, edges, ends)
            sums[target] = sums[target] + term if target in sums else term
        return torch.cat([sums[kind] if kind in sums else 0 * parts[kind] for kind in parts])


def _sampled_rows(counts: Any, n_id: Any, device: torch.device) -> tuple[Tensor, Any]:
    """The table's rows of a sample's nodes, and their counts in the form of ``counts``."""
    if isinstance(counts, dict) and isinstance(n_id, Mapping):
        kinds = counts
    elif isinstance(counts, tuple) and isinstance(n_id, tuple):
        kinds = dict(enumerate(counts))
    elif isinstance(n_id, Tensor) and not isinstance(counts, (dict, tuple)):
        rows = index_vector(n_id, counts, "n_id", device)
        return rows, rows.size(0)
    else:
        raise ValueError("n_id must be a pair of tensors, or a dict, exactly when num_nodes is.")
    if isinstance(n_id, Mapping) and (lacking := [kind for kind in kinds if kind not in n_id]):
        raise ValueError(f"n_id lacks the node types {lacking}. Use batch.n_id_dict.")
    parts = {
        kind: index_vector(n_id[kind], kinds[kind], f"n_id[{kind!r}]", device) + first
        for kind, first in first_rows(kinds).items()
    }
    sizes = {kind: part.size(0) for kind, part in parts.items()}
    return torch.cat(list(parts.values())), sizes if kinds is counts else tuple(sizes.values())


def _draw_seed() -> Tensor:
    return torch.randint(2**31, (), device="cpu")


def _run_layer(conv: Any, graph: Graph, x: Any) -> Tensor:
    """One layer. The user's code gets the edges as tensors, unless given degrees would be lost."""
    needs_graph = graph.given_degrees is not None and isinstance(conv, LGConv)
    if fast_path.sees_calls(conv) and not needs_graph:
        return conv(x, graph.lent_index(), graph.edge_weight)
    return conv(x, graph)


def _call(conv: Any, adjacency: Any, weight: OptTensor, x: Tensor) -> Tensor:
    return conv(x, adjacency, weight)


def _both_ways(conv: LGConv, graph: Graph, x: Tensor) -> Tensor:
    """One layer as two bipartite passes, so an explainer's mask has one value for each edge."""
    user, item = x.split(list(sides(graph.num_nodes)), -2)
    of_users = conv((item, user), swapped(graph))
    return torch.cat([of_users, conv((user, item), graph)], -2)


def _warn_if_asymmetric(model: Any, graph: Graph) -> None:
    if not model.warned_of_asymmetry and not graph.is_symmetric():
        model.warned_of_asymmetry = True
        warnings.warn(
            "The edges run in one direction between some nodes, so the graph is not symmetric as "
            "LightGCN expects. Number the items after the users and add the reverse edges with "
            "to_undirected(edge_index), or give user -> item edges to "
            "LightGCN((num_users, num_items), ...).",
            stacklevel=7,
        )
