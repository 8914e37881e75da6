"""LightGCN's propagation as a function, on which other methods are written."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import kernels
from .._checks import check_count, check_type, one_of
from ..graph import autograd
from ..graph.cache import prepare
from ..graph.checks import batch_rows, check_tensor, is_eager, total_nodes
from ..graph.derived import mirrored
from ..graph.graph import Adjacency, Graph
from ..graph.matrix import Matrix, Norm, exponents
from ..graph.operators import Recorded, matrix_of
from ..kernels import Plan
from . import fast_path
from .alpha import check_layers
from .conv import LGConv
from .scores import rows_of

RowIndex = Tensor | Sequence[int] | None
Noise = float | Sequence[float]
_PRECISION = one_of("float32", "mixed")
Step = Callable[[Tensor], Tensor]  # from one layer to the next


def propagate(
    x: Tensor,
    edge_index: Adjacency,
    alpha: Sequence[float] | Tensor,
    *,
    rows: RowIndex = None,
    layers: Sequence[int] = (),
    noise: Noise = 0.0,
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
            result and the gradient stay float32. It has no effect on the default CUDA back end.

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
    graph = _square_graph(x, edge_index)
    weights = _coefficients(alpha)
    if precision == "mixed" and x.dtype == torch.float64:
        raise ValueError("precision='mixed' cannot apply to float64. Use x.float().")
    request = Request.checked(x, len(weights) - 1, rows, layers, noise, precision)
    if not fast_path.fits_kernels(x, graph.weight):
        layer = partial(LGConv(norm=norm).forward, edge_index=mirrored(graph))
        return by_steps([layer] * (len(weights) - 1), x, weights, request)
    dtype = torch.promote_types(x.dtype, torch.float32)
    return by_matrix(matrix_of(graph, exponents(norm), False, dtype, True), x, weights, request)


class Request(NamedTuple):
    """The checked options of :func:`propagate`. By default, the combination for every node."""

    rows: Tensor | None = None
    layers: tuple[int, ...] = ()
    noise: tuple[float, ...] = (0.0,)
    has_passes: bool = False  # whether the noise was a sequence
    inner_dtype: torch.dtype | None = None  # that of the tables that products read, if not x's

    @classmethod
    def checked(
        cls, x: Tensor, depth: int, rows: RowIndex, layers: Any, noise: Any, precision: str
    ) -> "Request":
        _PRECISION.check(precision, "precision")
        strengths = _numbers([noise] if isinstance(noise, Real) else noise)
        if not strengths or min(strengths) < 0:
            raise ValueError(f"noise must be a number from 0 on, or a list of them, not {noise!r}.")
        check_type(layers, "layers", Sequence, "a list of numbers, such as [1]")
        inner_dtype = kernels.read_dtype(x, precision)
        return cls(
            None if rows is None else batch_rows(rows, len(x), "rows", x.device),
            tuple(check_count(k, "Each of layers", 0, depth) for k in layers),
            tuple(strengths),
            not isinstance(noise, Real),
            None if inner_dtype == x.dtype else inner_dtype,
        )

    def draw_seeds(self, depth: int) -> Tensor | None:
        """A seed for each layer of each pass, from torch's generator, if there is noise."""
        shape = len(self.noise), depth
        return torch.randint(2**31, shape, device="cpu") if any(self.noise) else None

    def shaped(self, out: Tensor) -> Tensor:
        """``[passes, 1 + layers, rows, F]`` without the dimensions that were not asked for."""
        out = out if self.layers else out.squeeze(1)
        return out if self.has_passes else out.squeeze(0)


