"""When a run validates and stops, and its learning rate at each step."""

from collections.abc import Iterator
from itertools import count

from ..config import Config
from .records import Progress

_LEAST_GAIN = 1.005  # a smaller one is a plateau
_WARM_REFIT_RATE = 0.25  # of lr, for a refit that goes on from trained weights


def is_validated(config: Config, progress: Progress) -> bool:
    """Whether the epoch that has just ended is validated, in a phase that holds edges out."""
    return progress.epoch % config.eval_every == 0 or progress.epoch == config.epochs


def last_epoch(config: Config, progress: Progress) -> int:
    """The epoch with which the phase ends, unless it is stopped early."""
    if progress.phase == "refit":
        return config.refit_epochs or progress.best_epoch
    return config.epochs


def is_over(config: Config, progress: Progress) -> bool:
    """It also is after ``patience`` validations with no new best, or as many cuts of the rate."""
    if progress.stopped or progress.epoch >= last_epoch(config, progress):
        return True
    if progress.phase == "refit" or config.patience is None or not progress.best_epoch:
        return False
    if config.lr_plateau == 1:
        return progress.epoch >= progress.best_epoch + config.patience * config.eval_every
    return len(_plateaus(config, progress)) >= config.patience


def rates(config: Config, progress: Progress, steps: int) -> Iterator[float]:
    """The learning rates of the next epoch's ``steps``. A refit repeats the same cuts."""
    epoch = progress.epoch
    cuts = sum(cut <= epoch for cut in _plateaus(config, progress))
    lr = config.lr * config.lr_plateau**cuts
    decay = config.lr_decay
    epochs = config.epochs
    if progress.phase == "refit" and config.refit_epochs:
        lr = config.lr * _WARM_REFIT_RATE
        decay = 1.0
        epochs = config.refit_epochs
    done = (min(1.0, (epoch + min(1.0, step / steps)) / epochs) for step in count())
    return (lr * (1 - decay * share) for share in done)


def _plateaus(config: Config, progress: Progress) -> list[int]:
    """The validated epochs that gained almost nothing on the best before them."""
    best = -1.0
    epochs = []
    for record in progress.history:
        if (score := record.get(f"val_{config.metric}")) is not None:
            if score <= best * _LEAST_GAIN:
                epochs.append(record["epoch"])
            best = max(best, score)
    return epochs
