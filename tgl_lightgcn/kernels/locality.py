"""A numbering of the nodes under which rows that follow each other read the same neighbours."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from .csr import Csr
from .horner import polynomial

_BITS = 15
_ROUNDS = 16
_WALK = [math.comb(_ROUNDS, k) * 0.8**k * 0.2 ** (_ROUNDS - k) for k in range(_ROUNDS + 1)]
_BLOCK = 1 << 18  # entries moved at a time


def community_order(a: Csr, boundary: int) -> Tensor:
    """The nodes below ``boundary`` and then the rest, each with its communities together.

    Noise that is smoothed over the graph is nearly constant within a community. Each column of it
    gives a node one bit, for being above the median, and nodes are sorted by these bits.
    Ordering by degree, by reverse Cuthill-McKee or by a k-d tree is no better.
    """
    noise = torch.rand(a.num_rows, _BITS + 1, generator=torch.Generator().manual_seed(0))
    noise[:, 0] = 1  # dividing by this column takes out the effect of the degrees
    smooth = polynomial(a, noise.to(a.value), _WALK)
    smooth = smooth / smooth[:, :1]
    bits = smooth > smooth.median(0).values
    bits[:, 0] = torch.arange(a.num_rows) >= boundary
    return (bits * 2 ** torch.arange(_BITS, -1, -1)).sum(1).argsort(stable=True)


def renumbered(a: Csr, order: Tensor) -> Csr:
    """``a[order][:, order]``."""
    position = order.argsort().int()
    rowptr = torch.nn.functional.pad(a.rowptr.diff()[order].cumsum(0), (1, 0))
    col = torch.empty_like(a.col)
    factor = None if a.row_factor is None else a.row_factor[order]
    value = torch.empty_like(a.value) if factor is None else a.value[order]
    marks = torch.arange(0, len(col), _BLOCK, device=col.device)
    for first, last in pairwise([*torch.searchsorted(rowptr, marks).unique().tolist(), a.num_rows]):
        place = a.entries(order[first:last])[1]
        span = slice(int(rowptr[first]), int(rowptr[first]) + len(place))
        col[span] = position[a.col[place]]
        if factor is None:
            value[span] = a.value[place]
    return Csr(rowptr, col, value, a.num_cols, factor)
