r"""From a graph's weights to the matrix :math:`D^{-l} A D^{-r}`, and the gradient back."""

import warnings
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..kernels import Scaling, backend
from .checks import check_finite, is_batched
from .matrix import Matrix, Pattern, Powers, inverse_power

if TYPE_CHECKING:
    from .graph import Graph

Degrees = tuple[Tensor, Tensor]  # of the nodes of index[0], and of index[1]


class Normalization:
    """The checked ``matrix`` of a frozen graph's weights, on a ``pattern`` of its edges."""

    def __init__(
        self, graph: "Graph", pattern: Pattern, powers: Powers, flip: bool, dtype: torch.dtype
    ) -> None:
        self.form = powers, flip, dtype
        self._one_set = isinstance(graph.num_nodes, int)
        self._own_degrees: Degrees | None = None  # of the rows, and of the columns
        self._change: Any = lambda: None  # a weak reference, so no autograd graph is kept
        weight = graph.weight_as(dtype)
        if weight is not None:
            check_finite(weight, "edge_weight")
        if powers is None:
            if graph.given_degrees is not None:
                raise ValueError(
                    "A Graph's degree cannot apply with normalize=False. Leave one out."
                )
            left, right = (graph.index.new_ones(count, dtype=dtype) for count in pattern.size)
        else:
            left, right = self._factors(graph, pattern.mirror is not None, powers)
        is_symmetric = pattern.mirror is not None and (powers is None or powers[0] == powers[1])
        self.matrix = Matrix(pattern, weight, left, right, is_symmetric)

    def learned_matrix(self, graph: "Graph") -> Matrix:
        """``matrix``, with a gradient for the weights of ``graph``, which have the same values.

        Layers that get the same weight tensor share one node of autograd for this.
        """
        weight: Any = graph.weight
        if graph.given_degrees is not None and graph.given_degrees[0].requires_grad:
            values: Any = graph.normalized_weights(*self.form)
            return replace(self.matrix, change=values - values.detach())
        change = self._change()
        node = None if change is None else change.grad_fn
        if node is None or node.weight is not weight or node.history is not weight.grad_fn:
            change = _Change.apply(weight, graph.reweighted(weight, graph.given_degrees), self)
            self._change = weakref.ref(change)
        return replace(self.matrix, change=change)

    def weight_gradient(self, gradient: Tensor) -> Tensor:
        """The gradient of the weights, given that of the matrix's values."""
        matrix = self.matrix
        (powers, _, dtype) = self.form
        if powers is None:
            return gradient
        first_col = 0 if self._one_set else len(matrix.left)
        if self._own_degrees is None:
            slopes = gradient.new_zeros(first_col + len(matrix.right))
        else:
            slopes = -inverse_power(torch.cat(self._own_degrees[self._one_set :]), 1.0, dtype)
        assert matrix.weight is not None
        edges = matrix.pattern.row, matrix.pattern.col, matrix.weight
        scaling = Scaling(*edges, matrix.left, matrix.right, powers, slopes, first_col)
        return backend(gradient).weight_gradient(gradient, scaling)

    def _factors(
        self, graph: "Graph", mirror: bool, powers: tuple[float, float]
    ) -> tuple[Tensor, Tensor]:
        """What each row is multiplied by, and each column."""
        _, flip, dtype = self.form
        degrees = graph.degrees(flip, dtype)
        if graph.weight is not None:  # a single weight may be negative, as in PyG
            name = "The sum of edge_weight at each node"
            check_finite(torch.cat(degrees), name, non_negative=True)
        of_rows, of_cols = degrees if flip else degrees[::-1]
        if mirror:
            of_rows = of_cols = torch.cat(degrees)
        if graph.given_degrees is None:
            self._own_degrees = of_rows, of_cols
            if self._one_set:
                _warn_if_one_way(graph, graph.index[int(flip)], of_rows)
        left = inverse_power(of_rows, powers[0], dtype)
        right = inverse_power(of_cols, powers[1], dtype)
        check_finite(torch.cat([left, right]), "Each power of edge_weight's sums")
        return left, right


class _Change(torch.autograd.Function):
    """A matrix's ``change``. It frees nothing, so each of its users may call ``backward``."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, graph: "Graph", normalization: Normalization) -> Tensor:
        ctx.weight = weight
        ctx.history = weight.grad_fn
        ctx.graph = graph
        ctx.normalization = normalization
        return normalization.matrix.left.new_zeros(1).expand(len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = gradients
        again = torch.is_grad_enabled()
        if not (again or is_batched(gradient)):
            return ctx.normalization.weight_gradient(gradient), None, None
        with torch.enable_grad():
            values = ctx.graph.normalized_weights(*ctx.normalization.form)
        return *torch.autograd.grad(values, ctx.weight, gradient, create_graph=again), None, None


def _warn_if_one_way(graph: "Graph", source: Tensor, in_degree: Tensor) -> None:
    if "warned" in graph.of_edges or source.numel() == 0 or in_degree[int(source[0])]:
        return
    if in_degree.any() and not in_degree[source].any():
        graph.of_edges["warned"] = True
        warnings.warn(
            "The edges run in one direction only: no source has an incoming edge, so symmetric "
            "normalisation gives all zeros. Add the reverse edges with "
            "to_undirected(edge_index), or give user -> item edges to "
            "LightGCN((num_users, num_items), ...).",
            stacklevel=2,
        )
