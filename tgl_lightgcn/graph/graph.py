"""The graph that users prepare once, and pass in place of any of PyG's adjacency formats."""

import copy
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse, to_edge_index

from ..kernels import to_torch
from .checks import NumNodes, check_device, check_nodes, check_pairs, check_tensor, is_eager, sides
from .matrix import Norm, exponents
from .prepared import Prepared


class Graph:
    """A graph prepared once, to pass wherever an ``edge_index`` goes.

    Layers prepare and remember a plain ``edge_index`` by themselves, and compare it with their copy
    at every call. A ``Graph`` spares that comparison: it is a snapshot, which later changes to its
    arguments do not reach. Only an ``edge_weight`` that is a ``Parameter`` or requires a gradient
    is read at every call.

    Each normalised CSR matrix and its transpose are built on first use, in O(edges) time.

    Args:
        edge_index: ``[2, edges]`` integers, an ``EdgeIndex``, or the transposed adjacency as a
            torch COO, CSR or CSC matrix or a ``SparseTensor``.
        edge_weight: ``[edges]`` weights.
        num_nodes: The node count, or ``(sources, targets)`` for a bipartite graph. By default,
            the size of a sparse matrix, or one more than the largest index.
        degree: ``[nodes]`` degrees to normalise by in place of the graph's own, or one tensor for
            each side. Give a sampled subgraph the whole graph's ``degree[n_id]``.
        e_id: ``[edges]``, each edge's position in the data that the graph was taken from.
        edge_attr: ``[edges, ...]`` features.
        time: ``[edges]`` times. These three are kept, uncopied, as attributes for your own model.

    Example:
        >>> Graph(torch.tensor([[0, 0, 1], [0, 2, 2]]), num_nodes=(2, 3))
        Graph(num_nodes=(2, 3), num_edges=3)
    """

    context: Any = None  # for the library's use only: the HeteroGraph that these edges are part of

    def __init__(
        self,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        num_nodes: NumNodes | None = None,
        *,
        degree: Tensor | tuple[Tensor, Tensor] | None = None,
        e_id: OptTensor = None,
        edge_attr: OptTensor = None,
        time: OptTensor = None,
        _owns_index: bool = False,  # the library's own int32 edges need no copy
    ) -> None:
        size = stated_size(edge_index)
        index, weight = to_edges(edge_index, edge_weight)
        check_pairs(index, "edge_index")
        if num_nodes is None:
            num_nodes = _infer_nodes(edge_index, index, size)
        num_nodes = check_nodes(num_nodes) if is_eager() else num_nodes
        if size is not None and size != sides(num_nodes):
            raise ValueError(
                f"The sparse adjacency has shape {list(size[::-1])}, and must be [targets, sources]"
                f" = {list(sides(num_nodes)[::-1])}."
            )
        if weight is not None:
            weight = _vector(weight, index.size(1), index.device, "edge_weight")
        degrees = None if degree is None else _both_degrees(degree, num_nodes, index.device)
        self.e_id = _per_edge(e_id, index, "e_id")
        self.edge_attr = _per_edge(edge_attr, index, "edge_attr")
        self.time = _per_edge(time, index, "time")
        self.prepared = Prepared(index, weight, num_nodes, degrees)  # for the library's use only
        if is_eager():  # while a compiler records, the recorded operators check the values
            self.prepared.check_and_copy(_owns_index)

    @property
    def num_nodes(self) -> NumNodes:
        """The node count, or ``(sources, targets)``."""
        return self.prepared.num_nodes

    @property
    def num_edges(self) -> int:
        """The number of edges, repeats included."""
        return self.prepared.index.size(1)

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, ``[2, edges]``."""
        return self.prepared.index.to(torch.long, copy=True)

    @property
    def edge_weight(self) -> OptTensor:
        """A copy of the weights, ``[edges]``, if there are any."""
        weight = self.prepared.weight
        return None if weight is None else weight.clone()

    def to(self, device: torch.device | str | int) -> "Graph":
        """The same graph on ``device``."""
        moved = copy.copy(self)
        for name in ("prepared", "e_id", "edge_attr", "time", "context"):
            if (part := getattr(self, name)) is not None:
                setattr(moved, name, part.to(torch.device(device)))
        return self if moved.prepared is self.prepared else moved

    def normalized_matrix(self, norm: Norm = "sym") -> Tensor:
        """The matrix that a layer multiplies by, as a sparse CSR tensor ``[nodes, nodes]``.

        A bipartite graph is mirrored, sources first. The result is a copy, with no gradient.
        """
        weight = self.prepared.weight
        dtype = torch.promote_types(torch.float32, torch.half if weight is None else weight.dtype)
        return to_torch(self.prepared.square_matrix(exponents(norm), False, dtype).csr)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"


if TYPE_CHECKING:
    Adjacency = Adj | Graph | Prepared
else:
    Adjacency = Adj  # TorchScript reads annotations, and cannot compile Graph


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


def device_of(adjacency: Any) -> torch.device:
    """The device of any adjacency."""
    if isinstance(adjacency, SparseTensor):
        return adjacency.device()
    return (adjacency if isinstance(adjacency, Tensor) else edge_list(adjacency)).device


def edge_list(adjacency: Any) -> Tensor:
    """The ``[2, edges]`` index of any adjacency, which must not be changed."""
    if isinstance(adjacency, (Graph, Prepared)):
        return (adjacency.prepared if isinstance(adjacency, Graph) else adjacency).index
    stated_size(adjacency)  # raises for other types
    return to_edges(adjacency, None)[0]


def stated_nodes(adjacency: Any) -> int:
    """The number of targets, for an adjacency that knows it."""
    if isinstance(adjacency, (Graph, Prepared)):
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


def _both_degrees(degree: Any, num_nodes: NumNodes, device: torch.device) -> tuple[Tensor, Tensor]:
    if isinstance(degree, Tensor) != isinstance(num_nodes, int):
        raise ValueError("degree must be a pair of tensors exactly when num_nodes is a pair.")
    pair = (degree, degree) if isinstance(degree, Tensor) else degree
    source, target = (
        _vector(side, count, device, "degree").detach()
        for side, count in zip(pair, sides(num_nodes), strict=True)
    )
    return source, target


def _per_edge(values: OptTensor, index: Tensor, name: str) -> OptTensor:
    if values is not None:
        check_tensor(values, name)
        if values.shape[:1] != index.shape[1:]:
            raise ValueError(
                f"{name} needs a row for each of {index.size(1)} edges, not {list(values.shape)}."
            )
    return values
