"""The metrics of a model's lists, alone or beside the simple ways of recommending."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..._checks import check_type
from ...ranking.evaluation import list_lengths, measure_lists
from ...training.sharding import choose_device
from ..logs.ids import Vocabulary
from ..logs.interactions import Interactions
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import candidates, listed
from ..model.arrays import without
from ..model.requests import role_column
from ..model.selection import Filter
from ..model.snapshot import Comparison, Snapshot
from ..model.terms import Bias, ItemTable, Query, Term
from ..model.trends import TRENDING
from .pair_edges import edges_of

Lists = Callable[[Array, int], Array]  # from users and k to their best items, or -1
_ORDER_COLUMNS = "rank score prediction predicted pred est estimate relevance probability rating"
_TIES = Bias((1e-6,))  # popularity, to break a baseline's ties


@dataclass(frozen=True)
class HeldOut:
    """Held-out pairs, on which lists are measured under the rules by which ``model`` serves."""

    model: Snapshot
    held: Pairs
    items: Vocabulary  # those of the model come first
    allowed: Array  # a mask of the model's items
    exclude_seen: bool = True
    group: Any = None  # of processes that share the users

    @classmethod
    def of_log(
        cls, model: Snapshot, log: Interactions, exclude_seen: bool, group: Any
    ) -> "HeldOut":
        """The pairs of known users in ``log``; with ``exclude_seen``, only their new ones."""
        check_type(log, "test", Interactions, "Interactions")
        items = model.items.extended(log.rows.items)
        known = log.rows.renumber(model.users, items).to_pairs()
        held = without(known, model.history.targets) if exclude_seen else known
        trained = len(known.item) - len(held.item)
        report = f"{len(log) - len(known.item):,} pairs of unknown users and {trained:,} trained on"
        if not held.item.size:
            raise ValueError(f"No held-out pair is left, with {report}. Split before training.")
        if model.items.find(log.rows.items.ids).max() < 0:
            raise ValueError(
                f"The model knows none of the held-out items, such as {str(items.ids[-1])!r}. "
                f"Its own look like {str(items.ids[0])!r}. Check the item column."
            )
        if len(held.item) < len(log):
            warnings.warn(f"Left out of the evaluation: {report}.", stacklevel=3)
        return cls(model, held, items, model.unblocked, exclude_seen, group)

    def evaluate(
        self, k: int | Sequence[int], lists: Lists | None = None, **options: bool
    ) -> dict[str, Any]:
        """The metrics of ``lists``, by default of those that the model serves."""
        ranked = lists or self._served(self.model)
        # A process group of GPUs can only sum tensors that are on them.
        on_gpus = self.group is not None and torch.distributed.get_backend(self.group) == "nccl"
        device = choose_device(None if on_gpus else "cpu")

        def rank(users: Tensor, k: int) -> Tensor:
            return torch.as_tensor(ranked(users.cpu().numpy(), k), device=device)

        train = edges_of(self.model.history.pairs(), len(self.model.items)).to(device)
        held = edges_of(self.held, len(self.items)).to(device)
        return measure_lists(rank, train, held, list_lengths(k), self.group, **options)

    def compare(
        self, k: int | Sequence[int] = 20, frames: Mapping[str, pd.DataFrame] | None = None
    ) -> Comparison:
        """The metrics of the model, of each baseline that applies, and of other tools' lists."""
        rows = {"model": self._served(self.model)}
        for name, terms in baselines(self.model, self.exclude_seen).items():
            rows[name] = self._served(replace(self.model, terms=terms, session_terms=()).refresh())
        for name, frame in dict({} if frames is None else frames).items():
            if name == "model" or not isinstance(frame, pd.DataFrame):
                raise TypeError('lists must map names but "model" to frames, as {"ours": frame}.')
            rows[name] = self._lists_of(name, frame)
        first = list_lengths(k)[0]
        table = {}
        ndcg = {}
        for name, lists in rows.items():
            metrics = self.evaluate(k, lists, popularity=True, per_user=True)
            ndcg[name] = metrics["per_user"][f"ndcg@{first}"]
            # Two standard errors of the mean difference, if the two were equally good.
            metrics[f"noise@{first}"] = (
                2 * float((ndcg[name] - ndcg["model"]).norm()) / len(ndcg[name])
            )
            table[name] = {key: value for key, value in metrics.items() if isinstance(value, float)}
        return table

    def _served(self, model: Snapshot) -> Lists:
        def lists(users: Array, k: int) -> Array:
            denied = self.model.denied(model.users.ids[users], users, self.exclude_seen)
            allowed = Filter(min(k, len(model.items)), self.allowed, denied)
            return model.top(users, allowed, np.arange(len(users)))[1]

        return lists

    def _lists_of(self, name: str, frame: pd.DataFrame) -> Lists:
        """Another tool's lists. As the model's do, they spend no rank on a seen item."""
        ids = [role_column(frame, role).name for role in ("user", "item")]
        frame = _best_first(name, frame, ids).drop_duplicates(ids)
        user = self.model.users.find(frame[ids[0]])
        order = np.argsort(user, kind="stable")[(user < 0).sum() :]
        rowptr = user[order].searchsorted(np.arange(len(self.held) + 1))
        theirs = Pairs(rowptr, self.items.find(frame[ids[1]])[order])
        theirs = without(theirs, self.model.history.targets) if self.exclude_seen else theirs
        if theirs.item.max(initial=-1) < 0:
            raise ValueError(f"The lists {name!r} hold no pair of a known user and item.")
        if missing := np.count_nonzero(self.held.degrees()[theirs.degrees() == 0]):
            warnings.warn(f"{name!r} has no list for {missing:,} users, who score 0.", stacklevel=4)

        def first(users: Array, k: int) -> Array:
            place = theirs.rowptr[users, None] + np.arange(k)
            is_own = place < theirs.rowptr[users + 1, None]
            return np.where(is_own, theirs.item.take(place, mode="clip"), -1)

        return first


def _best_first(name: str, frame: pd.DataFrame, ids: list[Any]) -> pd.DataFrame:
    """Order another tool's rows by their rank, or else by their score, or else as they stand."""
    for key in _ORDER_COLUMNS.split():
        for found in candidates(list(frame), "item", key):
            return frame.sort_values(
                found, ascending=key == "rank", kind="stable", key=pd.to_numeric
            )
    if numbers := list(frame.drop(columns=ids).select_dtypes("number")):
        raise ValueError(
            f"The lists {name!r} may go by {listed(numbers)}. Rename that column to rank or score, "
            "or drop it to take the rows in their order."
        )
    return frame


class _BuyAgain(Term):
    """The user's own items, by their count and then by their recency."""

    def add_to(self, scores: Array, query: Query, model: Snapshot) -> None:
        rows = query.history.targets
        pairs = query.history.pairs()
        np.add.at(scores, (rows.users(), rows.item), rows.weights())
        scores[pairs.users(), pairs.item] += 1 + 1 / (1 + pairs.recency_ranks())


def baselines(model: Snapshot, exclude_seen: bool = True) -> dict[str, list[Term]]:
    """The terms of each baseline that applies."""
    found: dict[str, list[Term]] = {"most popular": [Bias()]}
    if model.history.has_times:
        found["recently popular"] = [Bias(signals=(TRENDING,))]
    if not exclude_seen:
        found["buy again"] = [_BuyAgain(), _TIES]
    if tables := [term for term in model.terms if isinstance(term, ItemTable)]:
        found["item table alone"] = [*tables, _TIES]
    return found
