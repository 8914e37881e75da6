"""From a table as it was read to the rows that count: likes, evidence and dislikes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .id_checks import check_guests, check_ids
from .ids import encode
from .likes import Likes
from .reading import Reading, Table
from .rows import Rows, compact
from .times import parse_times
from .values import Floats, Mask, only, refuse, warn


def select_rows(table: Table, reading: Reading) -> tuple[Rows, dict[str, Rows], Rows | None, Likes]:
    """The targets, the evidence by kind, the dislikes, and the account of how they were chosen."""
    frame = table.frame
    names = table.names
    user, users = encode(frame["user"], table.from_files, reading.missing)
    item, items = encode(frame["item"], table.from_files, reading.missing)
    likes = Likes(table, reading, user, item)
    likes.leave_out("no user", user < 0)
    likes.leave_out("no item", item < 0)
    likes.apply_rules()
    weight = _weights(likes, table) if "weight" in names else None
    if gaps := [f"{n:,} with {x}" for x, n in likes.left_out.items() if n and x.startswith("no ")]:
        warn(f"Rows left out: {', '.join(gaps)}.")

    times = None
    if "time" in names:
        # The rows that count are parsed all together, so that they agree in format.
        counted = np.any([likes.liked, likes.low, *likes.events.values()], 0)
        cells = frame.filter(["clock"]).assign(time=only(frame["time"], counted))
        times = parse_times(cells, names["time"], reading.time_format, reading.earlier("time"))
        likes.findings["time"] = times.style or likes.findings.get("time")
    every = Rows(users, items, user, item, None, times, reading.count_repeats)

    is_weight = likes.columns.get("rating", "") == names.get("weight") and not reading.count_repeats
    if is_weight or likes.low.any():
        _keep_latest_rating(every, likes, is_weight)
    if reading.core > 1:
        outside = ~_in_core(every, likes.liked, reading.core)
        for rows in (likes.liked, *likes.events.values()):
            likes.left_out[f"outside the {reading.core}-core"] += int((rows & outside).sum())
            rows &= ~outside

    targets = replace(every, weight=weight).where(likes.liked)
    targets, *others = compact(targets, *map(every.where, likes.events.values()))
    degrees = targets.to_pairs().degrees()
    if not reading.count_repeats:
        likes.left_out["repeated pair"] = len(targets.user) - int(degrees.sum())
    if reading.check_ids and targets.user.size:
        check_ids(targets.users, names["user"], frame["user"].dtype)
        check_ids(targets.items, names["item"], frame["item"].dtype, degrees.max() == 1)
        check_guests(targets.users, degrees)
    disliked = compact(every.where(likes.low))[0] if likes.low.any() else None
    return targets, dict(zip(likes.events, others, strict=True)), disliked, likes


def _weights(likes: Likes, table: Table) -> Floats:
    weight = likes.numbers("weight")
    problem = (
        "is negative or not finite, and cannot be a weight. Leave such rows out with rating= and "
        "min_rating= (--rating-column, --min-rating), or do without weight=."
    )
    wrong = (weight < 0) | (weight > np.finfo("float32").max)
    refuse(table.frame["weight"], wrong, table.names["weight"], problem)
    likes.leave_out("no weight", np.isnan(weight))
    likes.leave_out("weight of 0", weight == 0)
    return weight


def _keep_latest_rating(every: Rows, likes: Likes, is_weight: bool) -> None:
    """Leave out the rows that their pair's latest rating contradicts.

    Without times, or at equal times, the later row is the later rating.
    """
    # Few pairs are rated twice. Sorting 32 bits of each pair's number finds them quickly.
    keys = every.user * np.int32(len(every.items)) + every.item
    in_order = np.sort(keys)
    twice = in_order[1:][np.diff(in_order) == 0]
    rows = np.flatnonzero(pd.Index(keys).isin(twice) & (likes.liked | likes.low))
    if every.times and rows.size:
        rows = rows[np.nan_to_num(every.times.seconds()[rows]).argsort(kind="stable")]
    rating = pd.Series(np.asarray(likes.rating)[rows])
    latest = rating.groupby([every.user[rows], every.item[rows]], sort=False).transform("last")
    outdated = np.zeros_like(likes.low)
    is_low = latest < likes.findings["min_rating"]
    outdated[rows] = rating != latest if is_weight else likes.low[rows] != is_low
    likes.leave_out("rated otherwise later", outdated)
    likes.low &= ~outdated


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
        user = user[inside]
        item = item[inside]
