"""The step of a plain LightGCN, with Adam folded into the last backward product."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle

import torch
from torch import Tensor
from torch.nn import Parameter

from .. import kernels
from ..graph import Matrix
from ..kernels import BETA1, BETA2, Adam, Csr, Rows
from .capture import Replay
from .objective import Objective
from .optimizer import MOMENTS, NamedAdam, State
from .sampler import Batch, Sampler
from .sharding import Shard

TABLE = "embedding.weight"
_UNPERMUTED: Tensor | slice = slice(None)


class TableStep:
    """Trains ``weight``, this shard's columns, under the polynomial ``alpha`` of ``matrix``.

    It holds five tables: the embeddings, Adam's two and Horner's two. It never waits for a GPU.
    A table too large for the cache is trained as a sixth, a copy with its rows in a better order.
    With ``"mixed"`` precision, Horner's two are 16-bit, as is a copy that products read.

    ``loss_adam`` trains the loss's parameters. Each process computes the whole loss, so their
    copies stay equal with nothing sent.
    """

    def __init__(
        self,
        weight: Parameter,
        matrix: Matrix,
        alpha: list[float],
        objective: Objective,
        loss_adam: NamedAdam,
        shard: Shard,
        precision: str,
    ) -> None:
        self._alpha, self._objective, self._shard = alpha, objective, shard
        self._weight, self._loss_adam, table = weight, loss_adam, weight.detach()
        self._kernels, count = kernels.backend(table), len(table)
        if len(alpha) > 1:
            self._a, self._a_t = matrix.csr, matrix.t().csr
        else:  # no layers: Adam's product has nothing to sum
            rowptr = table.new_zeros(count + 1, dtype=torch.long)
            self._a = self._a_t = Csr(rowptr, rowptr[:0].int(), table.new_empty(0), count)
        self._model_table, self._order, self._position = table, _UNPERMUTED, _UNPERMUTED
        if len(alpha) > 1 and kernels.misses_cache(table, count * shard.width):
            self._renumber()
            table = self._kernels.empty(count, table)
        empty = partial(self._kernels.empty, count, table)
        mixed = precision == "mixed" and table.dtype == torch.float32
        read_as = torch.bfloat16 if mixed else table.dtype
        self._scratch = [empty(read_as), empty(read_as)]
        rounded = empty(read_as) if mixed else None
        self._adam = Adam(table, empty().zero_(), empty().zero_(), table.new_zeros(2), rounded)
        self._steps = 0
        # A replay would skip the Python of a user's loss.
        captures = kernels.captures_steps(table) and shard.count == 1 and not objective.is_users_own
        self._replay = Replay(table.device) if captures else None

    def losses(self, sampler: Sampler, epoch: int, rates: Iterator[float]) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield this shard's part of each one's loss."""
        self._adam.table[self._position] = self._model_table
        if self._adam.rounded is not None:
            self._adam.rounded.copy_(self._adam.table)
        self._weight.grad = None
        for batch in sampler.epoch(epoch):
            self._steps, lr = self._steps + 1, next(rates)
            self._adam.step_size[0].fill_(lr / (1 - BETA1**self._steps))
            self._adam.step_size[1].fill_((1 - BETA2**self._steps) ** -0.5)
            self._loss_adam.zero_grad()
            loss = self._replay(self._update, batch) if self._replay else self._update(batch)
            self._loss_adam.step(lr)
            yield loss
        self._model_table[self._order] = self._adam.table

    def final(self) -> Tensor:
        """The final embeddings after an epoch, with every column. The next step overwrites them."""
        buffers = cycle(self._scratch) if self._adam.rounded is None else None  # never 16-bit ones
        own = kernels.polynomial(self._a, self._adam.table, self._alpha, None, buffers)
        return self._shard.join(own[self._position])

    def state(self) -> State:
        """Adam's state, under the names that :class:`AutogradStep` gives it."""
        state = {f"{TABLE}.{key}": getattr(self._adam, key)[self._position] for key in MOMENTS}
        return {**state, f"{TABLE}.step": torch.tensor(self._steps), **self._loss_adam.state()}

    def restore(self, state: State) -> None:
        self._loss_adam.restore(state)
        if f"{TABLE}.step" in state:
            self._steps = int(state[f"{TABLE}.step"])
            for key in MOMENTS:
                getattr(self._adam, key).copy_(state[f"{TABLE}.{key}"][self._order])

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
        final = kernels.polynomial(self._a, table, self._alpha, rows, buffers, self._adam.rounded)
        parts = self._objective.split(shard.join(final).index_select(0, place), batch)
        with torch.enable_grad():
            for part in parts:
                part.requires_grad_()
            loss = self._objective.ranking_loss(parts, batch)
            loss.backward()
        if self._weight.grad is not None:
            raise ValueError(
                "The loss reads the model's table in a way that Trainer could not see beforehand. "
                "Make the model an attribute of the loss, or give the model a batch_loss method."
            )
        final.zero_()
        places = place.split([part[..., 0].numel() for part in parts])
        for at, part in zip(places, parts, strict=True):
            if part.grad is not None:
                gradient = part.grad.flatten(0, -2)[:, shard.columns]
                self._kernels.add_rows(final, Rows(at, gradient), 1.0)

        weights = self._objective.l2_weights(batch).to(table.dtype)
        first = table.index_select(0, rows)
        decay = first * weights.new_zeros(len(rows)).index_add_(0, place, weights)[:, None]
        penalty = torch.dot(decay.view(-1), first.view(-1)) / 2
        kernels.adam_step(
            self._a, self._a_t, Rows(rows, final), decay, self._alpha, self._adam, buffers
        )
        return loss.detach() / shard.count + penalty
