"""The graphs that are made from another. Their edges are kept with it, and its weights are not."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._checks import check_count
from ..kernels import dropout_factors
from .checks import checked_index, is_eager, sides
from .memo import kept_in

if TYPE_CHECKING:
    from .graph import Graph


def mirrored(graph: "Graph") -> "Graph":
    """One set of nodes: a bipartite graph has its sources first and each edge both ways."""
    if not isinstance(graph.num_nodes, tuple):
        return graph
    joined = None if graph.given_degrees is None else torch.cat(graph.given_degrees)
    weight = None if graph.weight is None else graph.weight.repeat(2)
    degrees = None if joined is None else (joined, joined)
    return _mirrored_edges(graph).reweighted(weight, degrees)


def bipartite(graph: "Graph") -> "Graph":
    """The same edges, with the sources and the targets as two sets of nodes."""
    if isinstance(graph.num_nodes, tuple):
        return graph
    return _in_two_sets(graph).reweighted(graph.weight, graph.given_degrees)


def swapped(graph: "Graph") -> "Graph":
    """A bipartite graph with its sides swapped."""
    degrees = graph.given_degrees and graph.given_degrees[::-1]
    return _swapped_edges(graph).reweighted(graph.weight, degrees)


def undirected(graph: "Graph") -> "Graph":
    """A graph of one set of nodes with each edge's reverse added, unless all have one."""
    weight = graph.weight
    is_whole = _has_every_reverse(graph)
    if not is_eager():  # a recorded program cannot branch on the edges
        weight = torch.ones_like(graph.index[0], dtype=torch.float) if weight is None else weight
        weight = torch.cat([weight, weight * ~is_whole])
    elif is_whole:
        return graph
    elif weight is not None:
        weight = weight.repeat(2)
    return _with_reverses(graph).reweighted(weight, graph.given_degrees)


def seen_pairs(graph: "Graph") -> "Graph":
    """The pairs that a list leaves out, as a bipartite graph. A node has seen itself."""
    return graph if isinstance(graph.num_nodes, tuple) else _with_loops(graph)


def dropped(
    graph: "Graph", rate: float, seed: Tensor, starts: tuple[int, int], conv: Any
) -> "Graph":
    """The graph after edge dropout, which keeps the degrees that ``conv`` gives the whole.

    ``starts`` are the table's rows of the first source and of the first target. With them, the
    same edges are dropped as by :meth:`Matrix.dropped`.
    """
    index = graph.index.long()
    weight = dropout_factors(index[0] + starts[0], index[1] + starts[1], rate, seed)
    weight = weight if graph.weight is None else weight.to(graph.weight.dtype) * graph.weight
    dtype = torch.promote_types(weight.dtype, torch.float32)
    whole = graph.degrees(conv.flow == "target_to_source", dtype) if conv.normalize else None
    return graph.reweighted(weight, whole)


@kept_in("of_edges")
def _mirrored_edges(graph: "Graph") -> "Graph":
    users, items = sides(graph.num_nodes)
    user = graph.index[0]
    item = graph.index[1]
    if is_eager():
        check_count(users + items, "The number of users and items")
    else:  # after the join, a user past the end could not be told from an item
        user = checked_index(user, users, "edge_index[0]")
        item = checked_index(item, items, "edge_index[1]")
    item = item + users
    return graph.trusted(torch.cat([user, item, item, user]).view(2, -1), None, users + items)


@kept_in("of_edges")
def _in_two_sets(graph: "Graph") -> "Graph":
    return graph.trusted(graph.index, None, sides(graph.num_nodes))


@kept_in("of_edges")
def _swapped_edges(graph: "Graph") -> "Graph":
    return graph.trusted(graph.index.flip(0), None, sides(graph.num_nodes)[::-1])


@kept_in("of_edges")
def _with_reverses(graph: "Graph") -> "Graph":
    return graph.trusted(torch.cat([graph.index, graph.index.flip(0)], 1), None, graph.num_nodes)


@kept_in("of_edges")
def _with_loops(graph: "Graph") -> "Graph":
    index = graph.index
    counts = sides(graph.num_nodes)
    loops = torch.arange(counts[0], dtype=index.dtype, device=index.device)
    return graph.trusted(torch.cat([index, loops.expand(2, -1)], 1), None, counts)


@kept_in("of_edges")
def _has_every_reverse(graph: "Graph") -> Any:
    index = graph.index.long()
    count = sides(graph.num_nodes)[0]
    forward = index[0] * count + index[1]
    backward = index[1] * count + index[0]
    is_whole = (forward.sort()[0] == backward.sort()[0]).all()
    return bool(is_whole) if is_eager() else is_whole
