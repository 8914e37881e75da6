"""The size of a batch, and the memory that a run needs."""

import math
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from ..config import Config
from ..data import Edges
from .objective import named_loss
from .sampler import Negatives
from .sharding import Shard

if sys.platform != "win32":
    import resource

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, a hierarchy's folder and its limit's file. Version 2 names no controller.
_CGROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def batch_size(config: Config, num_edges: int) -> int:
    """The given size, or a power of two for about ``steps_per_epoch`` steps.

    A step propagates over the whole graph whatever its batch, so large graphs want large batches.
    """
    scaled = 2 ** round(math.log2(max(1, num_edges / config.steps_per_epoch)))
    return config.batch_size or min(max(scaled, 1024), 1 << 19)


def training_bytes(
    config: Config,
    num_nodes: int,
    num_edges: int,
    processes: int = 1,
    negatives: Negatives | None = None,
) -> int:
    """An estimate of what training adds to one process. ``docs/scaling.md`` explains the terms."""
    negatives = negatives or named_loss(config)[1]
    row, size = 4 * config.embedding_dim, batch_size(config, num_edges)
    tables = 6 * num_nodes * math.ceil(row / processes)
    per_edge, run = (56, min(negatives.count, size)) if negatives.shared else (64, 1)
    batch_rows = math.ceil(min(size, num_edges) / run) * (2 * run + negatives.count)
    validation = num_nodes * row if config.validation else 0
    return tables + per_edge * num_edges + 4 * batch_rows * row + validation


def require_memory(
    config: Config, train: Edges, negatives: Negatives, shard: Shard, device: torch.device
) -> None:
    """Refuse a run that cannot fit, before it starts."""
    sizes = sum(train.num_nodes), train.pairs.size(1)
    needed = training_bytes(config, *sizes, shard.count, negatives)
    if device.type == "cuda":
        limit, source = torch.cuda.mem_get_info(device)[1], f"{device} has"
    else:
        limit, source = min(_host_limits())
    if needed > limit:
        raise MemoryError(
            f"Training needs about {needed / 1e9:,.1f} GB, and {source} {limit / 1e9:,.1f} GB. "
            "Lower embedding_dim, batch_size or negatives, drop rare users, or use more machines."
        )


def _host_limits() -> Iterator[tuple[int, str]]:
    """Each bound on this process's memory, in bytes, and what sets it."""
    yield psutil.virtual_memory().total, "this machine has"
    if sys.platform != "win32":
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space != resource.RLIM_INFINITY:
            yield max(0, address_space - psutil.Process().memory_info().vms), "ulimit -v leaves"
    for file in _cgroup_files():
        with suppress(OSError, ValueError):  # no such file, or "max"
            yield int(file.read_text()), "the container allows"


def _cgroup_files() -> Iterator[Path]:
    """Where Linux may state a limit: in this process's control group, or any group above it."""
    lines = _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller in _CGROUP_LIMITS:
            (folder, name), own = _CGROUP_LIMITS[controller], Path(group.lstrip("/"))
            yield from (_CGROUP_ROOT / folder / level / name for level in (own, *own.parents))
