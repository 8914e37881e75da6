"""The distinct pairs among rows, and a random share of each user's, for both wings.

The random numbers come from torch, as in every release, because a checkpoint resumes only on the
pairs that it was trained on. torch is imported when a split needs it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def index_rows(user: Array, item: Array, num_nodes: tuple[int, int]) -> tuple[Array, Array]:
    """Where each user's distinct pairs start, and the position of each row's pair among them."""
    rowptr, _, order, is_first = group_rows(user, item, num_nodes, need_order=True)
    position = np.empty(len(user), np.int32 if len(user) < 2**31 else np.int64)
    position[order] = is_first.cumsum(dtype=position.dtype) - 1
    return rowptr, position


def group_rows(
    user: Array, item: Array, num_nodes: tuple[int, int], need_order: bool
) -> tuple[Array, Array, Any, Array]:
    """The distinct pairs as CSR, the rows' sorted order, and a mask of each pair's first row."""
    num_users, num_items = num_nodes
    keys = np.multiply(user, num_items, dtype=np.int64)
    keys += item
    if need_order:
        order, keys = _sort_with_order(keys)
    else:
        order = None
        keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], is_first[1:])
    starts = keys.searchsorted(np.arange(num_users + 1, dtype=np.int64) * num_items)
    # This counts the repeats before each user's start, and makes no second copy of the keys.
    rowptr = (starts - np.flatnonzero(~is_first).searchsorted(starts)).astype(np.int64)
    items = np.remainder(keys, num_items, out=np.empty(len(keys), np.int32), casting="unsafe")
    del keys
    return rowptr, items[is_first], order, is_first


def _sort_with_order(keys: Array) -> tuple[Array, Array]:
    """A stable argsort, and the keys in that order. It may overwrite ``keys``."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = keys.argsort(kind="stable").astype(np.int64)
        return order, keys[order]
    # Sorting values is many times as fast as an argsort, which reads memory at random.
    keys <<= bits
    keys |= (order := np.arange(len(keys), dtype=np.int64))
    keys.sort()
    return np.bitwise_and(keys, (1 << bits) - 1, order), np.right_shift(keys, bits, keys)


def hold_out_random(
    user: Array, item: Array, num_nodes: tuple[int, int], fraction: float, seed: int
) -> Array:
    """A mask of the rows of about ``fraction`` of each user's pairs, but never all."""
    import torch  # noqa: PLC0415

    check_fraction(fraction)
    rowptr, pair_of_row = index_rows(user, item, num_nodes)
    generator = torch.Generator().manual_seed(seed)
    # Rounding at random holds out the right share of users with few items too.
    rounding = torch.rand(len(rowptr) - 1, generator=generator)
    quota = (torch.from_numpy(np.diff(rowptr)) * fraction + rounding).long().numpy()
    return lowest_ranked(rowptr, random_ranks(int(rowptr[-1]), generator), quota)[pair_of_row]


def check_fraction(fraction: float) -> None:
    if not 0 < fraction < 1:
        raise ValueError(f"The fraction to hold out must be between 0 and 1, not {fraction}.")


def lowest_ranked(rowptr: Array, ranks: Array, quota: Any) -> Array:
    """A mask of each user's ``quota`` pairs with the lowest ranks, but never all of the user's."""
    degrees = np.diff(rowptr)
    keys = (np.arange(len(degrees), dtype=np.int64) * (len(ranks) + 1)).repeat(degrees)
    keys += ranks
    stops = rowptr[:-1] + np.minimum(quota, degrees - 1)
    return keys < np.sort(keys)[stops[degrees > 0]].repeat(degrees[degrees > 0])


def random_ranks(count: int, generator: Any) -> Array:
    """The position of each of ``count`` things after a shuffle."""
    import torch  # noqa: PLC0415

    dtype = torch.int32 if count < 2**31 else torch.int64  # the order is the same in both
    shuffled = torch.randperm(count, generator=generator, dtype=dtype).numpy()
    ranks = np.empty_like(shuffled)
    ranks[shuffled] = np.arange(count, dtype=ranks.dtype)
    return ranks
