"""The table's columns, split between the processes of a ``torch.distributed`` group.

Propagation never mixes columns, so only the loss needs the other processes' part of a batch's rows.
With ``P`` processes, width ``d`` and ``R`` distinct rows, each sends ``4 R (d / P) (P - 1)`` bytes
a step. When one dies, the others stop with an error.

Outside a process group there is one shard, and nothing is sent.
"""

import hashlib
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..config import Config
from .optimizer import State

_BLOCK = 1 << 16  # rows of a whole table that travel at a time


class Shard:
    """This process's share of ``width`` columns, or all of them if it works ``alone``."""

    def __init__(self, width: int, alone: bool = False) -> None:
        joined = not alone and dist.is_available() and dist.is_initialized()
        self.rank, self.count = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        if width < self.count:
            raise ValueError(f"{self.count} processes cannot share {width} columns. Start fewer.")
        self.width = width
        self._widths = [len(range(rank, width, self.count)) for rank in range(self.count)]
        first = sum(self._widths[: self.rank])
        self.columns = slice(first, first + self._widths[self.rank])

    @property
    def group(self) -> Any:
        """The processes that share the table, or None for one.

        Never store it. Gloo's threads run while anything holds their group, even a destroyed one,
        and a thread that frees a tensor as Python exits aborts the process.
        """
        return dist.group.WORLD if self.count > 1 else None

    def join(self, own: Tensor) -> Tensor:
        """``[rows, width]`` from each process's ``[rows, its columns]``."""
        if self.count == 1:
            return own
        sent = torch.nn.functional.pad(own, (0, self._widths[0] - own.size(1)))
        parts = [torch.empty_like(sent) for _ in self._widths]
        dist.all_gather(parts, sent)
        return torch.cat([part[:, :n] for part, n in zip(parts, self._widths, strict=True)], 1)

    def join_all(self, state: State) -> State:
        """:meth:`join` of each tensor that is shared out."""
        return self._map(self.join, state)

    def collect(self, state: State) -> State:
        """:meth:`join_all` in the first process's host memory. The others get no rows."""

        def collect(own: Tensor) -> Tensor:
            blocks = (self.join(block) for block in own.split(_BLOCK))
            return torch.cat([b.cpu() if self.rank == 0 else b[:0].cpu().clone() for b in blocks])

        return self._map(collect, state)

    def cut(self, state: State) -> State:
        """This process's part of a whole ``state``."""
        return self._map(lambda whole: whole[:, self.columns].clone(), state)

    def _map(self, function: Callable[[Tensor], Tensor], state: State) -> State:
        """Applies ``function`` to what has a column for each of the table's, moments included."""
        state = dict(state)
        for name, value in state.items() if self.count > 1 else ():
            if value.dim() == 2 and name.startswith("embedding.weight"):
                state[name] = function(value)
            elif value.dim() == 2 and name.startswith("projections."):
                state[name] = function(value.T.contiguous()).T.contiguous()
        return state

    def sum(self, values: Tensor) -> Tensor:
        """The sum over the processes, in place."""
        if self.count > 1:
            dist.all_reduce(values)
        return values

    def require_same(self, value: str, what: str, device: torch.device) -> None:
        """Stop every process unless all hold the same ``value``."""
        own = torch.tensor(list(hashlib.sha256(value.encode()).digest()), device=device)
        differs = (self.sum(own.clone()) != own * self.count).sum()
        if self.sum(differs):
            raise ValueError(f"The processes do not have the same {what}. Give each the same.")


def choose_device(name: str | None) -> torch.device:
    """The device called ``name``, or CUDA where present. Under torchrun, the local rank's GPU."""
    Config(device=name)  # checks the spelling
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type != "cuda":
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= torch.cuda.device_count():
        raise ValueError(
            f"There is no device cuda:{index}: torch sees {torch.cuda.device_count()} GPUs. "
            "Choose another, or 'cpu'."
        )
    return torch.device("cuda", index)
