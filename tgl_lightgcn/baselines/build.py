"""Each model by name."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric.data import HeteroData

from .._checks import one_of
from ..config import Config, given_settings
from ..datasets.edges import Edges, train_edges
from ..nn import LightGCN
from ..training.models import (
    build_model,
    construct,
    first_table,
    settings_for,
    xavier_,
)
from ..training.sampler import seeded
from ..training.sharding import Shard
from ..training.validation import split_edges, validation_mask
from .directau import DirectAU
from .grmf import GRMF
from .mult_vae import MultVAE
from .ngcf import NGCF
from .sgl import SGL
from .simgcl import SimGCL
from .xsimgcl import XSimGCL

_MAKERS: dict[str, Callable[..., Any]] = {
    "lightgcn": LightGCN,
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
    ``"lightgcn"`` is the model that ``Trainer`` would start with.

    Example:
        >>> from tgl_lightgcn.datasets import Synthetic
        >>> build("xsimgcl", Synthetic(120, 80)[0], Config.preset("xsimgcl"), noise=0.1)
        XSimGCL((120, 80), 64, num_layers=3)
    """
    make = partial(_maker(name), **options)
    edges = train_edges(data)
    if name == "lightgcn":  # a smoothed start must not see the validation edges
        graph = split_edges(edges, validation_mask(config, edges))[0].graph()
        table = first_table(config, graph, Shard(config.embedding_dim, alone=True))
        return build_model(config, edges.num_nodes, table, make)
    # What one of LightGCN's presets chose for it is not meant for the other models.
    chosen = {"embedding_dim", "num_layers", "precision", *given_settings(config)}
    settings = settings_for(config, make)
    settings = {k: value for k, value in settings.items() if k in chosen or config.model == name}
    with seeded(config.seed, torch.device("cpu")), torch.no_grad():
        model = construct(make, edges.num_nodes, config, settings)
        if hasattr(model, "embedding"):
            table = model.embedding.weight
            if config.init == "xavier":
                xavier_(table.uniform_(), edges.num_nodes, table.size(1))
                model.built_with["init"] = config.init
            else:
                table.normal_(std=config.init_scale)
                model.built_with["init_scale"] = config.init_scale
    return model


def settings_of(name: str) -> dict[str, Any]:
    """The model's own settings, which :func:`build` takes as ``options``, and their defaults."""
    make = _maker(name)
    others = {*vars(Config()), *getattr(make, "keywords", ()), "embeddings"}
    parameters = inspect.signature(make).parameters.values()
    return {
        p.name: p.default for p in parameters if p.default is not p.empty and p.name not in others
    }


def _maker(name: str) -> Callable[..., Any]:
    one_of(*MODELS).check(name, "The model")
    return _MAKERS[name]
