"""Each of the paper's models by name."""

from typing import Any

import torch
from torch_geometric.data import HeteroData

from ..data import train_edges
from ..nn import LightGCN
from ..training import Config
from .grmf import GRMF
from .mult_vae import MultVAE
from .ngcf import NGCF

_NGCF: dict[str, dict[str, Any]] = {
    "ngcf": {},
    "ngcf-f": {"transform": False},
    "ngcf-n": {"activation": False},
    "ngcf-fn": {"transform": False, "activation": False},
}
MODELS = ("mf", "grmf", "grmf-norm", *_NGCF, "mult-vae")


def build(name: str, data: HeteroData, config: Config, **options: Any) -> torch.nn.Module:
    """The model ``name``, one of ``MODELS``, for ``Trainer(data, config, model)``.

    It takes its sizes from ``data``; its width, layers, seed and ``init_scale`` from ``config``;
    and ``options`` for its class. ``"mf"`` is a :class:`LightGCN` with no layers.
    """
    if name not in MODELS:
        raise ValueError(f"There is no model {name!r}. Choose from {', '.join(MODELS)}.")
    num_nodes, width = train_edges(data).num_nodes, config.embedding_dim
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        if name == "mult-vae":
            return MultVAE(num_nodes, **options)
        model: LightGCN | GRMF | NGCF
        if name in _NGCF:
            model = NGCF(num_nodes, width, config.num_layers, **_NGCF[name], **options)
        elif name == "mf":
            model = LightGCN(num_nodes, width, 0, **options)
        else:
            model = GRMF(num_nodes, width, normalize=name == "grmf-norm", **options)
        torch.nn.init.normal_(model.embedding.weight, std=config.init_scale)
        return model
