"""Which rows of a table count as interactions. Every other row is accounted for."""

import re
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .ids import encode
from .rows import Rows
from .times import Times
from .values import Floats, Mask, distinct, numbers, refuse, spread

_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


class Table(NamedTuple):
    """Rows as they were read."""

    frame: pd.DataFrame  # a column for each role but the time
    times: Times | None
    columns: dict[str, Any]  # the column that each role came from
    left_out: Counter[str]  # lines that are no interactions, by reason
    headers: Any = False  # the rows that only repeat the header


def usable_rows(table: Table, min_rating: float | None, count_repeats: bool, core: int) -> Rows:
    """The rows that count. Each other row is added to ``table.left_out``, for one reason."""
    frame, times, columns, left_out, headers = table
    (user, users), (item, items) = encode(frame["user"]), encode(frame["item"])
    kept = ~_blank(frame, (user < 0) & (item < 0))

    def leave_out(reason: str, rows: Any) -> None:
        left_out[reason] = int(np.count_nonzero(dropped := kept & rows))
        kept[dropped] = False

    def numbers_of(role: str) -> Floats:
        values = np.full(len(frame), np.nan)
        values[kept] = numbers(frame[role][kept], columns[role])
        leave_out(f"no {role}", np.isnan(values))
        return values

    leave_out("repeated header", np.asarray(headers))
    leave_out("no user", user < 0)
    leave_out("no item", item < 0)
    if min_rating is not None:
        leave_out(f"rating below {min_rating:g}", numbers_of("rating") < min_rating)
    weight = numbers_of("weight") if "weight" in frame else None
    if weight is not None:
        problem = (
            "is negative or not finite, and cannot be a weight. Leave such rows out with rating= "
            "and min_rating= (--rating-column, --min-rating), or do without weight=."
        )
        wrong = (weight < 0) | (weight > np.finfo(np.float32).max)
        refuse(frame["weight"], wrong, columns["weight"], problem)
        leave_out("weight of 0", weight == 0)
    if faults := [
        f"{n:,} with {why}" for why, n in left_out.items() if n and why.startswith("no ")
    ]:
        _warn(f"Rows left out: {', '.join(faults)}.")
    if min_rating is None and "rating" in frame and (count := _dislikes(frame["rating"], kept)):
        _warn(
            f"{count:,} rows have 0 or less in the column {columns['rating']!r}, and count as "
            "likes, as every row does. Choose which count with min_rating= (--min-rating)."
        )
    events = Rows(users, items, user, item, weight, times, count_repeats).where(kept)
    if core > 1:
        inside = _in_core(events, core)
        left_out[f"outside the {core}-core"], events = int((~inside).sum()), events.where(inside)
    events = events.compact()
    texts = [
        one
        for ids in (events.users.ids, events.items.ids)
        if ids.dtype == object
        for one in ids
        if isinstance(one, str)
    ]
    if spaced := next((one for one in texts if one != one.strip()), None):
        _warn(f"Ids such as {spaced!r} have spaces around them, which are kept.")
    if rounded := next((one for one in texts if "+" in one and _ROUNDED.fullmatch(one)), None):
        _warn(
            f"Ids such as {rounded!r} were saved as rounded numbers, which may have merged some. "
            "Export them as text."
        )
    return events


def _in_core(rows: Rows, least: int) -> Mask:
    """The rows of the largest subgraph in which each user and item has ``least`` neighbours."""
    user, item = rows.to_pairs().edge_index()
    while True:
        users = np.bincount(user, minlength=len(rows.users)) >= least
        items = np.bincount(item, minlength=len(rows.items)) >= least
        kept = users[user] & items[item]
        if kept.all():
            return users[rows.user] & items[rows.item]
        user, item = user[kept], item[kept]


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=5)


def _blank(frame: pd.DataFrame, without_ids: Mask) -> Mask:
    """The rows with nothing in them, which are not worth a report."""
    blank = without_ids.copy()
    cells = frame[without_ids].astype(object).to_numpy()
    blank[without_ids] = [all(pd.isna(c) or not str(c).strip() for c in row) for row in cells]
    return blank


def _dislikes(ratings: pd.Series, kept: Mask) -> int:
    """How many ratings are 0 or less. No filter needs them, so one that is no number may pass."""
    if pd.api.types.is_numeric_dtype(ratings):
        values = ratings.to_numpy(float, na_value=np.nan)
    else:
        codes, texts = distinct(ratings)
        values = spread(pd.to_numeric(texts.str.replace(",", "."), errors="coerce"), codes)
    return int(np.count_nonzero(kept & (values <= 0)))
