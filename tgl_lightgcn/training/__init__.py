"""Settings, sampling and the training loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import Config

if TYPE_CHECKING:
    from .history import plot_history
    from .sampler import Batch, Negatives, Sampler
    from .trainer import Trainer
    from .tuning import tune

__all__ = ["Batch", "Config", "Negatives", "Sampler", "Trainer", "plot_history", "tune"]

# These load on first use, so that reading a Config needs no torch.
_HOMES = {
    "Batch": "sampler",
    "Negatives": "sampler",
    "Sampler": "sampler",
    "Trainer": "trainer",
    "plot_history": "history",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
