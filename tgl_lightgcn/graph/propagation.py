"""Differentiable sparse operations. Each one's gradient is another of them, to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch_geometric.typing import OptTensor

from .. import kernels
from .matrix import Matrix

_PRODUCT = (0.0, 1.0)


def propagate(
    matrix: Matrix, x: Tensor, alpha: Sequence[float] = _PRODUCT, rows: OptTensor = None
) -> Tensor:
    r"""The checked ``rows`` (or all) of :math:`\sum_k \alpha_k A^k X`, by default :math:`AX`."""
    if matrix.weight is None or not matrix.weight.requires_grad:
        return _Polynomial.apply(x, matrix, alpha, rows, False)
    total = alpha[0] * x if alpha[0] else None
    for coefficient in alpha[1:]:  # the weights' gradient needs every layer's input
        x = _WeightedProduct.apply(x, matrix.weight, matrix)
        total = coefficient * x if total is None else total + coefficient * x
    total = 0 * x if total is None else total
    return total if rows is None else total[rows]


def pair_dots(x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """``(x[i] * y[j]).sum(1)`` for checked indices, with no ``[pairs, F]`` tensor."""
    return _PairDots.apply(x, y, i, j)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """``x[rows]`` for a table and checked rows, with a faster gradient than indexing has."""
    return _Take.apply(x, rows) if x.dtype == torch.float32 else x[rows]


class _Polynomial(Function):
    """Keeps no activation: the gradient is the same polynomial of the transpose.

    ``rows`` selects from the output or, if ``adjoint``, says where the input's rows belong.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, matrix: Matrix, alpha: Sequence[float], rows: OptTensor, adjoint: bool
    ) -> Tensor:
        ctx.call = matrix, alpha, rows, adjoint
        if rows is None or not adjoint:
            return kernels.polynomial(matrix.csr, x, alpha, rows)
        return kernels.polynomial_of_rows(matrix.t().csr, matrix.csr, kernels.Rows(rows, x), alpha)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        matrix, alpha, rows, adjoint = ctx.call
        return _Polynomial.apply(*gradients, matrix.t(), alpha, rows, not adjoint), *[None] * 4

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return _Polynomial.apply(tangents[0], *ctx.call)


class _WeightedProduct(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, matrix: Matrix) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.matrix = matrix
        return kernels.polynomial(matrix.csr, x, _PRODUCT)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        (x, weight), matrix = ctx.saved_tensors, ctx.matrix
        for_x, for_weight, _ = ctx.needs_input_grad
        return (
            _WeightedProduct.apply(*gradients, weight, matrix.t()) if for_x else None,
            pair_dots(gradients[0], x, matrix.row, matrix.col) if for_weight else None,
            None,
        )


class _PairDots(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
        ctx.save_for_backward(x, y, i, j)
        return kernels.backend(x).pair_dots(x, y, i, j)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        x, y, i, j = ctx.saved_tensors
        matrix = Matrix(i, j, gradients[0], x.new_ones(x.size(0)), y.new_ones(y.size(0)))
        return propagate(matrix, y), propagate(matrix.t(), x), None, None


class _Take(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.count = x.size(0)
        return x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        (rows,), (gradient,) = ctx.saved_tensors, gradients
        backend = kernels.backend(gradient)
        total = backend.empty(ctx.count, gradient).zero_()
        if torch.is_grad_enabled():  # a second derivative will follow
            return total.index_add(0, rows, gradient), None
        return backend.add_rows(total, kernels.Rows(rows, gradient), 1.0), None
