"""Sizes that follow from the data: the batch, and the memory that a run needs."""

import math

import psutil
import torch

from ..data import Edges
from .config import Config
from .sharding import Shard

_STEPS_PER_EPOCH = 100


def batch_size(config: Config, num_edges: int) -> int:
    """The given size, or a power of two for about 100 steps an epoch.

    A step propagates over the whole graph whatever its batch, so large graphs want large batches.
    """
    scaled = 2 ** round(math.log2(max(1, num_edges / _STEPS_PER_EPOCH)))
    return config.batch_size or min(max(scaled, 1024), 1 << 19)


def training_bytes(config: Config, num_nodes: int, num_edges: int, processes: int = 1) -> int:
    """An estimate of what training adds to one process. ``docs/scaling.md`` explains the terms."""
    row = 4 * config.embedding_dim
    tables = 6 * num_nodes * math.ceil(row / processes)
    per_edge = 64 if config.loss == "bpr" else 56
    validation = num_nodes * row if config.validation else 0
    return tables + per_edge * num_edges + 4 * _batch_rows(config, num_edges) * row + validation


def _batch_rows(config: Config, num_edges: int) -> int:
    size = batch_size(config, num_edges)
    softmax = config.loss == "softmax"
    run, negatives = (
        (min(config.negatives, size), config.negatives) if softmax else (1, config.candidates)
    )
    return math.ceil(min(size, num_edges) / run) * (2 * run + negatives)


def require_memory(config: Config, train: Edges, shard: Shard, device: torch.device) -> None:
    """Refuse a run that cannot fit, before it starts."""
    needed = training_bytes(config, sum(train.num_nodes), train.pairs.size(1), shard.count)
    on_gpu = device.type == "cuda"
    total = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if needed > total:
        raise MemoryError(
            f"Training needs about {needed / 1e9:,.1f} GB, and {device} has {total / 1e9:,.1f} GB. "
            "Lower embedding_dim, batch_size or negatives, drop rare users, or use more machines."
        )
