"""A checked, private copy of a graph, which remembers the matrices made from it."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor

from .adjacency import stated_size, to_edges
from .checks import (
    check_count,
    check_device,
    check_finite,
    check_index,
    check_pairs,
    check_tensor,
    is_eager,
)

NumNodes = int | tuple[int, int]


class Graph:
    """A graph prepared once, to pass wherever an ``edge_index`` goes.

    Layers prepare and remember a plain ``edge_index`` by themselves, and compare it with their copy
    at every call. A ``Graph`` spares that comparison: it is a snapshot, which later changes to its
    arguments do not reach. Only an ``edge_weight`` that requires a gradient is read at every call.

    Each normalised CSR matrix and its transpose are built on first use, in O(edges) time.

    Args:
        edge_index: ``[2, edges]`` integers, an ``EdgeIndex``, or the transposed adjacency as a
            torch COO, CSR or CSC matrix or a ``SparseTensor``.
        edge_weight: ``[edges]`` weights.
        num_nodes: The node count, or ``(sources, targets)`` for a bipartite graph. By default,
            the size of a sparse matrix, or one more than the largest index.
        degree: ``[nodes]`` degrees to normalise by in place of the graph's own, or one tensor for
            each side. Give a sampled subgraph the whole graph's ``degree[n_id]``.

    Example:
        >>> Graph(torch.tensor([[0, 0, 1], [0, 2, 2]]), num_nodes=(2, 3))
        Graph(num_nodes=(2, 3), num_edges=3)
    """

    def __init__(
        self,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        num_nodes: NumNodes | None = None,
        *,
        degree: Tensor | tuple[Tensor, Tensor] | None = None,
    ) -> None:
        size = stated_size(edge_index)
        index, weight = to_edges(edge_index, edge_weight)
        check_pairs(index, "edge_index")
        if num_nodes is None:
            num_nodes = _infer_nodes(edge_index, index, size)
        self.num_nodes: NumNodes = check_nodes(num_nodes) if is_eager() else num_nodes
        if size is not None and size != sides(self.num_nodes):
            raise ValueError(
                f"The sparse adjacency has shape {list(size[::-1])}, and must be [targets, sources]"
                f" = {list(sides(self.num_nodes)[::-1])}."
            )
        if weight is not None:
            weight = _vector(weight, index.size(1), index.device, "edge_weight")
        self._index, self._weight = index, weight
        self._degree = None if degree is None else self._both_degrees(degree)
        self._memo: dict[Any, Any] = {}
        # While a compiler records, tensors have no values: the recorded operators check them.
        self._checked = is_eager()
        if self._checked:
            self._snapshot()

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, ``[2, edges]``."""
        return self._index.to(torch.long, copy=True)

    @property
    def edge_weight(self) -> OptTensor:
        """A copy of the weights, ``[edges]``, if there are any."""
        return None if self._weight is None else self._weight.clone()

    @property
    def num_edges(self) -> int:
        """The number of edges, repeats included."""
        return self._index.size(1)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_memo": {}}

    def _both_degrees(self, degree: Tensor | tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        if isinstance(degree, Tensor) != isinstance(self.num_nodes, int):
            raise ValueError("degree must be a pair of tensors exactly when num_nodes is a pair.")
        pair = (degree, degree) if isinstance(degree, Tensor) else degree
        source, target = (
            _vector(side, count, self._index.device, "degree").detach()
            for side, count in zip(pair, sides(self.num_nodes), strict=True)
        )
        return source, target

    def _snapshot(self) -> None:
        if isinstance(self.num_nodes, int):
            check_index(self._index, self.num_nodes, "edge_index")
        else:
            for side, count in enumerate(self.num_nodes):
                check_index(self._index[side], count, f"edge_index[{side}]")
        self._index = self._index.to(torch.int32, copy=True, memory_format=torch.contiguous_format)
        if self._weight is not None and not self._weight.requires_grad:
            self._weight = self._weight.clone()
        if self._degree is not None:
            self._degree = self._degree[0].clone(), self._degree[1].clone()
            for side_degree in self._degree:
                check_finite(side_degree, "degree", non_negative=True)
        if self._weight is not None:
            check_finite(self._weight, "edge_weight")


if TYPE_CHECKING:
    Adjacency = Adj | Graph
else:
    Adjacency = Adj  # TorchScript reads annotations, and cannot compile Graph


def check_nodes(num_nodes: Any) -> NumNodes:
    """``num_nodes`` as an int or a pair of ints."""
    if not isinstance(num_nodes, (tuple, list)):
        return check_count(num_nodes, "num_nodes")
    if len(num_nodes) != 2:
        raise ValueError(f"num_nodes must be a count or a pair of counts, not {num_nodes!r}.")
    return check_count(num_nodes[0], "num_nodes[0]"), check_count(num_nodes[1], "num_nodes[1]")


def check_sides(num_nodes: Any) -> tuple[int, int]:
    """``num_nodes`` as a pair of ints."""
    if not isinstance(counts := check_nodes(num_nodes), tuple):
        raise ValueError(f"num_nodes must be (users, items), not {num_nodes!r}.")
    return counts


def sides(num_nodes: NumNodes) -> tuple[int, int]:
    """The numbers of sources and of targets."""
    return num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)


def device_of(adjacency: Any) -> torch.device:
    """Where any adjacency lies."""
    if isinstance(adjacency, Graph):
        return adjacency._index.device
    stated_size(adjacency)  # refuses what is no adjacency
    return adjacency.device if isinstance(adjacency, Tensor) else adjacency.device()


def stated_nodes(adjacency: Any) -> int:
    """The number of targets, for an adjacency that knows it."""
    if isinstance(adjacency, Graph):
        return sides(adjacency.num_nodes)[1]
    if isinstance(adjacency, EdgeIndex) and adjacency.num_cols is not None:
        return adjacency.num_cols
    if size := stated_size(adjacency):
        return size[1]
    raise ValueError(
        "x = (x_src, None) does not say how many targets there are. Pass their features, "
        "or Graph(edge_index, num_nodes=(sources, targets))."
    )


def _infer_nodes(adjacency: Adj, index: Tensor, size: tuple[int, int] | None) -> NumNodes:
    if isinstance(adjacency, EdgeIndex) and None not in adjacency.sparse_size():
        size = adjacency.get_num_rows(), adjacency.get_num_cols()
    if size is None:
        return max(0, int(index.max()) + 1) if index.numel() else 0
    return size[0] if size[0] == size[1] else size


def _vector(values: Any, count: int, device: torch.device, name: str) -> Tensor:
    check_tensor(values, name)
    if values.is_complex():
        raise ValueError(f"{name} must have a real dtype, not {values.dtype}.")
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], not {list(values.shape)}.")
    check_device(values, device, name)
    vector = values if values.dim() == 1 else values.squeeze(1)
    return vector if vector.is_floating_point() else vector.float()
