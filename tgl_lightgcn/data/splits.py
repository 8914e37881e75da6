"""Which edges to hold out for validation or test."""

import torch
from torch import Tensor

from ..logs.splits import random_rows
from .hetero import Edges


def hold_out_random(edges: Edges, fraction: float, seed: int) -> Tensor:
    """A mask of about ``fraction`` of each user's items. Repeats of a pair go the same way."""
    held = random_rows(edges.to(torch.device("cpu")), fraction, seed)
    return torch.from_numpy(held).to(edges.pairs.device)
