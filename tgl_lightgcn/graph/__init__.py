"""Any PyG adjacency as a normalised matrix, and differentiable propagation on it.

Only :class:`Graph` is public.
"""

from . import library  # registers the operators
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
from .graph import Adjacency, Graph, device_of, edge_list, stated_nodes, to_edges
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
