"""The file of a :class:`Recommender`. ``docs/formats.md`` describes it."""

from dataclasses import asdict, replace

import torch

from .. import _storage
from .._storage import StrPath
from ..data import Edges
from ..logs.vocabulary import Vocabulary, given
from ..training import Config
from ..training.initialization import build
from ..training.sharding import choose_device
from .engine import Engine

Parts = tuple[Engine, Vocabulary, Vocabulary]


def write(path: StrPath, engine: Engine, users: Vocabulary, items: Vocabulary) -> None:
    tensors = {**engine.model.state_dict(), "edge_index": engine.train.pairs.int()}
    if engine.train.weight is not None:
        tensors["edge_weight"] = engine.train.weight
    config = asdict(replace(engine.config, device=None))
    ids = {"user_ids": users.ids.tolist(), "item_ids": items.ids.tolist()}
    _storage.save(path, "recommender", tensors, {"config": config, **ids})


def read(path: StrPath, device: str | torch.device | None) -> Parts:
    target = choose_device(None if device is None else str(device))
    tensors, content = _storage.load(path, "recommender")
    try:
        config = replace(Config(**content["config"]), device=device)  # type: ignore[arg-type]
        users, items = (given(content[k], len(content[k]), k) for k in ("user_ids", "item_ids"))
        counts = len(users), len(items)
        train = Edges(tensors.pop("edge_index"), tensors.pop("edge_weight", None), counts)
        model = build(config, counts, tensors["embedding.weight"])
        if model.embedding_dim != config.embedding_dim:
            raise ValueError("its table is not as wide as its settings say")
        model.load_state_dict(tensors)
        train.graph()  # checks the edges on the host, where a wrong one is an error and no crash
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} does not hold a consistent model ({error}). Save it again."
        ) from error
    return Engine(model.to(target), train, config), users, items
