"""LightGCN's propagation as a function, on which other methods are written."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from .. import graph, kernels
from ..graph import Adjacency, Graph, Matrix, Norm, check_count, check_tensor
from .alpha import check_layers

_INNER_DTYPES = {"float32": None, "mixed": torch.bfloat16}


@torch.compiler.disable
def propagate(
    x: Tensor,
    edge_index: Adjacency,
    alpha: Sequence[float] | Tensor,
    *,
    rows: Tensor | Sequence[int] | None = None,
    layers: Sequence[int] = (),
    noise: float | Sequence[float] = 0.0,
    norm: Norm = "sym",
    precision: str = "float32",
) -> Tensor:
    r"""The layer combination of ``x``, at the rows that a batch needs.

    .. math::
        \sum_{k=0}^{K} \alpha_k \mathbf{E}^{(k)}, \qquad
        \mathbf{E}^{(0)} = \mathbf{X}, \quad \mathbf{E}^{(k+1)} = \hat{\mathbf{A}} \mathbf{E}^{(k)}

    With ``rows``, a pass and its gradient take :math:`2K - 2` full products. No activation is
    kept, unless the edges' weights require a gradient.

    Args:
        x: ``[nodes, F]``.
        edge_index: Any adjacency, with edges in both directions, or a :class:`Graph`. A ``Graph``
            of ``(users, items)`` is mirrored, and ``x`` then holds the users first.
        alpha: ``K + 1`` numbers, the first for layer 0.
        rows: The nodes to compute, in any order and with any repeats. By default all.
        layers: Layers from 0 to ``K`` to return too, after the combination.
        noise: SimGCL's :math:`\epsilon`. Each row :math:`e` of each layer from 1 on gains
            :math:`\epsilon \, \mathrm{sign}(e) \, r / \|r\|`, with :math:`r` uniform from 0 to 1
            and seeded from torch's generator. The next layer reads the noisy rows. A sequence
            gives a pass for each number; they share their first product and their backward pass.
        norm: As for :class:`LGConv`.
        precision: With ``"mixed"``, products read bfloat16 copies of float32 tables. Sums, the
            result and the gradient stay float32.

    Returns:
        ``[rows, F]``. With ``layers``, ``[1 + len(layers), rows, F]``. A sequence for ``noise``
        puts one more dimension first, the passes.

    Example:
        >>> edges = Graph(torch.tensor([[0, 0, 1], [0, 1, 1]]), num_nodes=(2, 2))
        >>> x = torch.randn(4, 8, requires_grad=True)
        >>> final, first = propagate(x, edges, [0, 0.5, 0.5], rows=[0, 3], layers=[1], noise=0.1)
        >>> final.shape
        torch.Size([2, 8])
    """
    matrix, weights = _matrix(x, edge_index, norm), _weights(alpha)
    inner_dtype, passes = _inner_dtype(precision, x), _strengths(noise)
    if not isinstance(layers, Sequence):
        raise TypeError(f"layers must be a list of layers' numbers, such as [1], not {layers!r}.")
    chosen = [check_count(k, "Each of layers", 0, len(weights) - 1) for k in layers]
    at = None if rows is None else graph.index_vector(rows, len(x), "rows", x.device).clone()
    if not chosen and passes == [0]:
        out = _each_once(graph.propagate, matrix, x, weights, at, inner_dtype)
        return out if isinstance(noise, Real) else out.unsqueeze(0)
    alphas = [weights, *([float(n == k) for n in range(len(weights))] for k in chosen)]
    at = torch.arange(len(x), device=x.device) if at is None else at
    out = _each_once(graph.propagate_layers, matrix, x, alphas, at, passes, inner_dtype)
    out = out if chosen else out.squeeze(1)
    return out.squeeze(0) if isinstance(noise, Real) else out


def _each_once(
    function: Any, matrix: Matrix, x: Tensor, alpha: Any, rows: Tensor | None, *rest: Any
) -> Tensor:
    """``function`` with no row computed twice: a batch repeats the nodes that have most edges."""
    if rows is not None:
        kept, place = kernels.backend(x).distinct(rows, len(x))
        if len(kept) < len(rows):
            out = function(matrix, x, alpha, kept, *rest)
            starts = len(kept) * torch.arange(out.shape[:-2].numel(), device=x.device)
            taken = graph.take(out.flatten(0, -2), (starts[:, None] + place).view(-1))
            return taken.view(*out.shape[:-2], len(rows), x.size(1))
    return function(matrix, x, alpha, rows, *rest)


def _matrix(x: Tensor, edge_index: Adjacency, norm: Norm) -> Matrix:
    check_tensor(x, "x")
    if x.dim() != 2 or not x.is_floating_point():
        raise ValueError(f"x must be floats of shape [nodes, F], not {x.dtype} {list(x.shape)}.")
    if not graph.is_eager():
        raise RuntimeError("propagate cannot be traced or transformed by torch.func. LGConv can.")
    if isinstance(edge_index, Graph) and isinstance(edge_index.num_nodes, tuple):
        if sum(edge_index.num_nodes) != len(x):
            raise ValueError(
                f"x has {len(x)} rows, and the Graph has {edge_index.num_nodes} users and items. "
                "Give a row for each user, and then for each item."
            )
        whole = graph.mirrored(graph.prepare(edge_index, None, edge_index.num_nodes, x.device))
    else:
        whole = graph.prepare(edge_index, None, len(x), x.device)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return graph.matrix_of(whole, graph.exponents(norm), False, dtype)


def _weights(alpha: Any) -> list[float]:
    if isinstance(alpha, Tensor) and alpha.requires_grad and torch.is_grad_enabled():
        raise ValueError("alpha gets no gradient here. Ask for every layer, and combine them.")
    weights = _numbers(alpha)
    if not weights:
        raise ValueError(f"alpha must be a finite number for each layer from 0 on, not {alpha!r}.")
    check_layers(len(weights) - 1, "The number of layers in alpha")
    return weights


def _strengths(noise: Any) -> list[float]:
    strengths = _numbers([noise] if isinstance(noise, Real) else noise)
    if not strengths or min(strengths) < 0:
        raise ValueError(f"noise must be a number from 0 on, or a list of them, not {noise!r}.")
    return strengths


def _numbers(values: Any) -> list[float]:
    """A vector of finite numbers as a list, and anything else as an empty one."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, Sequence) and all(
        isinstance(v, Real) and math.isfinite(v) for v in values
    ):
        return [float(value) for value in values]
    return []


def _inner_dtype(precision: str, x: Tensor) -> torch.dtype | None:
    if precision not in _INNER_DTYPES:
        raise ValueError(f"precision must be 'float32' or 'mixed', not {precision!r}.")
    if precision == "mixed" and x.dtype == torch.float64:
        raise ValueError("precision='mixed' cannot apply to float64. Use x.float().")
    return _INNER_DTYPES[precision] if x.dtype == torch.float32 else None
