"""Which rows of a table count as interactions. Every other row is counted, with its reason."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..._counts import check_count
from . import log_checks
from .ids import encode
from .read.columns import IDS, Roles, listed
from .rows import Rows, compact
from .times import Times
from .values import Floats, Mask, distinct, numbers, refuse, spread, warn

_DATABASE_NULL = "\\N"  # as MySQL, PostgreSQL and Hive write it


class Table(NamedTuple):
    """Rows as they were read."""

    frame: pd.DataFrame  # a column for each role except the time
    times: Times | None
    columns: dict[str, Any]  # the column that each role came from
    header: list[Any]  # all columns, chosen or not
    left_out: Counter[str]  # lines that are not interactions, by reason
    repeated_headers: Any = False  # a mask of the rows that only repeat the header
    ids_as_text: bool = False


class Filters(NamedTuple):
    """The options of ``Interactions.read`` that choose rows."""

    min_rating: float | None
    count_repeats: bool
    core: int
    target: list[Any] | None
    missing: list[Any] | None


def frame_table(frame: pd.DataFrame, roles: Roles, time_format: str | None) -> Table:
    """The columns of ``frame`` that have a role."""
    if frame.columns.empty and roles.may_be_empty:
        given = {role: name for role, name in roles.named.items() if name}
        names = {role: role for role in roles.needed} | dict(roles.first or {}) | given
        frame = pd.DataFrame(columns=list({*names.values()}))
    chosen = roles.choose(list(frame.columns))
    cells = frame[list(chosen.values())].set_axis(list(chosen), axis=1).reset_index(drop=True)
    times = Times(chosen["time"], cells.pop("time"), time_format) if "time" in chosen else None
    return Table(cells, times, chosen, list(frame.columns), Counter())


def as_texts(values: Any) -> list[str] | None:
    """An option that takes one value or several, as a list of text."""
    return None if values is None else list(map(str, values if is_list_like(values) else [values]))


def roles_for(named: dict[str, Any], filters: Filters, first: Mapping[str, str] | None) -> Roles:
    """The columns to look for. This also checks the options, before a large file is read."""
    check_count(filters.core, "core")
    if named["event"] is not None and filters.target is None:
        raise ValueError("event= needs target= (--target): the kind to predict, such as 'buy'.")
    needs = {"rating": filters.min_rating, "event": filters.target}
    return Roles(named, (*IDS, *(role for role in needs if needs[role] is not None)), first)


def select_rows(
    table: Table, filters: Filters, may_be_empty: bool
) -> tuple[Rows, dict[str, Rows], Rows | None]:
    """The targets, the other events by kind, and the dislikes. Fills in ``table.left_out``."""
    frame, times, columns, _, left_out, headers, as_text = table
    min_rating, count_repeats, core, target, missing = filters
    no_id = [] if missing == [] else [_DATABASE_NULL, *(missing or ())]
    user, users = encode(frame.pop("user"), as_text, no_id)
    item, items = encode(frame.pop("item"), as_text, no_id)
    kept = ~_blank_rows(frame, (user < 0) & (item < 0))

    def leave_out(reason: str, rows: Any) -> Mask:
        left_out[reason] = int(np.count_nonzero(dropped := kept & rows))
        kept[dropped] = False
        return dropped

    def numbers_of(role: str) -> Floats:
        values = np.full(len(frame), np.nan)
        values[kept] = numbers(frame[role][kept], columns[role])
        leave_out(f"no {role}", np.isnan(values))
        return values

    leave_out("repeated header", np.asarray(headers))
    leave_out("no user", user < 0)
    leave_out("no item", item < 0)
    others: dict[str, Mask] = {}
    if target is not None:
        others = _rows_by_kind(frame["event"], kept, columns["event"])
        if (absent := {*map(_kind, target)} - others.keys()) and not may_be_empty:
            raise ValueError(
                f"No row has the event {listed(sorted(absent))}. The column {columns['event']!r} "
                f"has {listed(list(others))}. Name one of these with target= (--target)."
            )
        leave_out("no event", ~np.any([*others.values()], 0))
        others = {kind: rows for kind, rows in others.items() if kind not in map(_kind, target)}
        kept &= ~np.any([*others.values()], 0)  # ratings, weights and the core are the targets'
    elif "event" in frame:
        kinds = sorted({*map(_kind, distinct(frame["event"][kept])[1][:1000])} - {""})
        log_checks.check_unnamed_events(kinds, columns.pop("event"))
    low = None
    if min_rating is not None:
        low = leave_out(f"rating below {min_rating:g}", numbers_of("rating") < min_rating)
    elif "rating" in frame:
        log_checks.check_unused_ratings(frame["rating"][kept], columns["rating"])
    weight = numbers_of("weight") if "weight" in frame else None
    if weight is not None:
        problem = (
            "is negative or not finite, and cannot be a weight. Leave such rows out with rating= "
            "and min_rating= (--rating-column, --min-rating), or do without weight=."
        )
        wrong = (weight < 0) | (weight > np.finfo(np.float32).max)
        refuse(frame["weight"], wrong, columns["weight"], problem)
        leave_out("weight of 0", weight == 0)
    if gaps := [f"{n:,} with {why}" for why, n in left_out.items() if n and why.startswith("no ")]:
        warn(f"Rows left out: {', '.join(gaps)}.")
    every = Rows(users, items, user, item, None, times, count_repeats)
    used = np.any([kept, *others.values()], 0)
    if core > 1:
        inside = _in_core(every, kept, core)
        left_out[f"outside the {core}-core"] = int(np.count_nonzero(used & ~inside))
        for rows in (used, kept, *others.values()):
            rows &= inside
    # Only the times of rows that count are parsed, and all together, so that they agree in format.
    timed = replace(every, times=times and times.parsing_only(used))
    targets = replace(timed, weight=weight).where(kept)
    targets, *rest = compact(targets, *map(timed.where, others.values()))
    for role, ids in (("user", targets.users), ("item", targets.items)):
        log_checks.check_ids(ids, columns[role], missing is not None)
    disliked = None
    if low is not None and low.any():
        timed = replace(every, times=times and times.parsing_only(used | low))
        (disliked,) = compact(timed.where(low))
    return targets, dict(zip(others, rest, strict=True)), disliked


def _kind(cell: Any) -> str:
    """The name of a kind of event. ``" Buy."`` is ``"buy"``, and ``4.0`` is ``"4"``."""
    return re.sub(r"^(\d+)\.0$", r"\1", normalize("NFKC", str(cell)).strip().strip(".").casefold())


def _rows_by_kind(column: pd.Series, kept: Mask, name: Any) -> dict[str, Mask]:
    codes, texts = distinct(column)
    kinds = texts.map(_kind).to_numpy()
    found = sorted({*kinds[pd.unique(codes[kept & (codes >= 0)])]} - {""})
    if len(found) > log_checks.MOST_KINDS:
        raise ValueError(
            f"The column {name!r} has {len(found):,} values, too many to be kinds of event such as "
            "'view' and 'buy'. Name the column of the kinds with event= (--event-column)."
        )
    return {kind: kept & spread(kinds == kind, codes, False) for kind in found}


def _in_core(rows: Rows, kept: Mask, least: int) -> Mask:
    """The rows within the largest subgraph of ``kept`` in which each node has ``least`` edges."""
    user, item = rows.where(kept).to_pairs().edge_index()
    while True:
        # The one extra node is for rows without an id, whose position is -1.
        users = np.bincount(user, minlength=len(rows.users) + 1) >= least
        items = np.bincount(item, minlength=len(rows.items) + 1) >= least
        inside = users[user] & items[item]
        if inside.all():
            return users[rows.user] & items[rows.item]
        user, item = user[inside], item[inside]


def _blank_rows(frame: pd.DataFrame, without_ids: Mask) -> Mask:
    """The rows with nothing in them, which are not worth a report."""
    blank = without_ids.copy()
    cells = frame[without_ids].astype(object).to_numpy()
    blank[without_ids] = [all(pd.isna(c) or not str(c).strip() for c in row) for row in cells]
    return blank
