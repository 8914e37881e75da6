"""From a table as it was read to the rows that count: likes, evidence and dislikes."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .id_checks import check_degrees, check_ids
from .ids import encode
from .likes import Likes
from .read.columns import IDS, listed
from .reading import Reading, Table
from .rows import Rows, compact
from .times import DAY, parse_times
from .values import Floats, Mask, refuse, warn

_TIME_NAME = re.compile(r"(?i:timestamp|(\b|_)(date|time|datetime|day|dt|ts|at)$)|(Date|Time|At)$")


class Selection(NamedTuple):
    """The rows that count. ``likes`` has the account of how they were chosen."""

    targets: Rows
    events: dict[str, Rows]
    disliked: Rows | None
    likes: Likes


def select_rows(table: Table, reading: Reading) -> Selection:
    frame, names = table.frame, table.names
    (user, users), (item, items) = (
        encode(frame[x], bool(table.file_sizes), reading.missing) for x in IDS
    )
    likes = Likes(table, reading, user, item)
    no_ids = (user < 0) & (item < 0)
    likes.liked[no_ids] = _is_filled(frame[no_ids])
    likes.leave_out("no user", user < 0)
    likes.leave_out("no item", item < 0)
    likes.apply_rules()
    weight = _weights(likes, table) if "weight" in names else None
    if gaps := [f"{n:,} with {x}" for x, n in likes.left_out.items() if n and x.startswith("no ")]:
        warn(f"Rows left out: {', '.join(gaps)}.")

    times = None
    if "time" in names:
        # The rows that count are parsed all together, so that they agree in format.
        cells = frame.filter(["time", "clock"])
        counted = np.any([likes.liked, likes.low, *likes.events.values()], 0)
        if not counted.all():
            cells = cells.assign(time=cells["time"].where(counted))
        times = parse_times(cells, names["time"], reading.time_format, reading.earlier("time"))
        if times.style:
            likes.findings["time"] = times.style
    elif reading.time is None and (
        unused := [x for x in table.others if _TIME_NAME.search(str(x))]
    ):
        warn(
            f"No times are used, but {listed(unused)} may hold them. Name the column with time= "
            "(--time-column), or give an empty name for none."
        )
    every = Rows(users, items, user, item, None, times, reading.count_repeats)

    if likes.rating is not None:
        is_weight = names["rating"] == names.get("weight") and not reading.count_repeats
        if is_weight or likes.low.any():
            _keep_latest_rating(every, likes, likes.rating if is_weight else likes.low)
    if reading.count_repeats and times and table.file_sizes[1:]:
        likes.leave_out("in an earlier file too", _in_earlier_file(every, likes.liked, table))
    if reading.core > 1:
        outside = ~_in_core(every, likes.liked, reading.core)
        reason = f"outside the {reading.core}-core"
        likes.leave_out(reason, outside)
        for rows in likes.events.values():
            likes.left_out[reason] += int(np.count_nonzero(rows & outside))
            rows &= ~outside

    targets = replace(every, weight=weight).where(likes.liked)
    targets, *others = compact(targets, *map(every.where, likes.events.values()))
    if reading.check_ids:
        for role, ids in zip(IDS, (targets.users, targets.items), strict=True):
            check_ids(ids, names[role], frame[role].dtype)
        if targets.user.size and not reading.continues:
            check_degrees(targets)
    disliked = compact(every.where(likes.low))[0] if likes.low.any() else None
    return Selection(targets, dict(zip(likes.events, others, strict=True)), disliked, likes)


def _is_filled(frame: pd.DataFrame) -> list[bool]:
    """Whether each row has anything in it. An empty row is not worth a report."""
    cells = frame.astype(object).to_numpy()
    return [any(pd.isna(cell) is not True and str(cell).strip() for cell in row) for row in cells]


def _weights(likes: Likes, table: Table) -> Floats:
    weight = likes.numbers("weight")
    problem = (
        "is negative or not finite, and cannot be a weight. Leave such rows out with rating= and "
        "min_rating= (--rating-column, --min-rating), or do without weight=."
    )
    wrong = (weight < 0) | (weight > np.finfo(np.float32).max)
    refuse(table.frame["weight"], wrong, table.names["weight"], problem)
    likes.leave_out("no weight", np.isnan(weight))
    likes.leave_out("weight of 0", weight == 0)
    return weight


def _keep_latest_rating(every: Rows, likes: Likes, verdict: Floats | Mask) -> None:
    """Leave out the rows whose ``verdict`` is not that of their pair's latest rating.

    Without times, or at equal times, the later row is the later rating.
    """
    counted = likes.liked | likes.low
    pair = every.pair_keys()
    # Few pairs are rated twice, and sorting values finds those much sooner than an argsort would.
    in_order = pair[counted]
    in_order.sort()
    twice = in_order[1:][in_order[1:] == in_order[:-1]]
    rows = np.flatnonzero(pd.Series(pair, copy=False).isin(twice).to_numpy() & counted)
    frame = pd.DataFrame({"pair": pair[rows], "verdict": verdict[rows]}, rows)
    frame = frame[frame.groupby("pair")["verdict"].transform("nunique") > 1]
    if frame.empty:
        return
    assert likes.rating is not None
    frame["rated"] = ~np.isnan(likes.rating[frame.index])
    frame["time"] = every.times.seconds()[frame.index] if every.times else 0
    frame = frame.sort_values(["rated", "time"], na_position="first")
    latest = frame.groupby("pair")["verdict"].transform("last")
    outdated = np.zeros(len(pair), bool)
    outdated[frame.index[frame["verdict"] != latest]] = True
    likes.leave_out("rated otherwise later", outdated)
    likes.low &= ~outdated


def _in_earlier_file(every: Rows, liked: Mask, table: Table) -> Mask:
    """The likes that an earlier file has too, to the second. A day alone may well come twice."""
    assert every.times is not None
    time = np.where(liked & (every.times.values % DAY > 0), every.times.values, np.nan)
    file = pd.Series(np.arange(len(table.file_sizes)).repeat(table.file_sizes))
    return (file > file.groupby([every.pair_keys(), time]).transform("min")).to_numpy()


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
