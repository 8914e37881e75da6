"""Which ranker answers: NumPy, or torch and the kernels where they are needed or repay loading."""

import os
import sys
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..serving import Query, Ranked, Ranker, Snapshot
from ..serving.arrays import Array

# The number of scores from which the kernels are faster, without and with torch's start-up.
_MANY_SCORES, _MANY_SCORES_TO_LOAD = 1 << 23, 1 << 32
_forked_with_torch = False


def ranker_for(snapshot: Snapshot, device: str | None) -> "HostRanker":
    blended = snapshot.config is not None and snapshot.config["filter_weight"]
    if not blended and device in (None, "cpu"):
        return HostRanker(snapshot, device)
    require_torch("A blend with a graph filter" if blended else f"The device {device!r}")
    from .torch_ranker import TorchRanker  # noqa: PLC0415

    return TorchRanker(snapshot, device)


class HostRanker(Ranker):
    """Answers in NumPy, and hands very many inner products to the kernels on ``device``."""

    def __init__(self, snapshot: Snapshot, device: str | None) -> None:
        super().__init__(snapshot)
        self.device = device

    def top(self, query: Query, k: int, allowed: Array | None, exclude_seen: bool) -> Ranked:
        if self._is_inner_product and _repays_kernels(query, self.snapshot.item_vectors):
            return self._kernels.top(query, k, allowed, exclude_seen)
        return super().top(query, k, allowed, exclude_seen)

    def _nearest(self, query: Query, keys: Array, k: int, allowed: Array | None) -> Ranked:
        if _repays_kernels(query, keys):
            return self._kernels._nearest(query, keys, k, allowed)
        return super()._nearest(query, keys, k, allowed)

    @cached_property
    def _kernels(self) -> Ranker:
        from .torch_ranker import TorchRanker  # noqa: PLC0415

        return TorchRanker(self.snapshot, self.device)


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(subject: str) -> None:
    """Call this before any use of torch."""
    if not has_torch():
        raise ModuleNotFoundError(
            f"{subject} needs torch. Install tgl_lightgcn with its dependencies.", name="torch"
        )
    if _forked_with_torch:  # its pool of threads did not survive, and would be awaited for ever
        sys.modules["torch"].set_num_threads(1)


def with_torch(module: str, subject: str) -> Any:
    """A module of this package that imports torch."""
    require_torch(subject)
    return import_module(f".{module}", __package__)


def _repays_kernels(query: Query, keys: Array) -> bool:
    least = _MANY_SCORES if sys.modules.get("torch") else _MANY_SCORES_TO_LOAD
    return len(query.vectors) * len(keys) >= least and has_torch()


def _note_fork() -> None:
    global _forked_with_torch
    _forked_with_torch = bool(sys.modules.get("torch"))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
