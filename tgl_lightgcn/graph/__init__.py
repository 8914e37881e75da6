"""Any PyG adjacency as a normalised matrix, and differentiable propagation on it.

Only :class:`Graph` is public.
"""

from typing import Any

from . import library  # registers the operators
from .adjacency import to_edges
from .autograd import pair_dots, propagate, propagate_layers, take
from .cache import prepare
from .checks import (
    NumNodes,
    batch_rows,
    check_count,
    check_device,
    check_finite,
    check_nodes,
    check_pairs,
    check_sides,
    check_tensor,
    checked_index,
    checked_weight,
    has_tangent,
    index_vector,
    is_eager,
    is_recording,
    node_index,
    sides,
)
from .graph import Adjacency, Graph, device_of, edge_list, stated_nodes
from .hetero import (
    Block,
    EdgeType,
    HeteroGraph,
    block_matrix,
    block_nodes,
    first_rows,
    with_reverses,
)
from .matrix import (
    NORMS,
    Matrix,
    Norm,
    Powers,
    degree,
    exponents,
    inverse_power,
    normalized_weights,
)
from .prepared import Prepared


# Former spellings of Prepared's methods, for callers that have not moved yet.
def edges(graph: Any) -> tuple[Any, Any]:
    graph = getattr(graph, "prepared", graph)
    return graph.index, graph.weight


def by_source(graph: Any) -> Any:
    return getattr(graph, "prepared", graph).by_source()


def degrees(graph: Any, *args: Any) -> Any:
    return getattr(graph, "prepared", graph).degrees(*args)


def matrix_of(graph: Any, *args: Any) -> Matrix:
    return getattr(graph, "prepared", graph).matrix(*args)


def mirrored(graph: Any) -> Any:
    return getattr(graph, "prepared", graph).mirrored()
