"""Choosing the number of epochs: when to validate, which epoch is best, and when to stop."""

from typing import Any, NamedTuple

from torch.nn import Module

from ..data import Edges
from ..ranking.evaluation import measure
from .history import Progress

CHOSEN_BY = "val_ndcg@20"


class StoppingRule(NamedTuple):
    """Validate ``every`` so many epochs, until ``patience`` validations bring no new best."""

    epochs: int
    every: int
    patience: int | None

    def validates(self, progress: Progress) -> bool:
        """Whether the epoch that has just ended is validated."""
        due = progress.epoch % self.every == 0 or progress.epoch == self.epochs
        return due and progress.phase == "train"

    def observe(self, progress: Progress, score: float) -> bool:
        """Note that epoch's score, and tell whether it is the best so far."""
        if is_best := score > progress.best_score:
            progress.best_epoch, progress.best_score = progress.epoch, score
        return is_best

    def last_epoch(self, progress: Progress) -> int:
        """The epoch with which the phase ends, as far as is known now."""
        if progress.phase == "refit":
            return progress.best_epoch
        if self.patience is None or not progress.best_epoch:
            return self.epochs
        return min(self.epochs, progress.best_epoch + self.patience * self.every)


def validation_metrics(model: Module, train: Edges, held: Edges, group: Any) -> dict[str, float]:
    """The metrics at 20 on the ``held`` edges, under the names that the history gives them."""
    metrics = measure(model, train, train.graph(), held, [20], group)
    return {f"val_{name}": value for name, value in metrics.items()}
