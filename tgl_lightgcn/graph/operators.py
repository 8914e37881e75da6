"""The kernels as torch operators, for ``torch.compile`` and for batched gradients.

A program holds a matrix as a key: a tensor of one number, which one operator makes from the raw
edges through the cache of eager code. The compiler merges equal calls, so several layers on one
graph check it once.
"""

from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.library import custom_op

from ..kernels import Plan, plan_gradient, run_plan
from .cache import prepare
from .checks import check_finite, is_eager, sides, total_nodes
from .derived import mirrored
from .graph import Graph
from .matrix import Matrix, Powers

_KEPT: "WeakValueDictionary[int, Any]" = WeakValueDictionary()
_NUMBERS = count()
_ON_HOST = (torch.Tag.cudagraph_unsafe,)  # a replay would skip the Python that looks a key up


@dataclass
class Recorded:
    """What stands for a :class:`Matrix` while a compiler records."""

    key: Tensor
    size: tuple[int, int]
    weight: Tensor | None  # if it is learned

    @property
    def is_learned(self) -> bool:
        return self.weight is not None

    def dropped(self, rate: float, seed: Tensor) -> "Recorded":
        return Recorded(_dropped(self.key, rate, seed), self.size, None)


def matrix_of(
    graph: Graph, powers: Powers, flip: bool, dtype: torch.dtype, square: bool = False
) -> Matrix | Recorded:
    """:meth:`Graph.matrix` or :meth:`Graph.square_matrix`, in eager or in compiled code."""
    if is_eager():
        return (graph.square_matrix if square else graph.matrix)(powers, flip, dtype)
    counts = graph.num_nodes
    weight = graph.weight
    is_pair = isinstance(counts, tuple)
    is_learned = graph.is_learned
    sources, targets = sides(counts)
    if square:
        sources = targets = total_nodes(counts)
    size = (sources, targets) if flip else (targets, sources)
    key = _matrix(
        graph.index,
        None if weight is None else weight.detach(),
        [side.detach() for side in graph.given_degrees or ()],
        list(sides(counts)[: 1 + is_pair]),
        list(powers or ()),
        [flip, square and is_pair, is_learned],
        dtype,
    )
    if weight is None or not is_learned:
        return Recorded(key, size, None)
    return Recorded(key, size, weight.repeat(2) if square and is_pair else weight)


def recorded(matrix: Matrix) -> Recorded:
    """A matrix that is not learned, as the operators take it."""
    return Recorded(_key_of(matrix), matrix.pattern.size, None)


def apply_plan(matrix: Recorded, x: Tensor, plan: Plan, is_gradient: bool = False) -> Tensor:
    """:func:`run_plan` or :func:`plan_gradient`. The coefficients may be tensors."""
    rows = [torch.as_tensor(alpha, dtype=torch.float64).cpu() for alpha in plan.alphas]
    options = plan.rows, list(plan.noise), plan.seeds, plan.inner_dtype
    return _plan(x, matrix.key, list(matrix.size), is_gradient, torch.stack(rows), *options)


def learned_product(matrix: Recorded, x: Tensor) -> Tensor:
    """``matrix @ x``, with a gradient for the weights."""
    return _product(x, matrix.weight, matrix.key, matrix.size[0])


def _key_of(thing: Any) -> Tensor:
    _KEPT[number := next(_NUMBERS)] = thing
    key = torch.tensor([number], device="cpu")
    key.untyped_storage().thing = thing  # type: ignore[attr-defined]  # alive as long as the key
    return key


def _empty_key(*_: Any) -> Tensor:
    return torch.empty(1, dtype=torch.long, device="cpu")


