"""The weights of the layer combination."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Parameter

from .._checks import WEIGHT, check_count, one_of
from ..graph.checks import check_finite

Alpha = float | str | Sequence[float] | Tensor | None
NAMES = ("single", "learned", "per-node")
MAX_LAYERS = 1000  # SGCN's binomial coefficients still fit in a float


def check_layers(num_layers: int, name: str = "num_layers", least: int = 0) -> int:
    """``num_layers`` as an int, or an error."""
    return check_count(num_layers, name, least, MAX_LAYERS)


def layer_weights(alpha: Alpha, num_layers: int, num_nodes: int) -> Tensor:
    """``[layers + 1]`` or ``[layers + 1, nodes, 1]`` weights; if learned, a ``Parameter``."""
    uniform = torch.full((check_layers(num_layers) + 1,), 1 / (num_layers + 1))
    if alpha is None:
        return uniform
    if isinstance(alpha, str):
        one_of(*NAMES).check(alpha, "alpha, unless it is numbers,")
        if alpha == "single":
            return torch.eye(num_layers + 1)[-1].clone()
        per_node = alpha == "per-node"
        return Parameter(uniform.view(-1, 1, 1).repeat(1, num_nodes, 1) if per_node else uniform)
    try:
        weights = alpha if isinstance(alpha, Tensor) else torch.tensor(alpha, dtype=uniform.dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"alpha must be a number or a list of numbers, not {alpha!r}.") from error
    if weights.dim() == 0:
        weights = weights.repeat(num_layers + 1)
    if weights.size(0) != num_layers + 1:
        raise ValueError(
            f"alpha has {weights.size(0)} weights, and {num_layers} layers need {num_layers + 1}: "
            "the first is for layer 0."
        )
    check_finite(weights, "alpha")
    return weights


def sgcn_alpha(num_layers: int) -> list[float]:
    r"""The alpha that gives SGCN, :math:`(\hat A + I)^K`: :math:`\alpha_k = \binom{K}{k}`."""
    return [float(math.comb(num_layers, k)) for k in range(check_layers(num_layers) + 1)]


def appnp_alpha(num_layers: int, teleport: float) -> list[float]:
    r"""The alpha that gives APPNP: :math:`b (1-b)^k` for :math:`k < K`, then :math:`(1-b)^K`."""
    stay = 1 - WEIGHT.check(teleport, "teleport")
    num_layers = check_layers(num_layers)
    return [*(teleport * stay**k for k in range(num_layers)), stay**num_layers]
