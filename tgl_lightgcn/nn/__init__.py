"""Layers, models and losses."""

from .alpha import appnp_alpha, sgcn_alpha
from .blend import Blend
from .conv import LGConv
from .graph_filter import GraphFilter
from .hetero import HeteroLightGCN
from .lightgcn import LightGCN
from .losses import (
    BPRLoss,
    alignment_loss,
    bpr_loss,
    info_nce,
    l2_penalty,
    softmax_loss,
    uniformity_loss,
)
from .propagation import propagate

__all__ = [
    "BPRLoss",
    "Blend",
    "GraphFilter",
    "HeteroLightGCN",
    "LGConv",
    "LightGCN",
    "alignment_loss",
    "appnp_alpha",
    "bpr_loss",
    "info_nce",
    "l2_penalty",
    "propagate",
    "sgcn_alpha",
    "softmax_loss",
    "uniformity_loss",
]
