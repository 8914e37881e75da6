"""How the library calls any model, a user's included, on the graph of the edges to predict."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..graph import Graph
from ..graph.checks import check_shape, total_nodes
from ..graph.derived import mirrored
from . import fast_path
from .node_types import NODE, joined_ends

_EDGE_VALUES = ("e_id", "edge_attr", "time")


def graph_arguments(model: Any, graph: Graph) -> tuple[Any, ...]:
    """``edge_index`` and any ``edge_weight`` for a model's methods; as tensors for a user's."""
    graph = _mirrored_for(model, graph)
    if fast_path.is_stock(model):
        return (graph,)
    return (graph.edge_index,) if graph.weight is None else (graph.edge_index, graph.edge_weight)


def embedder(model: Any, graph: Graph) -> Callable[[], Tensor]:
    """A function that gives the model's present ``[users + items, F]`` embeddings.

    ``get_embedding`` also gets the edges' ``e_id``, ``edge_attr`` and ``time`` if it names them.
    """
    if not callable(getattr(model, "get_embedding", None)):
        raise TypeError(f"A {type(model).__name__} has no get_embedding(edge_index) method.")
    count = total_nodes(graph.num_nodes)
    named = inspect.signature(model.get_embedding).parameters
    values = {name: getattr(graph, name) for name in _EDGE_VALUES if name in named}
    if values and _mirrored_for(model, graph) is not graph:
        values = {k: v if v is None else torch.cat([v, v]) for k, v in values.items()}
    if fast_path.keeps_propagation(model) or fast_path.is_stock(model):
        arguments: tuple[Any, ...] = (_mirrored_for(model, graph),)
    elif graph.blocks and isinstance(getattr(model, "num_nodes", None), Mapping):
        blocks = graph.blocks.items()
        weights = {kind: w for kind, block in blocks if (w := block.edge_weight) is not None}
        arguments = {kind: block.edge_index for kind, block in blocks}, graph.x_dict
        values |= {"edge_weight_dict": weights} if weights else {}
    else:
        arguments = graph_arguments(model, graph)
        values |= {"x": graph.x_dict[NODE]} if NODE in graph.x_dict else {}
    call = partial(model.get_embedding, *arguments, **values)

    def embed() -> Tensor:
        out = call()
        if isinstance(out, Mapping) and graph.blocks:
            out = joined_ends(out, next(iter(graph.blocks)))
        check_shape(out, "The result of get_embedding", count, "F")
        return out

    return embed


def final_embeddings(model: Any, graph: Graph) -> Tensor:
    """One call of :func:`embedder`'s function."""
    return embedder(model, graph)()


def _mirrored_for(model: Any, graph: Graph) -> Graph:
    """A model whose ``num_nodes`` is one count, like PyG's, gets mirrored edges, users first."""
    return mirrored(graph) if isinstance(getattr(model, "num_nodes", None), int) else graph
