"""Prepare each adjacency once, for as long as it lives and stays the same.

Sameness is decided by comparing every value with a copy. A tensor's version counter would be
cheaper, but it misses writes through ``.data`` and ``.numpy()``.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch_geometric.typing import OptTensor, SparseTensor

from .checks import NumNodes, check_device, has_tangent, is_eager, sides
from .graph import Adjacency, Graph, stated_size, to_edges
from .prepared import Prepared, same_values


class _Entry(NamedTuple):
    owner: Any  # a weak reference, whose callback drops this entry
    copies: tuple[OptTensor, ...]
    graph: Graph


_ENTRIES: dict[tuple[Any, ...], _Entry] = {}


def prepare(
    adjacency: Adjacency, weight: OptTensor, num_nodes: NumNodes, device: torch.device
) -> Prepared:
    """Any adjacency, checked to have ``num_nodes`` and to be on ``device``."""
    if not isinstance(adjacency, (Graph, Prepared)):
        adjacency = (_cached_graph if is_eager() else Graph)(adjacency, weight, num_nodes)
    elif weight is not None:
        raise ValueError("edge_weight cannot apply to a prepared Graph. Pass it to Graph(...).")
    elif adjacency.num_nodes != num_nodes:
        raise ValueError(
            f"The Graph has num_nodes={adjacency.num_nodes}, and this call needs {num_nodes}. "
            f"Build it with num_nodes={num_nodes}."
        )
    graph = adjacency.prepared if isinstance(adjacency, Graph) else adjacency
    check_device(graph.index, device, "edge_index")
    if not graph.is_checked and is_eager():  # it was made inside compiled code
        graph.check_and_copy()
    return graph


def _cached_graph(adjacency: Any, weight: OptTensor, num_nodes: NumNodes) -> Graph:
    size = stated_size(adjacency)
    parts = (*_contents(adjacency), weight)
    cacheable = all(part is None or _is_constant(part) for part in parts)
    if not cacheable or size not in (None, sides(num_nodes)):
        return Graph(adjacency, weight, num_nodes)
    # Autograd refuses tensors that were made in inference mode.
    key = (id(adjacency), weight is None, torch.is_inference_mode_enabled())
    entry = _ENTRIES.get(key)
    unchanged = entry and all(map(same_values, parts, entry.copies))
    if entry and unchanged and entry.graph.num_nodes == num_nodes:
        return entry.graph
    graph = Graph(adjacency, weight, num_nodes)
    copies = tuple(None if part is None else part.clone() for part in parts)
    forget = _ENTRIES.pop  # bound now: at exit, the module's globals may be gone
    _ENTRIES[key] = _Entry(weakref.ref(adjacency, lambda _: forget(key, None)), copies, graph)
    return graph


def _is_constant(part: Any) -> bool:
    return torch.is_tensor(part) and not part.requires_grad and not has_tangent(part)


def _contents(adjacency: Any) -> tuple[OptTensor, ...]:
    """The tensors that hold an adjacency, the weights last, converted only if necessary."""
    if isinstance(adjacency, SparseTensor):
        return adjacency.csr()
    if adjacency.layout == torch.strided:
        return to_edges(adjacency, None)
    if adjacency.layout == torch.sparse_csr:
        return adjacency.crow_indices(), adjacency.col_indices(), adjacency.values()
    if adjacency.layout == torch.sparse_csc:
        return adjacency.ccol_indices(), adjacency.row_indices(), adjacency.values()
    if adjacency.layout == torch.sparse_coo:
        coalesced = adjacency.coalesce()
        return coalesced.indices(), coalesced.values()
    raise ValueError(f"The layout {adjacency.layout} is not supported. Use .to_sparse_csr().")
