"""How a ``LightGCN`` runs its layers: as one polynomial where that is allowed, else one by one."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..graph import Graph
from ..graph.cache import prepare
from ..graph.checks import NumNodes, has_tangent, index_vector, is_eager, sides
from ..graph.matrix import Matrix, Powers
from ..graph.prepared import Prepared
from . import fast_path
from .conv import LGConv
from .propagation import Request, Step, by_matrix, by_steps, layer_outputs
from .scores import rows_of

NodeIds = Tensor | tuple[Tensor, Tensor] | None
_WHOLE_TABLE = Request()


@dataclass
class Stack:
    """One call of a model's layers, on layer 0 ``x`` and the graph as the user gave it."""

    model: Any
    x: Tensor
    alpha: Tensor
    adjacency: Any
    weight: OptTensor
    num_nodes: NumNodes

    def sampled(self, n_id: NodeIds) -> "Stack":
        """The same call for the nodes ``n_id`` of a sampled subgraph, or for all."""
        if n_id is None:
            return self
        table, whole = self.x, self.num_nodes
        count: NumNodes
        if isinstance(n_id, Tensor) and not isinstance(whole, tuple):
            rows = index_vector(n_id, whole, "n_id", table.device)
            count = rows.numel()
        elif isinstance(n_id, tuple) and isinstance(whole, tuple):
            user = index_vector(n_id[0], whole[0], "n_id[0]", table.device)
            item = index_vector(n_id[1], whole[1], "n_id[1]", table.device)
            rows, count = torch.cat([user, item + whole[0]]), (len(user), len(item))
        else:
            raise ValueError("n_id must be a pair of tensors exactly when num_nodes is a pair.")
        alpha = self.alpha[:, rows] if self.alpha.dim() == 3 else self.alpha
        return replace(self, x=rows_of(table, rows), alpha=alpha, num_nodes=count)

    def combined(self, request: Request = _WHOLE_TABLE) -> Tensor:
        """The layers' weighted sum, and whatever else ``request`` asks for."""
        convs = fast_path.layers_of(self.model)
        graph, alpha = self._graph(convs), self.alpha[: len(convs) + 1]
        form = fast_path.layer_form(convs, self.x) if is_eager() and graph is not None else None
        weights = self._coefficients(alpha, request) if form else None
        if form and weights is not None and self._is_one_matrix(graph):
            matrix = self._matrix(graph, *form)
            if convs and self._dropout:
                matrix = matrix.dropped(self._dropout, self._draw_seed())
            return by_matrix(matrix, self.x, weights, request)
        return by_steps(self._steps(convs, graph), self.x, alpha, request)

    def layers(self) -> Tensor:
        """Layer 0 and each layer's output, along a new first dimension."""
        convs = fast_path.layers_of(self.model)
        return torch.stack([self.x, *layer_outputs(self._steps(convs, self._graph(convs)), self.x)])

    def matrix(self, powers: Powers, flip: bool) -> Matrix:
        """The square matrix of a layer with these settings, before dropout."""
        return self._matrix(self._graph([]), powers, flip)

    def _coefficients(self, alpha: Any, request: Request) -> list[float] | Tensor | None:
        """``alpha`` as :func:`by_matrix` takes it, if it can.

        For a batch it may stay a tensor: to get its gradient, or not to wait for a GPU.
        """
        fits = isinstance(alpha, Tensor) and alpha.shape[1:] in ((), (len(self.x), 1))
        if request.rows is None or not fits or has_tangent(self.x) or has_tangent(alpha):
            return fast_path.constants(alpha)
        return (None if alpha.is_cuda else fast_path.constants(alpha)) or alpha

    def _matrix(self, graph: Any, powers: Powers, flip: bool) -> Matrix:
        return graph.square_matrix(powers, flip, self.x.dtype)

    @property
    def _dropout(self) -> float:
        return self.model.edge_dropout if self.model.training else 0.0

    @property
    def _is_pyg_call(self) -> bool:
        """Whether PyG's model takes this call too. It hands the arguments on to each layer."""
        is_prepared = isinstance(self.adjacency, (Graph, Prepared))
        return not (isinstance(self.num_nodes, tuple) or is_prepared or self._dropout)

    def _draw_seed(self) -> Tensor:
        return torch.randint(2**31, (), device="cpu")

    def _graph(self, convs: list[Any]) -> Any:
        """The prepared graph, or None if a layer of the user's must get the arguments unchanged."""
        if self._is_pyg_call and any(fast_path.sees_calls(conv) for conv in convs):
            return None
        counts = self.num_nodes
        if isinstance(self.adjacency, Graph) and isinstance(self.adjacency.num_nodes, tuple):
            # A model with one count takes a Graph of as many users and items, mirrored.
            counts = self.adjacency.num_nodes if counts == sum(self.adjacency.num_nodes) else counts
        graph = prepare(self.adjacency, self.weight, counts, self.x.device)
        if convs and is_eager():
            _warn_if_asymmetric(self.model, graph)
        return graph

    def _is_one_matrix(self, graph: Any) -> bool:
        """Whether the graph's edge weights allow the polynomial."""
        return fast_path.fits_weights(self.x, graph) and not (self._dropout and graph.is_learned)

    def _steps(self, convs: list[Any], graph: Any) -> list[Step]:
        if graph is None or (self._is_pyg_call and not all(map(fast_path.reduction, convs))):
            return [partial(_call, conv, self.adjacency, self.weight) for conv in convs]
        if convs and self._dropout:
            starts = (0, graph.num_nodes[0]) if isinstance(graph.num_nodes, tuple) else (0, 0)
            graph = graph.dropped(self._dropout, self._draw_seed(), starts, convs[0])
        whole = graph.mirrored()
        return [
            partial(_both_ways, conv, graph)
            if whole is not graph and getattr(conv, "explain", False)
            else partial(run_layer, conv, whole)
            for conv in convs
        ]


