"""The step of any model: autograd and torch's Adam."""

from collections.abc import Iterator

from torch import Tensor
from torch.nn import Module

from ..data import Edges
from ..graph import Graph, take
from ..ranking.models import final_embeddings, graph_arguments, implements
from .objective import Objective, checked_loss
from .optimizer import NamedAdam, State
from .protocols import AddsPenalty, ComputesBatchLoss, ComputesEpochLosses
from .sampler import Batch, Sampler


class AutogradStep:
    """Trains ``model`` on ``graph``, which holds the edges ``train``."""

    def __init__(
        self, model: Module, train: Edges, graph: Graph, objective: Objective, adam: NamedAdam
    ) -> None:
        self._model, self._graph, self._num_nodes = model, graph, train.num_nodes
        self._arguments = graph_arguments(model, train, graph)
        self._objective, self._adam = objective, adam
        if objective.l2 and not implements(model, ComputesEpochLosses):
            self._table()

    def losses(self, sampler: Sampler, epoch: int, rates: Iterator[float]) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield each one's loss."""
        if implements(self._model, ComputesEpochLosses):
            losses = self._model.epoch_losses(*self._arguments)
        else:
            losses = map(self._loss, sampler.epoch(epoch))
        for loss in losses:
            self._adam.zero_grad()
            loss.backward()
            self._adam.step(next(rates))
            yield loss.detach()

    def state(self) -> State:
        """Adam's state, by parameter name."""
        return self._adam.state()

    def restore(self, state: State) -> None:
        self._adam.restore(state)

    def _loss(self, batch: Batch) -> Tensor:
        model, objective = self._model, self._objective
        rows = objective.rows(batch)
        if implements(model, ComputesBatchLoss):
            loss = checked_loss(model.batch_loss(batch, self._graph), "batch_loss")
        else:
            final = final_embeddings(model, self._arguments, self._num_nodes)
            loss = objective.ranking_loss(objective.split(take(final, rows), batch), batch)
        if objective.l2:
            squares = take(self._table(), rows).square().sum(1)
            loss = loss + (squares * objective.l2_weights(batch)).sum() / 2
        if implements(model, AddsPenalty):
            loss = loss + model.penalty(batch, *self._arguments)
        return loss

    def _table(self) -> Tensor:
        """Layer 0, read at each step because a parametrisation computes it anew."""
        table = getattr(getattr(self._model, "embedding", None), "weight", None)
        if table is None or len(table) != sum(self._num_nodes):
            raise ValueError("l2 needs model.embedding, with a row for each node. Or set l2=0.")
        return table
