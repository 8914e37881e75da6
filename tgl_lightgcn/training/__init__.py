"""Sampling and the training loop."""

from .records import plot_history
from .sampler import Batch, Negatives, Sampler
from .trainer import Trainer
from .tuning import tune

__all__ = ["Batch", "Negatives", "Sampler", "Trainer", "plot_history", "tune"]
