"""The rows of a log as positions, before repeated pairs are merged."""

import warnings
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .values import Floats, numbers
from .vocabulary import Positions, Vocabulary, encode

Mask = NDArray[np.bool_]


class Pairs(NamedTuple):
    """Distinct pairs, ordered by user and then by item."""

    index: Positions  # type: ignore[assignment]  # [2, pairs]
    weight: NDArray[np.float32] | None
    num_nodes: tuple[int, int]


@dataclass(frozen=True)
class Events:
    """One entry for each row."""

    users: Vocabulary
    items: Vocabulary
    user: Positions
    item: Positions
    weight: Floats | None = None
    time: pd.Series | None = None  # as it was written: only a split by time has to understand it
    count_repeats: bool = False

    def keys(self) -> Positions:
        return self.user * len(self.items) + self.item

    def where(self, mask: Mask) -> "Events":
        if mask.all():
            return self
        weight = None if self.weight is None else self.weight[mask]
        time = None if self.time is None else self.time[mask]
        return replace(self, user=self.user[mask], item=self.item[mask], weight=weight, time=time)

    def compact(self) -> "Events":
        """The same rows, without the ids that none of them has."""
        (user, users), (item, items) = _used(self.user, self.users), _used(self.item, self.items)
        return replace(self, users=users, items=items, user=user, item=item)

    @cached_property
    def pairs(self) -> Pairs:
        """The distinct pairs, in order. Repeats add up if they count, or else the largest holds."""
        keys, weight = self.keys(), None
        if self.weight is None and not self.count_repeats:
            keys.sort()
            first = np.ones(len(keys), bool)
            np.not_equal(keys[1:], keys[:-1], first[1:])
            keys = keys[first]
        else:
            weights = pd.Series(1.0 if self.weight is None else self.weight, index=keys)
            merged = weights.groupby(level=0).agg("sum" if self.count_repeats else "max")
            keys, weight = merged.index.to_numpy(), merged.to_numpy(np.float32, copy=True)
        pairs = np.empty((2, len(keys)), np.int64)
        np.divmod(keys, max(1, len(self.items)), pairs[0], pairs[1])
        return Pairs(pairs, weight, (len(self.users), len(self.items)))

    def edges(self) -> Any:
        from ..data import edges_of  # noqa: PLC0415

        return edges_of(self)

    def in_core(self, least: int) -> Mask:
        """The rows of the largest part in which each user and item has ``least`` partners."""
        user, item = self.pairs.index
        while True:
            users = np.bincount(user, minlength=len(self.users)) >= least
            items = np.bincount(item, minlength=len(self.items)) >= least
            kept = users[user] & items[item]
            if kept.all():
                return users[self.user] & items[self.item]
            user, item = user[kept], item[kept]


def from_table(
    frame: pd.DataFrame,
    columns: dict[str, Any],
    left_out: Counter[str],
    min_rating: float | None,
    count_repeats: bool,
    core: int,
) -> Events:
    """The usable rows of ``frame``, whose columns are roles. Counts the others in ``left_out``."""
    (user, users), (item, items) = encode(frame["user"]), encode(frame["item"])
    weight = numbers(frame["weight"], columns["weight"]) if "weight" in frame else None
    faults = {"no user": user < 0, "no item": item < 0}
    filters = {}
    if weight is not None:
        if (wrong := (weight < 0) | (weight > np.finfo(np.float32).max)).any():
            raise ValueError(
                f"In the column {columns['weight']!r}, data row {wrong.argmax() + 1:,}: the weight "
                f"{weight[wrong][0]:g} is negative or not finite. Mend it, or leave out weight=."
            )
        faults["no weight"], filters["weight of 0"] = np.isnan(weight), weight == 0
    if min_rating is not None:
        rating = numbers(frame["rating"], columns["rating"])
        faults["no rating"], filters[f"rating below {min_rating:g}"] = (
            np.isnan(rating),
            rating < min_rating,
        )
    kept = ~_blank(frame, faults["no user"] & faults["no item"])
    for reason, dropped in {**faults, **filters}.items():
        left_out[reason] = int((kept & dropped).sum())
        kept &= ~dropped
    if faulty := ", ".join(f"{left_out[why]:,} with {why}" for why in faults if left_out[why]):
        warnings.warn(f"Rows left out: {faulty}.", stacklevel=4)
    events = Events(users, items, user, item, weight, frame.get("time"), count_repeats).where(kept)
    if core > 1:
        kept = events.in_core(core)
        left_out[f"outside the {core}-core"], events = int((~kept).sum()), events.where(kept)
    events = events.compact()
    for one in (*events.users.ids, *events.items.ids):
        if isinstance(one, str) and one != one.strip():
            warnings.warn(
                f"Ids such as {one!r} have spaces around them, which are kept.", stacklevel=4
            )
            break
    return events


def _blank(frame: pd.DataFrame, without_ids: Mask) -> Mask:
    """The rows with nothing in them, which are not worth a report."""
    blank = without_ids.copy()
    cells = frame[without_ids].astype(object).to_numpy()
    blank[without_ids] = [all(pd.isna(c) or not str(c).strip() for c in row) for row in cells]
    return blank


def _used(positions: Positions, vocabulary: Vocabulary) -> tuple[Positions, Vocabulary]:
    used = np.bincount(positions, minlength=len(vocabulary)) > 0
    if used.all():
        return positions, vocabulary
    return (used.cumsum(dtype=np.int64) - 1)[positions], Vocabulary(vocabulary.ids[used])
