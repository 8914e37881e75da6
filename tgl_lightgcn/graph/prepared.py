"""A graph's checked edges, and what is computed from them once: degrees and matrices."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.typing import OptTensor

from .._counts import check_count
from ..kernels import Csr, backend, dropout_factors
from .checks import (
    NumNodes,
    check_degrees,
    check_finite,
    check_index,
    checked_index,
    is_eager,
    sides,
)
from .matrix import Matrix, Powers, degree, inverse_power, normalized_weights

Degrees = tuple[Tensor, Tensor]  # of the sources, and of the targets
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _cached(method: _Method) -> _Method:
    """Keep a method's results for as long as the weights stay the same."""

    @wraps(method)
    def cached(self: "Prepared", *args: Any) -> Any:
        if not (is_eager() and self._can_cache()):
            return method(self, *args)
        # Autograd refuses tensors that were made in inference mode.
        key = (method, torch.is_inference_mode_enabled(), *args)
        if key not in self._cache:
            self._cache[key] = method(self, *args)
        return self._cache[key]

    return cast(_Method, cached)


class Prepared:
    """The private data of a :class:`Graph`. Callers must not change any of its tensors.

    ``given_degrees`` replace the graph's own in the normalisation. ``flip`` reverses the edges.
    """

    def __init__(
        self, index: Tensor, weight: OptTensor, num_nodes: NumNodes, given_degrees: Degrees | None
    ) -> None:
        self.index, self.num_nodes, self.given_degrees = index, num_nodes, given_degrees
        self.is_checked = is_eager()
        self.warned = False  # whether the user has been told that the edges run one way
        self.block_matrix: Any = None  # kept here by hetero.block_matrix
        self._weight = weight
        self._follows_weight = self.is_learned or isinstance(weight, Parameter)
        self._cache: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_cache": {}, "block_matrix": None}

    @property
    def weight(self) -> OptTensor:
        return None if self._weight is None else self._weight.to(self.index.device)

    @property
    def is_learned(self) -> bool:
        return self._weight is not None and self._weight.requires_grad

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

    def to(self, device: torch.device) -> "Prepared":
        """The graph on ``device``. Learned weights stay the user's, and move at each use."""
        index, weight, given = self.index.to(device), self._weight, self.given_degrees
        if index is self.index:
            return self
        if weight is not None and not self._follows_weight:
            weight = weight.to(device)
        given = None if given is None else (given[0].to(device), given[1].to(device))
        moved = Prepared(index, weight, self.num_nodes, given)
        moved.is_checked, moved._follows_weight = self.is_checked, self._follows_weight
        return moved

    @_cached
    def pyg_edges(self) -> tuple[Tensor, OptTensor]:
        """A copy of the edges and their weights, as any PyG layer takes them."""
        weight = self.weight
        return self.index.to(torch.long, copy=True), None if weight is None else weight.clone()

    @_cached
    def is_symmetric(self) -> bool:
        """Whether each edge has its reverse, by a checksum, which costs far less than sorting.

        An edge's term and its reverse's cancel exactly, even on overflow, so False is never wrong.
        """
        source, target = self.index
        terms = (source * target).add_(0x3C6EF35F).mul_(source - target)
        return not terms.sum(dtype=terms.dtype)

    @_cached
    def degrees(self, flip: bool, dtype: torch.dtype) -> Degrees:
        """The degrees to normalise by. As in PyG, one set of nodes uses in-degrees for both."""
        if self.given_degrees is not None:
            return self.given_degrees[::-1] if flip else self.given_degrees
        source, target, num_sources, num_targets = self._directed(flip)
        weight = None if self.weight is None else self.weight.to(dtype)
        of_targets = degree(target, weight, num_targets)
        if isinstance(self.num_nodes, tuple):
            return degree(source, weight, num_sources), of_targets
        return of_targets, of_targets

    @_cached
    def matrix(self, powers: Powers, flip: bool, dtype: torch.dtype) -> Matrix:
        """The normalised ``[targets, sources]`` matrix."""
        source, target, num_sources, num_targets = self._directed(flip)
        weight, both = self._checked_weights(powers, flip, dtype)
        if powers is not None and isinstance(self.num_nodes, int) and self.given_degrees is None:
            self._warn_if_one_way(source, both[1])
        if weight is None or not weight.requires_grad:
            return Matrix(target, source, weight, *_factors(both, powers, dtype))
        if powers is not None:
            weight = normalized_weights(source, target, weight, both, powers, dtype)
            check_finite(weight, "The normalised edge_weight")
        ones = weight.new_ones(max(num_sources, num_targets))
        return Matrix(target, source, weight, ones[:num_targets], ones[:num_sources])

    @_cached
    def square_matrix(self, powers: Powers, flip: bool, dtype: torch.dtype) -> Matrix:
        """The matrix of :meth:`mirrored`, made with no list of the mirrored edges if possible."""
        if isinstance(self.num_nodes, int) or self.is_learned:
            return self.mirrored().matrix(powers, flip, dtype)
        check_count(sum(self.num_nodes), "The number of users and items")
        weight, both = self._checked_weights(powers, False, dtype)
        left, right = _factors((torch.cat(both),) * 2, powers, dtype)
        matrix = Matrix(self.index[0], self.index[1], weight, left, right, self.num_nodes[0])
        if powers is None or powers[0] == powers[1]:
            matrix.mark_symmetric()
        return matrix

    @_cached
    def by_source(self) -> Csr:
        """Each source's targets and weights: in a bipartite graph, what each user has seen."""
        plain = Prepared(self.index, self.weight, self.num_nodes, None)
        return plain.matrix(None, True, torch.float32).csr

    @_cached
    def distinct_targets(self) -> Csr:
        """Each source's targets, sorted and free of repeats, with no values."""
        kernels = backend(torch.empty(0, dtype=torch.float32, device=self.index.device))
        return kernels.distinct_entries(self.index[0], self.index[1], sides(self.num_nodes))

    def mirrored(self) -> "Prepared":
        """One set of nodes: a bipartite graph has its sources first and each edge both ways."""
        return self._mirror() if isinstance(self.num_nodes, tuple) else self

    @_cached
    def reversed(self) -> "Prepared":
        """A bipartite graph with its sides swapped."""
        given = None if self.given_degrees is None else self.given_degrees[::-1]
        return Prepared(self.index.flip(0), self.weight, sides(self.num_nodes)[::-1], given)

    def undirected(self) -> "Prepared":
        """A graph of one set of nodes with each edge's reverse added, unless all have one."""
        return self._with_reverses() or self

    def dropped(self, rate: float, seed: Tensor, starts: tuple[int, int], conv: Any) -> "Prepared":
        """The graph after edge dropout, which keeps the degrees that ``conv`` gives the whole.

        ``starts`` are the table's rows of the first source and of the first target. With them,
        the same edges are dropped as by :meth:`Matrix.dropped`.
        """
        (source, target), flip = self.index.long(), conv.flow == "target_to_source"
        weight = dropout_factors(source + starts[0], target + starts[1], rate, seed)
        weight = weight if self.weight is None else weight.to(self.weight.dtype) * self.weight
        whole = self.degrees(flip, torch.promote_types(weight.dtype, torch.float32))
        given = (whole[::-1] if flip else whole) if conv.normalize else None
        return Prepared(self.index, weight, self.num_nodes, given)

    @_cached
    def _mirror(self) -> "Prepared":
        num_users, num_items = sides(self.num_nodes)
        user, item = self.index[0], self.index[1]
        if is_eager():
            check_count(num_users + num_items, "The number of users and items")
        else:  # after the join, a user past the end could not be told from an item
            user = checked_index(user, num_users, "edge_index[0]")
            item = checked_index(item, num_items, "edge_index[1]")
        item = item + num_users
        index = torch.cat([user, item, item, user]).view(2, -1)
        weight = None if self.weight is None else self.weight.repeat(2)
        joined = None if self.given_degrees is None else torch.cat(self.given_degrees)
        given = None if joined is None else (joined, joined)
        both = Prepared(index, weight, num_users + num_items, given)
        both.warned = True  # no edge runs one way
        return both

    @_cached
    def _with_reverses(self) -> "Prepared | None":
        source, target = self.index.long()
        if torch.equal((source << 32 | target).sort()[0], (target << 32 | source).sort()[0]):
            return None
        index = torch.cat([self.index, self.index.flip(0)], 1)
        weight = None if self.weight is None else self.weight.repeat(2)
        return Prepared(index, weight, self.num_nodes, self.given_degrees)

    def _checked_weights(
        self, powers: Powers, flip: bool, dtype: torch.dtype
    ) -> tuple[OptTensor, Degrees]:
        """The weights and the degrees, once they are known to suit this normalisation."""
        if powers is None and self.given_degrees is not None:
            raise ValueError("A Graph's degree cannot apply with normalize=False. Leave one out.")
        weight = None if self.weight is None else self.weight.to(dtype)
        both = self.degrees(flip, dtype)
        if weight is not None:
            check_finite(weight, "edge_weight")
            if powers is not None:
                check_degrees(torch.cat(both))
        return weight, both

    def _can_cache(self) -> bool:
        """Whether the weights are constant now. Empties the cache if frozen ones have changed."""
        if self._weight is None or not self._follows_weight:
            return True
        if self.is_learned:
            return False
        before = self._cache.get("weight")
        if before is None or not same_values(self._weight, before):
            self._cache = {"weight": self._weight.clone()}
        return True

    def _directed(self, flip: bool) -> tuple[Tensor, Tensor, int, int]:
        first, second = (1, 0) if flip else (0, 1)
        counts = sides(self.num_nodes)
        return self.index[first], self.index[second], counts[first], counts[second]

    def _warn_if_one_way(self, source: Tensor, in_degree: Tensor) -> None:
        if self.warned or source.numel() == 0 or in_degree[int(source[0])]:
            return
        if in_degree.any() and not in_degree[source].any():
            self.warned = True
            warnings.warn(
                "The edges run in one direction only: no source has an incoming edge, so symmetric "
                "normalisation gives all zeros. Add the reverse edges with "
                "to_undirected(edge_index), or give user -> item edges to "
                "LightGCN((num_users, num_items), ...).",
                stacklevel=2,
            )


def _factors(degrees: Degrees, powers: Powers, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """What the normalisation multiplies each row by, and each column."""
    if powers is None:
        return torch.ones_like(degrees[1], dtype=dtype), torch.ones_like(degrees[0], dtype=dtype)
    left = inverse_power(degrees[1], powers[0], dtype)
    right = inverse_power(degrees[0], powers[1], dtype)
    check_finite(torch.cat([left, right]), "Each power of edge_weight's sums")
    return left, right


def same_values(one: OptTensor, other: OptTensor) -> bool:
    """Whether both are None, or have the same dtype, device and values."""
    if one is None or other is None:
        return one is other
    return (one.dtype, one.device) == (other.dtype, other.device) and torch.equal(one, other)
