"""When a run validates and stops, and its learning rate at each step."""

from collections.abc import Iterator
from itertools import count

from ..config import Config
from .records import Progress

_LEAST_GAIN = 1.005  # a smaller one is a plateau
_WARM_REFIT_RATE = 0.25  # of lr, for a refit that goes on from trained weights


class Schedule:
    """Stops after ``patience`` validations with no new best, or as many cuts by ``lr_plateau``."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.metric = f"val_{config.metric}"

    def validates(self, progress: Progress) -> bool:
        """Whether the epoch that has just ended is validated."""
        due = progress.epoch % self._config.eval_every == 0 or progress.epoch == self._config.epochs
        return due and progress.phase == "train"

    def last_epoch(self, progress: Progress) -> int:
        """The epoch with which the phase ends, unless validation finds a better one."""
        config, patience = self._config, self._config.patience
        if progress.stopped:
            return progress.epoch
        if progress.phase == "refit":
            return config.refit_epochs or progress.best_epoch
        if patience is None or not progress.best_epoch:
            return config.epochs
        if config.lr_plateau == 1:
            return min(config.epochs, progress.best_epoch + patience * config.eval_every)
        cuts = self._plateaus(progress)
        if len(cuts) >= patience:
            return cuts[patience - 1]
        last_validated = progress.epoch - progress.epoch % config.eval_every
        return min(config.epochs, last_validated + (patience - len(cuts)) * config.eval_every)

    def rates(self, progress: Progress, steps: int) -> Iterator[float]:
        """The learning rates of the next epoch's ``steps``. A refit repeats the same cuts."""
        config, epoch = self._config, progress.epoch
        cuts = sum(cut <= epoch for cut in self._plateaus(progress))
        lr, decay, epochs = config.lr * config.lr_plateau**cuts, config.lr_decay, config.epochs
        if progress.phase == "refit" and config.refit_epochs:
            lr, decay, epochs = config.lr * _WARM_REFIT_RATE, 1.0, config.refit_epochs
        done = (min(1.0, (epoch + min(1.0, step / steps)) / epochs) for step in count())
        return (lr * (1 - decay * share) for share in done)

    def _plateaus(self, progress: Progress) -> list[int]:
        """The validated epochs that gained almost nothing on the best before them."""
        best, epochs = -1.0, []
        for record in progress.history:
            if self.metric in record:
                if record[self.metric] <= best * _LEAST_GAIN:
                    epochs.append(record["epoch"])
                best = max(best, record[self.metric])
        return epochs
