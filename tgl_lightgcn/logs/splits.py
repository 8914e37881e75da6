"""Which rows to hold out. Every user keeps at least one item.

The random numbers come from torch, as in every release, because a checkpoint resumes only on the
pairs that it was trained on. torch is imported when a split needs it.
"""

from typing import Any

import numpy as np

from .pairs import Array, Pairs, index_rows


def hold_out_random(
    user: Array, item: Array, num_nodes: tuple[int, int], fraction: float, seed: int
) -> Array:
    """A mask of the rows of about ``fraction`` of each user's pairs."""
    import torch  # noqa: PLC0415

    if not 0 < fraction < 1:
        raise ValueError(f"The fraction to hold out must be between 0 and 1, not {fraction}.")
    pairs, pair_of_row = index_rows(user, item, num_nodes)
    generator = torch.Generator().manual_seed(seed)
    # Rounding at random holds out the right share of users with few items too.
    rounding = torch.rand(len(pairs), generator=generator)
    quota = (torch.from_numpy(pairs.degrees()) * fraction + rounding).long().numpy()
    return _lowest_ranked(pairs, _random_ranks(len(pairs.item), generator), quota)[pair_of_row]


def hold_out_last(
    user: Array,
    item: Array,
    num_nodes: tuple[int, int],
    time: Array,
    seed: int,
    keep_repeats: bool = False,
) -> Array:
    """A mask of the rows of each user's newest pair, or with ``keep_repeats`` of the latest row.

    The seed breaks ties.
    """
    import torch  # noqa: PLC0415

    pairs, pair_of_row = index_rows(user, item, num_nodes)
    when = np.full(len(pairs.item), -np.inf if keep_repeats else np.inf)
    (np.maximum if keep_repeats else np.minimum).at(when, pair_of_row, time)
    degrees = pairs.degrees()[pairs.degrees() > 0]
    is_latest = when == np.maximum.reduceat(when, degrees.cumsum() - degrees).repeat(degrees)
    ranks = _random_ranks(len(when), torch.Generator().manual_seed(seed))
    held = _lowest_ranked(pairs, np.where(is_latest, ranks, len(when)), 1)[pair_of_row]
    return held & (time == when[pair_of_row]) if keep_repeats else held


def shares_pair(user: Array, item: Array, num_nodes: tuple[int, int], mask: Array) -> Array:
    """A mask of the rows that have the same user and item as a row in ``mask``."""
    pairs, pair_of_row = index_rows(user, item, num_nodes)
    in_mask = np.zeros(len(pairs.item), bool)
    in_mask[pair_of_row[mask]] = True
    return in_mask[pair_of_row]


def _lowest_ranked(pairs: Pairs, ranks: Array, quota: Any) -> Array:
    """A mask of each user's ``quota`` pairs with the lowest ranks, but never all of the user's."""
    degrees = pairs.degrees()
    keys = (np.arange(len(pairs), dtype=np.int64) * (len(ranks) + 1)).repeat(degrees)
    keys += ranks
    stops = pairs.rowptr[:-1] + np.minimum(quota, degrees - 1)
    return keys < np.sort(keys)[stops[degrees > 0]].repeat(degrees[degrees > 0])


def _random_ranks(count: int, generator: Any) -> Array:
    """The position of each of ``count`` things after a shuffle."""
    import torch  # noqa: PLC0415

    dtype = torch.int32 if count < 2**31 else torch.int64  # the order is the same in both
    shuffled = torch.randperm(count, generator=generator, dtype=dtype).numpy()
    ranks = np.empty_like(shuffled)
    ranks[shuffled] = np.arange(count, dtype=ranks.dtype)
    return ranks


def random_rows(edges: Any, fraction: float, seed: int) -> Array:  # TEMPORARY
    user, item = edges.pairs.numpy()
    return hold_out_random(user, item, edges.num_nodes, fraction, seed)
