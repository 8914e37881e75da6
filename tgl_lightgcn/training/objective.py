"""What a batch asks of a model: which rows, what loss on them, and how much L2 for each."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..nn import bpr_loss, softmax_loss
from .config import Config
from .sampler import Batch


class Objective(NamedTuple):
    """The loss of ``config``, on a table with ``num_users`` users first."""

    config: Config
    num_users: int

    def rows(self, batch: Batch) -> Tensor:
        """The table's rows of the users, the positives and the negatives, in that order."""
        items = torch.cat([batch.positive, batch.negative.view(-1)])
        return torch.cat([batch.user, items.add_(self.num_users)])

    def split(self, embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The embeddings of :meth:`rows`, in the three shapes that losses take."""
        size = len(batch.user)
        user, positive, negative = embeddings.split([size, size, batch.negative.numel()])
        return user, positive, negative.view(*batch.negative.shape, -1)

    def ranking_loss(self, user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        if self.config.loss == "bpr":
            return bpr_loss(user, positive, negative)
        return softmax_loss(user, positive, negative, self.config.temperature)

    def l2_weights(self, batch: Batch) -> Tensor:
        """``w`` for each of :meth:`rows`, where the L2 term is ``sum(w * |row|^2) / 2``.

        However many negatives there are, they weigh as much as one for each positive.
        """
        size, negatives = len(batch.user), batch.negative.numel()
        weights = torch.full(
            (2 * size + negatives,), self.config.l2 / size, device=batch.user.device
        )
        weights[2 * size :] *= size / negatives
        return weights
