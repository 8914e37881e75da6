"""Where inner products run: in NumPy, or in torch where that is asked for or is faster."""

import os
import sys
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from ..logs.pairs import Array, Pairs
from ..model.selection import Device, Filter, Ranked
from ..model.snapshot import Snapshot

if TYPE_CHECKING:
    from torch import Tensor

# The number of scores from which the kernels are faster, without and with torch's start-up.
_MANY_SCORES = 1 << 23
_MANY_SCORES_TO_LOAD = 1 << 32
_forked_with_torch = False


class TorchDevice(Device):
    """The device ``name``. With None, only a request for very many lists leaves the CPU."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self._keys: dict[int, Tensor] = {}  # by id: one snapshot's tables, which outlive this

    def products(self, queries: Array, keys: Array) -> Array:
        if self.name in (None, "cpu"):
            return super().products(queries, keys)
        return (self._tensor(queries) @ self._stored(keys).T).cpu().numpy()

    def nearest(self, queries: Array, keys: Array, allowed: Filter, rows: Array) -> Ranked:
        """Very many lists come from the kernels, which find them without storing the scores."""
        least = _MANY_SCORES if sys.modules.get("torch") else _MANY_SCORES_TO_LOAD
        if len(rows) * len(keys) < least or allowed.only or allowed.tags or not has_torch():
            return super().nearest(queries, keys, allowed, rows)
        from ... import kernels  # noqa: PLC0415
        from .pair_edges import csr_of  # noqa: PLC0415

        own, at, among = map(self._tensor, (queries[rows], rows, np.flatnonzero(allowed.allowed)))
        pairs = reduce(Pairs.merge, allowed.denied or [Pairs.empty(len(queries))])
        denied = csr_of(pairs, len(keys), own.device)
        values, found = kernels.top_k(own, self._stored(keys), allowed.k, denied, at, among)
        return values.cpu().numpy(), found.cpu().numpy()

    def _stored(self, keys: Array) -> "Tensor":
        if id(keys) not in self._keys or _forked_with_torch:
            self._keys[id(keys)] = self._tensor(keys)
        return self._keys[id(keys)]

    def _tensor(self, array: Array) -> "Tensor":
        name = require_torch(f"The device {self.name!r}", self.name)
        import torch  # noqa: PLC0415

        from ...training.sharding import choose_device  # noqa: PLC0415

        return torch.from_numpy(array).to(choose_device(name))


def on_device(model: Snapshot, name: str | None) -> Snapshot:
    """``model`` ready to serve on that device, with the graph filter that its settings ask for."""
    model = replace(model, device=TorchDevice(name))
    if not (model.config and model.config["filter_weight"]):
        return model
    require_torch("A blend with a graph filter")
    from .filter_term import FilterTerm  # noqa: PLC0415

    return replace(model, terms=(model.terms[0], FilterTerm(model)))


def has_torch() -> bool:
    return find_spec("torch") is not None


def require_torch(subject: str, device: str | None = None) -> str | None:
    """Call this before using torch. It gives ``device``, where None means CUDA if present.

    Neither CUDA nor torch's threads survive a fork, and torch would wait for those for ever.
    """
    if not has_torch():
        raise ModuleNotFoundError(
            f"{subject} needs torch. Install tgl_lightgcn with its dependencies.", name="torch"
        )
    if not _forked_with_torch:
        return device
    sys.modules["torch"].set_num_threads(1)
    return device or "cpu"


def _note_fork() -> None:
    global _forked_with_torch
    _forked_with_torch = bool(sys.modules.get("torch"))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
