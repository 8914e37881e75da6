"""From the ids and options of a request to positions."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import one_of
from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import bare_name, candidates, listed

Ids = Any  # one id, or several in a list, an array, a Series or a DataFrame's column
# Columns whose numbers are no users, even where they equal users' ids.
_NO_USERS = "weight query score rank time quantity qty count amount price stock"


def as_id_list(ids: Ids, role: str) -> list[Any]:
    """``ids`` as a flat list. A table gives its only column, or the one for ``role``."""
    if isinstance(ids, pd.DataFrame):
        ids = ids.iloc[:, 0] if ids.shape[1] == 1 else role_column(ids, role)
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = list(ids) if _is_collection(ids) else [ids]
    for kind in set(map(type, ids)):
        if hasattr(kind, "__len__") and not issubclass(kind, (str, bytes, tuple)):
            raise TypeError(
                f"Give {role}s as a flat list of ids. This one holds a {kind.__name__}."
            )
    return ids


def role_column(table: pd.DataFrame, role: str) -> pd.Series:
    """The column with a usual name for ``role``."""
    if len(found := candidates(list(table), role)) != 1:
        raise ValueError(f"The table needs one column called {role!r}, and has {listed([*table])}.")
    return table[found[0]]


def distinct(ids: Iterable[object]) -> Vocabulary:
    """Each id once. ``7`` and ``"7"`` are one."""
    every = Vocabulary(ids)
    return Vocabulary(every.ids[[*every.position.values()]])


def positions(vocabulary: Vocabulary, ids: Any, role: str, advice: str | None) -> Array:
    """The ids' positions. An unknown id is a ``KeyError`` with ``advice`` or, with none, -1."""
    rows = vocabulary.find(ids)
    if advice is not None and rows.min(initial=0) < 0:
        raise KeyError(f"Unknown {role} {str(ids[int(rows.argmin())])!r}. {advice}")
    return rows


def advice_for(unknown: str, *choices: str) -> str | None:
    """What to advise for an unknown id, or None if the option ``unknown`` passes over it."""
    if unknown == "error":
        return f"Leave it out, or pass unknown={choices[0]!r} (--unknown {choices[0]})."
    one_of("error", *choices).check(unknown, "unknown")
    return None


def warn_of_unknown(count: int, kind: str, stacklevel: int = 5) -> None:
    if count:
        warnings.warn(f"{count:,} {kind} are unknown to the model.", stacklevel=stacklevel)


class ItemLists:
    """The items of a rule or a cart: one list for everyone, or a list for each user.

    A list may have weights, as a dict or as a column ``weight``. Lists for each user are a table
    with a user column, or a dict of lists.

    Args:
        lists: Any of those forms.
        known: The model's users.
        asked: The users of the request. Without them, there must be only one list.
    """

    def __init__(self, lists: Ids, known: Vocabulary, asked: Array | None) -> None:
        self.owners: list[object] | None = None
        if isinstance(lists, pd.DataFrame) and lists.shape[1] > 1:
            self.owners = _owners(lists, known, asked)
        if isinstance(lists, Mapping) and any(map(_is_collection, lists.values())):
            parts = {user: _weighted_ids(own) for user, own in lists.items()}
            self.owners = [user for user, (ids, _) in parts.items() for _ in ids]
            self.ids = [one for ids, _ in parts.values() for one in ids]
            self.weights = np.concatenate([weights for _, weights in parts.values()])
        else:
            self.ids, self.weights = _weighted_ids(lists)
        if asked is None:
            if len(set(self.owners or ())) > 1 or (self.owners and isinstance(lists, Mapping)):
                raise ValueError("These are several users' items, and this call takes one list.")
            self.owners = None
        self.asked = [None] if asked is None else asked

    def rows(self, item: Array, num_items: int) -> Pairs:
        """A row for each asked user, from the ``item`` position or -1 of each of ``ids``.

        An entry's time is its place among ``ids``. Of repeats, the last counts.
        """
        owners = distinct(self.owners or [None])
        owner = owners.find(self.owners or [None] * len(item))
        place = np.flatnonzero(item >= 0)
        table = Pairs.from_rows(
            owner[place], item[place], (len(owners), num_items), None, 1.0 * place
        )
        rows = np.zeros(len(self.asked), int) if self.owners is None else owners.find(self.asked)
        return table.take(rows)

    def weighted(self, rows: Pairs, full_weight: float | None) -> Pairs:
        """:meth:`rows` with their weights, and without the items of weight 0.

        Each row is scaled so that its largest is ``full_weight`` or, without one, lies in a range
        in which no score overflows.
        """
        weights = self.weights[np.asarray(rows.time, int)]
        largest = np.zeros(len(rows))
        np.maximum.at(largest, rows.users(), weights)
        largest = largest[rows.users()].clip(math.ulp(0))
        scaled = weights / largest * (full_weight or largest.clip(1e-6, 1e12))
        return replace(rows, weight=scaled.astype(np.float32)).where(weights > 0)


def _owners(table: pd.DataFrame, known: Vocabulary, asked: Array | None) -> list[object] | None:
    """The user of each row, or None if the table is for everyone."""
    if candidates(list(table), "user"):
        return role_column(table, "user").tolist()
    for name, column in table.drop(columns=role_column(table, "item").name).items():
        if bare_name(name) in _NO_USERS.split():
            continue
        values = distinct(column.astype(str).unique())
        shares = known.find(values.ids) >= 0, values.find(() if asked is None else asked) >= 0
        if any(2 * found.sum() >= len(found) > 0 for found in shares):
            raise ValueError(
                f"The column {name!r} seems to hold users. Rename it to 'user' for a list for "
                "each, or pass only the item column for one list for all."
            )
    return None


def _weighted_ids(own: Ids) -> tuple[list[Any], Array]:
    """One list's ids and their weights, which are 1 if it has none."""
    ids = as_id_list(own, "item")
    weights = np.ones(len(ids))
    if isinstance(own, Mapping):
        if any(isinstance(value, (str, bytes)) for value in own.values()):
            raise TypeError("A dict must map items to weights, or users to lists of items.")
        weights = np.array([*own.values()], float)
    elif isinstance(own, pd.DataFrame) and (names := candidates(list(own), "weight", "weight")):
        weights = own[names[0]].to_numpy(float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("The weights of items must be finite, and not negative.")
    return ids, weights


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))
