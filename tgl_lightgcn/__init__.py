"""LightGCN for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .config import Config
    from .graph import Graph
    from .nn import BPRLoss, GraphFilter, HeteroLightGCN, LGConv, LightGCN
    from .ranking import evaluate
    from .recsys.logs.interactions import Interactions
    from .recsys.recommender import Recommender
    from .training import Trainer

__version__ = "0.4.0"
__all__ = [
    "BPRLoss",
    "Config",
    "Graph",
    "GraphFilter",
    "HeteroLightGCN",
    "Interactions",
    "LGConv",
    "LightGCN",
    "Recommender",
    "Trainer",
    "evaluate",
]

# Names load on first use: `--help` needs no torch, and a layer needs no pandas.
_HOMES = {
    "Config": ".config",
    "Graph": ".graph",
    "Interactions": ".recsys.logs.interactions",
    "Recommender": ".recsys.recommender",
    "Trainer": ".training",
    "evaluate": ".ranking",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tgl_lightgcn' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, ".nn"), __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
