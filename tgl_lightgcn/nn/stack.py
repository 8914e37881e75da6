"""Running a ``LightGCN``'s layers: as one polynomial where that is allowed, else one by one."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..graph import (
    Graph,
    NumNodes,
    drop_edges,
    edges,
    given_degrees,
    is_eager,
    mirrored,
    prepare,
    propagate,
    sides,
)
from ..graph.derived import is_symmetric, long_edges, mark_warned
from . import shortcuts
from .conv import LGConv


class Inputs(NamedTuple):
    """Layer 0, and the graph as the user gave it."""

    x: Tensor
    alpha: Tensor
    adjacency: Any
    weight: OptTensor
    num_nodes: NumNodes


def combined(model: Any, inputs: Inputs, rows: OptTensor = None) -> Tensor:
    """The checked ``rows`` (or all) of the layers' weighted sum."""
    convs = shortcuts.layers_of(model)
    graph = _graph(model, convs, inputs)
    if graph is not None and (polynomial := shortcuts.as_polynomial(model, inputs.x, graph)):
        return propagate(polynomial[0], inputs.x, polynomial[1], rows)
    out = inputs.x * inputs.alpha[0]
    for k, layer in enumerate(_outputs(model, convs, inputs, graph), 1):
        out = out + layer * inputs.alpha[k]
    return out if rows is None else out[rows]


def stacked(model: Any, inputs: Inputs) -> Tensor:
    """Layer 0 and each layer's output, along a new first dimension."""
    convs = shortcuts.layers_of(model)
    return torch.stack([inputs.x, *_outputs(model, convs, inputs, _graph(model, convs, inputs))])


def _passes_on(model: Any, inputs: Inputs) -> bool:
    """Whether the call is one that PyG's model takes, and hands on to each layer."""
    is_pygs = not isinstance(inputs.num_nodes, tuple) and not isinstance(inputs.adjacency, Graph)
    return is_pygs and not (model.training and model.edge_dropout)


def _graph(model: Any, convs: list[Any], inputs: Inputs) -> Graph | None:
    """This pass's graph, or None where the user's own code is to make sense of the arguments."""
    if _passes_on(model, inputs) and any(shortcuts.sees_calls(conv) for conv in convs):
        return None
    graph = prepare(inputs.adjacency, inputs.weight, inputs.num_nodes, inputs.x.device)
    if convs and is_eager():
        _warn_if_asymmetric(model, graph)
    if not (convs and model.training and model.edge_dropout):
        return graph
    flip = convs[0].flow == "target_to_source"
    return drop_edges(graph, model.edge_dropout, flip, convs[0].normalize)


def _outputs(model: Any, convs: list[Any], inputs: Inputs, graph: Graph | None) -> Iterator[Tensor]:
    x = inputs.x
    if graph is None or (_passes_on(model, inputs) and not all(map(shortcuts.reduction, convs))):
        for conv in convs:
            x = conv(x, inputs.adjacency, inputs.weight)
            yield x
        return
    whole = mirrored(graph) if isinstance(graph.num_nodes, tuple) else graph
    has_degrees = given_degrees(whole) is not None  # which only a Graph can carry
    for conv in convs:
        if whole is not graph and getattr(conv, "explain", False):
            x = _both_ways(conv, x, graph)
        elif shortcuts.sees_calls(conv) and not (has_degrees and isinstance(conv, LGConv)):
            x = conv(x, *long_edges(whole))
        else:
            x = conv(x, whole)
        yield x


def _both_ways(conv: LGConv, x: Tensor, graph: Graph) -> Tensor:
    """One layer as two bipartite passes, so an explainer's mask has one value for each edge."""
    (index, weight), (user, item) = edges(graph), x.split(list(sides(graph.num_nodes)), -2)
    return torch.cat([conv((item, user), index.flip(0), weight), conv((user, item), graph)], -2)


def _warn_if_asymmetric(model: Any, graph: Graph) -> None:
    # A graph that is given degrees is a sample, whose edges may rightly run one way.
    if isinstance(graph.num_nodes, tuple) or given_degrees(graph) is not None:
        return
    mark_warned(graph)  # this warning covers the layers' own
    if not model._warned and not is_symmetric(graph):
        model._warned = True
        warnings.warn(
            "The edges run in one direction between some nodes, so the graph is not symmetric as "
            "LightGCN expects. Number the items after the users and add the reverse edges with "
            "to_undirected(edge_index), or give user -> item edges to "
            "LightGCN((num_users, num_items), ...).",
            stacklevel=5,
        )
