"""The most popular items as a baseline, and how far other lists lean to them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..datasets.edges import Edges
from ..graph.cache import prepare
from ..graph.checks import NumNodes, check_nodes, sides

BANDS = 5


class MostPopular(torch.nn.Module):
    """Scores every item by its number of training edges, for :func:`evaluate`.

    Args:
        num_nodes: ``(users, items)``, or the count of one set of nodes.

    Example:
        >>> MostPopular((2, 3)).scorer(torch.tensor([[0, 1, 1], [2, 2, 0]]))(torch.tensor([0]))
        tensor([[1., 0., 2.]])
    """

    def __init__(self, num_nodes: NumNodes) -> None:
        super().__init__()
        self.num_nodes = check_nodes(num_nodes)

    def scorer(
        self, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Callable[[Tensor], Tensor]:
        """A function from users ``[B]`` to their scores ``[B, items]``."""
        item = prepare(edge_index, edge_weight, self.num_nodes, edge_index.device).index[1]
        counts = torch.bincount(item, minlength=sides(self.num_nodes)[1]).float()
        return lambda users: counts.repeat(len(users), 1)


class PopularityTally:
    """Counts, for each list length, how often each item is listed and each band is recalled."""

    def __init__(
        self, train: Edges, keys: Tensor, num_items: int, relevant: Tensor, lengths: list[int]
    ) -> None:
        self._lengths = lengths
        self._known_items = sides(train.num_nodes)[1]
        self._degree = torch.bincount(train.pairs[1], minlength=num_items)
        self._band = popularity_bands(self._degree)
        cell = torch.repeat_interleave(relevant) * BANDS + self._band[keys % num_items]
        self._relevant = torch.bincount(cell, minlength=len(relevant) * BANDS).view(-1, BANDS)
        self._listed = keys.new_zeros(len(lengths), num_items)
        self._recall = keys.new_zeros(len(lengths), BANDS, dtype=torch.float64)

    def add(self, places: Tensor, found: Tensor, hits: Tensor) -> None:
        """Count the lists of the users at ``places`` among those with a test item."""
        for n, k in enumerate(self._lengths):
            items = found[:, :k]
            self._listed[n] += torch.bincount(items[items >= 0], minlength=len(self._degree))
            relevant = self._relevant[places].double()  # each user's test items in each band
            recalled = torch.zeros_like(relevant).scatter_add_(
                1, self._band[items], hits[:, :k].double()
            )
            self._recall[n] += (recalled / relevant).nansum(0)

    def metrics(self, group: "dist.ProcessGroup | None") -> dict[str, Any]:
        if group is not None:
            dist.all_reduce(self._listed, group=group)
            dist.all_reduce(self._recall, group=group)
        result: dict[str, Any] = {}
        for k, listed, recall in zip(self._lengths, self._listed, self._recall, strict=True):
            edges = (listed * self._degree).sum().double()
            result[f"coverage@{k}"] = int(listed.count_nonzero()) / self._known_items
            result[f"mean_popularity@{k}"] = float(edges / listed.sum())
            result[f"recall_by_popularity@{k}"] = (recall / (self._relevant > 0).sum(0)).tolist()
        return result


def popularity_bands(degree: Tensor) -> Tensor:
    """Each item's band, from 0 for the rarest. Each band has about as many training edges.

    Items of the same degree share a band, so the order of the items does not matter.
    """
    values, of_item, items = degree.unique(return_inverse=True, return_counts=True)
    edges = (values * items).double()
    middle = (edges.cumsum(0) - edges / 2) / edges.sum().clamp(min=1)
    return (middle * BANDS).long()[of_item]
