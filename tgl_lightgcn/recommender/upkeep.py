"""Every change to a recommender: each builds the next snapshot under a lock, and swaps it in."""

import os
import threading
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ..config import Config
from ..logs.interactions import Interactions
from ..logs.vocabulary import Vocabulary
from ..serving import Queries, Snapshot
from ..serving.catalogue import described
from ..serving.ids import Ids, positions, several, tolerates, whole_number
from ..serving.placing import placed_anew, with_items
from . import updating
from .rankers import HostRanker, has_torch, ranker_for, with_torch

if TYPE_CHECKING:
    import torch
    from torch_geometric.data import HeteroData

Record = dict[str, Any]
Self = TypeVar("Self", bound="Upkeep")
# Kept apart from the recommenders, which can then be copied, and dropped in a forked child, where
# the thread that held one no longer exists.
_WRITE_LOCKS: "WeakKeyDictionary[Upkeep, threading.Lock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WRITE_LOCKS.clear)


class Upkeep(Queries):
    """The writing half of :class:`Recommender`."""

    _ranker: HostRanker
    _user_model: "torch.nn.Module | None"
    history: list[Record]

    def update(
        self: Self,
        log: "Interactions | HeteroData",
        *,
        epochs: int | None = None,
        refit_after: float | None = 0.03,
        again: bool = False,
        progress: bool = True,
    ) -> Self:
        """Add interactions, with any new users and items. Returns this recommender.

        By default nothing is trained: the users in ``log`` get new embeddings, and all others keep
        theirs. Queries see the old model until the new one is whole, and a failure changes nothing.

        Args:
            log: The new rows. Repeats count if they did in the first log.
            epochs: Train the present model for this many epochs on all pairs. With 0, only
                propagate over them.
            refit_after: Without ``epochs``, fit from the start once this share of the pairs has
                never been trained on. None never does.
            again: Where repeats count, add a log although the same rows were added before.
            progress: Whether training shows a progress bar.
        """
        epochs = None if epochs is None else whole_number(epochs, "epochs", 0)
        if refit_after is not None and not 0 <= refit_after <= 1:
            raise ValueError(f"refit_after must be from 0 to 1, or None, not {refit_after!r}.")
        log, device, records = as_log(log), self._ranker.device, []
        with self._writing():
            snapshot = updating.with_log(self._ranker.snapshot, log, again)
            untrained = snapshot.untrained_pairs / max(1, len(snapshot.history.item))
            due = refit_after is not None and untrained >= refit_after
            if epochs is not None:
                fitting = with_torch("fitting", "An update with epochs")
                snapshot, records = fitting.train_on(snapshot, epochs, device, progress)
                snapshot = placed_anew(snapshot)
            elif due and has_torch():
                snapshot, records = _refit(snapshot, device, progress)
            elif due:
                warnings.warn(
                    f"{untrained:.0%} of the pairs were never trained on. Make the next update "
                    "where torch is installed, and it will fit the model again.",
                    stacklevel=2,
                )
            self._ranker, self.history = ranker_for(snapshot, device), records
        return self

    def add_items(self: Self, items: pd.DataFrame) -> Self:
        """Describe items, and add those that nobody has used yet. Returns this recommender.

        A new item is placed among the used items whose content is most like its own, so describe
        those too. It scores low until it has users: name it in ``allow`` to rank it.

        Args:
            items: A column ``item``, and any of ``title``, ``tags`` (a list, or joined by ``|``)
                and ``vector`` (from any model of the content, such as a text embedding).
        """
        content = described(items)
        with self._writing():
            snapshot = with_items(self._ranker.snapshot, *content)
            self._ranker = ranker_for(snapshot, self._ranker.device)
        return self

    def forget(self: Self, users: Ids = None, items: Ids = None, *, unknown: str = "error") -> Self:
        """Remove users and items, with their ids, vectors and pairs. Returns this recommender.

        What they taught the others' embeddings stays until the next fit. ``unknown="ignore"``
        passes over unknown ids; otherwise one is a ``KeyError``, and nothing is removed.
        """
        if users is None and items is None:
            raise ValueError("Give the users or the items to forget.")
        advice = (
            None if tolerates(unknown) else "Leave it out, or pass unknown='ignore' (--unknown)."
        )
        with self._writing():
            snapshot, kept = self._ranker.snapshot, []
            for role, known, ids in (
                ("user", snapshot.users, users),
                ("item", snapshot.items, items),
            ):
                rows = positions(known, [] if ids is None else several(ids, role), role, advice)
                kept.append(~np.isin(np.arange(len(known)), rows))
                if not kept[-1].any():
                    raise ValueError(f"This would forget every {role}. Delete the model instead.")
            self._ranker = ranker_for(snapshot.keeping(*kept), self._ranker.device)
            self._user_model = None
        return self

    def _writing(self) -> threading.Lock:
        return _WRITE_LOCKS.setdefault(self, threading.Lock())


def _refit(old: Snapshot, device: str | None, progress: bool) -> tuple[Snapshot, list[Record]]:
    """A fresh fit on the pairs of ``old``, with all else that ``old`` knew."""
    users, items = old.with_history()
    used, config = old.keeping(users, items), Config(**old.config or {}, device=device)
    fitting = with_torch("fitting", "Training")
    fresh, records = fitting.fit(used.users, used.items, used.history, config, progress=progress)
    fresh = replace(fresh, reading=old.reading, counted_logs=old.counted_logs)
    if old.catalogue is not None:
        kept = items | old.catalogue.placed
        fresh = with_items(fresh, Vocabulary(old.items.ids[kept]), old.catalogue.keeping(kept))
    return fresh, records


def as_log(log: "Interactions | HeteroData") -> Interactions:
    if isinstance(log, Interactions):
        return log
    if not hasattr(log, "edge_types"):
        raise TypeError(
            f"log must be Interactions, not a {type(log).__name__}. "
            "Use Interactions.read(path) or Interactions.from_frame(frame)."
        )
    return Interactions.from_hetero_data(log)
