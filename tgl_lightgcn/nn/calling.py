"""How the library calls any model, a user's included, on a user to item graph."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from ..graph.blocks import EdgeType, HeteroGraph
from ..graph.cache import prepare
from ..graph.checks import sides
from ..graph.graph import Graph, device_of
from ..graph.prepared import Prepared
from . import fast_path
from .scores import checked_request

SCORED_AT_ONCE = 64  # users: one vector of the CPU kernel, for models that propagate their rows
_EDGE_VALUES = ("e_id", "edge_attr", "time")


def graph_arguments(model: Any, graph: Graph | Prepared) -> tuple[Any, ...]:
    """``edge_index`` and any ``edge_weight`` for a model's methods; as tensors for a user's."""
    graph = _mirrored_for(model, graph)
    if fast_path.is_stock(model):
        return (graph,)
    prepared = graph.prepared if isinstance(graph, Graph) else graph
    index, weight = prepared.index.to(torch.long, copy=True), prepared.weight
    return (index,) if weight is None else (index, weight.clone())


def embedder(model: Any, graph: Graph | Prepared) -> Callable[[], Tensor]:
    """A function that gives the model's present ``[users + items, F]`` embeddings.

    ``get_embedding`` also gets the edges' ``e_id``, ``edge_attr`` and ``time`` if it names them.
    """
    if not callable(getattr(model, "get_embedding", None)):
        raise TypeError(f"A {type(model).__name__} has no get_embedding(edge_index) method.")
    context, count = getattr(graph, "context", None), sum(sides(graph.num_nodes))
    if fast_path.keeps_propagation(model):
        arguments: tuple[Any, ...] = (_mirrored_for(model, graph),)
    elif context is not None and isinstance(getattr(model, "num_nodes", None), Mapping):
        blocks = context.blocks.items()
        weights = {kind: w for kind, block in blocks if (w := block.edge_weight) is not None}
        arguments = {kind: block.edge_index for kind, block in blocks}, context.x_dict
        arguments += (weights,) if weights else ()
    else:
        arguments = graph_arguments(model, graph)
    named = inspect.signature(model.get_embedding).parameters
    values = {name: getattr(graph, name, None) for name in _EDGE_VALUES if name in named}
    if values and _mirrored_for(model, graph) is not graph:
        values = {k: v if v is None else torch.cat([v, v]) for k, v in values.items()}
    call = partial(model.get_embedding, *arguments, **values)

    def embed() -> Tensor:
        out = call()
        if isinstance(out, Mapping) and context is not None:
            out = torch.cat([out[kind] for kind in next(iter(context.blocks))[::2]])
        if not isinstance(out, Tensor) or out.dim() != 2 or len(out) != count:
            found = list(out.shape) if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise ValueError(f"get_embedding must give [{count}, F], not {found}.")
        return out

    return embed


def final_embeddings(model: Any, graph: Graph | Prepared) -> Tensor:
    """One call of :func:`embedder`'s function."""
    return embedder(model, graph)()


def _mirrored_for(model: Any, graph: Graph | Prepared) -> Graph | Prepared:
    """A model whose ``num_nodes`` is one count, like PyG's, gets mirrored edges, users first."""
    if not isinstance(getattr(model, "num_nodes", None), int):
        return graph
    return (graph.prepared if isinstance(graph, Graph) else graph).mirrored()


class Wrapper(torch.nn.Module):
    """A ``model`` of ``num_nodes`` users and items, with another way to score."""

    def __init__(self, model: torch.nn.Module, num_nodes: tuple[int, int]) -> None:
        super().__init__()
        self.model, self.num_nodes = model, num_nodes

    @torch.no_grad()
    def recommend(
        self,
        edge_index: Any,
        edge_weight: Any = None,
        src_index: OptTensor = None,
        dst_index: OptTensor = None,
        k: int = 1,
        sorted: bool = True,
        *,
        exclude_seen: bool | None = None,
        exclude: OptTensor = None,
        return_scores: bool = False,
        **hetero: Any,
    ) -> Any:
        """As the wrapped model's ``recommend``, by this score."""
        if isinstance(edge_index, Mapping):
            edge_type = hetero.pop("edge_type", edge_weight)
            edge_index, edge_weight = self._with_context(edge_index, edge_type, **hetero), None
        graph = self._graph(edge_index, edge_weight)
        device = device_of(graph)
        seen = None if exclude_seen is False else prepare(graph, None, self.num_nodes, device)
        users, k, mask, items = checked_request(
            self.num_nodes, device, src_index, dst_index, k, seen, exclude
        )
        score = self._scorer(graph)
        blocks = users.flatten().split(SCORED_AT_ONCE)
        best = [kernels.select(score(block), k, mask, block, items) for block in blocks]
        scores, found = (torch.cat(part).view(*users.shape, k) for part in zip(*best, strict=True))
        return (found, scores) if return_scores else found

    def _scorer(self, graph: Graph | Prepared) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError

    def _graph(self, edge_index: Any, edge_weight: OptTensor) -> Graph | Prepared:
        """The checked edges. A ``Graph`` stays one, because it may carry side data."""
        prepared = prepare(edge_index, edge_weight, self.num_nodes, device_of(edge_index))
        return edge_index if isinstance(edge_index, Graph) else prepared

    def _with_context(
        self, edges: Mapping[EdgeType, Tensor], edge_type: EdgeType, **inputs: Any
    ) -> Graph:
        if edge_type not in edges:
            raise ValueError(f"edge_type must be one of {list(edges)}, not {edge_type}.")
        model: Any = self.model
        whole = model.hetero_graph(edges, **inputs)
        weight = (inputs.get("edge_weight_dict") or {}).get(edge_type)
        graph = Graph(edges[edge_type], weight, self.num_nodes)
        blocks = {edge_type: whole.blocks[edge_type]} | whole.blocks
        graph.context = HeteroGraph(blocks, whole.num_nodes, whole.x_dict)
        return graph