def node_counts(model: Any, table: Tensor, n_id: NodeIds = None) -> NumNodes:
    """The nodes that the rows of ``table`` stand for. As in PyG, one count follows the table."""
    if not isinstance(model.num_nodes, tuple):
        return int(table.size(0)) if torch.jit.is_tracing() else table.size(0)
    users, items = (len(n_id[0]), len(n_id[1])) if isinstance(n_id, tuple) else model.num_nodes
    if table.size(0) != users + items:
        raise ValueError(
            f"The embeddings have {table.size(0)} rows, for {users} users and {items} items. "
            "Give a row for each user and then each item, or set num_nodes to the new counts."
        )
    return users, items


def run_layer(conv: Any, graph: Prepared, x: Any) -> Tensor:
    """One layer. The user's code gets the edges as tensors, unless given degrees would be lost."""
    needs_graph = graph.given_degrees is not None and isinstance(conv, LGConv)
    if fast_path.sees_calls(conv) and not needs_graph:
        return conv(x, *graph.pyg_edges())
    return conv(x, graph)


def _call(conv: Any, adjacency: Any, weight: OptTensor, x: Tensor) -> Tensor:
    return conv(x, adjacency, weight)


def _both_ways(conv: LGConv, graph: Prepared, x: Tensor) -> Tensor:
    """One layer as two bipartite passes, so an explainer's mask has one value for each edge."""
    user, item = x.split(list(sides(graph.num_nodes)), -2)
    of_users = conv((item, user), graph.index.flip(0), graph.weight)
    return torch.cat([of_users, conv((user, item), graph)], -2)


def _warn_if_asymmetric(model: Any, graph: Prepared) -> None:
    # A graph that is given degrees is a sample, whose edges may rightly run one way.
    if isinstance(graph.num_nodes, tuple) or graph.given_degrees is not None:
        return
    graph.warned = True  # this warning covers the layers' own
    if not model.warned_of_asymmetry and not graph.is_symmetric():
        model.warned_of_asymmetry = True
        warnings.warn(
            "The edges run in one direction between some nodes, so the graph is not symmetric as "
            "LightGCN expects. Number the items after the users and add the reverse edges with "
            "to_undirected(edge_index), or give user -> item edges to "
            "LightGCN((num_users, num_items), ...).",
            stacklevel=5,
        )
