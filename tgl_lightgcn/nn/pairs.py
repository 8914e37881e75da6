"""From the pairs that a user names to rows of the table, and from rows to scores."""

from collections.abc import Sized
from typing import Any

import torch
from torch import Tensor

from ..graph import NumNodes, is_eager, pair_dots, sides, take
from ..graph.checked import node_index
from . import shortcuts


def label_rows(
    pairs: Any, num_nodes: NumNodes, device: torch.device, name: str = "edge_label_index"
) -> Tensor:
    """The checked rows ``[2, ...]`` of each pair's two ends.

    As in PyG, ``pairs[0]`` and ``pairs[1]`` are any two indices that broadcast together.
    """
    is_pair = isinstance(pairs, Sized) and getattr(pairs, "ndim", 1) > 0 and len(pairs) == 2
    if not is_pair:
        raise ValueError(f"{name} must have shape [2, n]. Transpose a list of pairs.")
    num_sources, num_targets = sides(num_nodes)
    source = node_index(pairs[0], num_sources, f"{name}[0]", device)
    target = node_index(pairs[1], num_targets, f"{name}[1]", device)
    if isinstance(num_nodes, tuple):
        target = target + num_sources
    return torch.stack(torch.broadcast_tensors(source, target))


def scores_of(table: Tensor, rows: Tensor) -> Tensor:
    """The dot products of the checked ``rows[0]`` and ``rows[1]``."""
    if _fits_kernels(table):
        return pair_dots(table, table, *rows.reshape(2, -1)).reshape(rows.shape[1:])
    return (table[rows[0]] * table[rows[1]]).sum(-1)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """``table[rows.flatten()]`` for checked rows."""
    return take(table, rows.flatten()) if _fits_kernels(table) else table[rows.flatten()]


def _fits_kernels(table: Tensor) -> bool:
    return is_eager() and shortcuts.fits_kernels(table) and table.dim() == 2 and table.itemsize >= 4
