"""Settings, sampling and the training loop."""

from .config import Config
from .history import plot_history
from .sampler import Batch, Sampler
from .trainer import Trainer
from .tuning import tune

__all__ = ["Batch", "Config", "Sampler", "Trainer", "plot_history", "tune"]
