"""Training, and the passage between torch models and snapshots."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import kernels
from ..data import Edges
from ..graph import check_finite, exponents, matrix_of, mirrored
from ..logs.events import Events
from ..logs.vocabulary import Vocabulary, given
from ..nn import LightGCN
from ..nn.calling import final_embeddings
from ..ranking.models import check_module, evaluating
from ..serving import History, Layers, Snapshot
from ..serving.arrays import Array
from ..training import Config, Trainer
from ..training.history import Record
from ..training.models import build_model, with_cosine_score
from ..training.sharding import choose_device
from .run import Run

Fitted = tuple[Snapshot, list[Record]]
_UPDATE_RATE = 0.25  # of the first learning rate: enough to place new nodes and keep the old
_NO_VALIDATION: Any = {"validation": 0.0, "patience": None, "eval_every": 1, "refit": False}


def fit(
    users: Vocabulary,
    items: Vocabulary,
    history: History,
    config: Config,
    model: torch.nn.Module | None = None,
    **options: Any,
) -> Fitted:
    """Train from the start. ``options`` are those of :meth:`Trainer.fit`."""
    if model is not None:
        check_module(model)
        if not hasattr(model, "get_embedding"):
            raise TypeError(
                f"A {type(model).__name__} has no get_embedding(edge_index), so it has no vectors "
                "to serve. Train it with Trainer, and score it with evaluate()."
            )
    train = edges_of_history(history, len(items))
    trainer = Run(_with_times(train, history, config), config, model)
    records = trainer.fit(**options)
    config = trainer.config  # the data and a checkpoint may each have settled some settings
    terms, comparison = trainer.terms(history), trainer.comparison
    trained: Any = trainer.model
    trained = trained.model if config.filter_weight or config.scoring == "cosine" else trained
    del trainer  # its optimiser is not needed beside the serving tables
    vectors, layers = _tables(trained, train, config, with_layers=model is None)
    snapshot = Snapshot(users, items, *vectors, history, layers, terms, config=settings(config))
    return replace(snapshot, validation=comparison), records


def train_on(snapshot: Snapshot, epochs: int, device: str | None, progress: bool) -> Fitted:
    """Train the present model further, on all its pairs."""
    config, records = Config(**snapshot.config or {}, device=device), []
    model = model_of(snapshot, device)
    train = edges_of_history(snapshot.history, len(snapshot.items))
    if epochs:
        brief = replace(config, epochs=epochs, lr=config.lr * _UPDATE_RATE, **_NO_VALIDATION)
        timed = _with_times(train, snapshot.history, config)
        records = Trainer(timed, brief, model).fit(progress=progress)
        snapshot = replace(snapshot, untrained_pairs=0)
    vectors, layers = _tables(model, train, config, with_layers=True)
    old = snapshot.user_vectors, snapshot.item_vectors
    for new, before, linked in zip(vectors, old, snapshot.with_history(), strict=True):
        new[~linked] = before[~linked]  # the graph has nothing to say about these
    snapshot = replace(snapshot, user_vectors=vectors[0], item_vectors=vectors[1], layers=layers)
    return snapshot, records


def model_of(snapshot: Snapshot, device: str | None) -> LightGCN:
    """A model on a copy of the snapshot's parameters."""
    assert snapshot.layers is not None
    config, layers = Config(**snapshot.config or {}), snapshot.layers
    model = build_model(config, snapshot.num_nodes, torch.from_numpy(layers.table))
    model.alpha.detach().copy_(torch.from_numpy(layers.alpha))
    return model.to(choose_device(device)).eval()


def scoring_model(snapshot: Snapshot, device: str | None) -> torch.nn.Module:
    """:func:`model_of`, with embeddings whose inner product is the first term of the score."""
    return with_cosine_score(
        Config(**snapshot.config or {}), snapshot.num_nodes, model_of(snapshot, device)
    )


def from_version_1(arrays: dict[str, Array], content: dict[str, Any]) -> Snapshot:
    """The snapshot of a file that holds only the parameters and the edges."""
    config = replace(Config(**content["config"]), device=None)
    users, items = (given(content[key], len(content[key]), key) for key in ("user_ids", "item_ids"))
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    counts = len(users), len(items)
    train = Edges(tensors.pop("edge_index"), tensors.pop("edge_weight", None), counts)
    model = build_model(config, counts, tensors["embedding.weight"])
    if model.embedding_dim != config.embedding_dim:
        raise ValueError("its table is not as wide as its settings say")
    model.load_state_dict(tensors)
    vectors, layers = _tables(model, train, config, with_layers=True)  # which checks the edges
    user, item = arrays["edge_index"].astype(np.int64)
    history = History.of(Events(users, items, user, item, arrays.get("edge_weight")))
    return Snapshot(users, items, *vectors, history, layers, config=settings(config))


def edges_of_history(history: History, num_items: int) -> Edges:
    pairs = np.stack([history.owners(), history.item], dtype=np.int32)
    weight = None if history.weight is None else torch.from_numpy(history.weight)
    return Edges(torch.from_numpy(pairs), weight, (len(history), num_items))


def settings(config: Config) -> dict[str, Any]:
    """What a snapshot keeps of ``config``: all but the device."""
    return {name: value for name, value in asdict(config).items() if name != "device"}


def _with_times(train: Edges, history: History, config: Config) -> Edges:
    timed = config.use_times and history.time is not None
    return train._replace(time=torch.from_numpy(history.time)) if timed else train


def _tables(
    model: Any, train: Edges, config: Config, with_layers: bool
) -> tuple[tuple[Array, Array], Layers | None]:
    """The users' and the items' final embeddings and, for the model of ``config``, its layers."""
    train = train.to(next(model.parameters()).device)
    graph, num_users = train.graph(), train.num_nodes[0]
    with evaluating(model):
        final = final_embeddings(model, graph)
    check_finite(final, "The model's embedding")
    if config.scoring == "cosine":  # a user's keeps its length, to stay a sum of messages
        final = torch.cat([final[:num_users], torch.nn.functional.normalize(final[num_users:])])
    vectors = _array(final[:num_users]), _array(final[num_users:])
    del final
    if not with_layers:
        return vectors, None
    table, alpha, powers = model.embedding.weight.detach(), model.alpha, exponents(config.norm)
    matrix = matrix_of(mirrored(graph), powers, False, table.dtype)
    rows = torch.arange(num_users, len(table), device=table.device)
    sums = [alpha[1:].tolist() or [0.0]] if alpha.dim() == 1 else np.eye(len(alpha) - 1).tolist()
    messages = np.empty((len(sums), len(rows), table.size(1)), np.float32)
    for out, coefficients in zip(messages, sums, strict=True):
        sent = kernels.polynomial(matrix.csr, table, coefficients, rows)
        out[:] = (sent * matrix.right[rows, None]).cpu().numpy()
    return vectors, Layers(_array(table), _array(alpha), messages, powers[0])


def _array(tensor: Tensor) -> Array:
    return tensor.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()
