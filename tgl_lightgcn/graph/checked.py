"""Checks of values as torch operators, so that compiled and scripted code makes them too."""

import torch
from torch import Tensor

from .checks import check_finite, check_index, is_recording


def checked_index(index: Tensor, count: int, name: str) -> Tensor:
    """``index``, once it is known to lie in ``range(count)``."""
    if not torch.jit.is_scripting():  # noqa: SIM102  (TorchScript skips this block only whole)
        if not is_recording():
            check_index(index, count, name)
            return index
    return torch.ops.tgl_lightgcn.checked_index(index, count, name)


def checked_weight(weight: Tensor, non_negative: bool) -> Tensor:
    """``weight``, once it is known to be finite and, if asked, not negative."""
    if not torch.jit.is_scripting():  # noqa: SIM102
        if not is_recording():
            check_finite(weight, "edge_weight", non_negative)
            return weight
    return torch.ops.tgl_lightgcn.checked_weight(weight, non_negative)


# Each returns a copy, because a compiler drops an operator whose result is unused.
@torch.library.custom_op("tgl_lightgcn::checked_index", mutates_args=())
def _checked_index(index: Tensor, count: int, name: str) -> Tensor:
    check_index(index, count, name)
    return index.clone()


@torch.library.custom_op("tgl_lightgcn::checked_weight", mutates_args=())
def _checked_weight(weight: Tensor, non_negative: bool) -> Tensor:
    check_finite(weight, "edge_weight", non_negative)
    return weight.clone()


_checked_index.register_fake(lambda index, count, name: torch.empty_like(index))
_checked_weight.register_fake(lambda weight, non_negative: torch.empty_like(weight))
_checked_weight.register_autograd(lambda _, gradient: (gradient, None))
