"""Each model by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.data import HeteroData

from ..config import Config, origin_of
from ..data import Edges
from ..nn import LightGCN
from ..training.initialization import note_settings, training_edges, xavier_
from .directau import DirectAU
from .grmf import GRMF
from .mult_vae import MultVAE
from .ngcf import NGCF
from .sgl import SGL
from .simgcl import SimGCL
from .xsimgcl import XSimGCL

_MAKERS: dict[str, Callable[..., Any]] = {
    "mf": partial(LightGCN, num_layers=0),
    "grmf": GRMF,
    "grmf-norm": partial(GRMF, normalize=True),
    "ngcf": NGCF,
    "ngcf-f": partial(NGCF, transform=False),
    "ngcf-n": partial(NGCF, activation=False),
    "ngcf-fn": partial(NGCF, transform=False, activation=False),
    "mult-vae": MultVAE,
    "sgl": SGL,
    "directau": DirectAU,
    "simgcl": SimGCL,
    "xsimgcl": XSimGCL,
}
MODELS = tuple(_MAKERS)


def build(name: str, data: HeteroData | Edges, config: Config, **options: Any) -> torch.nn.Module:
    """The model ``name``, one of ``MODELS``, for ``Trainer(data, config, model)``.

    It takes its sizes from ``data``; its width, layers, precision and first values from ``config``;
    and ``options`` for its class. A method also takes ``temperature`` and ``edge_dropout`` from its
    own preset, or where you have set them. ``"mf"`` is a :class:`LightGCN` with no layers.

    Example:
        >>> from tgl_lightgcn.datasets import Synthetic
        >>> build("xsimgcl", Synthetic(120, 80)[0], Config.preset("xsimgcl"), noise=0.1)
        XSimGCL((120, 80), 64, num_layers=3)
    """
    if name not in MODELS:
        raise ValueError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    make, num_nodes = _MAKERS[name], training_edges(data).num_nodes
    # Another preset's temperature is meant for another loss.
    chosen = vars(config) if config.model == name else origin_of(config).given
    offered = {"embedding_dim", "num_layers", "precision"}
    offered |= {
        key
        for key in ("temperature", "edge_dropout")
        if key in chosen and getattr(config, key) is not None
    }
    fixed = getattr(make, "keywords", {}) | options
    taken = [k for k in inspect.signature(make).parameters if k in offered and k not in fixed]
    with torch.random.fork_rng([]), torch.no_grad():
        torch.default_generator.manual_seed(config.seed)
        model = make(num_nodes, **{k: getattr(config, k) for k in taken}, **options)
        if "embedding_dim" in inspect.signature(make).parameters:
            table = model.embedding.weight
            if config.init == "xavier":
                xavier_(table.uniform_(), num_nodes, table.size(1))
                taken.append("init")
            else:
                table.normal_(std=config.init_scale)
                taken.append("init_scale")
    note_settings(model, config, *taken)
    return model
