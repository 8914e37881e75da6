"""What one call asks of a matrix: several polynomials, at some rows, in passes with noise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .backends import backend
from .csr import Csr, Rows
from .horner import polynomial, polynomial_of_rows


class Plan(NamedTuple):
    """By default, one product for every row. More than one result needs ``rows``.

    The results stand below each other, as ``[passes * len(alphas) * rows, F]``.
    """

    alphas: Sequence[Sequence[float]] = ((0.0, 1.0),)  # the coefficients of each polynomial
    rows: Tensor | None = None
    noise: Sequence[float] = (0.0,)  # each pass's strength
    seeds: Tensor | None = None  # [passes, layers], on the CPU, if there is noise
    inner_dtype: torch.dtype | None = None  # that of the tables that products read, if not x's


def run_plan(a: Csr, x: Tensor, plan: Plan) -> Tensor:
    """The results of ``plan`` for the table ``x``."""
    kernels = backend(x)
    (alphas, rows, noise, _, inner_dtype) = plan
    rounded = kernels.empty(len(x), x, inner_dtype).copy_(x) if inner_dtype else None
    if rows is None:
        return polynomial(a, x, alphas[0], None, None, rounded)
    rows, place = kernels.distinct(rows, a.num_rows)  # a batch repeats the nodes with most edges
    if len(alphas) == len(noise) == 1 and not noise[0]:
        return polynomial(a, x, alphas[0], rows, None, rounded).index_select(0, place)
    out = a.value.new_zeros(len(noise), len(alphas), len(rows), x.size(1))
    for passes, k, values in _layers(a, x, x if rounded is None else rounded, rows, plan):
        for output, alpha in enumerate(alphas):
            if alpha[k]:
                out[passes, output].add_(values, alpha=alpha[k])
    starts = len(rows) * torch.arange(len(noise) * len(alphas), device=x.device)
    return out.flatten(0, 2).index_select(0, (starts[:, None] + place).view(-1)).to(x.dtype)


def plan_gradient(a: Csr, a_t: Csr, gradient: Tensor, plan: Plan) -> Tensor:
    """The gradient of :func:`run_plan`'s table. Noise has none, so all share one polynomial."""
    alphas, rows, noise, _, inner_dtype = plan
    if rows is None:
        # A loss on a batch leaves most rows of the last layer's gradient at zero.
        if (rows := backend(gradient).nonzero_rows(gradient)) is None:
            return run_plan(a_t, gradient, plan)
        gradient = gradient.index_select(0, rows)
    by_pass = gradient.reshape(len(noise), len(alphas), len(rows), gradient.size(1))
    by_output = by_pass[0] if len(noise) == 1 else by_pass.sum(0)
    if len(alphas) == 1:
        return polynomial_of_rows(a, a_t, Rows(rows, by_output[0]), alphas[0], None, inner_dtype)
    terms = by_output.new_zeros(len(alphas[0]), *by_output.shape[1:])
    for own, alpha in zip(by_output, alphas, strict=True):
        for term, weight in zip(terms, alpha, strict=True):
            if weight:
                term.add_(own, alpha=weight)
    used = [float(any(weights)) for weights in zip(*alphas, strict=True)]
    return polynomial_of_rows(a, a_t, Rows(rows, terms), used, None, inner_dtype)


def _layers(
    a: Csr, x: Tensor, source: Tensor, rows: Tensor, plan: Plan
) -> Iterator[tuple[int | slice, int, Tensor]]:
    """``(passes, layer, values)``: the given rows of each layer, in each pass.

    This goes layer by layer, for what Horner's rule cannot give: single layers, and noise. The
    next layer reads the noisy one. The passes share their first product, which reads ``source``,
    and the last computes only the rows.
    """
    kernels = backend(x)
    depth = len(plan.alphas[0]) - 1
    seeds = [] if plan.seeds is None else plan.seeds.tolist()
    yield slice(None), 0, x.index_select(0, rows)
    first = source
    if depth > 1:
        first = kernels.product(a, source, 1.0, None, 0.0, kernels.empty(len(x), source))
    tables = [kernels.empty(len(x), source) for _ in range(2)]  # those not written cost no memory
    for number, eps in enumerate(plan.noise if depth else ()):
        layer = first
        for k in range(1, depth):
            if k > 1:
                layer = kernels.product(a, layer, 1.0, None, 0.0, tables[k % 2])
            if eps:
                out = layer if number == len(plan.noise) - 1 and k == 1 else tables[k % 2]
                layer = kernels.perturb(layer, None, eps, seeds[number][k - 1], out)
            yield number, k, layer.index_select(0, rows)
        last = kernels.gather(a, layer, 1.0, None, 0.0, rows)
        last = kernels.perturb(last, rows, eps, seeds[number][-1], last) if eps else last
        yield number, depth, last
