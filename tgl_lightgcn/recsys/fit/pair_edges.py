"""A log's pairs as the edges that the plugin trains on."""

import torch

from ...datasets.edges import Edges
from ..logs.pairs import Pairs


def edges_of(pairs: Pairs, num_items: int) -> Edges:
    """The torch view of a pair table. Its weights and times share that table's memory."""
    weight, time = (x if x is None else torch.from_numpy(x) for x in (pairs.weight, pairs.time))
    return Edges(torch.from_numpy(pairs.edge_index()), weight, (len(pairs), num_items), time)
