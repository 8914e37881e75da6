"""Differentiable sparse operations. Each one's gradient is another of them, to any order."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch_geometric.typing import OptTensor

from .. import kernels
from ..kernels import Rows
from .matrix import Matrix

_PRODUCT = (0.0, 1.0)


def propagate(
    matrix: Matrix,
    x: Tensor,
    alpha: Sequence[float] = _PRODUCT,
    rows: OptTensor = None,
    inner_dtype: torch.dtype | None = None,
) -> Tensor:
    r"""The checked ``rows`` (or all) of :math:`\sum_k \alpha_k A^k X`, by default :math:`AX`.

    ``x`` has the matrix's dtype or, if that is float32, a 16-bit one, and the result has that of
    ``x``. ``inner_dtype`` rounds the tables that products read, unless the weights are learned.
    """
    if not matrix.is_learned:
        return _Polynomial.apply(x, matrix, alpha, rows, False, inner_dtype)
    layer = x.to(matrix.left.dtype)
    total = alpha[0] * layer if alpha[0] else None  # a plain product may change the row count
    for coefficient in alpha[1:]:  # the weights' gradient needs every layer's input
        layer = _WeightedProduct.apply(layer, matrix.weight, matrix)
        total = coefficient * layer if total is None else total + coefficient * layer
    total = 0 * layer if total is None else total
    return (total if rows is None else total[rows]).to(x.dtype)


def propagate_layers(
    matrix: Matrix,
    x: Tensor,
    alphas: Sequence[Sequence[float]],
    rows: Tensor,
    noise: Sequence[float],
    seeds: Sequence[Sequence[int]],
    inner_dtype: torch.dtype | None,
) -> Tensor:
    """:func:`propagate` for each of ``alphas``, in a pass for each strength of ``noise``.

    The result is ``[passes, alphas, rows, F]``. The matrix's weights must not be learned.
    """
    return _Layers.apply(x, matrix, alphas, rows, noise, seeds, inner_dtype)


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
        ctx: Any,
        x: Tensor,
        matrix: Matrix,
        alpha: Sequence[float],
        rows: OptTensor,
        adjoint: bool,
        inner_dtype: torch.dtype | None,
    ) -> Tensor:
        ctx.call = matrix, alpha, rows, adjoint, inner_dtype
        if rows is not None and adjoint:
            matrices = matrix.t().csr, matrix.csr
            return kernels.polynomial_of_rows(*matrices, Rows(rows, x), alpha, None, inner_dtype)
        rounded = kernels.backend(x).empty(len(x), x, inner_dtype).copy_(x) if inner_dtype else None
        return kernels.polynomial(matrix.csr, x, alpha, rows, None, rounded)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        matrix, alpha, rows, adjoint, inner_dtype = ctx.call
        call = matrix.t(), alpha, rows, not adjoint, inner_dtype
        return _Polynomial.apply(*gradients, *call), *[None] * 5

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        return _Polynomial.apply(tangents[0], *ctx.call)


class _Layers(Function):
    """Noise has no gradient, so all passes and outputs share one backward polynomial."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        matrix: Matrix,
        alphas: Sequence[Sequence[float]],
        rows: Tensor,
        noise: Sequence[float],
        seeds: Sequence[Sequence[int]],
        inner_dtype: torch.dtype | None,
    ) -> Tensor:
        ctx.call = matrix, alphas, rows, inner_dtype
        out = matrix.left.new_zeros(len(noise), len(alphas), len(rows), x.size(1))

        def add(passes: int | slice, k: int, values: Tensor) -> None:
            for output, alpha in enumerate(alphas):
                if alpha[k]:
                    out[passes, output].add_(values, alpha=alpha[k])

        if any(alpha[0] for alpha in alphas):
            add(slice(None), 0, x.index_select(0, rows))
        for layer in kernels.layers_at(matrix.csr, x, rows, noise, seeds, inner_dtype):
            add(*layer)
        return out.to(x.dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        matrix, alphas, rows, inner_dtype = ctx.call
        by_output = reduce(torch.add, gradients[0])
        if torch.is_grad_enabled():  # a second derivative will follow
            each = zip(by_output, alphas, strict=True)
            parts = [_Polynomial.apply(g, matrix.t(), a, rows, True, inner_dtype) for g, a in each]
            return reduce(torch.add, parts), *[None] * 6
        if len(alphas) == 1:
            terms, alpha = by_output[0], alphas[0]
        else:
            terms = by_output.new_zeros(len(alphas[0]), *by_output.shape[1:])
            alpha = [float(any(weights)) for weights in zip(*alphas, strict=True)]
            for gradient, weights in zip(by_output, alphas, strict=True):
                for term, weight in zip(terms, weights, strict=True):
                    if weight:
                        term.add_(gradient, alpha=weight)
        call = matrix.csr, matrix.t().csr, Rows(rows, terms), alpha, None, inner_dtype
        return kernels.polynomial_of_rows(*call), *[None] * 6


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
        weight = gradients[0].to(torch.promote_types(x.dtype, torch.float32))
        matrix = Matrix(i, j, weight, weight.new_ones(x.size(0)), weight.new_ones(y.size(0)))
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
        return backend.add_rows(total, Rows(rows, gradient), 1.0), None
