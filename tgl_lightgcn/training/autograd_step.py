"""The step of any other model: autograd and torch's Adam."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..graph import take
from ..ranking.models import final_embeddings
from .objective import Objective
from .sampler import Batch, Sampler


class AutogradStep:
    """Trains ``model``, which gets the graph as ``arguments``. See :class:`Trainer`."""

    def __init__(
        self,
        model: Any,
        arguments: tuple[Any, ...],
        num_nodes: tuple[int, int],
        objective: Objective,
    ) -> None:
        self._model, self._arguments, self._num_nodes = model, arguments, num_nodes
        self._objective = objective
        self._parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        if not self._parameters:
            raise ValueError(
                f"A {type(model).__name__} has nothing to train. Evaluate it as it is."
            )
        table = getattr(getattr(model, "embedding", None), "weight", None)
        self._table = table if table is not None and len(table) == sum(num_nodes) else None
        if self._table is None and objective.config.l2 and not hasattr(model, "epoch_losses"):
            raise ValueError("l2 needs model.embedding, with a row for each node. Or set l2=0.")
        self._adam = torch.optim.Adam(self._parameters.values(), fused=True)

    def losses(self, sampler: Sampler, epoch: int, rates: Iterator[float]) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield each one's loss."""
        if hasattr(self._model, "epoch_losses"):
            losses = self._model.epoch_losses(*self._arguments)
        else:
            losses = map(self._loss, sampler.epoch(epoch))
        for loss in losses:
            self._adam.param_groups[0]["lr"] = next(rates)
            self._adam.zero_grad()
            loss.backward()
            self._adam.step()
            yield loss.detach()

    def state(self) -> dict[str, Tensor]:
        """Adam's state, by parameter name."""
        return {
            f"{name}.{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self._adam.state.get(parameter, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        keys = ("step", "exp_avg", "exp_avg_sq")
        by_number = {
            number: {key: state[f"{name}.{key}"] for key in keys}
            for number, name in enumerate(self._parameters)
            if f"{name}.step" in state
        }
        self._adam.load_state_dict({**self._adam.state_dict(), "state": by_number})

    def _loss(self, batch: Batch) -> Tensor:
        rows = self._objective.rows(batch)
        final = final_embeddings(self._model, self._arguments, self._num_nodes)
        parts = self._objective.split(take(final, rows), batch)
        loss = self._objective.ranking_loss(*parts)
        if self._table is not None:
            squares = take(self._table, rows).square().sum(1)
            loss = loss + (squares * self._objective.l2_weights(batch)).sum() / 2
        if hasattr(self._model, "penalty"):
            loss = loss + self._model.penalty(batch, *self._arguments)
        return loss
