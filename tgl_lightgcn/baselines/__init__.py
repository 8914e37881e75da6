"""The paper's baselines and the methods built on LightGCN, for ``Trainer`` and ``evaluate``."""

from .build import MODELS, build, settings_of
from .directau import DirectAU
from .grmf import GRMF
from .mult_vae import MultVAE
from .ngcf import NGCF, NGCFConv
from .sgl import SGL
from .simgcl import SimGCL
from .xsimgcl import XSimGCL

__all__ = [
    "GRMF",
    "MODELS",
    "NGCF",
    "SGL",
    "DirectAU",
    "MultVAE",
    "NGCFConv",
    "SimGCL",
    "XSimGCL",
    "build",
    "settings_of",
]
