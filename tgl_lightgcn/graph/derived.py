"""What is made from a :class:`Graph`, once each: degrees, matrices and related graphs."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import Csr
from .checked import checked_index
from .checks import check_count, check_degrees, check_finite, is_eager
from .graph import Graph, NumNodes, sides
from .matrix import Matrix
from .normalization import degree, inverse_power, normalized_weights

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _once(function: _Function) -> _Function:
    @wraps(function)
    def remembered(graph: Graph, *args: Any) -> Any:
        if _is_learned(graph) or not is_eager():
            return function(graph, *args)
        key = (function, torch.is_inference_mode_enabled(), *args)
        if key not in graph._memo:
            graph._memo[key] = function(graph, *args)
        return graph._memo[key]

    return cast(_Function, remembered)


def edges(graph: Graph) -> tuple[Tensor, OptTensor]:
    """The graph's ``[2, edges]`` index and its weights. Neither may be changed."""
    return graph._index, graph._weight


@_once
def long_edges(graph: Graph) -> tuple[Tensor, OptTensor]:
    """A copy of the edges as any PyG layer takes them."""
    return graph.edge_index, graph.edge_weight


@_once
def is_symmetric(graph: Graph) -> bool:
    """Whether each edge has its reverse, by a checksum, which costs far less than sorting.

    An edge's term and its reverse's cancel exactly, overflow included, so False is never wrong.
    """
    source, target = graph._index
    terms = (source * target).add_(0x3C6EF35F).mul_(source - target)
    return not terms.sum(dtype=terms.dtype)


def mark_warned(graph: Graph) -> None:
    """Note that the user has been told about the direction of this graph's edges."""
    graph._memo["warned"] = True


def given_degrees(graph: Graph) -> tuple[Tensor, Tensor] | None:
    """The degrees that the graph was given in place of its own."""
    return graph._degree


@_once
def degrees(graph: Graph, flip: bool, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The degrees of the sources and of the targets, with edges reversed if ``flip``.

    As in PyG, a graph with one set of nodes uses in-degrees for both.
    """
    if graph._degree is not None:
        return graph._degree[::-1] if flip else graph._degree
    source, target, num_sources, num_targets = _directed(graph, flip)
    weight = None if graph._weight is None else graph._weight.to(dtype)
    of_targets = degree(target, weight, num_targets)
    if isinstance(graph.num_nodes, tuple):
        return degree(source, weight, num_sources), of_targets
    return of_targets, of_targets


@_once
def matrix_of(
    graph: Graph, powers: tuple[float, float] | None, flip: bool, dtype: torch.dtype
) -> Matrix:
    """The ``[targets, sources]`` matrix, normalised by the degrees' ``powers`` if there are any."""
    source, target, num_sources, num_targets = _directed(graph, flip)
    weight = None if graph._weight is None else graph._weight.to(dtype)
    if weight is not None:
        check_finite(weight, "edge_weight")
    if powers is None and graph._degree is not None:
        raise ValueError("A Graph's degree cannot apply with normalize=False. Leave one out.")
    if powers is not None:
        both = degrees(graph, flip, dtype)
        if weight is not None:
            check_degrees(torch.cat(both))
        if isinstance(graph.num_nodes, int) and graph._degree is None:
            _warn_if_one_way(graph, source, both[1])
        if weight is None or not weight.requires_grad:
            left = inverse_power(both[1], powers[0], dtype)
            same = both[0] is both[1] and powers[0] == powers[1]
            right = left if same else inverse_power(both[0], powers[1], dtype)
            if weight is not None:
                check_finite(torch.cat([*both, left, right]), "Each power of edge_weight's sums")
            matrix = Matrix(target, source, weight, left, right)
            if graph._memo.get("symmetric") and powers[0] == powers[1]:
                matrix.compressed = (matrix.compressed[0],) * 2
            return matrix
        weight = normalized_weights(source, target, weight, both, powers, dtype)
        check_finite(weight, "The normalised edge_weight")
    ones = torch.ones(max(num_sources, num_targets), dtype=dtype, device=source.device)
    return Matrix(target, source, weight, ones[:num_targets], ones[:num_sources])


@_once
def by_source(graph: Graph) -> Csr:
    """Each source's targets and their weights: in a bipartite graph, what each user has seen."""
    plain = _with(graph._index, graph._weight, graph.num_nodes, None)
    return matrix_of(plain, None, True, torch.float32).csr


@_once
def mirrored(graph: Graph) -> Graph:
    """A bipartite graph as one set of nodes, sources first, with each edge in both directions."""
    num_users, num_items = sides(graph.num_nodes)
    user, item = graph._index[0], graph._index[1]
    if is_eager():
        check_count(num_users + num_items, "The number of users and items")
    else:  # once they are joined, a user past the end would pass for an item
        user = checked_index(user, num_users, "edge_index[0]")
        item = checked_index(item, num_items, "edge_index[1]")
    item = item + num_users
    index = torch.cat([user, item, item, user]).view(2, -1)
    weight = None if graph._weight is None else graph._weight.repeat(2)
    joined = None if graph._degree is None else torch.cat(graph._degree)
    both = _with(index, weight, num_users + num_items, None if joined is None else (joined, joined))
    both._memo["symmetric"] = True
    return both


def drop_edges(graph: Graph, rate: float, flip: bool, normalize: bool) -> Graph:
    """The graph with random edges zeroed and the rest scaled up, keeping the whole's degrees.

    The expected normalised matrix is then the whole graph's.
    """
    index, weight = edges(graph)
    kept = torch.ones(index.size(1), device=index.device) if weight is None else weight
    whole = degrees(graph, flip, torch.promote_types(kept.dtype, torch.float32))
    own = (whole[::-1] if flip else whole) if normalize else None
    return _with(index, torch.nn.functional.dropout(kept, rate), graph.num_nodes, own)


def _with(
    index: Tensor, weight: OptTensor, num_nodes: NumNodes, given: tuple[Tensor, Tensor] | None
) -> Graph:
    """A graph of parts that come from a checked one, and so need no check or copy."""
    graph = object.__new__(Graph)
    graph._index, graph._weight, graph.num_nodes, graph._degree = index, weight, num_nodes, given
    graph._memo, graph._checked = {}, is_eager()
    return graph


def _is_learned(graph: Graph) -> bool:
    return graph._weight is not None and graph._weight.requires_grad


def _directed(graph: Graph, flip: bool) -> tuple[Tensor, Tensor, int, int]:
    first, second = (1, 0) if flip else (0, 1)
    counts = sides(graph.num_nodes)
    return graph._index[first], graph._index[second], counts[first], counts[second]


def _warn_if_one_way(graph: Graph, source: Tensor, in_degree: Tensor) -> None:
    if source.numel() == 0 or in_degree[int(source[0])] or "warned" in graph._memo:
        return
    if in_degree.any() and not in_degree[source].any():
        mark_warned(graph)
        warnings.warn(
            "The edges run in one direction only: no source has an incoming edge, so symmetric "
            "normalisation gives all zeros. Add the reverse edges with to_undirected(edge_index), "
            "or give user -> item edges to LightGCN((num_users, num_items), ...).",
            stacklevel=2,
        )
