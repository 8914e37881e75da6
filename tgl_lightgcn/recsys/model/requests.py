"""From the ids and options of a request to positions."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..logs.read.columns import candidates, listed

Ids = Any  # one id, or several in a list, an array, a Series or a DataFrame's column


def as_id_list(ids: Ids, role: str) -> list[Any]:
    """``ids`` as a flat list. A table gives its only column, or the one for ``role``."""
    if isinstance(ids, pd.DataFrame):
        owners = candidates(list(ids.columns), "user", None) if role == "item" else []
        if any(ids[name].nunique() > 1 for name in owners):
            raise ValueError(
                "The table holds several users' items, and this call takes one list. Pass its "
                "item column."
            )
        ids = ids.iloc[:, 0] if ids.shape[1] == 1 else role_column(ids, role)
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if not _is_collection(ids):
        return [ids]
    nested = [*ids.values()] if isinstance(ids, Mapping) else []
    ids = list(ids)
    for kind in set(map(type, ids + nested)):
        if hasattr(kind, "__len__") and not issubclass(kind, (str, bytes, tuple)):
            raise TypeError(
                f"Give {role}s as a flat list of ids. This one holds a {kind.__name__}."
            )
    return ids


def role_column(table: pd.DataFrame, role: str) -> pd.Series:
    """The column with a usual name for ``role``."""
    if len(found := candidates(list(table.columns), role, None)) != 1:
        raise ValueError(
            f"The table needs one column called {role!r}, and has {listed(list(table.columns))}."
        )
    return table[found[0]]


def positions(vocabulary: Vocabulary, ids: Any, role: str, advice: str | None) -> Array:
    """The ids' positions. An unknown id is a ``KeyError`` with ``advice`` or, with none, -1."""
    rows = vocabulary.find(ids)
    if advice is not None and rows.min(initial=0) < 0:
        raise KeyError(f"Unknown {role} {str(ids[int(rows.argmin())])!r}. {advice}")
    return rows


def is_per_user(lists: Any) -> bool:
    """Whether ``lists`` is a table with a user column, or a dict from users to lists of items."""
    if isinstance(lists, pd.DataFrame):
        return lists.shape[1] > 1 and bool(candidates(list(lists.columns), "user", None))
    return isinstance(lists, Mapping) and any(map(_is_collection, lists.values()))


def item_rows(
    lists: Any, users: Sequence[Any], items: Vocabulary, advice: str | None
) -> tuple[Pairs, int]:
    """A row of items for each of ``users``, and the number of unknown items that are left out.

    ``lists`` has one list for all of them, or see :func:`is_per_user`. A list may have weights, as
    a dict or as a column ``weight``. An item's place in its list becomes its time.
    """
    owner, ids, weight = _entries(lists)
    item = positions(items, ids, "item", advice)
    if weight is not None and not (np.isfinite(weight) & (weight >= 0)).all():
        raise ValueError("The weights of items must be finite, and not negative.")
    codes, rows, count = np.zeros(len(item), np.int64), np.zeros(len(users), np.int64), 1
    if owner is not None:
        owners = Vocabulary([]).extended(Vocabulary(dict.fromkeys(owner)))
        codes, rows, count = owners.find(owner), owners.find(users), len(owners) + 1
    kept = item >= 0 if weight is None else (item >= 0) & (weight > 0)
    weight = None if weight is None else weight[kept]
    time = np.flatnonzero(kept).astype(np.float64)
    table = Pairs.from_rows(codes[kept], item[kept], (count, len(items)), weight, time)
    return table.take(rows % count), int((item < 0).sum())  # other users get the empty last row


def warn_of_unknown(count: int, kind: str, stacklevel: int = 5) -> None:
    if count:
        warnings.warn(f"{count:,} {kind} are unknown to the model.", stacklevel=stacklevel)


def allows_unknown(unknown: str, *choices: str) -> bool:
    """Whether the option ``unknown`` is one of ``choices``, and not ``"error"``."""
    if unknown not in ("error", *choices):
        names = " or ".join(map(repr, ("error", *choices)))
        raise ValueError(f"unknown must be {names}, not {unknown!r}.")
    return unknown != "error"


def _entries(lists: Any) -> tuple[list[Any] | None, list[Any], Array | None]:
    """The user, item and weight of each entry of ``lists``. Users and weights may be None."""
    if isinstance(lists, pd.DataFrame):
        weights = candidates(list(lists.columns), "weight", "weight")
        weight = lists[weights[0]].to_numpy(np.float64) if weights else None
        if is_per_user(lists):
            return role_column(lists, "user").tolist(), role_column(lists, "item").tolist(), weight
        return None, as_id_list(lists, "item"), weight
    if is_per_user(lists):
        parts = [_entries(own)[1:] for own in lists.values()]
        users = [user for user, (ids, _) in zip(lists, parts, strict=True) for _ in ids]
        weights = [np.ones(len(ids)) if weight is None else weight for ids, weight in parts]
        weight = np.concatenate(weights) if any(w is not None for _, w in parts) else None
        return users, [one for ids, _ in parts for one in ids], weight
    if not isinstance(lists, Mapping):
        return None, as_id_list(lists, "item"), None
    if any(isinstance(value, (str, bytes)) for value in lists.values()):
        raise TypeError("A dict must map items to weights, or users to lists of items.")
    return None, list(lists), np.array([*lists.values()], np.float64)


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes))
