"""The models that the paper compares LightGCN with, for the same ``Trainer`` and ``evaluate``."""

from .build import MODELS, build
from .grmf import GRMF
from .mult_vae import MultVAE
from .ngcf import NGCF, NGCFConv

__all__ = ["GRMF", "MODELS", "NGCF", "MultVAE", "NGCFConv", "build"]
