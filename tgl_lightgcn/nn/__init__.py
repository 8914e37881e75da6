"""Layers, models and losses."""

from .alpha import appnp_alpha, sgcn_alpha
from .conv import LGConv
from .graph_filter import Blend, GraphFilter
from .lightgcn import LightGCN
from .losses import BPRLoss, bpr_loss, l2_penalty, softmax_loss

__all__ = [
    "BPRLoss",
    "Blend",
    "GraphFilter",
    "LGConv",
    "LightGCN",
    "appnp_alpha",
    "bpr_loss",
    "l2_penalty",
    "sgcn_alpha",
    "softmax_loss",
]
