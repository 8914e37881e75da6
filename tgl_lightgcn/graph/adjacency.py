"""PyG's formats of an adjacency, each as a list of edges, and the values that go with them."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index

from .._checks import check_type
from .checks import NumNodes, check_device, check_tensor, sides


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


def stored_parts(adjacency: Adj) -> tuple[list[Tensor], OptTensor]:
    """The indices that a sparse matrix stores, and its values, converted only if necessary."""
    if isinstance(adjacency, SparseTensor):
        *indices, values = adjacency.csr()
        return indices, values
    if adjacency.layout == torch.sparse_csr:
        return [adjacency.crow_indices(), adjacency.col_indices()], adjacency.values()
    if adjacency.layout == torch.sparse_csc:
        return [adjacency.ccol_indices(), adjacency.row_indices()], adjacency.values()
    if adjacency.layout == torch.sparse_coo:
        summed = adjacency.coalesce()
        return [summed.indices()], summed.values()
    raise ValueError(f"The layout {adjacency.layout} is not supported. Use .to_sparse_csr().")


def stated_size(adjacency: Any) -> tuple[int, int] | None:
    """The ``(sources, targets)`` of a sparse matrix, and None for a list of edges."""
    check_type(
        adjacency,
        "edge_index",
        (Tensor, SparseTensor),
        "a [2, edges] tensor, a sparse matrix or a Graph",
    )
    if isinstance(adjacency, Tensor) and adjacency.layout == torch.strided:
        return None
    if adjacency.dim() != 2:
        raise ValueError(f"A sparse adjacency must have 2 dimensions, not {adjacency.dim()}.")
    return adjacency.size(1), adjacency.size(0)


def inferred_nodes(adjacency: Adj, index: Tensor) -> NumNodes:
    """The nodes that an adjacency states, or else one more than its largest index."""
    size = stated_size(adjacency)
    if isinstance(adjacency, EdgeIndex) and None not in adjacency.sparse_size():
        size = adjacency.get_num_rows(), adjacency.get_num_cols()
    if size is None:
        return max(0, int(index.max()) + 1) if index.numel() else 0
    return size[0] if size[0] == size[1] else size


def edge_vector(values: Any, count: int, device: torch.device, name: str) -> Tensor:
    """``values`` as ``count`` floats on ``device``, or an error."""
    check_tensor(values, name)
    if values.is_complex():
        raise ValueError(f"{name} must have a real dtype, not {values.dtype}.")
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], not {list(values.shape)}.")
    check_device(values, device, name)
    vector = values if values.dim() == 1 else values.squeeze(1)
    return vector if vector.is_floating_point() else vector.float()


def both_degrees(degree: Any, num_nodes: NumNodes, device: torch.device) -> tuple[Tensor, Tensor]:
    """The checked degrees of the sources and of the targets."""
    if isinstance(degree, Tensor) != isinstance(num_nodes, int):
        raise ValueError("degree must be a pair of tensors exactly when num_nodes is a pair.")
    pair = (degree, degree) if isinstance(degree, Tensor) else degree
    source, target = (
        edge_vector(side, count, device, "degree").detach()
        for side, count in zip(pair, sides(num_nodes), strict=True)
    )
    return source, target


def per_edge(values: OptTensor, index: Tensor, name: str) -> OptTensor:
    """``values``, once they are known to have a row for each edge."""
    if values is not None:
        check_tensor(values, name)
        if values.shape[:1] != index.shape[1:]:
            raise ValueError(
                f"{name} needs a row for each of {index.size(1)} edges, not {list(values.shape)}."
            )
    return values
