"""The plain data that every back end takes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


def index_dtype(count: int) -> torch.dtype:
    """The narrowest type that numbers ``count`` edges."""
    return torch.int32 if count < 2**31 else torch.int64


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse matrix by rows. A row's entries may repeat and stand in any order."""

    rowptr: Tensor  # [rows + 1] int64, so that the edge count may pass 2^31
    col: Tensor  # [entries] int32
    value: Tensor  # [entries]
    num_cols: int
    memo: dict[str, Any] = field(default_factory=dict, repr=False)  # a back end's own views

    @property
    def num_rows(self) -> int:
        return self.rowptr.numel() - 1


class Rows(NamedTuple):
    """A table that is zero outside a few rows. The values of a repeated index add up."""

    at: Tensor  # [rows] int64
    value: Tensor  # [rows, F]


class Adam(NamedTuple):
    """What one Adam update reads and changes in place."""

    table: Tensor  # [nodes, F]
    exp_avg: Tensor  # [nodes, F]
    exp_avg_sq: Tensor  # [nodes, F]
    # [lr / (1 - BETA1^t), (1 - BETA2^t)^-1/2]: a tensor, so that a CUDA graph can replay the step.
    step_size: Tensor
    rounded: Tensor | None = None  # a 16-bit copy of the table, for products to read


BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# Noise is a hash of the seed, the row and the column, so every back end draws the same.
HASH_STEP, HASH_FIRST, HASH_SECOND = 0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35
