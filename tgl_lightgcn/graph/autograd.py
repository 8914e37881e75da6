"""Differentiable sparse operations. Each one's gradient is another of them, to any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch_geometric.typing import OptTensor

from .. import kernels
from ..kernels import Plan, Rows
from . import operators
from .checks import is_batched
from .matrix import Matrix, Pattern
from .operators import Recorded


def propagate(matrix: Matrix | Recorded, x: Tensor, alpha: Sequence[float] = (0.0, 1.0)) -> Tensor:
    r""":math:`\sum_k \alpha_k A^k X`, by default :math:`AX`.

    ``x`` has the matrix's dtype or, if that is float32, a 16-bit one, and so has the result.
    """
    if not matrix.is_learned:
        return apply_plan(matrix, x, Plan((alpha,)))
    table = x.to(torch.promote_types(x.dtype, torch.float32))
    total = table if alpha[-1] == 1 else alpha[-1] * table
    for coefficient in reversed(alpha[:-1]):  # Horner's rule
        total = _learned_product(matrix, total)
        if coefficient:  # a plain product may change the number of rows
            total.add_(table, alpha=coefficient)
    return total.to(x.dtype)


def apply_plan(
    matrix: Matrix | Recorded, x: Tensor, plan: Plan, is_gradient: bool = False
) -> Tensor:
    """:func:`run_plan` or :func:`plan_gradient`, for a matrix that is not learned."""
    if isinstance(matrix, Matrix):
        if not is_batched(x):
            return _Plan.apply(x, matrix, plan, is_gradient)
        matrix = operators.recorded(matrix)  # torch runs an operator once for each of a batch
    return operators.apply_plan(matrix, x, plan, is_gradient)


def pair_dots(x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """``(x[i] * y[j]).sum(1)`` for checked indices, with no ``[pairs, F]`` tensor."""
    if is_batched(x) or is_batched(y):
        return (x.index_select(0, i) * y.index_select(0, j)).sum(1)
    return _PairDots.apply(x, y, i, j)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """``x[rows]`` for a table and checked rows, with a faster gradient than indexing has."""
    return _Take.apply(x, rows) if x.dtype == torch.float32 else x[rows]


def _learned_product(matrix: Matrix | Recorded, x: Tensor) -> Tensor:
    if isinstance(matrix, Recorded):
        return operators.learned_product(matrix, x)
    if is_batched(x):
        return _by_edges(matrix.pattern, matrix.values() + matrix.change, x)
    return _LearnedProduct.apply(x, matrix.change, matrix)


def _by_edges(pattern: Pattern, values: Tensor, x: Tensor) -> Tensor:
    """The product in operators that take batched gradients."""
    messages = values[:, None] * x.index_select(0, pattern.col)
    return messages.new_zeros(pattern.size[0], x.size(1)).index_add(0, pattern.row, messages)


class _Plan(Function):
    """Keeps no activation: the gradient is the same polynomial of the transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Matrix, plan: Plan, is_gradient: bool) -> Tensor:
        linear = plan if plan.seeds is None else plan._replace(noise=[0.0] * len(plan.noise))
        ctx.call = matrix, linear, is_gradient
        if is_gradient:
            return kernels.plan_gradient(matrix.csr, matrix.t().csr, x, plan)
        return kernels.run_plan(matrix.csr, x, plan)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        matrix, plan, is_gradient = ctx.call
        return apply_plan(matrix, gradients[0], plan, not is_gradient), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        matrix, plan, is_gradient = ctx.call
        return apply_plan(matrix, tangents[0], plan, is_gradient)


class _LearnedProduct(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, change: Tensor, matrix: Matrix) -> Tensor:
        ctx.save_for_backward(x)
        ctx.matrix = matrix
        return kernels.run_plan(matrix.csr, x, Plan())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        (gradient,) = gradients
        (x,) = ctx.saved_tensors
        matrix = ctx.matrix
        if not (torch.is_grad_enabled() or is_batched(gradient)):
            return *matrix.product_gradients(gradient, x), None
        for_values = pair_dots(gradient, x, matrix.pattern.row, matrix.pattern.col)
        return _learned_product(matrix.t(), gradient), for_values, None


class _PairDots(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
        ctx.save_for_backward(x, y, i, j)
        return kernels.backend(x).pair_dots(x, y, i, j)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        (gradient,) = gradients
        (x, y, i, j) = ctx.saved_tensors
        pattern = Pattern(i, j, (len(x), len(y)))
        if is_batched(gradient):
            return _by_edges(pattern, gradient, y), _by_edges(pattern.t(), gradient, x), None, None
        values = gradient.to(torch.promote_types(x.dtype, torch.float32))
        matrix = Matrix.of_values(pattern, values)
        return propagate(matrix, y), propagate(matrix.t(), x), None, None


class _Take(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)
        ctx.count = x.size(0)
        return x.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[OptTensor, ...]:
        (rows,) = ctx.saved_tensors
        (gradient,) = gradients
        if torch.is_grad_enabled() or is_batched(gradient):
            total = gradient.new_zeros(ctx.count, gradient.size(1))
            return total.index_add(0, rows, gradient), None
        backend = kernels.backend(gradient)
        total = backend.empty(ctx.count, gradient).zero_()
        return backend.add_rows(total, Rows(rows, gradient), 1.0), None
