"""The CUDA back end: launchers of Triton programs."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..csr import Adam, Csr, Rows, Seed
from ..reference import Backend
from . import programs

_UPDATED_AT_ONCE = 1024


class TritonBackend(Backend):
    """Adam is not folded into a product: a split row's sum is not whole until its kernel ends."""

    dtypes = (torch.float32, torch.bfloat16, torch.float16)
    captures_steps = True

    def product(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
    ) -> Tensor:
        x = x.contiguous()
        total = self._sums_for(out)
        folded = (x, 0.0) if addend is None else (addend.contiguous(), float(add_scale))
        _launch(programs.heads, a.num_rows, 1, a, x, scale, *folded, total)
        rows, starts = _tails(a)
        _launch(programs.tails, len(rows), 1, a, x, scale, rows, starts, total)
        return out.copy_(total)

    def gather(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
    ) -> Tensor:
        out = self.empty(len(rows), x, torch.float32).zero_()
        splits = programs.SPLITS.value
        if addend is not None:
            out.add_(addend[rows], alpha=add_scale)
        _launch(programs.gather, len(rows), splits, a, x, scale, rows.contiguous(), out)
        return out

    def scatter(self, a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
        rows = x.at.contiguous()
        splits = programs.SPLITS.value
        total = self._sums_for(out).zero_()
        _launch(programs.scatter, len(rows), splits, a, x.value.float(), scale, rows, total)
        return out.copy_(total)

    def perturb(
        self, x: Tensor, rows: Tensor | None, eps: float, seed: Seed, out: Tensor
    ) -> Tensor:
        rows = torch.arange(len(x), device=x.device) if rows is None else rows.contiguous()
        width = x.size(1)
        total = self._sums_for(out)
        if x.numel():
            with torch.cuda.device_of(x):
                arguments = x.contiguous(), rows, float(eps), int(seed), total, width
                programs.perturb[(len(x),)](*arguments, COLUMNS=triton.next_power_of_2(width))
        return out.copy_(total)

    def _update(self, gradient: Tensor, adam: Adam) -> None:
        grid = (triton.cdiv(gradient.numel(), _UPDATED_AT_ONCE),)
        state = adam.table, adam.exp_avg, adam.exp_avg_sq, adam.step_size
        with torch.cuda.device_of(gradient):
            programs.update[grid](gradient, *state, gradient.numel(), COLUMNS=_UPDATED_AT_ONCE)

    def _sums_for(self, out: Tensor) -> Tensor:
        """``out`` if it is float32, and otherwise a float32 table to round into it."""
        return out if out.dtype == torch.float32 else self.empty(len(out), out, torch.float32)


BACKEND = TritonBackend()


def _launch(
    program: Any, count: int, splits: int, a: Csr, x: Tensor, scale: float, *rest: Any
) -> None:
    width = x.size(1)
    if count and width:
        columns = min(64, triton.next_power_of_2(width))
        grid = (count, triton.cdiv(width, columns), splits)
        arguments = a.rowptr, a.col, a.values(), x.contiguous(), float(scale), *rest, width
        with torch.cuda.device_of(x):
            program[grid](*arguments, COLUMNS=columns, num_warps=2)


def _tails(a: Csr) -> tuple[Tensor, Tensor]:
    """The row and the first entry of every segment but each row's first."""
    if "tails" not in a.memo:
        segment = programs.SEGMENT.value
        count = ((a.rowptr.diff() - 1) // segment).clamp_(min=0)
        rows = torch.repeat_interleave(count)
        nth = torch.arange(1, len(rows) + 1, device=rows.device) - (count.cumsum(0) - count)[rows]
        a.memo["tails"] = rows, a.rowptr[rows] + nth * segment
    return a.memo["tails"]
