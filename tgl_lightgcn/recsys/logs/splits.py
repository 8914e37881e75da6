"""Which rows of a log to hold out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._hold_out import check_fraction, hold_out_random, index_rows, lowest_ranked, random_ranks
from .pairs import Array
from .rows import Rows
from .times import parse_moment


def _no_rows(rows: Rows) -> Array:
    return np.zeros(len(rows.user), bool)


class Split(NamedTuple):
    """Masks of the targets, and functions that give the masks of other events and of dislikes."""

    train: Array
    test: Array
    other_train: Callable[[Rows], Array]
    other_test: Callable[[Rows], Array] = _no_rows
    repeats: int = 0  # later rows that are not tested, because training has their pair


def at_random(rows: Rows, fraction: float, seed: int) -> Split:
    """A share of each user's pairs. Other events of such a pair stay only if they came earlier."""
    held = hold_out_random(rows.user, rows.item, rows.num_nodes, fraction, seed)
    return Split(~held, held, lambda other: _before(other, rows.where(held), len(rows.items)))


def by_last(rows: Rows, seed: int, keep_repeats: bool) -> Split:
    """Each user's last pair. The user's other events stay only if they came earlier."""
    time = _every_time(rows)
    held = hold_out_last(rows.user, rows.item, rows.num_nodes, time, seed, keep_repeats)
    return Split(~held, held, lambda other: _before(other, rows.where(held), 0))


def by_time(rows: Rows, at: Any, fraction: float | None, until: Any, keep_repeats: bool) -> Split:
    """Everything from ``at``, or else the last ``fraction`` of the rows, up to ``until``."""
    time, time_format = _every_time(rows), rows.times.format if rows.times else None
    first, last = time.min(initial=np.inf), time.max(initial=-np.inf)
    end = np.inf if until is None else parse_moment(until, time, time_format, "until")
    if fraction is None:
        start = parse_moment(at, time, time_format)
    else:
        check_fraction(fraction)
        start = np.quantile(time[time < end], 1 - fraction, method="higher") if end > first else end
    train, later = time < start, (time >= start) & (time < end)
    if len(time) and not (train.any() and later.any()):
        given = {"at": at, "fraction": fraction, "until": until}
        options = ", ".join(f"{name}={x!r}" for name, x in given.items() if x is not None)
        raise ValueError(
            f"{options} would hold out {'all' if later.any() else 'none'} of the pairs: the times "
            f"read as {np.datetime64(int(first), 's')} to {np.datetime64(int(last), 's')}."
        )
    test = later
    if not keep_repeats:
        test = later & ~shares_pair(rows.user, rows.item, rows.num_nodes, train)
    return Split(
        train,
        test,
        lambda other: _known_times(other) < start,
        lambda other: ((when := _known_times(other)) >= start) & (when < end),
        int(later.sum() - test.sum()),
    )


def hold_out_last(
    user: Array,
    item: Array,
    num_nodes: tuple[int, int],
    time: Array,
    seed: int,
    keep_repeats: bool = False,
) -> Array:
    """A mask of the rows of each user's newest pair, or with ``keep_repeats`` of the latest row.

    The seed breaks ties.
    """
    import torch  # noqa: PLC0415

    rowptr, pair_of_row = index_rows(user, item, num_nodes)
    when = np.full(rowptr[-1], -np.inf if keep_repeats else np.inf)
    (np.maximum if keep_repeats else np.minimum).at(when, pair_of_row, time)
    degrees = np.diff(np.unique(rowptr))
    is_latest = when == np.maximum.reduceat(when, degrees.cumsum() - degrees).repeat(degrees)
    ranks = random_ranks(len(when), torch.Generator().manual_seed(seed))
    held = lowest_ranked(rowptr, np.where(is_latest, ranks, len(when)), 1)[pair_of_row]
    return held & (time == when[pair_of_row]) if keep_repeats else held


def shares_pair(user: Array, item: Array, num_nodes: tuple[int, int], mask: Array) -> Array:
    """A mask of the rows that have the same user and item as a row in ``mask``."""
    rowptr, pair_of_row = index_rows(user, item, num_nodes)
    in_mask = np.zeros(rowptr[-1], bool)
    in_mask[pair_of_row[mask]] = True
    return in_mask[pair_of_row]


def _before(other: Rows, held: Rows, num_items: int) -> Array:
    """A mask of the rows of ``other`` that are known to precede every held-out row of their pair.

    With ``num_items`` 0, a row must precede every held-out row of its user.
    """
    user = held.users.find(other.users.ids)[other.user]
    item = held.items.find(other.items.ids)[other.item]
    keys, held_keys = user, held.user
    if num_items:
        keys = np.where(item < 0, -1, user * num_items + item)
        held_keys = held.user.astype(np.int64) * num_items + held.item
    first = pd.Series(_known_times(held)).fillna(-np.inf).groupby(held_keys).min()
    limit = first.reindex(keys).to_numpy()
    return np.isnan(limit) | (_known_times(other) < limit)


def _known_times(rows: Rows) -> Array:
    """Each row's time, or NaN where it is missing or unclear."""
    with suppress(ValueError):
        if (time := rows.seconds()) is not None:
            return time
    return np.full(len(rows.user), np.nan)


def _every_time(rows: Rows) -> Array:
    if (time := rows.seconds()) is None:
        raise ValueError("This split needs a time column. Name it with time= (--time-column).")
    if missing := int(np.isnan(time).sum()):
        raise ValueError(f"{missing:,} rows have no time. Correct them, or split at random.")
    return time
