"""From a torch model to a snapshot's vectors and layers, and back."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import kernels
from ...config import Config, adjust, restore
from ...graph import Graph
from ...graph.checks import check_finite
from ...graph.matrix import exponents
from ...nn import Blend, LightGCN, fast_path
from ...nn.calling import final_embeddings
from ...ranking.cosine import CosineScore
from ...ranking.models import Embeds, evaluating, implements
from ...training.models import build_model, class_of, popularity_weight, with_cosine_score
from ...training.sharding import choose_device
from ..logs.pairs import Array, Pairs
from ..model.history import TARGET, History
from ..model.layers import Layers
from ..model.model_file import read_ids
from ..model.snapshot import Snapshot
from ..model.terms import terms_of_settings
from .pair_edges import edges_of


def with_model(snapshot: Snapshot, model: Any, config: Config, with_layers: bool) -> Snapshot:
    """``snapshot`` with the vectors that ``model`` gives on its graph, and that model's score."""
    model = bare_model(model, config)
    device = next(model.parameters()).device
    train = edges_of(snapshot.history.graph, len(snapshot.items)).narrow().to(device)
    graph, num_users = train.graph(), len(snapshot.users)
    with evaluating(model):
        final = final_embeddings(model, graph)
    check_finite(final, "The model's embedding")
    users, items, chosen = final[:num_users], final[num_users:], {}
    if config.scoring == "cosine":  # a user's vector keeps its length, to stay a sum of messages
        items = torch.nn.functional.normalize(items)
        chosen = {"norm_power": 1, "embedding_popularity": popularity_weight(config)}
    snapshot = replace(snapshot, user_vectors=_array(users), item_vectors=_array(items))
    del final, users, items
    layers = _layers(model, graph, num_users, config) if with_layers else None
    terms = terms_of_settings(chosen, False)
    return replace(snapshot, layers=layers, terms=terms, chosen=chosen).refresh()


def bare_model(model: Any, config: Config) -> Any:
    """``model`` without the wrapper that ``Trainer`` puts around it for ``config``."""
    wrapped = config.filter_weight or config.scoring == "cosine"
    return model.model if wrapped and isinstance(model, (Blend, CosineScore)) else model


def check_servable(config: Any, model: Any) -> None:
    """Refuse, before any training, a model that gives no vectors."""
    if not isinstance(config, Config):
        raise TypeError(f"config must be a Config, such as Config.preset('auto'), not {config!r}.")
    cls = class_of(model) or type(model)
    if issubclass(cls, torch.nn.Module) and not implements(class_of(model) or model, Embeds):
        raise TypeError(
            f"A {cls.__name__} has no get_embedding(edge_index), so it has no vectors "
            "to serve. Train it with Trainer, and score it with evaluate()."
        )


def config_of_model(config: Config, model: Any) -> Config | None:
    """The settings that describe a user's ``model``, if it is a LightGCN with nothing changed."""
    if type(model) is not LightGCN or not isinstance(model.num_nodes, tuple):
        return None
    if (form := fast_path.fused_form(model)) is None or form.flip:
        return None
    sizes = {"embedding_dim": model.embedding_dim, "num_layers": model.num_layers}
    return adjust(config, **sizes, alpha=form.alpha, norm=form.powers, edge_dropout=form.dropout)


def model_of(snapshot: Snapshot, device: str | None) -> LightGCN:
    """A model on a copy of the snapshot's parameters."""
    assert snapshot.layers is not None
    config, layers = restore(snapshot.config or {}), snapshot.layers
    model = build_model(config, snapshot.num_nodes, torch.from_numpy(layers.table).float())
    model.alpha.detach().copy_(torch.from_numpy(layers.alpha))
    return model.to(choose_device(device)).eval()


def scoring_model(snapshot: Snapshot) -> torch.nn.Module:
    """:func:`model_of` on the CPU, wrapped so that its inner products are LightGCN's scores."""
    config = restore(snapshot.config or {})
    return with_cosine_score(config, snapshot.num_nodes, model_of(snapshot, "cpu"))


def from_version_1(arrays: dict[str, Array], content: dict[str, Any]) -> Snapshot:
    """The snapshot of a file that holds only the parameters and the edges."""
    config = restore(content["config"], device=None)
    users, items = read_ids(content, "user_ids"), read_ids(content, "item_ids")
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    counts = len(users), len(items)
    Graph(tensors.pop("edge_index"), tensors.pop("edge_weight", None), counts)  # checks them
    model = build_model(config, counts, tensors["embedding.weight"])
    if model.embedding_dim != config.embedding_dim:
        raise ValueError("its table is not as wide as its settings say")
    model.load_state_dict(tensors)
    user, item = arrays["edge_index"]
    pairs = Pairs.from_rows(user, item, counts, arrays.get("edge_weight"))
    history = History({TARGET: pairs}, len(items))
    vectors = np.zeros(0), np.zeros(0)
    blank = Snapshot(users, items, *vectors, history, config=stored_settings(config))
    return with_model(blank, model, config, with_layers=True)


def stored_settings(config: Config) -> dict[str, Any]:
    """What a snapshot keeps of ``config``: all but the device."""
    return {name: value for name, value in asdict(config).items() if name != "device"}


def _layers(model: Any, graph: Graph, num_users: int, config: Config) -> Layers:
    table, alpha, powers = model.embedding.weight.detach(), model.alpha, exponents(config.norm)
    alpha = alpha[: config.num_layers + 1]
    matrix = graph.prepared.square_matrix(powers, False, table.dtype)
    rows = torch.arange(num_users, len(table), device=table.device)
    sums = [alpha[1:].tolist() or [0.0]] if alpha.dim() == 1 else np.eye(len(alpha) - 1).tolist()
    messages = np.empty((len(sums), len(rows), table.size(1)), np.float32)
    for out, coefficients in zip(messages, sums, strict=True):
        sent = kernels.polynomial(matrix.csr, table, coefficients, rows)
        out[:] = (sent * matrix.right[rows, None]).cpu().numpy()
    halved = config.precision == "mixed" and config.neighbours and table.abs().max() < 6e4
    table = table.half() if halved else table.float()
    return Layers(_array(table, table.dtype), _array(alpha), messages, powers[0])


def _array(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Array:
    return tensor.detach().to("cpu", dtype, copy=True).contiguous().numpy()
