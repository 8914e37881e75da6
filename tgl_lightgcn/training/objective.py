"""The loss of a batch: the table's rows that it needs, the ranking loss and the L2 term."""

import inspect
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from .._checks import check_type
from ..config import Config
from ..nn import bpr_loss, softmax_loss
from ..ranking.any_model import implements
from .protocols import ComputesBatchLoss, ComputesEpochLosses, Loss
from .sampler import Batch, Negatives, Sampler

_RECORD_KEYS = ("phase", "epoch", "loss", "seconds")


def has_own_loss(model: object) -> bool:
    """Whether the model computes its loss itself."""
    return implements(model, ComputesBatchLoss) or implements(model, ComputesEpochLosses)


def named_loss(config: Config) -> tuple[Loss, Negatives]:
    """The loss that ``config`` names, in the form of a user's, and the negatives that it wants."""
    if config.loss == "bpr":
        return bpr_loss, Negatives(config.candidates)
    loss = partial(softmax_loss, temperature=config.temperature)  # type: ignore[arg-type]
    return loss, Negatives(config.negatives, shared=True, power=config.negative_power)


def choose_loss(config: Config, model: object, loss: Loss | None) -> tuple[Loss, Negatives]:
    """The user's loss or else that of ``config``, and the negatives to draw."""
    if loss is not None and (not callable(loss) or isinstance(loss, type)):
        raise TypeError(
            f"loss must be a function or a module of (user, positive, negative), not {loss!r}. "
            "A built-in one is named in the config, as in Config(loss='softmax')."
        )
    if loss is not None and has_own_loss(model):
        raise ValueError("This model computes its own loss. Leave out loss=.")
    if loss is None and not implements(model, ComputesBatchLoss):
        return named_loss(config)
    negatives = getattr(model if loss is None else loss, "negatives", Negatives(config.candidates))
    remedy = "Use Negatives(count, shared=...), or rename the attribute."
    check_type(negatives, "The attribute negatives", Negatives, "a training.Negatives", remedy)
    return named_loss(config)[0] if loss is None else loss, negatives


class Objective:
    """A ranking loss and an L2 weight, for the batches of ``sampler``.

    ``offsets`` are the table's rows of the first user and the first item. ``term_sums`` adds up
    each named term of the loss, until its reader clears it.
    """

    def __init__(
        self, loss: Loss, is_users_own: bool, l2: float, sampler: Sampler, offsets: tuple[int, int]
    ) -> None:
        try:
            call = loss.forward if isinstance(loss, torch.nn.Module) else loss
            names = list(inspect.signature(call).parameters)[3:]
        except ValueError:  # compiled code may have no signature
            names = []
        self.loss = loss
        self.is_users_own = is_users_own
        self.l2 = l2
        self.offsets = offsets
        self.term_sums: dict[str, Tensor] = {}
        self._takes_batch = "batch" in names
        self._shared = sampler.shared
        self._extras = {"log_q": sampler.log_q()} if "log_q" in names else {}

    def rows(self, batch: Batch) -> Tensor:
        """The table's rows of the users, the positives and the negatives, in that order."""
        user, *items = batch.rows(self.offsets[1])
        return torch.cat([user + self.offsets[0], *items])

    def split(self, embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings of :meth:`rows`, in the three shapes that losses take."""
        size = len(batch.user)
        user, positive, negative = embeddings.split([size, size, batch.negative.numel()])
        return user, positive, negative.view(*self._negatives(batch).shape, embeddings.size(1))

    def ranking_loss(self, parts: tuple[Tensor, Tensor, Tensor], batch: Batch) -> Tensor:
        """The loss of what :meth:`split` gives."""
        batch = batch._replace(negative=self._negatives(batch))
        ids = {"batch": batch} if self._takes_batch else {}
        return self.total(self.loss(*parts, **self._extras, **ids), "loss")

    def total(self, value: object, source: str) -> Tensor:
        """The checked scalar that the function ``source`` gave, or the sum of its named terms."""
        if isinstance(value, Mapping) and value:
            terms = {name: _scalar(term, f"{source}[{name!r}]") for name, term in value.items()}
            for name, term in terms.items():
                if not isinstance(name, str) or name in _RECORD_KEYS or name.startswith("val_"):
                    raise ValueError(
                        f"{source} gives a term named {name!r}, which the history cannot take. "
                        "Give only the terms: their sum is the loss."
                    )
                self.term_sums[name] = term.detach() + self.term_sums.get(name, 0)
            value = sum(terms.values())
        if not (loss := _scalar(value, source)).requires_grad:
            raise ValueError(f"{source} has no gradient. Compute it from undetached embeddings.")
        return loss

    def l2_weights(self, batch: Batch) -> Tensor:
        """``w`` for each of :meth:`rows`, where the L2 term is ``sum(w * |row|^2) / 2``.

        However many negatives there are, they weigh as much as one for each positive.
        """
        size = len(batch.user)
        negatives = batch.negative.numel()
        weights = torch.full((2 * size + negatives,), self.l2 / size, device=batch.user.device)
        weights[2 * size :] *= size / max(1, negatives)
        return weights

    def _negatives(self, batch: Batch) -> Tensor:
        # As [B, 1, F], a single negative would broadcast against [B, F] without an error.
        return batch.negative if self._shared else batch.negative.squeeze(1)


def _scalar(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise ValueError(f"{name} must give a tensor of one number, such as a mean, not {found}.")
    return value.reshape(())