def by_matrix(matrix: Matrix | Recorded, x: Tensor, alpha: Any, request: Request) -> Tensor:
    """The layers as powers of one matrix. An ``alpha`` that is no constant gets its gradient."""
    rows, layers, noise, _, inner_dtype = request
    depth = len(alpha) - 1
    # Reading alpha would make a batch on a GPU wait.
    is_constant = isinstance(alpha, list) or (
        fast_path.is_constant(alpha) and (alpha.is_cpu or rows is None)
    )
    if is_constant and isinstance(alpha, Tensor) and is_eager():
        alpha = alpha.tolist()
    is_single = is_constant and not layers and noise == (0,)
    if matrix.is_learned and isinstance(alpha, list) and noise == (0,) and not any(layers):
        outs = [autograd.propagate(matrix, x, alpha), *(x for _ in layers)]
        outs = outs if rows is None else [rows_of(out, rows) for out in outs]
        return request.shaped((torch.stack(outs) if layers else outs[0][None])[None])
    if matrix.is_learned or (rows is None and not is_constant):
        return by_steps([partial(autograd.propagate, matrix)] * depth, x, alpha, request)
    if rows is None and not is_single:
        rows = torch.arange(len(x), device=x.device)
    single = [[float(n == k) for n in range(depth + 1)] for k in range(depth + 1)]
    alphas = [alpha, *(single[k] for k in layers)] if is_constant else single
    plan = Plan(alphas, rows, noise, request.draw_seeds(depth), inner_dtype)
    out = autograd.apply_plan(matrix, x, plan)
    if is_single and not request.has_passes:
        return out
    out = out.view(len(noise), len(alphas), len(x if rows is None else rows), x.size(1))
    if not is_constant:
        weights = alpha[:, rows] if alpha.dim() == 3 else alpha.view(-1, 1, 1).to(x.dtype)
        out = torch.stack([(out * weights).sum(1), *(out[:, k] for k in layers)], 1)
    return request.shaped(out)


def by_steps(steps: list[Step], x: Tensor, alpha: Any, request: Request) -> Tensor:
    """The layers one after another, for every node, whatever each step computes."""
    seeds = request.draw_seeds(len(steps))
    passes = []
    for number, eps in enumerate(request.noise):
        layer = x
        total = x * alpha[0]
        chosen = {0: x}
        for k, step in enumerate(steps, 1):
            layer = step(layer)
            if eps and seeds is not None:
                layer = _perturbed(layer, eps, seeds[number, k - 1])
            total = total + layer * alpha[k]
            if k in request.layers:
                chosen[k] = layer
        outs = [total, *(chosen[k] for k in request.layers)]
        outs = outs if request.rows is None else [out[request.rows] for out in outs]
        passes.append(torch.stack(outs) if request.layers else outs[0])
    return torch.stack(passes) if request.has_passes else passes[0]


def _perturbed(x: Tensor, eps: float, seed: Tensor) -> Tensor:
    clean = x.detach()
    backend = kernels.backend(x) if is_eager() else kernels.Backend()
    return backend.perturb(clean, None, eps, seed, backend.empty(len(x), x)) + (x - clean)


def _square_graph(x: Tensor, edge_index: Adjacency) -> Graph:
    check_tensor(x, "x")
    if x.dim() != 2 or not x.is_floating_point():
        raise ValueError(f"x must be floats of shape [nodes, F], not {x.dtype} {list(x.shape)}.")
    if isinstance(edge_index, Graph) and isinstance(edge_index.num_nodes, tuple):
        if total_nodes(edge_index.num_nodes) != len(x):
            raise ValueError(
                f"x has {len(x)} rows, and the Graph has {edge_index.num_nodes} users and items. "
                "Give a row for each user, and then for each item."
            )
        return prepare(edge_index, None, edge_index.num_nodes, x.device)
    graph = prepare(edge_index, None, x.size(0), x.device)
    # Edges dropped at random are not symmetric either, but both their ends span the table.
    is_one_way = is_eager() and graph.given_degrees is None and not graph.is_symmetric()
    if is_one_way and graph.index.amax(1).sum() + 2 <= len(x):
        raise ValueError(
            "edge_index runs from users to items, each counted from 0, and propagate needs edges "
            "in both directions. Pass Graph(edge_index, num_nodes=(users, items)), which is "
            "mirrored. In a LightGCN, call self.embed(edge_index) or self.combine(x, edge_index)."
        )
    return graph


def _coefficients(alpha: Any) -> list[float] | Tensor:
    if isinstance(alpha, Tensor) and alpha.requires_grad and torch.is_grad_enabled():
        raise ValueError("alpha gets no gradient here. Ask for every layer, and combine them.")
    if isinstance(alpha, Tensor) and not is_eager():
        return alpha
    weights = _numbers(alpha)
    if not weights:
        raise ValueError(f"alpha must be a finite number for each layer from 0 on, not {alpha!r}.")
    check_layers(len(weights) - 1, "The number of layers in alpha")
    return weights


def _numbers(values: Any) -> list[float]:
    """A vector of finite numbers as a list, and anything else as an empty one."""
    values = values.tolist() if hasattr(values, "tolist") else values
    values = values if isinstance(values, Sequence) else []
    are_finite = all(isinstance(value, Real) and abs(float(value)) < math.inf for value in values)
    return [float(value) for value in values] if are_finite else []
