"""LightGCN for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .graph import Graph
    from .logs.interactions import Interactions
    from .nn import BPRLoss, GraphFilter, LGConv, LightGCN
    from .ranking import evaluate
    from .recommender import Recommender
    from .training import Config, Trainer

__version__ = "0.1.0"
__all__ = [
    "BPRLoss",
    "Config",
    "Graph",
    "GraphFilter",
    "Interactions",
    "LGConv",
    "LightGCN",
    "Recommender",
    "Trainer",
    "evaluate",
]

# Names load on first use: `--help` needs no torch, and a layer needs no pandas.
_HOMES = {
    "BPRLoss": "nn",
    "Config": "training",
    "Graph": "graph",
    "GraphFilter": "nn",
    "Interactions": "logs.interactions",
    "LGConv": "nn",
    "LightGCN": "nn",
    "Recommender": "recommender",
    "Trainer": "training",
    "evaluate": "ranking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
