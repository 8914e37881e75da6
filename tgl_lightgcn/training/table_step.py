"""The step of a plain LightGCN, with Adam folded into the last backward product."""

from collections.abc import Iterator
from itertools import cycle

import torch
from torch import Tensor

from .. import kernels
from ..graph import Matrix
from ..kernels import BETA1, BETA2, Adam, Csr, Rows
from .capture import Replay
from .objective import Objective
from .sampler import Batch, Sampler
from .sharding import Shard

_AS_IS: Tensor | slice = slice(None)
_STEP = "embedding.weight.step"


class TableStep:
    """Trains ``table``, this shard's columns, under the polynomial ``alpha`` of ``matrix``.

    It holds five tables: the embeddings, Adam's two and Horner's two. It never waits for a GPU.
    A table too large for the cache is trained as a sixth, a copy with its rows in a better order.
    """

    def __init__(
        self, table: Tensor, matrix: Matrix, alpha: list[float], objective: Objective, shard: Shard
    ) -> None:
        self._alpha, self._objective, self._shard = alpha, objective, shard
        self._kernels, count = kernels.backend(table), len(table)
        if len(alpha) > 1:
            self._a, self._a_t = matrix.csr, matrix.t().csr
        else:  # no layers: Adam's product has nothing to sum
            rowptr = table.new_zeros(count + 1, dtype=torch.long)
            self._a = self._a_t = Csr(rowptr, rowptr[:0].int(), table.new_empty(0), count)
        self._model_table, self._order, self._position = table, _AS_IS, _AS_IS
        if len(alpha) > 1 and kernels.misses_cache(table, count * shard.width):
            self._renumber()
            table = self._kernels.empty(count, table)
        mean, square, *self._scratch = (self._kernels.empty(count, table) for _ in range(4))
        self._adam = Adam(table, mean.zero_(), square.zero_(), table.new_zeros(2))
        self._steps = 0
        captures = kernels.captures_steps(table) and shard.count == 1
        self._replay = Replay() if captures else None

    def losses(self, sampler: Sampler, epoch: int, rates: Iterator[float]) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield this shard's part of each one's loss."""
        self._adam.table[self._position] = self._model_table
        for batch in sampler.epoch(epoch):
            self._steps += 1
            self._adam.step_size[0].fill_(next(rates) / (1 - BETA1**self._steps))
            self._adam.step_size[1].fill_((1 - BETA2**self._steps) ** -0.5)
            yield self._replay(self._update, batch) if self._replay else self._update(batch)
        self._model_table[self._order] = self._adam.table

    def final(self) -> Tensor:
        """The final embeddings after an epoch, with every column. The next step overwrites them."""
        own = kernels.polynomial(self._a, self._adam.table, self._alpha, None, cycle(self._scratch))
        return self._shard.join(own[self._position])

    def state(self) -> dict[str, Tensor]:
        """Adam's state, under the names that :class:`AutogradStep` gives it."""
        state = {name: own[self._position] for name, own in self._moments().items()}
        return {**state, _STEP: torch.tensor(self._steps)}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, own in self._moments().items():
            own.copy_(state[name][self._order])
        self._steps = int(state[_STEP])

    def _moments(self) -> dict[str, Tensor]:
        mean, square = self._adam.exp_avg, self._adam.exp_avg_sq
        return {"embedding.weight.exp_avg": mean, "embedding.weight.exp_avg_sq": square}

    def _renumber(self) -> None:
        order = kernels.community_order(self._a, self._objective.num_users)
        # Processes exchange rows in this order, so all take the first one's.
        order = self._shard.sum(order * (self._shard.rank == 0))
        symmetric, self._a = self._a is self._a_t, kernels.renumbered(self._a, order)
        self._a_t = self._a if symmetric else kernels.renumbered(self._a_t, order)
        self._order, self._position = order, order.argsort()

    def _update(self, batch: Batch) -> Tensor:
        table, shard, buffers = self._adam.table, self._shard, cycle(self._scratch)
        rows = self._objective.rows(batch)
        rows = self._position[rows] if isinstance(self._position, Tensor) else rows
        rows, place = self._kernels.distinct(rows, len(table))
        final = kernels.polynomial(self._a, table, self._alpha, rows, buffers)
        parts = self._objective.split(shard.join(final).index_select(0, place), batch)
        with torch.enable_grad():
            loss = self._objective.ranking_loss(*(part.requires_grad_() for part in parts))
            gradients = torch.autograd.grad(loss, parts)
        final.zero_()
        places = place.split([part[..., 0].numel() for part in parts])
        for at, gradient in zip(places, gradients, strict=True):
            self._kernels.add_rows(final, Rows(at, gradient.flatten(0, -2)[:, shard.columns]), 1.0)

        weights = self._objective.l2_weights(batch).to(table.dtype)
        first = table.index_select(0, rows)
        decay = first * weights.new_zeros(len(rows)).index_add_(0, place, weights)[:, None]
        penalty = torch.dot(decay.view(-1), first.view(-1)) / 2
        kernels.adam_step(
            self._a, self._a_t, Rows(rows, final), decay, self._alpha, self._adam, buffers
        )
        return loss.detach() / shard.count + penalty
