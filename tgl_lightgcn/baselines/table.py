"""What the baselines with an embedding table share."""

import torch
from torch.nn import Embedding

from .._checks import check_count
from ..graph.checks import check_sides


class TableModel(torch.nn.Module):
    """A model with one row for each user and then one for each item."""

    def __init__(self, num_nodes: tuple[int, int], embedding_dim: int) -> None:
        super().__init__()
        self.num_nodes = check_sides(num_nodes)
        self.embedding = Embedding(sum(num_nodes), check_count(embedding_dim, "embedding_dim", 1))
        torch.nn.init.xavier_uniform_(self.embedding.weight)
