r"""A sparse matrix for the kernels, and its normalisation :math:`D^{-l} A D^{-r}`."""

import math
from dataclasses import dataclass, field, replace
from numbers import Real

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from ..kernels import Csr, backend, drop_entries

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
class Matrix:
    """The matrix with ``left[row] * weight * right[col]`` at each checked ``(row, col)``.

    ``weight`` may require a gradient only if ``left`` and ``right`` are all ones, and there is no
    ``mirror``, which is as in :meth:`Backend.compress`.
    """

    row: Tensor
    col: Tensor
    weight: OptTensor
    left: Tensor
    right: Tensor
    mirror: int | None = None
    # Two lists that receive its CSR and its transpose's on first use. A matrix and its transpose
    # share the lists and do not refer to each other, so no reference cycle keeps them alive.
    compressed: tuple[list[Csr], list[Csr]] = field(default_factory=lambda: ([], []))

    @property
    def csr(self) -> Csr:
        own = self.compressed[0]
        if not own:
            weight = None if self.weight is None else self.weight.detach()
            compress = backend(self.left).compress
            own.append(compress(self.row, self.col, weight, self.left, self.right, self.mirror))
        return own[0]

    @property
    def is_learned(self) -> bool:
        return self.weight is not None and self.weight.requires_grad

    def t(self) -> "Matrix":
        row, col = (self.col, self.row) if self.mirror is None else (self.row, self.col)
        return Matrix(
            row, col, self.weight, self.right, self.left, self.mirror, self.compressed[::-1]
        )

    def mark_symmetric(self) -> None:
        """Let the matrix and its transpose share one CSR."""
        self.compressed = (self.compressed[0],) * 2

    def dropped(self, rate: float, seed: Tensor) -> "Matrix":
        """The matrix after :func:`kernels.drop_entries`. Its weights must not be learned."""
        own, other = self.csr, self.t().csr
        kept = [drop_entries(own, rate, seed)]
        transposed = kept if own is other else [drop_entries(other, rate, seed)]
        return replace(self, compressed=(kept, transposed))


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
        weight = torch.ones(1, dtype=torch.long, device=index.device).expand(index.size(0))
    return weight.new_zeros(count).index_add(0, index, weight)


def inverse_power(degrees: Tensor, power: float, dtype: torch.dtype) -> Tensor:
    """``degrees ** -power``, with zero in place of infinity, in the gradient too."""
    return degrees.to(dtype).masked_fill(degrees == 0, math.inf if power > 0 else 0.0).pow(-power)


def normalized_weights(
    source: Tensor,
    target: Tensor,
    weight: OptTensor,
    degrees: tuple[Tensor, Tensor],
    powers: tuple[float, float],
    dtype: torch.dtype,
) -> Tensor:
    """Each edge's weight over its degrees, which are given as ``(of sources, of targets)``."""
    scale = inverse_power(degrees[1], powers[0], dtype).index_select(0, target)
    scale = scale * inverse_power(degrees[0], powers[1], dtype).index_select(0, source)
    return scale if weight is None else scale * weight
