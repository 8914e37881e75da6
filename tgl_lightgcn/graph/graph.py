"""A graph's checked edges, and what is computed from them once."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import Adj, EdgeType, OptTensor

from .._checks import check_count
from ..kernels import Csr, backend, to_torch
from .adjacency import both_degrees, edge_vector, inferred_nodes, per_edge, stated_size, to_edges
from .checks import (
    NumNodes,
    check_finite,
    check_index,
    check_nodes,
    check_pairs,
    first_target,
    has_tangent,
    is_eager,
    sides,
)
from .derived import mirrored
from .matrix import Matrix, Norm, Pattern, Powers, edge_degrees, exponents, normalized_weights
from .memo import kept_in
from .normalization import Degrees, Normalization

# What a graph holds besides its side data. torch 2.9 cannot compile a loop over vars().
_FIELDS = (
    "index",
    "_num_nodes",
    "_weight",
    "_follows_weight",
    "weight_rows",
    "given_degrees",
    "is_checked",
    "e_id",
    "edge_attr",
    "time",
    "of_edges",
    "_of_weights",
    "_latest",
)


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

    e_id: OptTensor = None
    edge_attr: OptTensor = None
    time: OptTensor = None
    # These, and all that follows __getstate__, are for the library's use. Side data is the graph of
    # each edge type that the model reads, this one's first, and the nodes' features.
    blocks: Mapping[EdgeType, "Graph"] = {}
    x_dict: Mapping[str, Tensor] = {}
    weight_rows: OptTensor = None  # set by follow()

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
            num_nodes = inferred_nodes(edge_index, index)
        num_nodes = check_nodes(num_nodes) if is_eager() else num_nodes
        if size is not None and size != sides(num_nodes):
            raise ValueError(
                f"The sparse adjacency has shape {list(size[::-1])}, and must be [targets, sources]"
                f" = {list(sides(num_nodes)[::-1])}."
            )
        if weight is not None:
            weight = edge_vector(weight, index.size(1), index.device, "edge_weight")
        degrees = None if degree is None else both_degrees(degree, num_nodes, index.device)
        self.e_id = per_edge(e_id, index, "e_id")
        self.edge_attr = per_edge(edge_attr, index, "edge_attr")
        self.time = per_edge(time, index, "time")
        self._hold(index, weight, num_nodes, degrees)
        self._follows_weight = weight is not None and (
            weight.requires_grad or isinstance(weight, Parameter)
        )
        if is_eager():  # while a compiler records, the recorded operators check the values
            self.check_and_copy(_owns_index)

    @property
    def num_nodes(self) -> NumNodes:
        """The node count, or ``(sources, targets)``."""
        return self._num_nodes

    @property
    def num_edges(self) -> int:
        """The number of edges, repeats included."""
        return self.index.size(1)

    @property
    def first_item(self) -> int:
        """The first target's row in a model's table: after any users, and 0 in one set of nodes."""
        return first_target(self.num_nodes)

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, ``[2, edges]``."""
        return self.index.to(torch.long, copy=True)

    @property
    def edge_weight(self) -> OptTensor:
        """A copy of the weights, ``[edges]``, if there are any."""
        return None if self.weight is None else self.weight.clone()

    def to(self, device: torch.device | str | int) -> "Graph":
        """The same graph on ``device``. Learned weights stay the user's, and move at each use."""
        if (index := self.index.to(device)) is self.index:
            return self

        moved = copy.copy(self)  # with nothing that was computed
        moved.index = index
        for name in ("e_id", "edge_attr", "time", "weight_rows"):
            if (values := getattr(self, name)) is not None:
                setattr(moved, name, values.to(device))
        if self._weight is not None and not self._follows_weight:
            moved._weight = self._weight.to(device)
        if degrees := self.given_degrees:
            moved.given_degrees = degrees[0].to(device), degrees[1].to(device)
        moved.blocks = {kind: block.to(device) for kind, block in self.blocks.items()}
        moved.x_dict = {kind: x.to(device) for kind, x in self.x_dict.items()}
        return moved

    def normalized_matrix(self, norm: Norm = "sym") -> Tensor:
        """The matrix that a layer multiplies by, as a sparse CSR tensor ``[nodes, nodes]``.

        A bipartite graph is mirrored, sources first. The result is a copy, with no gradient.
        """
        weight = self._weight
        dtype = torch.promote_types(torch.float32, torch.half if weight is None else weight.dtype)
        return to_torch(self.frozen().square_matrix(exponents(norm), False, dtype).csr)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "of_edges": {}, "_of_weights": {}, "_latest": []}

    @staticmethod
    def trusted(
        index: Tensor, weight: OptTensor, num_nodes: NumNodes, degrees: Degrees | None = None
    ) -> "Graph":
        """A graph of checked int32 edges, with no copies. It reads its weights at every call."""
        graph = Graph.__new__(Graph)
        graph._hold(index, weight, num_nodes, degrees)
        return graph

    def _hold(
        self, index: Tensor, weight: OptTensor, num_nodes: NumNodes, degrees: Degrees | None
    ) -> None:
        self.index = index  # no caller may change it
        self._num_nodes = num_nodes
        self.given_degrees = degrees
        self.is_checked = is_eager()
        self.of_edges: dict[Any, Any] = {}  # results that hold for any weights
        self._weight = weight
        self._follows_weight = weight is not None
        self._of_weights: dict[Any, Any] = {}
        self._latest: list[Graph] = []  # the last result of frozen()

    def check_and_copy(self, owns_index: bool = False) -> None:
        """Check the tensors, and replace them with copies that the user cannot change."""
        if isinstance(self.num_nodes, int):
            check_index(self.index, self.num_nodes, "edge_index")
        else:
            for side, count in enumerate(self.num_nodes):
                check_index(self.index[side], count, f"edge_index[{side}]")
        self.index = self.index.to(torch.int32, copy=not owns_index).contiguous()
        if self.given_degrees is not None:
            self.given_degrees = self.given_degrees[0].clone(), self.given_degrees[1].clone()
            check_finite(torch.cat(self.given_degrees), "degree", non_negative=True)
        if self._weight is not None:
            self._weight = self._weight if self._follows_weight else self._weight.clone()
            check_finite(self._weight, "edge_weight")
        self.is_checked = True

    @property
    def weight(self) -> OptTensor:
        weight = None if self._weight is None else self._weight.to(self.index.device)
        return weight if weight is None or self.weight_rows is None else weight[self.weight_rows]

    def weight_as(self, dtype: torch.dtype) -> OptTensor:
        """Any weights, converted."""
        return None if (weight := self.weight) is None else weight.to(dtype)

    @property
    def is_learned(self) -> bool:
        return self._weight is not None and self._weight.requires_grad and torch.is_grad_enabled()

    def follow(self, parameter: Tensor, rows: Tensor) -> None:
        """Read the weights at every call from these checked ``rows`` of a longer vector."""
        self._weight = parameter
        self.weight_rows = rows
        self._follows_weight = True

    def reweighted(self, weight: OptTensor, degrees: Degrees | None = None) -> "Graph":
        """The same edges, which are not sorted again, with other weights and given degrees."""
        if weight is self._weight and degrees is self.given_degrees:
            return self
        graph = Graph.trusted(self.index, weight, self.num_nodes, degrees)
        graph.of_edges = self.of_edges
        graph._latest = self._latest
        return graph

    def with_side_data(
        self, blocks: Mapping[EdgeType, "Graph"], x_dict: Mapping[str, Tensor]
    ) -> "Graph":
        """The same graph, as a part of a larger one."""
        graph = Graph.__new__(Graph)
        for name in _FIELDS:
            setattr(graph, name, getattr(self, name))
        graph.blocks = blocks
        graph.x_dict = x_dict
        return graph

    def frozen(self) -> "Graph":
        """A snapshot of the weights as they are now: the same one for as long as they are."""
        if not self._follows_weight or (weight := self.weight) is None:
            return self
        for latest in self._latest:
            has_degrees = self.given_degrees or latest.given_degrees
            if not has_degrees and _same_values(weight, latest.weight):
                return latest
        given = self.given_degrees
        degrees = given and (given[0].detach(), given[1].detach())
        latest = Graph.trusted(self.index, weight.detach().clone(), self.num_nodes, degrees)
        latest.of_edges = self.of_edges
        latest._follows_weight = False
        self._latest[:] = [latest]
        return latest

    def matrix(self, powers: Powers, flip: bool, dtype: torch.dtype) -> Matrix:
        """The normalised ``[targets, sources]`` matrix. ``flip`` reverses the edges."""
        form = self.frozen().normalization(powers, flip, dtype, False)
        return form.learned_matrix(self) if self.is_learned else form.matrix

    def square_matrix(self, powers: Powers, flip: bool, dtype: torch.dtype) -> Matrix:
        """The matrix of :func:`mirrored`, made with no list of the mirrored edges if possible."""
        if isinstance(self.num_nodes, int) or self.is_learned:
            return mirrored(self).matrix(powers, flip, dtype)
        return self.frozen().normalization(powers, False, dtype, True).matrix

    @kept_in("_of_weights")
    def normalization(
        self, powers: Powers, flip: bool, dtype: torch.dtype, mirror: bool
    ) -> Normalization:
        """That of a :meth:`frozen` graph."""
        pattern = self._pattern(mirror)
        return Normalization(self, pattern.t() if flip else pattern, powers, flip, dtype)

    def degrees(self, flip: bool, dtype: torch.dtype) -> Degrees:
        """The given degrees, or else :func:`edge_degrees`, with any gradient."""
        if self.given_degrees is not None:
            return self.given_degrees
        if is_eager() and not (self.is_learned or has_tangent(self._weight)):
            return self.frozen()._fixed_degrees(flip, dtype)
        weight = self.weight_as(dtype)
        counts = list(self.num_nodes) if isinstance(self.num_nodes, tuple) else [self.num_nodes]
        return edge_degrees(self.index, weight, counts, flip)

    def normalized_weights(self, powers: Powers, flip: bool, dtype: torch.dtype) -> OptTensor:
        """The matrix's value for each edge, by torch's own operators. None stands for ones."""
        weight = self.weight_as(dtype)
        if powers is None:
            return weight
        degrees = self.degrees(flip, dtype)
        return normalized_weights(self.index.long(), weight, degrees, powers, flip, dtype)

    @kept_in("of_edges")
    def lent_index(self) -> Tensor:
        """A copy of the edges for a user's layer: the same tensor each time, to prepare once."""
        return self.edge_index

    @kept_in("of_edges")
    def is_symmetric(self) -> bool:
        """Whether each edge has its reverse, by a checksum, which costs far less than sorting.

        An edge's term and its reverse's cancel exactly, even on overflow, so False is never wrong.
        """
        source, target = self.index
        terms = (source * target).add_(0x3C6EF35F).mul_(source - target)
        return not terms.sum(dtype=terms.dtype)

    def by_source(self) -> Csr:
        """Each source's targets and weights: in a bipartite graph, what each user has seen."""
        return self.reweighted(self.weight).frozen().matrix(None, True, torch.float32).csr

    @kept_in("of_edges")
    def distinct_targets(self) -> Csr:
        """Each source's targets, sorted and free of repeats, with no values."""
        kernels = backend(self.index, torch.float32)
        return kernels.distinct_entries(self.index[0], self.index[1], sides(self.num_nodes))

    @kept_in("of_edges")
    def _pattern(self, mirror: bool) -> Pattern:
        source, target = self.index.unbind()
        counts = sides(self.num_nodes)
        if not mirror:
            return Pattern(target, source, counts[::-1])
        total = check_count(sum(counts), "The number of users and items")
        return Pattern(source, target, (total, total), counts[0])

    @kept_in("_of_weights")
    def _fixed_degrees(self, flip: bool, dtype: torch.dtype) -> Degrees:
        weight = self.weight_as(dtype)
        sums = backend(self.index, dtype).sums
        if isinstance(self.num_nodes, int):
            of_targets = sums(self.index[0 if flip else 1], weight, self.num_nodes, dtype)
            return of_targets, of_targets
        of_sources = sums(self.index[0], weight, self.num_nodes[0], dtype)
        return of_sources, sums(self.index[1], weight, self.num_nodes[1], dtype)


if TYPE_CHECKING:
    Adjacency: TypeAlias = Adj | Graph
else:
    Adjacency = Adj  # TorchScript reads annotations, and cannot compile Graph


def edge_list(adjacency: Adjacency) -> Tensor:
    """The ``[2, edges]`` index of any adjacency, which must not be changed."""
    if isinstance(adjacency, Graph):
        return adjacency.index
    stated_size(adjacency)  # raises for other types
    return to_edges(adjacency, None)[0]


def _same_values(one: Tensor, other: Any) -> bool:
    alike = (one.dtype, one.device, one.shape) == (other.dtype, other.device, other.shape)
    return alike and backend(one).same(one, other)
