"""Which edges to hold out. Each user keeps at least one item."""

import torch
from torch import Tensor

from ..kernels import index_dtype
from .hetero import Edges


def hold_out_random(edges: Edges, fraction: float, seed: int) -> Tensor:
    """A mask of about ``fraction`` of each user's items. Repeats of a pair go the same way."""
    if not 0 < fraction < 1:
        raise ValueError(f"The fraction to hold out must be between 0 and 1, not {fraction}.")
    generator = torch.Generator().manual_seed(seed)
    keys, pair_of_edge = edges.keys().cpu().unique(return_inverse=True)
    user = keys.div_(edges.num_nodes[1], rounding_mode="floor").int()
    degree = torch.bincount(user, minlength=edges.num_nodes[0])
    # Rounding at random holds out the right share of users with few items too.
    quota = (degree * fraction + torch.rand(len(degree), generator=generator)).long()
    shuffled = torch.randperm(len(user), generator=generator, dtype=index_dtype(len(user)))
    return _first(user, shuffled, degree, quota)[pair_of_edge].to(edges.pairs.device)


def hold_out_last(edges: Edges, time: Tensor, seed: int) -> Tensor:
    """A mask of each user's latest edge. The seed breaks ties."""
    user = edges.pairs[0]
    shuffled = torch.randperm(len(user), generator=torch.Generator().manual_seed(seed))
    latest_first = shuffled[time[shuffled].argsort(descending=True, stable=True)]
    degree = torch.bincount(user, minlength=edges.num_nodes[0])
    return _first(user, latest_first, degree, torch.ones_like(degree))


def _first(user: Tensor, order: Tensor, degree: Tensor, quota: Tensor) -> Tensor:
    """A mask of each user's first ``quota`` edges in ``order``."""
    order = order[user[order].argsort(stable=True)]
    stop = degree.cumsum(0) - degree + torch.minimum(quota, degree - 1)
    mask = torch.empty(len(user), dtype=torch.bool)
    mask[order] = torch.arange(len(user)) < stop.repeat_interleave(degree)
    return mask
