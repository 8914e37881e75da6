"""How two layers tie a user to the users who share their items."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .._checks import check_count
from ..datasets.edges import train_edges
from ..graph.autograd import propagate
from ..graph.checks import check_finite, check_shape, index_vector
from ..graph.derived import bipartite
from ..graph.matrix import Matrix


def second_order_coefficients(data: HeteroData, user: int) -> Tensor:
    r"""The weight ``[users]`` of each user :math:`v` in the second layer of ``user``.

    .. math::
        c_{v \to u} = \frac{1}{\sqrt{|N_u| |N_v|}} \sum_{i \in N_u \cap N_v} \frac{1}{|N_i|}
    """
    to_items = _to_items(data)
    one_hot = torch.zeros_like(to_items.right)
    one_hot[index_vector([user], len(one_hot), "user", one_hot.device)] = 1
    return propagate(to_items.t(), propagate(to_items, one_hot[:, None]))[:, 0]


def influential_neighbours(data: HeteroData, user: int, k: int = 10) -> tuple[Tensor, Tensor]:
    """Up to ``k`` other users with the largest coefficients for ``user``, and those values."""
    coefficients = second_order_coefficients(data, user)
    coefficients[user] = 0
    best, users = coefficients.topk(min(check_count(k, "k"), int(coefficients.count_nonzero())))
    return users, best


def smoothness(embeddings: Tensor, data: HeteroData) -> dict[str, float]:
    r"""The smoothness loss of the ``"user"`` and of the ``"item"`` embeddings; less is smoother.

    .. math::
        S_U = \sum_u \sum_v c_{v \to u} \Big\|
        \frac{\mathbf{e}_u}{\|\mathbf{e}_u\|} - \frac{\mathbf{e}_v}{\|\mathbf{e}_v\|} \Big\|^2

    As :math:`C = \tilde R \tilde R^\top`, expanding the square leaves sparse products only.

    Args:
        embeddings: ``[users + items, F]``, as ``get_embedding`` gives them.
        data: The training graph.
    """
    to_items = _to_items(data)
    counts = [len(to_items.right), len(to_items.left)]
    check_shape(embeddings, "embeddings", sum(counts), "F")
    check_finite(embeddings, "embeddings")
    units = torch.nn.functional.normalize(embeddings.detach().to(to_items.left))
    users, items = units.split(counts)
    return {"user": _smoothness(to_items, users), "item": _smoothness(to_items.t(), items)}


def _smoothness(across: Matrix, units: Tensor) -> float:
    squares = units.square().sum(1, keepdim=True)  # 1, or 0 for a zero embedding
    lengths = propagate(across, squares) * propagate(across, torch.ones_like(squares))
    return float(2 * (lengths.sum() - propagate(across, units).square().sum()))


def _to_items(data: HeteroData) -> Matrix:
    return bipartite(train_edges(data).graph()).frozen().matrix((0.5, 0.5), False, torch.float64)
