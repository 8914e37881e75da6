"""LightGCN for PyTorch Geometric."""

from typing import TYPE_CHECKING

from ._lazy import lazy_names

if TYPE_CHECKING:
    from .config import Config
    from .graph import Graph
    from .nn import BPRLoss, GraphFilter, HeteroLightGCN, LGConv, LightGCN
    from .ranking import evaluate
    from .recsys.logs.interactions import Interactions
    from .recsys.recommender import Recommender
    from .training import Trainer

__version__ = "0.3.0"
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
_HOMES = dict.fromkeys(__all__, "nn") | {
    "Config": "config",
    "Graph": "graph",
    "Interactions": "recsys.logs.interactions",
    "Recommender": "recsys.recommender",
    "Trainer": "training",
    "evaluate": "ranking",
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
