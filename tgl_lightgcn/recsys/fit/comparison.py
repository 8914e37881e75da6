"""The metrics of a model's lists, alone or beside the simple ways of recommending."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...ranking.evaluation import list_lengths, measure_lists
from ...training.sharding import choose_device
from ..logs.ids import Vocabulary
from ..logs.interactions import Interactions
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import candidates, listed
from ..model.arrays import union
from ..model.history import TARGET
from ..model.ranker import Ranker, top_for_all, top_of
from ..model.requests import role_column
from ..model.selection import Filter
from ..model.snapshot import Comparison
from ..model.terms import Bias, ItemTable
from .pair_edges import edges_of

Lists = Callable[[Array, int, Filter], Array]  # from users and k to their best items, or -1
_SCORE_COLUMNS = "score prediction predicted pred est estimate relevance probability rating"


class HeldOut:
    """Held-out pairs, on which lists are measured under the rules by which ``ranker`` serves."""

    def __init__(
        self, ranker: Ranker, held: Pairs, items: Vocabulary, exclude_seen: bool, group: Any = None
    ) -> None:
        self.ranker, self.held, self.items = ranker, held, items  # those of the model come first
        self.exclude_seen, self.group = exclude_seen, group

    @classmethod
    def of_log(cls, ranker: Ranker, log: Interactions, exclude_seen: bool, group: Any) -> "HeldOut":
        """The pairs of known users in ``log``; with ``exclude_seen``, only their new ones."""
        if not isinstance(log, Interactions):
            raise TypeError(f"test must be Interactions, not a {type(log).__name__}.")
        snapshot = ranker.snapshot
        items = snapshot.items.extended(log.rows.items)
        held = log.rows.renumber(snapshot.users, items).to_pairs()
        trained = snapshot.history.pairs().search(held)[1] & exclude_seen
        unknown = len(log) - len(held.item)
        report = f"{unknown:,} pairs of unknown users and {trained.sum():,} trained on"
        held = held.where(~trained)
        if not held.item.size:
            raise ValueError(f"No held-out pair is left, with {report}. Split before training.")
        if held.item.min() >= len(snapshot.items):
            warnings.warn(
                f"The model knows none of the held-out items, such as {items.ids[held.item[0]]!r}. "
                f"Its own look like {snapshot.items.ids[0]!r}. Check the item column.",
                stacklevel=3,
            )
        if len(held.item) < len(log):
            warnings.warn(f"Left out of the evaluation: {report}.", stacklevel=3)
        return cls(ranker, held, items, exclude_seen, group)

    def evaluate(
        self, k: int | Sequence[int], popularity: bool, lists: Lists | None = None
    ) -> dict[str, Any]:
        """The metrics of ``lists``, by default of those that the model serves."""
        ranker, snapshot = self.ranker, self.ranker.snapshot
        lists = lists or partial(_served, ranker)
        # A process group of GPUs can only sum tensors that are on them.
        on_gpus = self.group is not None and torch.distributed.get_backend(self.group) == "nccl"
        device = choose_device(None if on_gpus else "cpu")

        def rank(positions: Tensor, k: int) -> Tensor:
            users = positions.cpu().numpy()
            denied = ranker.disliked(snapshot.users.ids[users])
            denied += [snapshot.history.pairs().take(users)] if self.exclude_seen else []
            allowed = Filter(ranker.unblocked, union(*denied) if denied else None)
            return torch.from_numpy(lists(users, min(k, len(snapshot.items)), allowed)).to(device)

        train = edges_of(snapshot.history.pairs(), len(snapshot.items)).to(device)
        held = edges_of(self.held, len(self.items)).to(device)
        return measure_lists(rank, train, held, list_lengths(k), self.group, popularity=popularity)

    def compare(
        self, k: int | Sequence[int] = 20, frames: Mapping[str, pd.DataFrame] | None = None
    ) -> Comparison:
        """The metrics of the model, of each baseline that applies, and of other tools' lists."""
        frames = {} if frames is None else frames
        values = frames.values() if isinstance(frames, Mapping) else [None]
        if not all(isinstance(frame, pd.DataFrame) for frame in values):
            raise TypeError('lists must map names to DataFrames, such as {"ours": frame}.')
        if "model" in frames:
            raise ValueError("The name 'model' is this recommender's. Give the lists another.")
        rows = {"model": None, **_baselines(self.ranker, self.exclude_seen)}
        rows |= {name: self._lists_of(name, frame) for name, frame in frames.items()}
        metrics = {name: self.evaluate(k, True, lists) for name, lists in rows.items()}
        return {
            name: {key: v for key, v in row.items() if isinstance(v, float)}
            for name, row in metrics.items()
        }

    def _lists_of(self, name: str, frame: pd.DataFrame) -> Lists:
        snapshot, frame = self.ranker.snapshot, _best_first(name, frame)
        ids = {role: role_column(frame, role).to_numpy() for role in ("user", "item")}
        pairs = pd.DataFrame(ids).drop_duplicates()
        user, item = snapshot.users.find(pairs["user"]), self.items.find(pairs["item"])
        kept = user >= 0
        if self.exclude_seen:  # the model's lists spend no rank on these either
            seen, width = snapshot.history.pairs(), len(self.items)
            kept &= (item < 0) | ~np.isin(user * width + item, seen.users() * width + seen.item)
        if not (item[kept] >= 0).any():
            raise ValueError(
                f"The lists {name!r} hold no pair of a known user and item. Check the ids."
            )
        if missing := len(np.setdiff1d(self.held.users(), user[kept])):
            warnings.warn(f"{name!r} has no list for {missing:,} users, who score 0.", stacklevel=4)
        order = np.flatnonzero(kept)[np.argsort(user[kept], kind="stable")]
        starts, item = np.searchsorted(user[order], np.arange(len(snapshot.users) + 1)), item[order]

        def first(users: Array, k: int, _: Filter) -> Array:
            place = starts[users, None] + np.arange(k)
            return np.where(place < starts[users + 1, None], item.take(place, mode="clip"), -1)

        return first


