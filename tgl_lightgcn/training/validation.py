"""The edges that a run holds out for validation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from ..config import Config
from ..datasets.edges import Edges, test_edges
from ..graph.checks import sides
from .sampler import derived_seed

_RETURNING_SHARE = 0.1  # of the users with two items; with fewer, times cannot tell visits apart


class Validation(NamedTuple):
    """The ``held`` edges to validate on, and the ``mask`` of the training edges that they hide."""

    mask: Tensor | None
    held: Edges | None
    is_given: bool
    is_of_training: bool  # whether the held edges are training edges, which a refit adds

    @classmethod
    def of(
        cls,
        config: Config,
        edges: Edges,
        given: Tensor | Data | HeteroData | None,
        edge_type: EdgeType | None,
    ) -> "Validation":
        """For ``Trainer``'s argument ``validation``."""
        if not isinstance(given, (Data, HeteroData)):
            mask = validation_mask(config, edges, given)
            return cls(mask, None if mask is None else edges.narrow(mask), given is not None, True)
        held = test_edges(given, edge_type).to(edges.pairs.device)
        if not held.pairs.numel():
            raise ValueError("validation has no held-out edges. Raise the split's num_val.")
        mask = edges.among(held)  # a split may put a pair's repeats on both sides
        if mask.all():
            raise ValueError("validation's labels are its own edges. Pass the split's second part.")
        return cls(mask, held, True, False)


def validation_mask(config: Config, edges: Edges, given: Tensor | None = None) -> Tensor | None:
    """Marks the edges to validate on: those ``given``, or those that ``config`` draws, if any."""
    if given is not None:
        return _checked_mask(given, edges)
    if not config.validation:
        return None
    seed = derived_seed(config.seed if config.split_seed is None else config.split_seed, 0, 0, 0)
    order = torch.randperm(sides(edges.num_nodes)[0], generator=torch.Generator().manual_seed(seed))
    # An undirected edge belongs to its lower end.
    user = edges.pairs.amin(0) if isinstance(edges.num_nodes, int) else edges.pairs[0]
    eligible = (order < config.validation_users).to(edges.pairs.device)[user]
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
    user = edges.pairs[0]
    latest = edges.recency() == 1
    returning = torch.bincount(user[~latest], minlength=sides(edges.num_nodes)[0]) > 0
    enough = returning.sum() > _RETURNING_SHARE * (torch.bincount(user) > 1).sum()
    return latest & returning[user] if enough else None


def _checked_mask(held: Tensor, edges: Edges) -> Tensor:
    held = torch.as_tensor(held, device=edges.pairs.device)
    count = edges.pairs.size(1)
    if held.dtype != torch.bool or held.shape != (count,):
        raise ValueError(
            f"validation must be a split's validation part, or a boolean mask of the {count} "
            f"training edges, not {held.dtype} of shape {list(held.shape)}. "
            "A random share is set by Config(validation=...)."
        )
    if held.all() or not held.any():
        raise ValueError("validation must mark some of the training edges, and not all.")
    return edges.among(edges.narrow(held).undirected())  # with their repeats and reverses
