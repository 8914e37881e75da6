"""The lists of edges that other graphs are made of, each with its number of nodes."""

import torch
from torch import Tensor

from .._checks import check_count
from .checks import NumNodes, checked_index, is_eager

Sides = tuple[int, int]


def mirrored(index: Tensor, counts: Sides) -> tuple[Tensor, NumNodes]:
    users, items = counts
    user = index[0]
    item = index[1]
    if is_eager():
        check_count(users + items, "The number of users and items")
    else:  # after the join, a user past the end could not be told from an item
        user = checked_index(user, users, "edge_index[0]")
        item = checked_index(item, items, "edge_index[1]")
    item = item + users
    return torch.cat([user, item, item, user]).view(2, -1), users + items


def swapped(index: Tensor, counts: Sides) -> tuple[Tensor, NumNodes]:
    return index.flip(0), counts[::-1]


def two_sets(index: Tensor, counts: Sides) -> tuple[Tensor, NumNodes]:
    return index, counts


def both_ways(index: Tensor, counts: Sides) -> tuple[Tensor, NumNodes]:
    return torch.cat([index, index.flip(0)], 1), counts[0]


def with_loops(index: Tensor, counts: Sides) -> tuple[Tensor, NumNodes]:
    loops = torch.arange(counts[0], dtype=index.dtype, device=index.device)
    return torch.cat([index, loops.expand(2, -1)], 1), counts
