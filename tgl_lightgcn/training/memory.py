"""The size of a batch, and the memory that a run needs."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ..config import Config
from ..datasets.edges import Edges
from ..graph.checks import NumNodes, total_nodes
from .objective import named_loss
from .sampler import Negatives
from .sharding import Shard

if sys.platform != "win32":
    import resource

SLICE = 8192  # the positives whose rows the fused step holds at a time on a CPU
# Where a container states its limit, under versions 2 and 1 of control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def batch_size(config: Config, num_nodes: NumNodes, num_edges: int, is_sliced: bool = False) -> int:
    """The given size, or a power of two for about ``steps_per_epoch`` steps.

    A step propagates over the whole graph whatever its batch, so large graphs want large batches.
    The upper bound keeps a batch's memory below that of the tables. One that ``is_sliced`` holds
    only the ids of its rows, so it may be 16 times as large.
    """
    scaled = 2 ** round(math.log2(max(1, num_edges / config.steps_per_epoch)))
    most = max(1 << 19, total_nodes(num_nodes) // 2) * (16 if is_sliced else 1)
    return config.batch_size or min(max(scaled, 1024), most)


def training_bytes(
    config: Config,
    num_nodes: NumNodes,
    num_edges: int,
    processes: int = 1,
    negatives: Negatives | None = None,
) -> int:
    """The least that a fit adds to one process, or to its GPU. Most take several times as much.

    Every step holds four tables, the matrix with each user's items, and a slice of the batch's
    rows with their gradients.
    """
    negatives = negatives or named_loss(config)[1]
    size = min(batch_size(config, num_nodes, num_edges), num_edges, SLICE)
    drawn = max(size, negatives.count) if negatives.shared else size * negatives.count
    rows = 4 * total_nodes(num_nodes) // processes + 2 * (2 * size + drawn)
    return 4 * config.embedding_dim * rows + 12 * num_edges


def require_memory(
    config: Config, train: Edges, negatives: Negatives, shard: Shard, device: torch.device
) -> None:
    """Refuse a run that cannot fit, before it starts."""
    needed = training_bytes(config, train.num_nodes, train.pairs.size(1), shard.count, negatives)
    if device.type == "cuda":
        limit = torch.cuda.mem_get_info(device)[1]
        source = f"{device} has"
    else:
        limit, source = min(_host_limits())
    if needed > limit:
        raise MemoryError(
            f"Training needs about {needed / 1e9:,.1f} GB or more, and {source} "
            f"{limit / 1e9:,.1f} GB. Lower embedding_dim, batch_size or negatives, drop rare "
            "users, or use more machines."
        )


def _host_limits() -> Iterator[tuple[int, str]]:
    """Each bound on this process's memory, in bytes, and what sets it."""
    yield psutil.virtual_memory().total, "this machine has"
    if sys.platform != "win32":
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            yield max(0, address_space - psutil.Process().memory_info().vms), "ulimit -v leaves"
    for file in _LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield int(Path(file).read_text()), "the container allows"