@custom_op("tgl_lightgcn::matrix", mutates_args=(), tags=_ON_HOST)
def _matrix(
    index: Tensor,
    weight: Tensor | None,
    degrees: list[Tensor],
    counts: list[int],
    powers: list[float],
    options: list[bool],
    dtype: torch.dtype,
) -> Tensor:
    """The key of a matrix or, if it is learned, of its ``Normalization``."""
    flip, mirror, is_learned = options
    graph = prepare(
        index, weight, (counts[0], counts[1]) if counts[1:] else counts[0], index.device
    )
    if degrees:
        check_finite(torch.cat(degrees), "degree", non_negative=True)
        graph = graph.reweighted(graph.weight, (degrees[0], degrees[1]))
    form = (powers[0], powers[1]) if powers else None, flip, dtype
    if is_learned:
        return _key_of((mirrored(graph) if mirror else graph).frozen().normalization(*form, False))
    return _key_of((graph.square_matrix if mirror else graph.matrix)(*form))


@custom_op("tgl_lightgcn::dropped", mutates_args=(), tags=_ON_HOST)
def _dropped(key: Tensor, rate: float, seed: Tensor) -> Tensor:
    return _key_of(_KEPT[int(key)].dropped(rate, seed))


@custom_op("tgl_lightgcn::plan", mutates_args=(), tags=_ON_HOST)
def _plan(
    x: Tensor,
    key: Tensor,
    size: list[int],
    is_gradient: bool,
    alphas: Tensor,
    rows: Tensor | None,
    noise: list[float],
    seeds: Tensor | None,
    inner_dtype: torch.dtype | None,
) -> Tensor:
    matrix = _KEPT[int(key)]
    plan = Plan(alphas.tolist(), rows, noise, seeds, inner_dtype)
    if is_gradient:
        return plan_gradient(matrix.csr, matrix.t().csr, x, plan).contiguous()
    return run_plan(matrix.csr, x, plan).contiguous()


@custom_op("tgl_lightgcn::product", mutates_args=(), tags=_ON_HOST)
def _product(x: Tensor, weight: Tensor, key: Tensor, count: int) -> Tensor:
    """``weight`` is here only to be given its gradient."""
    return run_plan(_KEPT[int(key)].matrix.csr, x, Plan())


@custom_op("tgl_lightgcn::product_gradients", mutates_args=(), tags=_ON_HOST)
def _product_gradients(
    gradient: Tensor, x: Tensor, key: Tensor, edges: int
) -> tuple[Tensor, Tensor]:
    normalization = _KEPT[int(key)]
    for_x, for_values = normalization.matrix.product_gradients(gradient, x)
    return for_x, normalization.weight_gradient(for_values)


@_plan.register_fake
def _(x: Tensor, key: Tensor, size: list[int], is_gradient: bool, *plan: Any) -> Tensor:
    alphas, rows, noise, *_ = plan
    results = len(noise) * alphas.size(0) * (size[0] if rows is None else rows.size(0))
    return x.new_empty(size[1] if is_gradient else results, x.size(1))


def _save_plan(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, key, ctx.size, ctx.is_gradient, alphas, rows, noise, _, ctx.inner_dtype = inputs
    ctx.save_for_backward(key, alphas, rows)
    ctx.passes = len(noise)


def _plan_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    key, alphas, rows = ctx.saved_tensors
    plan = alphas, rows, [0.0] * ctx.passes, None, ctx.inner_dtype
    return _plan(gradient, key, ctx.size, not ctx.is_gradient, *plan), *[None] * 8


def _save_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, key, _ = inputs
    ctx.save_for_backward(x, key)
    ctx.edges = weight.size(0)


def _product_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return *_product_gradients(gradient, *ctx.saved_tensors, ctx.edges), None, None


_matrix.register_fake(_empty_key)
_dropped.register_fake(_empty_key)
_product.register_fake(lambda x, weight, key, count: x.new_empty(count, x.size(1)))
_product_gradients.register_fake(
    lambda gradient, x, key, edges: (x.new_empty(x.shape), x.new_empty(edges))
)
_plan.register_autograd(_plan_backward, setup_context=_save_plan)
_product.register_autograd(_product_backward, setup_context=_save_product)
