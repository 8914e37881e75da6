"""From the ids in a request to positions."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ..logs.columns import candidates, listed
from ..logs.vocabulary import Vocabulary
from .arrays import Array

Ids = Any  # one id, or several in a list, an array, a Series or a DataFrame's column


def several(ids: Ids, role: str) -> list[Any]:
    """``ids`` as a flat list. A table gives its only column, or the one for ``role``."""
    if isinstance(ids, pd.DataFrame):
        owners = candidates(list(ids.columns), "user", None) if role == "item" else []
        if any(ids[name].nunique() > 1 for name in owners):
            raise ValueError(
                "The table holds several users' items, and one list applies to all. Pass its item "
                "column, or use score() to rank each user's own candidates."
            )
        ids = ids.iloc[:, 0] if ids.shape[1] == 1 else column(ids, role)
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(ids, (str, bytes)) or not isinstance(ids, Iterable):
        return [ids]
    ids = list(ids)
    for kind in set(map(type, ids)):
        if hasattr(kind, "__len__") and not issubclass(kind, (str, bytes, tuple)):
            raise TypeError(
                f"Give {role}s as a flat list of ids. This one holds a {kind.__name__}."
            )
    return ids


def column(table: pd.DataFrame, role: str) -> pd.Series:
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


def allowed_items(items: Vocabulary, allow: Ids, deny: Ids) -> Array | None:
    """A mask of the items to choose from, or None for all."""
    if allow is None and deny is None:
        return None
    mask = np.full(len(items), allow is None)
    for ids, word, value in ((allow, "allowed", True), (deny, "denied", False)):
        if ids is not None:
            rows = items.find(several(ids, "item"))
            if unknown := int((rows < 0).sum()):
                warnings.warn(f"{unknown:,} {word} items are unknown to the model.", stacklevel=3)
            mask[rows[rows >= 0]] = value
    return mask


def tolerates(unknown: str, other: str = "ignore") -> bool:
    """Whether the option ``unknown`` lets an unknown id pass."""
    if unknown not in ("error", other):
        raise ValueError(f"unknown must be 'error' or {other!r}, not {unknown!r}.")
    return unknown == other


def list_length(k: int, vocabulary: Vocabulary) -> int:
    """``k``, checked, and cut to the longest list that there can be."""
    return min(whole_number(k, "k", 1), len(vocabulary))


def whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)
