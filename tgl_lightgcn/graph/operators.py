"""Propagation as a torch operator, for ``torch.compile`` and TorchScript.

The operator takes the raw edges and prepares them inside, through the same cache as eager code.
"""

from typing import Any

import torch
from torch import Tensor

from .. import kernels
from .cache import prepare
from .checks import check_index


@torch.library.custom_op("tgl_lightgcn::convolve", mutates_args=())
def convolve(
    x: Tensor,
    edge_index: Tensor,
    edge_weight: Tensor | None,
    num_nodes: list[int],
    left: float,
    right: float,
    flip: bool,
    transpose: bool,
) -> Tensor:
    """``A @ x`` or ``A.T @ x``, for one node count or two. Exponents of 0 normalise nothing."""
    powers = (left, right) if left or right else None
    if powers and edge_weight is not None:
        raise ValueError("Normalise edge_weight first, so that its gradient passes the degrees.")
    counts = num_nodes[0] if len(num_nodes) == 1 else (num_nodes[0], num_nodes[1])
    weight = None if edge_weight is None else edge_weight.detach()
    graph = prepare(edge_index, weight, counts, x.device)
    matrix = graph.matrix(powers, flip, x.dtype)
    csr = (matrix.t() if transpose else matrix).csr
    if x.dim() != 2 or x.size(0) != csr.num_cols:
        raise ValueError(f"x must have shape [{csr.num_cols}, F], not {list(x.shape)}.")
    return kernels.polynomial(csr, x.detach(), (0.0, 1.0))


@torch.library.custom_op("tgl_lightgcn::pair_dots", mutates_args=())
def pair_dots(x: Tensor, y: Tensor, pairs: Tensor) -> Tensor:
    """``(x[pairs[0]] * y[pairs[1]]).sum(1)``."""
    if x.dim() != 2 or x.shape[1:] != y.shape[1:]:
        raise ValueError(f"x and y must be tables of one width, not {x.shape} and {y.shape}.")
    check_index(pairs[0], x.size(0), "pairs[0]")
    check_index(pairs[1], y.size(0), "pairs[1]")
    return kernels.backend(x).pair_dots(x, y, pairs[0], pairs[1])


@convolve.register_fake
def _(x: Tensor, edge_index: Tensor, edge_weight: Any, counts: list[int], *options: Any) -> Tensor:
    *_, flip, transpose = options
    return x.new_empty(counts[-1] if flip == transpose else counts[0], x.size(1))


@pair_dots.register_fake
def _(x: Tensor, y: Tensor, pairs: Tensor) -> Tensor:
    return x.new_empty(pairs.size(1))


def _save_convolve(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, edge_index, edge_weight, *ctx.options = inputs
    learned = edge_weight is not None and edge_weight.requires_grad
    ctx.save_for_backward(x if learned else None, edge_index, edge_weight)


def _convolve_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, edge_index, edge_weight = ctx.saved_tensors
    *form, flip, transpose = ctx.options
    for_x = convolve(gradient, edge_index, edge_weight, *form, flip, not transpose)
    for_weight = None
    if x is not None:
        ends = (x, gradient) if flip == transpose else (gradient, x)
        for_weight = pair_dots(*ends, edge_index)
    return for_x, None, for_weight, *[None] * 5


def _pair_dots_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    x, y, pairs = ctx.saved_tensors
    matrix = pairs, gradient, [x.size(0), y.size(0)], 0.0, 0.0, False
    return convolve(y, *matrix, True), convolve(x, *matrix, False), None


convolve.register_autograd(_convolve_backward, setup_context=_save_convolve)
pair_dots.register_autograd(
    _pair_dots_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
