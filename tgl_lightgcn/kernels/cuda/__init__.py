"""The float32 CUDA back end: launchers of Triton programs, as ``reference.py`` defines them."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..csr import Adam, Csr, Rows
from ..reference import add_rows, compress, distinct, empty, pair_dots, top_k
from . import programs

__all__ = ["add_rows", "compress", "distinct", "empty", "pair_dots", "top_k"]  # as in plain torch

_UPDATED_AT_ONCE = 1024


def product(
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
) -> Tensor:
    x = x.contiguous()
    folded = (x, 0.0) if addend is None else (addend.contiguous(), float(add_scale))
    _launch(programs.heads, a.num_rows, 1, a, x, scale, *folded, out)
    rows, starts = _tails(a)
    _launch(programs.tails, len(rows), 1, a, x, scale, rows, starts, out)
    return out


def gather(
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
) -> Tensor:
    out = empty(len(rows), x).zero_() if addend is None else (add_scale * addend[rows]).contiguous()
    _launch(programs.gather, len(rows), programs.SPLITS.value, a, x, scale, rows.contiguous(), out)
    return out


def scatter(a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
    rows, splits = x.at.contiguous(), programs.SPLITS.value
    _launch(programs.scatter, len(rows), splits, a, x.value, scale, rows, out.zero_())
    return out


def adam_step(a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
    # A split row's sum is not whole until its kernel ends, so Adam cannot be folded into it.
    gradient = add_rows(product(a, x, 1.0, None, 0.0, empty(a.num_rows, x)), addend, 1.0)
    grid = (triton.cdiv(gradient.numel(), _UPDATED_AT_ONCE),)
    with torch.cuda.device_of(x):
        programs.update[grid](gradient, *adam, gradient.numel(), COLUMNS=_UPDATED_AT_ONCE)


def _launch(
    program: Any, count: int, splits: int, a: Csr, x: Tensor, scale: float, *rest: Any
) -> None:
    width = x.size(1)
    if count and width:
        columns = min(64, triton.next_power_of_2(width))
        grid = (count, triton.cdiv(width, columns), splits)
        matrix = a.rowptr, a.col, a.value
        with torch.cuda.device_of(x):
            program[grid](
                *matrix, x.contiguous(), float(scale), *rest, width, COLUMNS=columns, num_warps=2
            )


def _tails(a: Csr) -> tuple[Tensor, Tensor]:
    """The row and the first entry of every segment but each row's first."""
    if "tails" not in a.memo:
        segment = programs.SEGMENT.value
        count = ((a.rowptr.diff() - 1) // segment).clamp_(min=0)
        rows = torch.repeat_interleave(count)
        nth = torch.arange(1, len(rows) + 1, device=rows.device) - (count.cumsum(0) - count)[rows]
        a.memo["tails"] = rows, a.rowptr[rows] + nth * segment
    return a.memo["tails"]
