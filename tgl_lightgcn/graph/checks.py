"""Checks of what users pass, made before any of it reaches a kernel."""

import math
import operator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

MAX_NODES = 2**31 - 1  # kernels hold node indices in 32 bits
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_recording() -> bool:
    """Whether ``torch.compile`` or ``torch.jit.trace`` is recording, and must see an operator."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_eager() -> bool:
    """Whether tensors hold plain values: nothing records, and no ``torch.func`` transform runs."""
    # torch has no public way to ask about transforms.
    return not is_recording() and not torch._C._are_functorch_transforms_active()


def has_tangent(tensor: Tensor | None) -> bool:
    """Whether forward-mode differentiation follows this tensor."""
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


def check_count(value: Any, name: str, least: int = 0, most: int = MAX_NODES) -> int:
    """``value`` as an int, if it is a whole number from ``least`` to ``most``."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}.")
    if count > most:
        raise ValueError(f"{name} is {count:,}, and at most {most:,} is supported.")
    return count


def check_tensor(value: Any, name: str) -> None:
    """Require a tensor."""
    if not isinstance(value, Tensor):
        raise TypeError(
            f"{name} must be a tensor, not a {type(value).__name__}. Use torch.as_tensor()."
        )


def check_pairs(index: Any, name: str) -> None:
    """Require an integer tensor of shape ``[2, n]``."""
    if not isinstance(index, Tensor):
        raise TypeError(f"{name} must be a [2, n] tensor, not a {type(index).__name__}.")
    if index.dtype not in INTEGERS:
        raise ValueError(f"{name} must have an integer dtype, not {index.dtype}. Use .long().")
    if index.dim() != 2 or index.size(0) != 2:
        raise ValueError(
            f"{name} must have shape [2, n], not {list(index.shape)}. Transpose a list of pairs."
        )


def check_index(index: Tensor, count: int, name: str) -> None:
    """Require ``0 <= index < count``."""
    if index.numel() == 0:
        return
    low, high = (int(end) for end in torch.aminmax(index))
    if low < 0 or high >= count:
        raise IndexError(
            f"{name} holds the index {low if low < 0 else high}, out of range for {count} nodes. "
            "Indices count from 0, and each side of a bipartite graph counts by itself."
        )


def index_vector(index: Any, count: int, name: str, device: torch.device) -> Tensor:
    """Checked int64 indices, from a tensor or list of indices or a mask."""
    vector = torch.as_tensor(index, device=device)
    if vector.dtype == torch.bool and vector.shape == (count,):
        return vector.nonzero().view(-1)
    if vector.dim() != 1 or (vector.dtype not in INTEGERS and vector.numel()):
        raise ValueError(
            f"{name} must be a vector of integers or a mask of {count} nodes, "
            f"not {vector.dtype} of shape {list(vector.shape)}."
        )
    check_index(vector, count, name)
    return vector.long()


def check_finite(values: Tensor, name: str, non_negative: bool = False) -> None:
    """Require finite values, and none below zero if they are to be summed into degrees."""
    if values.numel() == 0:
        return
    low, high = (float(end) for end in torch.aminmax(values.detach()))
    if not (math.isfinite(low) and math.isfinite(high)):
        raise ValueError(f"{name} must be finite, and holds NaN or infinity.")
    if non_negative and low < 0:
        raise ValueError(
            f"{name} holds the negative value {low:g}, and degrees need values from 0 on. "
            "Shift them, or pass normalize=False."
        )


def check_degrees(degrees: Tensor) -> None:
    """Require sums of edge weights that have roots. A single weight may be negative, as in PyG."""
    check_finite(degrees, "The sum of edge_weight at each node", non_negative=True)


def check_device(tensor: Tensor, device: torch.device, name: str) -> None:
    """Require ``tensor`` to be on ``device``."""
    if tensor.device != device:
        raise ValueError(f"{name} is on device {tensor.device}, not {device}. Move it with .to().")
