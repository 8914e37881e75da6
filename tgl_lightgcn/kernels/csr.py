"""The plain data that every back end takes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

Seed = int | Tensor  # below 2^31


def index_dtype(count: int) -> torch.dtype:
    """The narrowest type that numbers ``count`` edges."""
    return torch.int32 if count < 2**31 else torch.int64


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse matrix by rows. A row's entries may repeat and stand in any order.

    With ``row_factor`` it stores no value for each entry. ``value`` then has one for each column,
    and an entry is ``row_factor[row] * value[col]``.
    """

    rowptr: Tensor  # [rows + 1] int64, so that the edge count may pass 2^31
    col: Tensor  # [entries] int32
    value: Tensor  # [entries], or [columns]
    num_cols: int
    row_factor: Tensor | None = None  # [rows]
    # What a back end has computed from rowptr and col. Matrices that share those share this too.
    memo: dict[str, Any] = field(default_factory=dict, repr=False)
    # Which edge belongs to which entry, in a form that only the back end that sorted them reads.
    edges: Tensor | None = None

    @property
    def num_rows(self) -> int:
        return self.rowptr.numel() - 1

    def entry_rows(self) -> Tensor:
        """Each entry's row."""
        return torch.repeat_interleave(self.rowptr.diff(), output_size=self.col.numel())

    def entries(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For each entry in the given rows, its row's place in ``rows`` and its own in ``col``."""
        start = self.rowptr[rows]
        count = self.rowptr[rows + 1] - start
        owner = torch.repeat_interleave(count)
        shift = start - count.cumsum(0) + count
        return owner, torch.arange(owner.numel(), device=rows.device) + shift[owner]

    def values(self, row: Tensor | None = None, place: Tensor | slice = slice(None)) -> Tensor:
        """The values of all entries, or of those at ``place``, which are in the rows ``row``."""
        if self.row_factor is None:
            return self.value[place]
        row = self.entry_rows() if row is None else row
        return self.row_factor[row] * self.value[self.col[place]]


class Rows(NamedTuple):
    """A table that is zero outside a few rows. The values of a repeated index add up."""

    at: Tensor  # [rows] int64
    value: Tensor  # [rows, F]


class Scaling(NamedTuple):
    """Edges with the values ``left[row] * weight * right[col]``, each factor a degree's power.

    The rows' degrees are followed by the columns', from ``first_col`` on. In one set of nodes that
    is 0, and both factors are of the sums along the rows.
    """

    row: Tensor  # [edges] int32
    col: Tensor  # [edges] int32
    weight: Tensor  # [edges]
    left: Tensor  # [rows]
    right: Tensor  # [columns]
    powers: tuple[float, float]  # left is the degree to the power of minus the first
    slopes: Tensor  # minus one over each degree, or 0 where it does not follow the weights
    first_col: int


class Adam(NamedTuple):
    """What one Adam update reads and changes in place."""

    table: Tensor  # [nodes, F]
    exp_avg: Tensor  # [nodes, F]
    exp_avg_sq: Tensor  # [nodes, F]
    # [lr / (1 - BETA1^t), (1 - BETA2^t)^-1/2]: a tensor, so that a CUDA graph can replay the step.
    step_size: Tensor
    rounded: Tensor | None = None  # a 16-bit copy of the table, for products to read


BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8
# Noise and dropout are hashes of a seed and a position, so every back end draws the same.
HASH_STEP, HASH_FIRST, HASH_SECOND = 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35
HASH_ROUNDS = (16, HASH_FIRST), (13, HASH_SECOND), (16, 1)  # a shift and a factor each
