r"""A sparse matrix for the kernels, and its normalisation :math:`D^{-l} A D^{-r}`."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import Backend, Csr, backend, drop_entries

Powers = tuple[float, float] | None  # l and r, or None for no normalisation
Norm = str | tuple[float, float]
NORMS = {
    "sym": (0.5, 0.5),
    "left": (0.5, 0.0),
    "right": (0.0, 0.5),
    "l1": (1.0, 1.0),
    "l1-left": (1.0, 0.0),
    "l1-right": (0.0, 1.0),
}


@dataclass(eq=False)
class Pattern:
    """The checked places ``(row, col)`` of a matrix's edges, sorted once for all its values.

    ``mirror`` is as in :meth:`Backend.sort`.
    """

    row: Tensor
    col: Tensor
    size: tuple[int, int]
    mirror: int | None = None
    # Its sorted forms, and its transpose's. The two share these and do not refer to each other,
    # so no reference cycle keeps them alive.
    forms: tuple[dict[Any, Csr], dict[Any, Csr]] = field(default_factory=lambda: ({}, {}))

    def sorted(self, kernels: Backend, weighted: bool) -> Csr:
        key = (type(kernels), weighted)
        own = self.forms[0]
        if key not in own:
            own[key] = kernels.sort(self.row, self.col, self.size, self.mirror, weighted)
        return own[key]

    def t(self) -> "Pattern":
        if self.mirror is not None:
            return self
        return Pattern(self.col, self.row, self.size[::-1], None, self.forms[::-1])


@dataclass(eq=False)
class Matrix:
    """The matrix with ``left[row] * weight * right[col]`` at each edge of ``pattern``.

    None of these has a gradient. In a matrix that is learned, ``change`` has a zero for each edge,
    which counts as added to its value. So the values get a gradient, and yet are never computed in
    the order of the edges.
    """

    pattern: Pattern
    weight: OptTensor
    left: Tensor
    right: Tensor
    is_symmetric: bool = False  # whatever any learned weights become
    change: OptTensor = None
    # Two lists that receive its CSR and its transpose's on first use, shared as a pattern's are.
    filled: tuple[list[Csr], list[Csr]] = field(default_factory=lambda: ([], []))

    @classmethod
    def of_values(cls, pattern: Pattern, values: Tensor, is_symmetric: bool = False) -> "Matrix":
        """The matrix with one of ``values``, which may need a gradient, at each edge."""
        fixed = values.detach()
        left, right = map(values.new_ones, pattern.size)
        change = values - fixed if values.requires_grad else None
        return cls(pattern, fixed, left, right, is_symmetric, change)

    @property
    def csr(self) -> Csr:
        own = self.filled[0]
        if not own:
            own.append(backend(self.left).fill(self.places, self.weight, self.left, self.right))
        return own[0]

    @property
    def places(self) -> Csr:
        return self.pattern.sorted(backend(self.left), self.weight is not None)

    @property
    def is_learned(self) -> bool:
        return self.change is not None

    def values(self) -> Tensor:
        """The value of each edge of a pattern with no mirror, with no gradient."""
        values = self.left.index_select(0, self.pattern.row)
        values *= self.right.index_select(0, self.pattern.col)
        return values if self.weight is None else values.mul_(self.weight)

    def t(self) -> "Matrix":
        if self.is_symmetric:
            return self
        sides = self.right, self.left
        return Matrix(self.pattern.t(), self.weight, *sides, False, self.change, self.filled[::-1])

    def dropped(self, rate: float, seed: Tensor) -> "Matrix":
        """The matrix after :func:`kernels.drop_entries`. It must not be learned."""
        own = [drop_entries(self.csr, rate, seed)]
        other = own if self.is_symmetric else [drop_entries(self.t().csr, rate, seed)]
        return replace(self, filled=(own, other))

    def product_gradients(self, gradient: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of ``x`` and of each edge's value, given that of ``self @ x``."""
        transposed = self.t()
        return backend(x).product_and_dots(transposed.csr, transposed.places, gradient, x)


def exponents(norm: Norm) -> tuple[float, float]:
    """The exponents of the target's degree and of the source's."""
    if isinstance(norm, str) and norm in NORMS:
        return NORMS[norm]
    is_pair = isinstance(norm, (tuple, list)) and len(norm) == 2
    if is_pair and all(isinstance(power, Real) and math.isfinite(power) for power in norm):
        return float(norm[0]), float(norm[1])
    raise ValueError(f"norm must be one of {', '.join(NORMS)} or two exponents, not {norm!r}.")


def degree(index: Tensor, weight: OptTensor, count: int) -> Tensor:
    """The sum of the weights, or the number, of the edges at each of ``count`` nodes."""
    if weight is None:
        weight = torch.ones_like(index)
    return weight.new_zeros(count).scatter_add(0, index.long(), weight)


def inverse_power(degrees: Tensor, power: float, dtype: torch.dtype) -> Tensor:
    """``degrees ** -power``, with zero in place of infinity, in the gradient too."""
    return degrees.to(dtype).masked_fill(degrees == 0, math.inf if power > 0 else 0.0).pow(-power)


def edge_degrees(
    index: Tensor, weight: OptTensor, counts: list[int], flip: bool
) -> tuple[Tensor, Tensor]:
    """The degrees of ``index[0]``'s nodes and of ``index[1]``'s, for one count or two.

    As in PyG, one set of nodes has the degrees of the targets, which with ``flip`` come first.
    """
    if len(counts) == 2:
        return degree(index[0], weight, counts[0]), degree(index[1], weight, counts[1])
    of_targets = degree(index[0 if flip else 1], weight, counts[0])
    return of_targets, of_targets


def normalized_weights(
    index: Tensor,
    weight: OptTensor,
    degrees: tuple[Tensor, Tensor],
    powers: tuple[float, float],
    flip: bool,
    dtype: torch.dtype,
) -> Tensor:
    """Each edge's weight over its :func:`edge_degrees`, in operators that anything can follow."""
    of_first, of_second = powers if flip else (powers[1], powers[0])
    scale = inverse_power(degrees[0], of_first, dtype).index_select(0, index[0])
    scale = scale * inverse_power(degrees[1], of_second, dtype).index_select(0, index[1])
    return scale if weight is None else scale * weight
