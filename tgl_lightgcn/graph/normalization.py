r"""The normalisation :math:`D^{-l} A D^{-r}`, in operations that TorchScript can compile."""

import math
from numbers import Real

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

Norm = str | tuple[float, float]
NORMS = {
    "sym": (0.5, 0.5),
    "left": (0.5, 0.0),
    "right": (0.0, 0.5),
    "l1": (1.0, 1.0),
    "l1-left": (1.0, 0.0),
    "l1-right": (0.0, 1.0),
}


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
