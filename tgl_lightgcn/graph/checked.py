"""Checks of values as torch operators, so that compiled and scripted code makes them too."""

from typing import Any

import torch
from torch import Tensor

from .checks import INTEGERS, check_degrees, check_finite, check_index, is_recording


def checked_index(index: Tensor, count: int, name: str) -> Tensor:
    """``index``, once it is known to lie in ``range(count)``."""
    if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript skips this block only whole)
        if not is_recording():
            check_index(index, count, name)
            return index
    return torch.ops.tgl_lightgcn.checked_index(index, count, name)


def node_index(index: Any, count: int, name: str, device: torch.device) -> Tensor:
    """The checked int64 rows that ``table[index]`` takes: of any shape, or by a mask or slice."""
    if isinstance(index, slice):
        return torch.arange(count, device=device)[index]
    rows = index.to(device) if isinstance(index, Tensor) else torch.as_tensor(index, device=device)
    if rows.dtype == torch.bool and rows.shape == (count,):
        return rows.nonzero().view(-1)
    if rows.dtype not in INTEGERS and rows.numel():
        raise ValueError(
            f"{name} must hold integers or be a mask of {count} nodes, "
            f"not {rows.dtype} of shape {list(rows.shape)}."
        )
    return checked_index(rows.long(), count, name)


def checked_weight(weight: Tensor, summed: bool) -> Tensor:
    """Edge weights, once they are known to be finite, or their sums, also not negative."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if not is_recording():
            _check_weight(weight, summed)
            return weight
    return torch.ops.tgl_lightgcn.checked_weight(weight, summed)


def _check_weight(weight: Tensor, summed: bool) -> None:
    if summed:
        check_degrees(weight)
    else:
        check_finite(weight, "edge_weight")


# Each returns a copy, because a compiler drops an operator whose result is unused.
@torch.library.custom_op("tgl_lightgcn::checked_index", mutates_args=())
def _checked_index(index: Tensor, count: int, name: str) -> Tensor:
    check_index(index, count, name)
    return index.clone()


@torch.library.custom_op("tgl_lightgcn::checked_weight", mutates_args=())
def _checked_weight(weight: Tensor, summed: bool) -> Tensor:
    _check_weight(weight, summed)
    return weight.clone()


_checked_index.register_fake(lambda index, count, name: torch.empty_like(index))
_checked_weight.register_fake(lambda weight, summed: torch.empty_like(weight))
_checked_weight.register_autograd(lambda _, gradient: (gradient, None))
