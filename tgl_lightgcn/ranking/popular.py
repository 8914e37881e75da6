"""The baseline that any model must beat."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..graph import check_sides, prepare


class MostPopular(torch.nn.Module):
    """Scores every item by its number of training edges, for :func:`evaluate`.

    Args:
        num_nodes: ``(users, items)``.

    Example:
        >>> MostPopular((2, 3)).scorer(torch.tensor([[0, 1, 1], [2, 2, 0]]))(torch.tensor([0]))
        tensor([[1., 0., 2.]])
    """

    def __init__(self, num_nodes: tuple[int, int]) -> None:
        super().__init__()
        self.num_nodes = check_sides(num_nodes)

    def scorer(
        self, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Callable[[Tensor], Tensor]:
        """A function from users ``[B]`` to their scores ``[B, items]``."""
        item = prepare(edge_index, edge_weight, self.num_nodes, edge_index.device).index[1]
        counts = torch.bincount(item, minlength=self.num_nodes[1]).float()
        return lambda users: counts.repeat(len(users), 1)
