"""The edges that a run holds out for validation."""

import torch
from torch import Tensor

from ..config import Config
from ..datasets.edges import Edges
from .sampler import derived_seed

_RETURNING_SHARE = 0.1  # of the users with two items; with fewer, times cannot tell visits apart


def validation_mask(config: Config, edges: Edges, given: Tensor | None = None) -> Tensor | None:
    """Marks the edges to validate on: those ``given``, or those that ``config`` draws, if any."""
    if given is not None:
        return _checked_mask(given, edges)
    if not config.validation:
        return None
    seed = derived_seed(config.seed if config.split_seed is None else config.split_seed, 0, 0, 0)
    order = torch.randperm(edges.num_nodes[0], generator=torch.Generator().manual_seed(seed))
    eligible = (order < config.validation_users).to(edges.pairs.device)[edges.pairs[0]]
    theirs = edges.narrow(eligible)
    chosen = None if edges.time is None else _last_visits(theirs)
    if chosen is None:
        chosen = theirs.hold_out(config.validation, seed)
    return eligible.masked_scatter(eligible, chosen) if chosen.any() else None


def split_edges(edges: Edges, mask: Tensor | None) -> tuple[Edges, Edges | None]:
    """The edges to train on, and those that ``mask`` holds out."""
    return (edges, None) if mask is None else (edges.narrow(~mask), edges.narrow(mask))


def _last_visits(edges: Edges) -> Tensor | None:
    """Marks the edges at each user's latest time, if enough users have an earlier one."""
    user, latest = edges.pairs[0], edges.recency() == 1
    returning = torch.bincount(user[~latest], minlength=edges.num_nodes[0]) > 0
    enough = returning.sum() > _RETURNING_SHARE * (torch.bincount(user) > 1).sum()
    return latest & returning[user] if enough else None


def _checked_mask(held: Tensor, edges: Edges) -> Tensor:
    held, count = torch.as_tensor(held, device=edges.pairs.device), edges.pairs.size(1)
    if held.dtype != torch.bool or held.shape != (count,):
        raise ValueError(
            f"validation must be a boolean mask of the {count} training edges, not {held.dtype} of "
            f"shape {list(held.shape)}. A random share is set by Config(validation=...)."
        )
    if held.all() or not held.any():
        raise ValueError("validation must mark some of the training edges, and not all.")
    keys = edges.keys()
    return torch.isin(keys, keys[held])  # a repeat that was trained on would be masked as seen
