"""Every PyG adjacency format as a list of edges."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index


def to_edges(adjacency: Adj, edge_weight: OptTensor) -> tuple[Tensor, OptTensor]:
    """``[source, target]`` and the weights. A sparse matrix is ``[target, source]``, as in PyG."""
    if is_sparse(adjacency):
        if edge_weight is not None:
            raise ValueError(
                "edge_weight cannot apply to a sparse matrix. Put the weights in its values."
            )
        if isinstance(adjacency, SparseTensor):
            target, source, value = adjacency.coo()
            return torch.stack([source, target]), value
        if adjacency.layout == torch.sparse_coo:  # PyG would mark the caller's tensor as coalesced
            summed = adjacency.coalesce()
            return summed.indices().flip(0), summed.values()
        index, values = to_edge_index(adjacency)
        return index.flip(0), values
    assert isinstance(adjacency, Tensor)
    if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript skips this block only whole)
        if isinstance(adjacency, EdgeIndex):
            return adjacency.as_tensor(), edge_weight
    return adjacency, edge_weight


def stated_size(adjacency: Any) -> tuple[int, int] | None:
    """The ``(sources, targets)`` of a sparse matrix, and None for a list of edges."""
    if not isinstance(adjacency, (Tensor, SparseTensor)):
        raise TypeError(
            "edge_index must be a [2, edges] tensor, a sparse matrix or a Graph, "
            f"not a {type(adjacency).__name__}."
        )
    if not is_sparse(adjacency):
        return None
    if adjacency.dim() != 2:
        raise ValueError(f"A sparse adjacency must have 2 dimensions, not {adjacency.dim()}.")
    return adjacency.size(1), adjacency.size(0)


def contents(adjacency: Any) -> tuple[OptTensor, ...]:
    """The tensors that hold an adjacency, the weights last, unconverted where that can be."""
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
