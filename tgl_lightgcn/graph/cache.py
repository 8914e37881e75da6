"""Prepare each adjacency once, for as long as it lives and stays the same.

Sameness is decided by comparing every value with a copy. A tensor's version counter would be
cheaper, but it misses writes through ``.data`` and ``.numpy()``. Weights are compared apart from
the edges, so new weights on the same edges sort nothing.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.typing import Adj, OptTensor

from ..kernels import backend
from .adjacency import edge_vector, stated_size, stored_parts, to_edges
from .checks import INTEGERS, NumNodes, check_device, is_eager, sides
from .graph import Adjacency, Graph


class _Entry(NamedTuple):
    owner: Any  # a weak reference, whose callback drops this entry
    copies: list[Tensor]  # of the adjacency's indices
    graph: Graph  # with no weights


_ENTRIES: dict[tuple[int, bool], _Entry] = {}


def prepare(
    adjacency: Adjacency, weight: OptTensor, num_nodes: NumNodes, device: torch.device
) -> Graph:
    """Any adjacency, checked to have ``num_nodes`` and to be on ``device``."""
    if not isinstance(adjacency, Graph):
        adjacency = (_cached_graph if is_eager() else Graph)(adjacency, weight, num_nodes)
    elif weight is not None:
        raise ValueError("edge_weight cannot apply to a prepared Graph. Pass it to Graph(...).")
    elif adjacency.num_nodes != num_nodes:
        raise ValueError(
            f"The Graph has num_nodes={adjacency.num_nodes}, and this call needs {num_nodes}. "
            f"Build it with num_nodes={num_nodes}."
        )
    check_device(adjacency.index, device, "edge_index")
    if not adjacency.is_checked and is_eager():  # it was made inside compiled code
        adjacency.check_and_copy()
    return adjacency


def _cached_graph(adjacency: Adj, weight: OptTensor, num_nodes: NumNodes) -> Graph:
    size = stated_size(adjacency)
    if size is None:
        indices = [adjacency if type(adjacency) is Tensor else to_edges(adjacency, None)[0]]
    elif size != sides(num_nodes) or weight is not None:
        return Graph(adjacency, weight, num_nodes)  # which raises
    else:
        indices, weight = stored_parts(adjacency)
    # Autograd refuses tensors that were made in inference mode.
    key = (id(adjacency), torch.is_inference_mode_enabled())
    entry = _ENTRIES.get(key)
    if entry and entry.graph.num_nodes == num_nodes and all(map(_same, indices, entry.copies)):
        graph = entry.graph
    else:
        graph = Graph(to_edges(adjacency, None)[0], None, num_nodes)
        copies = [graph.index] if size is None else [part.clone() for part in indices]
        forget = _ENTRIES.pop  # bound now: at exit, the module's globals may be gone
        _ENTRIES[key] = _Entry(weakref.ref(adjacency, lambda _: forget(key, None)), copies, graph)
    if weight is None:
        return graph
    return graph.reweighted(edge_vector(weight, graph.num_edges, graph.index.device, "edge_weight"))


def _same(index: Tensor, copy: Tensor) -> bool:
    if index.shape != copy.shape or index.device != copy.device or index.dtype not in INTEGERS:
        return False
    return backend(copy, torch.float32).same(index, copy)
