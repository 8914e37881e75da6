"""Settings, sampling and the training loop."""

from typing import TYPE_CHECKING

from .._lazy import lazy_names
from ..config import Config

if TYPE_CHECKING:
    from .records import plot_history
    from .sampler import Batch, Negatives, Sampler
    from .trainer import Trainer
    from .tuning import tune

__all__ = ["Batch", "Config", "Negatives", "Sampler", "Trainer", "plot_history", "tune"]

# These load on first use, so that reading a Config needs no torch.
_HOMES = dict.fromkeys(("Batch", "Negatives", "Sampler"), "sampler")
_HOMES |= {"Trainer": "trainer", "plot_history": "records", "tune": "tuning"}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
