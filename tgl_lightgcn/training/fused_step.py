"""The step of a plain LightGCN, with Adam folded into the last backward product."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from .. import kernels
from ..graph.matrix import Matrix
from ..kernels import BETA1, BETA2, Adam, Csr, Rows
from ..nn.fast_path import Form
from .capture import Replay
from .memory import SLICE
from .objective import Objective
from .optimizer import Optimizer, State
from .sampler import Batch
from .sharding import Shard

TABLE = "embedding.weight"
_MOMENTS = ("exp_avg", "exp_avg_sq")
_UNPERMUTED: Tensor | slice = slice(None)


class Projection(NamedTuple):
    """A node type's part of layer 0, ``x @ weight.T``. ``x`` has a row for each of the table's."""

    weight: Parameter
    x: Tensor


class FusedStep:
    """Trains ``weight``, this shard's columns, under the polynomial ``form.alpha`` of ``matrix``.

    It holds five tables: the embeddings, Adam's two and Horner's two. It never waits for a GPU.
    A table too large for the cache is trained as a sixth, a copy with its rows in a better order.
    With ``"mixed"`` precision, Horner's two are 16-bit, as is a copy that products read.

    ``features`` are propagated once, so a step projects only its own rows. ``others`` trains their
    weights and the loss's. Each process computes the whole loss, so all copies of the loss's
    weights stay equal with no communication.
    """

    def __init__(
        self,
        weight: Parameter,
        matrix: Matrix,
        form: Form,
        features: list[Projection],
        objective: Objective,
        others: Optimizer,
        shard: Shard,
        precision: str,
    ) -> None:
        self._alpha = form.alpha
        self._dropout = form.dropout
        self._weight = weight
        self._objective = objective
        self._others = others
        self._shard = shard
        table = weight.detach()
        self._kernels = kernels.backend(table)
        count = len(table)
        if len(form.alpha) > 1:
            a = matrix.csr
            a_t = matrix.t().csr
        else:  # no layers: Adam's product has nothing to sum
            rowptr = table.new_zeros(count + 1, dtype=torch.long)
            a = a_t = Csr(rowptr, rowptr[:0].int(), table.new_empty(0), count)
        # The first is the matrix and the last its transpose, so a symmetric one is held once.
        self._matrices = [a] if a is a_t else [a, a_t]
        self._dropped: Sequence[Csr | None] = [None, None]  # the last step's, with edges dropped
        self._features = [(w, x, kernels.polynomial(a, x, form.alpha)) for w, x in features]
        self._order = self._position = _UNPERMUTED
        self._is_renumbered = False
        if len(form.alpha) > 1 and kernels.misses_cache(table, count * shard.width):
            order = kernels.community_order(a, objective.offsets[1])
            # Processes exchange rows in this order, so all take the first one's.
            self._order = shard.sum(order * (shard.rank == 0))
            self._position = self._order.argsort()
            table = self._kernels.empty(count, table)
        empty = partial(self._kernels.empty, count, table)
        read_as = kernels.read_dtype(table, precision)
        self._scratch = [empty(read_as), empty(read_as)]
        rounded = None if read_as == table.dtype else empty(read_as)
        self._adam = Adam(table, empty().zero_(), empty().zero_(), table.new_zeros(2), rounded)
        self._steps = 0
        # A replay would skip the Python of a user's loss, of a new mask and of setting gradients.
        is_plain = not (objective.is_users_own or form.dropout or features) and shard.count == 1
        self._replay = Replay(table.device) if is_plain and kernels.captures_steps(table) else None

    def losses(self, batches: Iterable[Batch], rates: Iterator[float]) -> Iterator[Tensor]:
        """Take a step for each batch, and yield this shard's part of its loss."""
        table = self._weight.detach()
        if isinstance(self._order, Tensor):
            if not self._is_renumbered:  # only now is the list of edges freed, so the peak is low
                self._matrices = [kernels.renumbered(a, self._order) for a in self._matrices]
                self._is_renumbered = True
            self._adam.table[self._position] = table
        elif table.data_ptr() != self._adam.table.data_ptr():  # the model was moved or given .data
            self._adam = self._adam._replace(table=table)
            self._replay = self._replay and Replay(table.device)
        if self._adam.rounded is not None:
            self._adam.rounded.copy_(self._adam.table)
        self._weight.grad = None
        for batch in batches:
            self._steps = self._steps + 1
            lr = next(rates)
            self._adam.step_size[0].fill_(lr / (1 - BETA1**self._steps))
            self._adam.step_size[1].fill_((1 - BETA2**self._steps) ** -0.5)
            self._others.zero_grad()
            loss = self._replay(self._update, batch) if self._replay else self._update(batch)
            self._others.step(lr)
            yield loss
        if self._order is not _UNPERMUTED:
            table[self._order] = self._adam.table

    def final(self) -> Tensor:
        """The final embeddings after an epoch, with every column. The next step overwrites them."""
        buffers = cycle(self._scratch) if self._adam.rounded is None else None  # never 16-bit ones
        own = kernels.polynomial(self._matrices[0], self._adam.table, self._alpha, None, buffers)
        own = own[self._position]
        for weight, _, propagated in self._features:
            own = own.addmm(propagated, weight.detach().T)
        return self._shard.join(own)

    def state(self) -> State:
        """Adam's state, under the names that torch's Adam has for it."""
        state = {f"{TABLE}.{key}": getattr(self._adam, key)[self._position] for key in _MOMENTS}
        return {**state, f"{TABLE}.step": torch.tensor(self._steps), **self._others.state()}

    def restore(self, state: State) -> None:
        self._others.restore(state)
        if f"{TABLE}.step" in state:
            self._steps = int(state[f"{TABLE}.step"])
            for key in _MOMENTS:
                getattr(self._adam, key).copy_(state[f"{TABLE}.{key}"][self._order])

    def _step_matrices(self) -> list[Csr]:
        """The matrices for one step, with edges dropped at random, in the last step's memory."""
        if not self._dropout:
            return self._matrices
        seed = int(torch.randint(2**31, ()))
        pairs = zip(self._matrices, self._dropped, strict=False)
        self._dropped = [kernels.drop_entries(a, self._dropout, seed, last) for a, last in pairs]
        return self._dropped

    def _update(self, batch: Batch) -> Tensor:
        table = self._adam.table
        shard = self._shard
        buffers = cycle(self._scratch)
        rows = self._objective.rows(batch)
        rows = self._position[rows] if isinstance(self._position, Tensor) else rows
        rows, place = self._kernels.distinct(rows, len(table))
        matrices = self._step_matrices()
        a = matrices[0]
        a_t = matrices[-1]
        final = kernels.polynomial(a, table, self._alpha, rows, buffers, self._adam.rounded)
        first = torch.index_select(table, 0, rows, out=self._kernels.empty(len(rows), table))
        nodes = self._order[rows] if self._features and isinstance(self._order, Tensor) else rows
        features = [
            (w, x.index_select(0, nodes), p.index_select(0, nodes)) for w, x, p in self._features
        ]
        for weight, x, propagated in features:
            first.addmm_(x, weight.detach().T)
            final.addmm_(propagated, weight.detach().T)
        loss, gradient = self._loss_and_gradient(shard.join(final), place, batch)
        if self._weight.grad is not None:
            raise ValueError(
                "The loss reads the model's table in a way that Trainer could not see beforehand. "
                "Make the model an attribute of the loss, or give the model a batch_loss method."
            )
        weights = self._objective.l2_weights(batch).to(table.dtype)
        weights = weights.new_zeros(len(rows)).index_add_(0, place, weights)
        decay = torch.mul(first, weights[:, None], out=final)
        penalty = torch.dot(decay.view(-1), first.view(-1)) / 2
        for weight, x, propagated in features:
            weight.grad = torch.addmm(gradient.T @ propagated, decay.T, x)
        kernels.adam_step(a, a_t, Rows(rows, gradient), decay, self._alpha, self._adam, buffers)
        return loss / shard.count + penalty

    def _loss_and_gradient(
        self, final: Tensor, place: Tensor, batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """The ranking loss of ``final[place]``, and its gradient in this shard's columns.

        A built-in loss is a mean over the positives, so a CPU takes it a slice at a time. The
        slices stay in the cache, and a batch of any size needs no more memory for its rows.
        """
        objective = self._objective
        size = len(batch.user)
        gradient = self._kernels.empty(len(final), self._adam.table).zero_()
        run = size // len(batch.negative)  # positives that share their negatives
        runs = size if objective.is_users_own or not final.is_cpu else max(1, SLICE // run)
        places = objective.split(place[:, None], batch)
        total = final.new_zeros(())
        for at in zip(*map(Tensor.split, places, (runs * run, runs * run, runs)), strict=True):
            parts: Any = [F.embedding(one.squeeze(-1), final).requires_grad_() for one in at]
            with torch.enable_grad():
                loss = objective.ranking_loss(parts, batch) * (len(at[0]) / size)
                loss.backward()
            total += loss.detach()
            for one, part in zip(at, parts, strict=True):
                if part.grad is not None:
                    own = part.grad.flatten(0, -2)[:, self._shard.columns]
                    self._kernels.add_rows(gradient, Rows(one.flatten(), own), 1.0)
        return total, gradient
