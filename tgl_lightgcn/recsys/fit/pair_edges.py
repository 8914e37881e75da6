"""A log's pairs in the forms that the plugin takes."""

import torch

from ...datasets.edges import Edges
from ...kernels import Csr
from ..logs.pairs import Pairs


def edges_of(pairs: Pairs, num_items: int) -> Edges:
    """The torch view of a pair table. Its weights and times share that table's memory."""
    weight, time = (x if x is None else torch.from_numpy(x) for x in (pairs.weight, pairs.time))
    return Edges(torch.from_numpy(pairs.edge_index()), weight, (len(pairs), num_items), time)


def csr_of(pairs: Pairs, width: int, device: torch.device | None = None) -> Csr:
    parts = pairs.rowptr, pairs.item, pairs.weights()
    rowptr, col, value = (torch.as_tensor(part, device=device) for part in parts)
    return Csr(rowptr, col, value, width)
