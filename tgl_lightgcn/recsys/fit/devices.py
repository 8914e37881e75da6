"""Where a query runs: in NumPy, or in torch where that is needed or is faster."""

import os
import sys
from functools import cached_property
from importlib.util import find_spec
from typing import Any

from ..logs.pairs import Array
from ..model.ranker import Ranker
from ..model.selection import Filter, Ranked
from ..model.snapshot import Snapshot
from ..model.terms import Query

# The number of scores from which the kernels are faster, without and with torch's start-up.
_MANY_SCORES, _MANY_SCORES_TO_LOAD = 1 << 23, 1 << 32
_forked_with_torch = False


class DeviceRanker(Ranker):
    """Computes inner products on ``device``. With None, only very many leave the CPU."""

    def __init__(self, snapshot: Snapshot, device: str | None) -> None:
        super().__init__(snapshot)
        self.device, self._on_gpu = device, device not in (None, "cpu")
        blended = snapshot.config is not None and snapshot.config["filter_weight"]
        if blended or self._on_gpu:
            require_torch("A blend with a graph filter" if blended else f"The device {device!r}")
            from .torch_scores import embedding_on  # noqa: PLC0415

            self.terms = (embedding_on(snapshot, device or "cpu"), *snapshot.terms[1:])
            self.is_inner_product &= not blended

    def scores(self, query: Query) -> Array:
        _limit_threads_after_fork()
        return super().scores(query)

    def nearest(self, queries: Array, keys: Array, k: int, allowed: Filter) -> Ranked:
        least = _MANY_SCORES if sys.modules.get("torch") else _MANY_SCORES_TO_LOAD
        is_faster = self._on_gpu or (len(queries) * len(keys) >= least and has_torch())
        if not is_faster or allowed.only is not None or allowed.tags is not None:
            return super().nearest(queries, keys, k, allowed)
        _limit_threads_after_fork()
        return self._kernels.nearest(queries, keys, k, allowed, usable_device(self.device))

    @cached_property
    def _kernels(self) -> Any:
        from .torch_scores import KernelSearch  # noqa: PLC0415

        return KernelSearch()


def usable_device(device: str | None) -> str | None:
    """``device``, where None means CUDA if present. CUDA does not survive a fork."""
    return "cpu" if device is None and _forked_with_torch else device


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(subject: str) -> None:
    """Call this before importing or using a module that needs torch."""
    if not has_torch():
        raise ModuleNotFoundError(
            f"{subject} needs torch. Install tgl_lightgcn with its dependencies.", name="torch"
        )
    _limit_threads_after_fork()


def _limit_threads_after_fork() -> None:
    if _forked_with_torch:  # torch's threads did not survive, and it would wait for them for ever
        sys.modules["torch"].set_num_threads(1)


def _note_fork() -> None:
    global _forked_with_torch
    _forked_with_torch = bool(sys.modules.get("torch"))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
