"""What a loss or a model may offer to :class:`Trainer`. It needs no base class.

``ranking/any_model.py`` has the two ways for a model to be ranked with.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from torch import Tensor

from ..graph import Graph
from .sampler import Batch

Terms = Tensor | Mapping[str, Tensor]


class Loss(Protocol):
    """A scalar from a batch's final embeddings. It may be a module with parameters.

    ``user`` and ``positive`` are ``[B, F]``. So is ``negative``, unless the loss has an attribute
    ``negatives``, a :class:`Negatives`, which gives the other shapes. A loss with a parameter
    named ``batch`` also gets the :class:`Batch` of ids, and one with a parameter named ``log_q``
    gets each item's log-probability of being drawn as a negative, ``[items]``.

    In place of a scalar it may give a dict of named terms. Their sum is the loss, and the history
    has each one's mean.
    """

    def __call__(self, user: Tensor, positive: Tensor, negative: Tensor, /) -> Terms: ...


class ComputesBatchLoss(Protocol):
    """A model with a loss of its own. Like a :class:`Loss`, it may have ``negatives``."""

    def batch_loss(self, batch: Batch, graph: Graph, /) -> Terms:
        """The loss of ``batch`` on the user to item ``graph``, without the L2 term."""


class ComputesEpochLosses(Protocol):
    """A model that draws its own batches."""

    def epoch_losses(self, edge_index: Any, /, *edge_weight: Tensor) -> Iterator[Tensor]:
        """The loss of each step of an epoch."""


class AddsPenalty(Protocol):
    """A model with a further term in the loss."""

    def penalty(self, batch: Batch, edge_index: Any, /, *edge_weight: Tensor) -> Tensor:
        """The scalar to add."""


class PreparesEpochs(Protocol):
    """A model with work to do before each epoch. What it draws there follows the run's seed."""

    def before_epoch(self, epoch: int, graph: Graph, /) -> None:
        """Get ready for ``epoch``, which counts from 0, on the user to item ``graph``."""
