"""What a batch asks of a model: which rows, what loss on them, and how much L2 for each."""

import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..config import Config
from ..ranking.models import implements
from .losses import named_loss
from .protocols import ComputesBatchLoss, ComputesEpochLosses, Loss
from .sampler import Batch, Negatives, Sampler


def has_own_loss(model: object) -> bool:
    """Whether the model computes its loss itself."""
    return implements(model, ComputesBatchLoss) or implements(model, ComputesEpochLosses)


def choose_loss(config: Config, model: object, loss: Loss | None) -> tuple[Loss, Negatives]:
    """The user's loss or else that of ``config``, and the negatives to draw."""
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise TypeError(
            f"loss must be a function or a module of (user, positive, negative), not {loss!r}. "
            "A built-in one is named in the config, as in Config(loss='softmax')."
        )
    if loss is not None and has_own_loss(model):
        raise ValueError(f"A {type(model).__name__} computes its own loss. Leave out loss=.")
    if loss is None and not implements(model, ComputesBatchLoss):
        return named_loss(config)
    negatives = getattr(model if loss is None else loss, "negatives", Negatives(config.candidates))
    if not isinstance(negatives, Negatives):
        raise TypeError(
            f"The attribute negatives must be a training.Negatives, not {negatives!r}. "
            "Use Negatives(count, shared=...), or rename the attribute."
        )
    return named_loss(config)[0] if loss is None else loss, negatives


class Objective(NamedTuple):
    """A ranking loss and an L2 weight, on a table with ``num_users`` users first."""

    loss: Callable[..., Tensor]
    is_users_own: bool
    takes_batch: bool
    log_q: Tensor | None  # if the loss takes it
    shared: bool
    l2: float
    num_users: int

    @classmethod
    def of(cls, loss: Loss, is_users_own: bool, l2: float, sampler: Sampler) -> "Objective":
        """The objective for the batches of ``sampler``."""
        try:
            call = loss.forward if isinstance(loss, torch.nn.Module) else loss
            names = list(inspect.signature(call).parameters)[3:]
        except ValueError:  # compiled code may have no signature
            names = []
        log_q = sampler.log_q() if "log_q" in names else None
        users = sampler.num_nodes[0]
        return cls(loss, is_users_own, "batch" in names, log_q, sampler.shared, l2, users)

    def rows(self, batch: Batch) -> Tensor:
        """The table's rows of the users, the positives and the negatives, in that order."""
        return torch.cat(batch.rows(self.num_users))

    def split(self, embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings of :meth:`rows`, in the three shapes that losses take."""
        size = len(batch.user)
        user, positive, negative = embeddings.split([size, size, batch.negative.numel()])
        return user, positive, negative.view(*self._negatives(batch).shape, embeddings.size(1))

    def ranking_loss(self, parts: tuple[Tensor, Tensor, Tensor], batch: Batch) -> Tensor:
        """The loss of what :meth:`split` gives."""
        extras: dict[str, object] = {} if self.log_q is None else {"log_q": self.log_q}
        if self.takes_batch:
            extras["batch"] = batch._replace(negative=self._negatives(batch))
        return checked_loss(self.loss(*parts, **extras), "loss")

    def l2_weights(self, batch: Batch) -> Tensor:
        """``w`` for each of :meth:`rows`, where the L2 term is ``sum(w * |row|^2) / 2``.

        However many negatives there are, they weigh as much as one for each positive.
        """
        size, negatives = len(batch.user), batch.negative.numel()
        weights = torch.full((2 * size + negatives,), self.l2 / size, device=batch.user.device)
        weights[2 * size :] *= size / max(1, negatives)
        return weights

    def _negatives(self, batch: Batch) -> Tensor:
        # As [B, 1, F], a single negative would broadcast against [B, F] without an error.
        return batch.negative if self.shared else batch.negative.squeeze(1)


def checked_loss(value: object, name: str) -> Tensor:
    """``value`` as a scalar that has a gradient, or an error."""
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ValueError(f"{name} must give a tensor of one number, such as a mean, not {found}.")
    if not value.requires_grad:
        raise ValueError(f"{name} has no gradient. Compute it from the embeddings, undetached.")
    return value.reshape(())
