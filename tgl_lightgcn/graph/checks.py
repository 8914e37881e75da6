"""Checks of what users pass, made before any of it reaches a kernel.

``check_*`` raises or returns nothing new. ``checked_index`` returns its argument through torch
operators, so that compiled and exported code makes the check too.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._checks import check_count, check_type

NumNodes = int | tuple[int, int]
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_eager() -> bool:
    """Whether tensors hold plain values: nothing records, and no ``torch.func`` transform runs."""
    # torch has no public way to ask about transforms.
    recording = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not recording and not torch._C._are_functorch_transforms_active()


def is_compiling() -> bool:
    """Whether ``torch.compile`` records a program for this process, which may call our operators.

    An export or a trace must stand alone, and a transform needs a rule for each operator.
    """
    is_plain = torch.compiler.is_compiling() and not torch._C._are_functorch_transforms_active()
    return is_plain and not _is_exporting()


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside the recording, in which older versions of torch always say yes."""
    return torch.compiler.is_exporting()


def has_tangent(tensor: Tensor | None) -> bool:
    """Whether forward-mode differentiation follows this tensor."""
    return tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None


def is_batched(gradient: Tensor) -> bool:
    """Whether this stands for many gradients, as in a vectorised Jacobian. It has no memory."""
    return not torch._C._has_storage(gradient)


def check_nodes(num_nodes: Any) -> NumNodes:
    """``num_nodes`` as an int or a pair of ints."""
    if not isinstance(num_nodes, (tuple, list)):
        return check_count(num_nodes, "num_nodes")
    if len(num_nodes) != 2:
        raise ValueError(f"num_nodes must be a count or a pair of counts, not {num_nodes!r}.")
    return check_count(num_nodes[0], "num_nodes[0]"), check_count(num_nodes[1], "num_nodes[1]")


def check_sides(num_nodes: Any) -> tuple[int, int]:
    """``num_nodes`` as a pair of ints."""
    if not isinstance(counts := check_nodes(num_nodes), tuple):
        raise ValueError(f"num_nodes must be (users, items), not {num_nodes!r}.")
    return counts


def sides(num_nodes: NumNodes) -> tuple[int, int]:
    """The numbers of sources and of targets."""
    return num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)


def total_nodes(num_nodes: NumNodes | dict[str, int]) -> int:
    """The rows of a table that holds the sources, and then any other targets, or every type."""
    if isinstance(num_nodes, dict):
        return sum(num_nodes.values())
    return sum(num_nodes) if isinstance(num_nodes, tuple) else num_nodes


def first_target(num_nodes: NumNodes) -> int:
    """The row of that table at which the targets start."""
    return num_nodes[0] if isinstance(num_nodes, tuple) else 0


def check_tensor(value: Any, name: str) -> None:
    """Require a tensor."""
    check_type(value, name, Tensor, "a tensor", "Use torch.as_tensor().")


def check_shape(value: Any, name: str, *shape: int | str) -> None:
    """Require a tensor of this shape, in which a word stands for any length."""
    check_tensor(value, name)
    lengths = zip(shape, value.shape, strict=False)
    if value.dim() != len(shape) or any(type(n) is not str and n != own for n, own in lengths):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{wanted}], not {list(value.shape)}.")


def check_pairs(index: Any, name: str) -> None:
    """Require an integer tensor of shape ``[2, n]``."""
    check_type(index, name, Tensor, "a [2, n] tensor")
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
    vector = node_index(index, count, name, device)
    if vector.dim() != 1:
        raise ValueError(f"{name} must be a vector or a mask, not of shape {list(vector.shape)}.")
    return vector


def batch_rows(index: Any, count: int, name: str, device: torch.device) -> Tensor:
    """A copy of :func:`index_vector`. Indices on a GPU are checked there, with no wait for it."""
    if isinstance(index, Tensor) and index.is_cuda and index.dim() == 1 and index.dtype in INTEGERS:
        return _looked_up(index.to(device, torch.long), count)
    return index_vector(index, count, name, device).clone()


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


def check_device(tensor: Tensor, device: torch.device, name: str) -> None:
    """Require ``tensor`` to be on ``device``."""
    if tensor.device != device:
        raise ValueError(f"{name} is on device {tensor.device}, not {device}. Move it with .to().")


def checked_index(index: Tensor, count: int, name: str) -> Tensor:
    """``index``, once it is known to lie in ``range(count)``."""
    if is_eager():
        check_index(index, count, name)
        return index
    return _checked_index(index, count, name) if is_compiling() else _looked_up(index, count)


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


def _looked_up(index: Tensor, count: int) -> Tensor:
    """A copy of ``index``, by an operator of torch's that refuses one out of range."""
    return torch.arange(count, device=index.device).index_select(0, index.flatten()).view_as(index)


@torch.library.custom_op("tgl_lightgcn::checked_index", mutates_args=())
def _checked_index(index: Tensor, count: int, name: str) -> Tensor:
    check_index(index, count, name)
    return index.clone()  # a compiler drops an operator whose result is unused


_checked_index.register_fake(lambda index, count, name: torch.empty_like(index))
