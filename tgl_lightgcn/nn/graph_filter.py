"""Recommendation with no training: a low-pass filter on a user's own item row."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from .._checks import FINITE, POSITIVE
from ..graph.autograd import propagate
from ..graph.cache import prepare
from ..graph.checks import check_finite, check_shape, check_sides, index_vector
from ..graph.graph import Adjacency, Graph
from ..graph.matrix import inverse_power
from . import fast_path
from .alpha import check_layers
from .calling import graph_arguments

_SCALE_TOP = 20  # a part of a blend is measured by the mean of this many best scores


@fast_path.stock
class GraphFilter(torch.nn.Module):
    r"""A polynomial graph filter on item rows, in the manner of GF-CF and ChebyCF.

    .. math::
        \mathbf{s} = \mathbf{r} D_I^{-\beta} \, p(\tilde R^\top \tilde R) \, D_I^{\beta}, \qquad
        \tilde R = D_U^{-1/2} R D_I^{-1/2}

    :math:`p` interpolates :math:`1/2 - \mathrm{sign}(x) |x|^\phi / 2` in Chebyshev nodes of
    :math:`x = 1 - 2\lambda`. There is nothing to train, and :math:`\mathbf{r}` may be anyone's.

    Args:
        num_nodes: ``(users, items)``.
        order: The degree of :math:`p`. Each degree costs one LightGCN layer.
        flatness: :math:`\phi`. With 1, :math:`p(\lambda) = \lambda`; more gives a plateau.
        beta: :math:`\beta`. More favours popular items.

    Shapes:
        - **input:** item rows ``[B, items]``; user to item ``edge_index`` ``[2, edges]``;
          ``edge_weight`` ``[edges]`` (optional)
        - **output:** scores ``[B, items]``

    Example:
        >>> liked = torch.tensor([[0, 0, 1, 1, 2], [0, 1, 0, 1, 2]])
        >>> scores = GraphFilter((3, 3))(torch.tensor([[1.0, 0.0, 0.0]]), liked)
        >>> bool(scores[0, 1] > scores[0, 2])  # item 1 goes with item 0
        True
    """

    def __init__(
        self, num_nodes: tuple[int, int], order: int = 8, flatness: float = 1.5, beta: float = 0.4
    ) -> None:
        super().__init__()
        POSITIVE.check(flatness, "flatness")
        self.num_nodes = check_sides(num_nodes)
        self.beta = FINITE.check(beta, "beta")
        x = chebyshev.chebpts1(check_layers(order, "order", 1) + 1).round(12)  # the middle is 0
        curve = 0.5 - 0.5 * np.sign(x) * abs(x) ** flatness
        self._coefficients: list[float] = chebyshev.chebfit(x, curve, order).tolist()

    @torch.compiler.disable
    def forward(self, rows: Tensor, edge_index: Adjacency, edge_weight: OptTensor = None) -> Tensor:
        """Score every item for each row."""
        check_shape(rows, "rows", "B", self.num_nodes[1])
        check_finite(rows, "rows")
        graph = prepare(edge_index, edge_weight, self.num_nodes, rows.device)
        if (weight := graph.weight) is not None:  # the polynomial is fitted to their spectrum
            check_finite(weight, "edge_weight", non_negative=True)
        return self._filter(rows, graph)

    def scorer(
        self, edge_index: Adjacency, edge_weight: OptTensor = None
    ) -> Callable[[Tensor], Tensor]:
        """A function from the graph's users ``[B]`` to their scores ``[B, items]``."""

        def score(users: Tensor) -> Tensor:
            graph = prepare(edge_index, edge_weight, self.num_nodes, users.device)
            users = index_vector(users, self.num_nodes[0], "users", users.device)
            rows = kernels.dense_rows(graph.by_source(), users)
            return self(rows, *graph_arguments(self, graph))

        return score

    def _filter(self, rows: Tensor, graph: Graph) -> Tensor:
        dtype = torch.promote_types(rows.dtype, torch.float32)
        to_items = graph.matrix((0.5, 0.5), False, dtype)
        item_degree = graph.degrees(False, dtype)[1][:, None]
        signal = rows.T.contiguous() * inverse_power(item_degree, self.beta, dtype)
        # Clenshaw's recurrence: in powers of the matrix, float32 would cancel the sum away.
        last, before = self._coefficients[-1] * signal, torch.zeros_like(signal)
        for k in reversed(range(len(self._coefficients) - 1)):
            factor = 2.0 if k else 1.0
            step = propagate(to_items, propagate(to_items.t(), last), (0.0, -2 * factor))
            step.add_(last, alpha=factor).sub_(before).add_(signal, alpha=self._coefficients[k])
            last, before = step, last
        return (last * inverse_power(item_degree, -self.beta, dtype)).T.contiguous()


def mix(
    learned: Tensor,
    graph_filter: GraphFilter,
    weight: float,
    graph: Graph,
    history: kernels.Csr,
    rows: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """:class:`Blend`'s scores for ``history[rows]``, and its two parts' ``[B, 1]`` factors."""
    own = kernels.dense_rows(history, rows)
    filtered = graph_filter(own, *graph_arguments(graph_filter, graph))
    of_model = (1 - weight) / _size(learned.detach(), history, rows)
    of_filter = weight / _size(filtered.detach(), history, rows)
    return torch.addcmul(learned * of_model, filtered, of_filter), of_model, of_filter


def _size(scores: Tensor, history: kernels.Csr, rows: Tensor) -> Tensor:
    best, found = kernels.select(scores.clone(), _SCALE_TOP, history, rows)
    size = best.abs().masked_fill_(found < 0, torch.nan).nanmean(1, keepdim=True)
    # Scores of unseen items that are only rounding error must not be scaled up.
    floor = 1e-4 * scores.abs().amax(1, keepdim=True)
    return torch.where(size > floor, size, torch.where(floor > 0, floor, 1))
