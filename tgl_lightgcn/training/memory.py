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
from .objective import named_loss
from .sampler import Negatives
from .sharding import Shard

if sys.platform != "win32":
    import resource

_SOLVER_BYTES = 70_000_000  # the dense blocks from which the item tables are computed
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, a hierarchy's folder and its limit's file. Version 2 names no controller.
_CGROUP_LIMITS = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def batch_size(config: Config, num_nodes: tuple[int, int], num_edges: int) -> int:
    """The given size, or a power of two for about ``steps_per_epoch`` steps.

    A step propagates over the whole graph whatever its batch, so large graphs want large batches.
    The upper bound keeps a batch's memory below that of the tables.
    """
    scaled = 2 ** round(math.log2(max(1, num_edges / config.steps_per_epoch)))
    return config.batch_size or min(max(scaled, 1024), max(1 << 19, sum(num_nodes) // 2))


def training_bytes(
    config: Config,
    num_nodes: tuple[int, int],
    num_edges: int,
    processes: int = 1,
    negatives: Negatives | None = None,
    on_gpu: bool = False,
    shared_items: int | None = None,
) -> int:
    """An estimate of the most that a fit adds to one process, or to its GPU.

    ``shared_items`` is the number of items with several users. ``docs/performance.md`` explains the
    terms, whose factors were measured.
    """
    negatives = negatives or named_loss(config)[1]
    row, size = 4 * config.embedding_dim, batch_size(config, num_nodes, num_edges)
    whole = sum(num_nodes) * row
    tables = 6 * whole // processes + (whole if config.validation else 0)
    run = min(negatives.count, size) if negatives.shared else 1
    batch = math.ceil(min(size, num_edges) / run) * (2 * run + negatives.count) * row
    if on_gpu:
        lists = bool(config.validation) * min(num_nodes[0], config.validation_users) * num_nodes[1]
        steps = tables + 48 * num_edges + max(7 * batch, 4 * min(lists, 1 << 24))
        return max(steps, whole // processes + 125 * num_edges)  # the latter builds the matrix
    # A small matrix stores its values, and has two copies of them while it is renumbered.
    held = tables + 22 * num_edges + (16 * num_edges if num_edges <= 1 << 22 else 0)
    held += 2 * whole if config.validation else 0
    rows = num_nodes[1] if shared_items is None else shared_items
    neighbours = rows * min(config.neighbours, num_nodes[1])
    return held + max(4 * batch, 52 * neighbours + _SOLVER_BYTES if neighbours else 0)


def require_memory(
    config: Config, train: Edges, negatives: Negatives, shard: Shard, device: torch.device
) -> None:
    """Refuse a run that cannot fit, before it starts."""
    sizes = config, train.num_nodes, train.pairs.size(1), shard.count, negatives
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        needed = training_bytes(*sizes, on_gpu=True)
        limit = torch.cuda.mem_get_info(device)[0] + cached
        source = f"the free memory of {device} is"
    else:
        shared = int((torch.bincount(train.pairs[1]) > 1).sum())
        needed, (limit, source) = training_bytes(*sizes, shared_items=shared), min(_host_limits())
    if needed > limit:
        raise MemoryError(
            f"Training needs about {needed / 1e9:,.1f} GB, and {source} {limit / 1e9:,.1f} GB. "
            "Lower embedding_dim, batch_size, negatives or neighbours, drop rare users, or use "
            "more machines."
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
