"""Choosing the number of epochs: when to validate, which epoch is best, and when to stop."""

from typing import Any, NamedTuple

from torch.nn import Module

from ..data import Edges
from ..ranking.evaluation import measure
from .history import Progress

CHOSEN_BY = "val_ndcg@20"
_LEAST_GAIN = 1.005  # a smaller one is a plateau


class StoppingRule(NamedTuple):
    """Validate ``every`` so many epochs, until ``patience`` validations bring no new best.

    With a ``plateau`` factor below 1, it is the cuts of the learning rate that are counted.
    """

    epochs: int
    every: int
    patience: int | None
    plateau: float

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
        if progress.stopped:
            return progress.epoch
        if progress.phase == "refit":
            return progress.best_epoch
        if self.patience is None or not progress.best_epoch:
            return self.epochs
        if self.plateau == 1:
            return min(self.epochs, progress.best_epoch + self.patience * self.every)
        cuts = _plateaus(progress)
        if len(cuts) >= self.patience:
            return cuts[self.patience - 1]
        last_validated = progress.epoch - progress.epoch % self.every
        return min(self.epochs, last_validated + (self.patience - len(cuts)) * self.every)

    def rate_factor(self, progress: Progress) -> float:
        """What is left of the learning rate in the next epoch. A refit repeats the same cuts."""
        return self.plateau ** sum(epoch <= progress.epoch for epoch in _plateaus(progress))


def _plateaus(progress: Progress) -> list[int]:
    """The validated epochs that gained next to nothing on all those before."""
    best, epochs = -1.0, []
    for record in progress.history:
        if CHOSEN_BY in record:
            if record[CHOSEN_BY] <= best * _LEAST_GAIN:
                epochs.append(record["epoch"])
            best = max(best, record[CHOSEN_BY])
    return epochs


def validation_metrics(model: Module, train: Edges, held: Edges, group: Any) -> dict[str, float]:
    """The metrics at 20 on the ``held`` edges, under the names that the history gives them."""
    metrics = measure(model, train, train.graph(), held, [20], group)
    return {f"val_{name}": value for name, value in metrics.items()}
