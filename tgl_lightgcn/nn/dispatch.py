"""How a call of ``LGConv`` is checked, and run: as one sparse product, or by message passing."""

from typing import TYPE_CHECKING, Any, Union

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse

from ..graph.adjacency import stated_size
from ..graph.autograd import propagate
from ..graph.cache import prepare
from ..graph.checks import checked_index, is_compiling, is_eager, sides
from ..graph.graph import Adjacency, Graph
from ..graph.matrix import degree
from ..graph.operators import matrix_of
from . import fast_path

if TYPE_CHECKING:
    from .conv import LGConv

Features = Union[Tensor, OptPairTensor]  # noqa: UP007  (as TorchScript reads it)


def dispatch(conv: "LGConv", x: Features, adjacency: Adjacency, weight: OptTensor) -> Tensor:
    """The result of ``conv(x, adjacency, weight)``, by the fastest path that skips nothing."""
    powers, flip = fast_path.form_of(conv)
    sources, counts = sources_and_counts(x, adjacency, conv.node_dim, flip)
    num_nodes = counts[0] if len(counts) == 1 else (counts[0], counts[1])
    graph = prepare(adjacency, weight, num_nodes, sources.device)
    if is_eager() and graph.num_nodes == sum(conv.owner_sides):
        _refuse_unmirrored(graph, *conv.owner_sides)
    if (weight := graph.weight) is not None:
        sources = sources.to(torch.promote_types(sources.dtype, weight.dtype))
    if powers and not (sources.is_floating_point() or sources.is_complex()):
        raise ValueError(f"x must have a floating dtype, not {sources.dtype}. Use .float().")
    is_double = sources.dtype in (torch.float64, torch.complex128)
    dtype = torch.float64 if is_double else torch.float32  # half precision is summed in float32
    reduction = fast_path.reduction(conv)
    if not (reduction and fast_path.fits_kernels(sources, weight)):
        if is_eager():
            graph.frozen().matrix(powers, flip, dtype)  # for its checks and warning
        values = graph.normalized_weights(powers, flip, dtype)
        values = None if values is None else values.to(sources.dtype)
        return _pass_messages(conv, x, sources, adjacency, graph, values)
    matrix = matrix_of(graph, powers, flip, dtype)
    is_table = sources.dim() == 2 and conv.node_dim % 2 == 0
    if is_table and reduction == "sum":
        return propagate(matrix, sources)
    by_node = sources.movedim(conv.node_dim, 0)
    # A sum in half precision could overflow before it is divided.
    out = propagate(matrix, by_node.unsqueeze(-1).flatten(1).to(dtype))
    if reduction == "mean":
        out = out / degree(graph.index[int(not flip)], None, len(out)).clamp(min=1)[:, None]
    out = out.view(len(out), *by_node.shape[1:]).movedim(0, conv.node_dim)
    return out.to(sources.dtype).contiguous()


def sources_and_counts(
    x: Features, adjacency: Adjacency, node_dim: int, flip: bool
) -> tuple[Tensor, list[int]]:
    """The features that are sent, and the number of nodes or, for a pair, of each side's.

    TorchScript compiles this, so it keeps to that subset of Python.
    """
    if flip and is_sparse(adjacency):
        raise ValueError("flow='target_to_source' cannot apply to a sparse matrix. Use .t().")
    if isinstance(x, Tensor):
        return x, [_count(x, node_dim)]
    if not torch.jit.is_scripting():
        _check_pair(x)
        if x[1] is None and not flip:
            return x[0], [_count(x[0], node_dim), _stated_targets(adjacency)]
    first, second = x
    if second is None:
        raise ValueError("x needs the features of both sides here.")
    return second if flip else first, [_count(first, node_dim), _count(second, node_dim)]


def _pass_messages(
    conv: "LGConv", x: Features, sources: Tensor, adjacency: Any, graph: Graph, weight: OptTensor
) -> Tensor:
    """Make the call of ``propagate`` that PyG's layer would."""
    index = graph.index.long()
    counts = sides(graph.num_nodes)
    if is_compiling():  # compiled code would let a negative index wrap round
        index = torch.stack(
            [checked_index(index[n], counts[n], f"edge_index[{n}]") for n in (0, 1)]
        )
    changed = fast_path.changed_stages(conv)
    flip = conv.flow == "target_to_source"
    is_prepared = isinstance(adjacency, Graph)
    as_matrix = is_sparse(adjacency) or (is_prepared and "message_and_aggregate" in changed)
    per_edge = "message" in changed or "aggregate" in changed
    fuses = conv.fuse and sources.device.type in fast_path.SPARSE_PRODUCT_DEVICES
    fuses = fuses and (sources.is_cpu or conv.aggr not in ("min", "max"))  # as PyG's spmm
    if as_matrix and fuses and not (flip or per_edge):
        adj_t = _sparse_matrix(adjacency, index, weight, counts, sources.dtype)
        return conv.propagate(adj_t, x=sources, edge_weight=None)
    size = counts if isinstance(graph.num_nodes, tuple) else None
    if size and flip and not fast_path.own_propagate(conv):
        # PyG's generated propagate reads x_j from the first of a pair, whatever the flow.
        return MessagePassing.propagate(conv, index, size, x=x, edge_weight=weight)
    return conv.propagate(index, x=x, edge_weight=weight, size=size)


def _count(x: Tensor, node_dim: int) -> int:
    if not -x.dim() <= node_dim < x.dim():
        raise ValueError(f"x must have shape [..., nodes, F], not {list(x.shape)}.")
    return x.shape[node_dim]


def _stated_targets(adjacency: Adjacency) -> int:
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


def _check_pair(x: Any) -> None:
    is_pair = isinstance(x, (tuple, list)) and len(x) == 2
    if not (is_pair and isinstance(x[0], Tensor) and (x[1] is None or isinstance(x[1], Tensor))):
        raise TypeError(f"x must be a tensor or a pair of tensors, not a {type(x).__name__}.")


def _refuse_unmirrored(graph: Graph, users: int, items: int) -> None:
    """Catch a subclass of the pair form that hands its layers the edges that it was given."""
    source, target = graph.index
    if not graph.is_symmetric() and source.max() < users and target.max() < items:
        raise ValueError(
            "This layer belongs to LightGCN((users, items)), and was given the whole table with "
            "user -> item edges, which only the model mirrors. In place of a loop over self.convs, "
            "call self.get_layers(edge_index) or self.combine(x, edge_index), or build the model "
            "with one node count, as in PyG."
        )


def _sparse_matrix(
    adjacency: Any, index: Tensor, weight: OptTensor, counts: tuple[int, int], dtype: torch.dtype
) -> Any:
    """The normalised edges as PyG's ``spmm`` takes them: a ``SparseTensor`` if one was given."""
    if isinstance(adjacency, SparseTensor):
        return adjacency.set_value(weight, layout="coo")
    values = index.new_ones(index.size(1), dtype=dtype) if weight is None else weight
    matrix = torch.sparse_coo_tensor(index.flip(0), values, counts[::-1], check_invariants=False)
    return matrix.to_sparse_csr()
