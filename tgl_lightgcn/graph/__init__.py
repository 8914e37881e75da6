"""Any PyG adjacency as a normalised matrix, and differentiable propagation on it.

Only :class:`Graph` is public.
"""

from . import library  # noqa: F401  (registers the operators)
from .adjacency import to_edges
from .cache import prepare
from .checked import checked_index, checked_weight
from .checks import (
    check_count,
    check_finite,
    check_pairs,
    check_tensor,
    index_vector,
    is_eager,
    is_recording,
)
from .derived import by_source, degrees, drop_edges, edges, given_degrees, matrix_of, mirrored
from .graph import Adjacency, Graph, NumNodes, check_nodes, check_sides, sides, stated_nodes
from .matrix import Matrix
from .normalization import Norm, degree, exponents, inverse_power, normalized_weights
from .propagation import pair_dots, propagate, propagate_layers, take

__all__ = [
    "Adjacency",
    "Graph",
    "Matrix",
    "Norm",
    "NumNodes",
    "by_source",
    "check_count",
    "check_finite",
    "check_nodes",
    "check_pairs",
    "check_sides",
    "check_tensor",
    "checked_index",
    "checked_weight",
    "degree",
    "degrees",
    "drop_edges",
    "edges",
    "exponents",
    "given_degrees",
    "index_vector",
    "inverse_power",
    "is_eager",
    "is_recording",
    "matrix_of",
    "mirrored",
    "normalized_weights",
    "pair_dots",
    "prepare",
    "propagate",
    "propagate_layers",
    "sides",
    "stated_nodes",
    "take",
    "to_edges",
]
