"""From a torch model to a snapshot's vectors and layers, and back."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...config import Config, adjust, restore
from ...graph import Graph
from ...graph.checks import check_finite
from ...graph.matrix import exponents
from ...nn import LightGCN, fast_path, propagate
from ...nn.calling import final_embeddings
from ...ranking.any_model import evaluating
from ...training.models import build_model, class_of, popularity_weight, with_score
from ..logs.pairs import Array, Pairs
from ..model.arrays import inverse_power, units
from ..model.history import TARGET, History
from ..model.layers import Layers
from ..model.model_file import Arrays, Content, read_ids
from ..model.snapshot import Snapshot
from ..model.terms import terms_of_settings
from .pair_edges import edges_of
from .tables import item_degrees

_LARGEST_HALF = 6e4  # float16 holds little more


@torch.no_grad()
def with_model(snapshot: Snapshot, model: Any, config: Config, with_layers: bool) -> Snapshot:
    """``snapshot`` with the vectors that ``model`` gives on its graph, and that model's score."""
    pairs = snapshot.history.graph
    device = next(model.parameters()).device
    graph = edges_of(pairs, len(snapshot.items)).narrow().to(device).graph()
    with evaluating(model):
        final = final_embeddings(model, graph)
    check_finite(final, "The model's embedding")
    users, items = map(_array, final.float().split(snapshot.num_nodes))
    del final
    chosen = {}
    if config.scoring == "cosine":  # a user's vector keeps its length, to stay a sum of messages
        items = units(items)
        chosen = {"norm_power": 1, "embedding_popularity": popularity_weight(config)}
    return replace(
        snapshot,
        user_vectors=users,
        item_vectors=items,
        layers=_layers(model, graph, item_degrees(pairs, len(items)), config)
        if with_layers
        else None,
        terms=terms_of_settings(chosen, False),
        chosen=chosen,
        config={name: value for name, value in asdict(config).items() if name != "device"},
    ).refresh()


def check_servable(model: Any) -> None:
    """Refuse, before any training, a model that gives no vectors."""
    if model is not None and not hasattr(class_of(model) or model, "get_embedding"):
        raise TypeError(
            "model has no get_embedding(edge_index), so it has no vectors to serve. Give a torch "
            "module that has one, such as baselines.build(name, ...), or train it with Trainer."
        )


def config_of_model(config: Config, model: Any) -> Config | None:
    """The settings that describe a user's ``model``, if it is a LightGCN with nothing changed."""
    is_plain = type(model) is LightGCN and isinstance(model.num_nodes, tuple)
    if not (form := is_plain and fast_path.fused_form(model)) or form.flip:
        return None
    return adjust(
        config,
        embedding_dim=model.embedding_dim,
        num_layers=model.num_layers,
        alpha=form.alpha,
        norm=form.powers or (0.0, 0.0),
        edge_dropout=form.dropout,
    )


def model_of(snapshot: Snapshot) -> torch.nn.Module:
    """A model on the CPU, with a copy of the snapshot's parameters."""
    layers = snapshot.require_layers("give a model")
    config = restore(snapshot.config or {})
    model = build_model(config, snapshot.num_nodes, torch.from_numpy(layers.table).float())
    model.alpha.detach().copy_(torch.from_numpy(layers.alpha).view_as(model.alpha))
    return with_score(config, snapshot.num_nodes, model).eval()


def from_version_1(arrays: Arrays, content: Content) -> Snapshot:
    """The snapshot of a file that holds only the parameters and the edges."""
    users, items, *_ = read_ids(content)
    counts = len(users), len(items)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    Graph(tensors["edge_index"], tensors.get("edge_weight"), counts)  # checks them
    user, item = arrays["edge_index"]
    pairs = Pairs.from_rows(user, item, counts, arrays.get("edge_weight"))
    config = restore(content["config"], device=None)
    table = arrays["embedding.weight"].reshape(sum(counts), config.embedding_dim)
    layers = Layers(table, arrays["alpha"], table, 0)  # with_model computes the rest
    history = History({TARGET: pairs}, len(items))
    blank = Snapshot(users, items, table, table, history, layers, config=content["config"])
    return with_model(blank, model_of(blank), config, with_layers=True)


def _layers(model: LightGCN, graph: Graph, degrees: Array, config: Config) -> Layers:
    table = model.embedding.weight.float()
    alpha = _array(model.alpha[: config.num_layers + 1].float())
    left, right = exponents(config.norm)
    items = torch.arange(len(table) - len(degrees), len(table), device=table.device)
    sums = [alpha[1:].tolist() or [0.0]] if alpha.ndim == 1 else np.eye(len(alpha) - 1).tolist()
    messages = np.array(
        [_array(propagate(table, graph, own, rows=items, norm=config.norm)) for own in sums]
    )
    messages *= inverse_power(degrees, right)[:, None]
    if config.precision == "mixed" and config.neighbours and table.abs().max() < _LARGEST_HALF:
        table = table.half()
    return Layers(_array(table), alpha, messages, left)


def _array(tensor: Tensor) -> Array:
    return tensor.numpy(force=True).copy()