def _best_first(name: str, frame: pd.DataFrame) -> pd.DataFrame:
    """Order another tool's rows by their rank, or else by their score, or else as they stand."""
    columns = list(frame.columns)
    for key in ("rank", *_SCORE_COLUMNS.split()):
        for found in candidates(columns, "item", key):
            values = pd.to_numeric(frame[found]).to_numpy(np.float64)
            return frame.iloc[np.argsort(values if key == "rank" else -values, kind="stable")]
    ids = [role_column(frame, role).name for role in ("user", "item")]
    if numbers := [key for key in frame.select_dtypes("number").columns if key not in ids]:
        warnings.warn(
            f"The lists {name!r} are taken in the order of their rows. To order them by "
            f"{listed(numbers)}, rename that column to rank or score.",
            stacklevel=5,
        )
    return frame


def _served(ranker: Ranker, users: Array, k: int, allowed: Filter) -> Array:
    return ranker.top(ranker.known(users), k, allowed)[1]


def _baselines(ranker: Ranker, exclude_seen: bool) -> dict[str, Lists]:
    """Each baseline that applies. Popularity breaks its ties."""
    snapshot, history = ranker.snapshot, ranker.snapshot.history
    below_one = history.popularity / (history.popularity.max() + 1)

    def same_for_all(scores: Array) -> Lists:
        return lambda users, k, allowed: top_for_all(scores, len(users), k, allowed)[1]

    def own_scores(users: Array) -> Array:
        scores, theirs = np.tile(below_one, (len(users), 1)), history.take(users)
        pairs, rows = theirs.pairs(), theirs.events[TARGET]
        counts = np.bincount(pairs.search(rows)[0], rows.weights())
        scores[pairs.users(), pairs.item] = 1 + counts + 1 / (1 + pairs.recency_ranks())
        return scores

    def buy_again(users: Array, k: int, allowed: Filter) -> Array:
        shape = len(users), len(below_one)
        return top_of(lambda rows: own_scores(users[rows]), shape, k, allowed)[1]

    lists = {"most popular": same_for_all(history.popularity)}
    if history.has_times:
        lists["recently popular"] = same_for_all(ranker.trending)
    if not exclude_seen:
        lists["buy again"] = buy_again
    if tables := [term for term in snapshot.terms if isinstance(term, ItemTable)]:
        alone = replace(snapshot, terms=(*tables, Bias(values=1e-6 * below_one)))
        lists["item table alone"] = partial(_served, Ranker(alone))
    return lists
