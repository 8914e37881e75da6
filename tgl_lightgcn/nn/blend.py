"""Any model with ``get_embedding``, ranked by another score than its inner product."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .._checks import WEIGHT
from ..graph.cache import prepare
from ..graph.checks import NumNodes, index_vector, sides
from ..graph.graph import Adjacency, edge_list
from . import fast_path
from .calling import final_embeddings
from .graph_filter import GraphFilter
from .lightgcn import LightGCN
from .links import final_of
from .scores import Score, Scorer


@fast_path.stock
class Ranked(torch.nn.Module):
    """Gives a ``model`` of another class the score that a ``LightGCN`` holds by itself."""

    forward = LightGCN.forward
    predict_link = LightGCN.predict_link
    get_vectors = LightGCN.get_vectors
    recommend = LightGCN.recommend

    def __init__(self, model: torch.nn.Module, num_nodes: NumNodes, ranks_by: Score) -> None:
        super().__init__()
        self.model = model
        self.num_nodes = num_nodes
        self.ranks_by = ranks_by

    def get_embedding(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """The final embeddings of the model inside."""
        graph = prepare(edge_index, edge_weight, self.num_nodes, edge_list(edge_index).device)
        return final_embeddings(self.model, graph)


@fast_path.stock
class Blend(Ranked):
    r"""The scores of a trained model and of a :class:`GraphFilter`, mixed.

    .. math::
        \mathbf{s} = (1 - w) \mathbf{s}_{model} / m_{model} + w \mathbf{s}_{filter} / m_{filter}

    Each :math:`m` is the mean size of that part's 20 best scores among the user's unseen items.

    Args:
        model: Any model with ``get_embedding``. One with a single node count, like PyG's, is given
            the mirrored edges.
        graph_filter: The filter.
        weight: :math:`w`, from 0 to 1.

    Example:
        >>> from tgl_lightgcn import LightGCN
        >>> blend = Blend(LightGCN((2, 3), 8), GraphFilter((2, 3)), weight=0.5)
        >>> blend.scorer(torch.tensor([[0, 0, 1], [0, 1, 1]]))(torch.tensor([1])).shape
        torch.Size([1, 3])
    """

    def __init__(self, model: torch.nn.Module, graph_filter: GraphFilter, weight: float) -> None:
        WEIGHT.check(weight, "weight")
        popularity = getattr(model, "ranks_by", Score()).popularity
        super().__init__(model, graph_filter.num_nodes, Score(popularity, graph_filter, weight))

    def scorer(self, edge_index: Adjacency, edge_weight: OptTensor = None) -> Scorer:
        """A function from the graph's users ``[B]`` to their scores ``[B, items]``."""
        final = final_of(self, edge_index, edge_weight)
        score = self.ranks_by.scorer(final)
        count = sides(self.num_nodes)[0]
        return lambda users: score(index_vector(users, count, "users", final.table.device))
