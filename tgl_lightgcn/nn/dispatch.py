"""How a call of ``LGConv`` is run: by a kernel, by a torch operator, or by message passing.

TorchScript compiles the methods that it can reach, so those keep to its subset of Python.
"""

from typing import Any, Union

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor, SparseTensor
from torch_geometric.utils import is_sparse

from ..graph.autograd import propagate
from ..graph.cache import prepare
from ..graph.checks import checked_index, checked_weight, is_eager, is_recording
from ..graph.graph import Adjacency, Graph, stated_nodes, to_edges
from ..graph.matrix import Matrix, degree, normalized_weights
from ..graph.prepared import Prepared
from . import fast_path


class Dispatcher(MessagePassing):
    """The base class of :class:`LGConv`, which checks a call and chooses the path for it."""

    owner_sides = (0, 0)  # the users and items of the model in the pair form that owns this layer

    def __prepare_scriptable__(self) -> "Dispatcher":
        self._scripted_as_product = fast_path.reduction(self) == "sum"
        return self

    def _dispatch(
        self,
        x: Union[Tensor, OptPairTensor],  # noqa: UP007  (as TorchScript reads it)
        edge_index: Adjacency,
        edge_weight: OptTensor,
    ) -> Tensor:
        flip = self.flow == "target_to_source"
        if flip and is_sparse(edge_index):
            raise ValueError("flow='target_to_source' cannot apply to a sparse matrix. Use .t().")
        if isinstance(x, Tensor):
            features, counts = x, [self._count(x)]
        else:
            if not torch.jit.is_scripting():
                _check_pair(x)
            first, second = x
            if second is not None:
                other = self._count(second)
            elif torch.jit.is_scripting() or flip:
                raise ValueError("x needs the features of both sides here.")
            else:
                other = stated_nodes(edge_index)
            features = second if flip and second is not None else first
            counts = [self._count(first), other]
        if not torch.jit.is_scripting():
            return self._run(x, features, edge_index, edge_weight, counts)
        index, weight = to_edges(edge_index, edge_weight)
        if self._scripted_as_product:
            return self._by_operator(features, index, weight, counts, None)
        weight = self._message_weights(features, index, weight, counts, None)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return self.propagate(index, x=features, edge_weight=weight, size=(counts[0], counts[-1]))

    def _run(self, x: Any, features: Tensor, adjacency: Any, weight: Any, counts: Any) -> Tensor:
        """Choose between the kernel, the same as an operator, and message passing."""
        num_nodes = counts[0] if len(counts) == 1 else tuple(counts)
        graph = prepare(adjacency, weight, num_nodes, features.device)
        index, weight = graph.index, graph.weight
        if num_nodes == sum(self.owner_sides) and is_eager():
            _refuse_unmirrored(graph, *self.owner_sides)
        if weight is not None:
            features = features.to(torch.promote_types(features.dtype, weight.dtype))
        if self.normalize and not (features.is_floating_point() or features.is_complex()):
            raise ValueError(f"x must have a floating dtype, not {features.dtype}. Use .float().")
        reduction = fast_path.reduction(self)
        if reduction and fast_path.fits_kernels(features, weight):
            if is_eager():
                matrix = self._matrix(graph, _compute_dtype(features))
                if reduction == "sum":
                    return self.message_and_aggregate(matrix, features)
                # A sum in half precision could overflow before it is divided.
                table = self._to_table(features).to(_compute_dtype(features))
                count = degree(matrix.row, None, matrix.left.numel()).clamp_(min=1)
                return self._from_table(propagate(matrix, table) / count[:, None], features)
            if is_recording() and reduction == "sum":
                # A trace holds sizes as tensors, which an operator's list of integers refuses.
                counts = [int(count) for count in counts] if torch.jit.is_tracing() else counts
                return self._by_operator(features, index, weight, counts, graph.given_degrees)
        if is_eager():
            self._matrix(graph, torch.float32)  # for its checks and warning
        index = index.long()
        weight = self._message_weights(features, index, weight, counts, graph.given_degrees)
        changed = fast_path.changed_stages(self)
        is_prepared = isinstance(adjacency, (Graph, Prepared))
        as_matrix = is_sparse(adjacency) or (is_prepared and "message_and_aggregate" in changed)
        per_edge = "message" in changed or "aggregate" in changed
        fuses = self.fuse and features.device.type in fast_path.SPARSE_PRODUCT_DEVICES
        fuses = fuses and (features.is_cpu or self.aggr not in ("min", "max"))  # as PyG's spmm
        if as_matrix and fuses and self.flow == "source_to_target" and not per_edge:
            adj_t = _sparse_matrix(adjacency, index, weight, counts, features.dtype)
            return self.propagate(adj_t, x=features, edge_weight=None)
        size = None if len(counts) == 1 else (counts[0], counts[1])
        if size and self.flow == "target_to_source" and not fast_path.own_propagate(self):
            # PyG's generated propagate reads x_j from the first of a pair, whatever the flow.
            return MessagePassing.propagate(self, index, size, x=x, edge_weight=weight)
        return self.propagate(index, x=x, edge_weight=weight, size=size)

    def _matrix(self, graph: Prepared, dtype: torch.dtype) -> Matrix:
        powers = self.powers if self.normalize else None
        return graph.matrix(powers, self.flow == "target_to_source", dtype)

    def _by_operator(
        self,
        x: Tensor,
        index: Tensor,
        weight: OptTensor,
        counts: list[int],
        given: Union[tuple[Tensor, Tensor], None],  # noqa: UP007
    ) -> Tensor:
        if weight is not None:
            x = x.to(torch.promote_types(x.dtype, weight.dtype))
        table = self._to_table(x).to(_compute_dtype(x))
        left, right = 0.0, 0.0
        if weight is not None or given is not None:
            weight = self._message_weights(table, index, weight, counts, given)
        elif self.normalize:
            left, right = self.powers
        flip = self.flow == "target_to_source"
        out = torch.ops.tgl_lightgcn.convolve(
            table, index, weight, counts, left, right, flip, False
        )
        return self._from_table(out, x)

    def _message_weights(
        self,
        x: Tensor,
        index: Tensor,
        weight: OptTensor,
        counts: list[int],
        given: Union[tuple[Tensor, Tensor], None],  # noqa: UP007
    ) -> OptTensor:
        """The normalised weights, in torch operations that every transform can follow."""
        dtype = _compute_dtype(x)
        if weight is not None:
            weight = checked_weight(weight.to(dtype).reshape(-1), False)
        if self.normalize:
            source = checked_index(index[0], counts[0], "edge_index[0]")
            target = checked_index(index[1], counts[-1], "edge_index[1]")
            if given is None:
                given = degree(source, weight, counts[0]), degree(target, weight, counts[-1])
            if self.flow == "target_to_source":
                source, target, given = target, source, (given[1], given[0])
            if len(counts) == 1:
                given = given[1], given[1]
            if weight is not None:
                given = checked_weight(given[0], True), checked_weight(given[1], True)
            weight = normalized_weights(source, target, weight, given, self.powers, dtype)
        return None if weight is None else weight.to(x.dtype)

    def _count(self, x: Tensor) -> int:
        if not -x.dim() <= self.node_dim < x.dim():
            raise ValueError(f"x must have shape [..., nodes, F], not {list(x.shape)}.")
        return x.shape[self.node_dim]

    def _to_table(self, x: Tensor) -> Tensor:
        """``x`` as ``[nodes, everything else]``."""
        if x.dim() != 2 or self.node_dim % 2 != 0:
            x = x.movedim(self.node_dim, 0).unsqueeze(-1).flatten(1)
        return x

    def _from_table(self, table: Tensor, like: Tensor) -> Tensor:
        if like.dim() != 2 or self.node_dim % 2 != 0:
            shape = list(like.movedim(self.node_dim, 0).shape)
            shape[0] = table.size(0)
            table = table.view(shape).movedim(0, self.node_dim).contiguous()
        return table.to(like.dtype)


def _compute_dtype(x: Tensor) -> torch.dtype:
    """Half precision is summed in float32."""
    double = x.dtype == torch.float64 or x.dtype == torch.complex128
    return torch.float64 if double else torch.float32


def _check_pair(x: Any) -> None:
    is_pair = isinstance(x, (tuple, list)) and len(x) == 2
    if not (is_pair and isinstance(x[0], Tensor) and (x[1] is None or isinstance(x[1], Tensor))):
        raise TypeError(f"x must be a tensor or a pair of tensors, not a {type(x).__name__}.")


def _refuse_unmirrored(graph: Prepared, users: int, items: int) -> None:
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
    adjacency: Any, index: Tensor, weight: OptTensor, counts: list[int], dtype: torch.dtype
) -> Any:
    """The normalised edges as PyG's ``spmm`` takes them: a ``SparseTensor`` if one was given."""
    if isinstance(adjacency, SparseTensor):
        return adjacency.set_value(weight, layout="coo")
    values = index.new_ones(index.size(1), dtype=dtype) if weight is None else weight
    size = counts[-1], counts[0]
    matrix = torch.sparse_coo_tensor(index.flip(0), values, size, check_invariants=False)
    return matrix.to_sparse_csr()
