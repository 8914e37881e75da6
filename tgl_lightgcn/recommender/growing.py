"""Carry a trained model over to a graph with more users, items and edges."""

from dataclasses import replace

import numpy as np
import torch

from ..data import Edges
from ..graph import matrix_of, mirrored, propagate
from ..logs.events import Events
from ..logs.vocabulary import Vocabulary
from ..nn import LightGCN
from ..training.initialization import build, first_table
from ..training.sharding import Shard
from .engine import Engine

_NOISE = 0.1  # of a fresh start: tells apart new nodes that have the same neighbours


def merged(old: Edges, users: Vocabulary, items: Vocabulary, new: Events) -> Events:
    """The old pairs and the new rows. Old ids keep their positions."""
    users, items = users.extended(new.users), items.extended(new.items)
    user, item = old.pairs.cpu().numpy()
    weight = None
    if old.weight is not None or new.weight is not None:
        before = np.ones(len(user)) if old.weight is None else old.weight.cpu().numpy()
        weight = np.append(before, np.ones(len(new.user)) if new.weight is None else new.weight)
    user = np.append(user, users.find(new.users.ids)[new.user])
    item = np.append(item, items.find(new.items.ids)[new.item])
    return Events(users, items, user, item, weight, None, new.count_repeats)


def grown(engine: Engine, train: Edges) -> LightGCN:
    """A model for ``train`` in which old nodes are as trained, and new ones at their neighbours."""
    config, graph = engine.config, train.to(engine.device).graph()
    old_users, old_items = engine.train.num_nodes
    old = torch.cat([torch.arange(old_users), torch.arange(old_items) + train.num_nodes[0]])
    noise = first_table(
        replace(config, init="normal"), graph, Shard(config.embedding_dim, alone=True)
    )
    known = torch.zeros_like(noise)
    known[old] = engine.model.embedding.weight
    table = propagate(matrix_of(mirrored(graph), (1.0, 0.0), False, known.dtype), known)
    table.add_(noise, alpha=_NOISE)[old] = known[old]
    model = build(config, train.num_nodes, table)
    nodes = (slice(None), old) if model.alpha.dim() == 3 else slice(None)
    model.alpha.detach()[nodes] = engine.model.alpha
    return model
