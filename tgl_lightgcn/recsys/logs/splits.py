"""Which rows of a log to hold out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._hold_out import check_fraction, hold_out_random, index_rows, lowest_ranked, random_ranks
from .pairs import Array
from .rows import Rows
from .times import parse_moment
from .values import used_positions


class Split(NamedTuple):
    """Masks of the targets, and functions that give the masks of other events and of dislikes."""

    train: Array
    test: Array
    other_train: Callable[[Rows], Array]
    other_test: Callable[[Rows], Array] = lambda rows: rows.user < 0  # none
    repeats: int = 0  # later rows that are not tested, because training has their pair


def at_random(rows: Rows, fraction: float, seed: int) -> Split:
    """A share of each user's pairs. Other events of such a pair stay only if they came earlier."""
    held = hold_out_random(rows.user, rows.item, rows.num_nodes, fraction, seed)
    return Split(~held, held, lambda other: _before(other, rows.where(held), by_pair=True))


def by_last(rows: Rows, seed: int, keep_repeats: bool) -> Split:
    """Each user's newest pair or, with ``keep_repeats``, latest row. The seed breaks ties.

    The user's other events stay only if they came earlier.
    """
    import torch  # noqa: PLC0415

    time = _every_time(rows)
    rowptr, pair_of_row = index_rows(rows.user, rows.item, rows.num_nodes)
    when = np.full(rowptr[-1], -np.inf if keep_repeats else np.inf)
    (np.maximum if keep_repeats else np.minimum).at(when, pair_of_row, time)
    degrees = np.diff(np.unique(rowptr))
    is_latest = when == np.maximum.reduceat(when, degrees.cumsum() - degrees).repeat(degrees)
    ranks = random_ranks(len(when), torch.Generator().manual_seed(seed))
    held = lowest_ranked(rowptr, np.where(is_latest, ranks, len(when)), 1)[pair_of_row]
    if keep_repeats:
        held &= time == when[pair_of_row]
    return Split(~held, held, lambda other: _before(other, rows.where(held), by_pair=False))


def by_time(
    rows: Rows,
    at: Any,
    fraction: float | None,
    until: Any,
    keep_repeats: bool,
    time_format: str | None,
) -> Split:
    """Everything from ``at``, or else the last ``fraction`` of the rows, up to ``until``."""
    time = _every_time(rows)
    end = np.inf if until is None else parse_moment(until, time, time_format, "until")
    if fraction is None:
        start = parse_moment(at, time, time_format)
    else:
        check_fraction(fraction)
        start = pd.Series(time[time < end]).quantile(1 - fraction, "higher")
    train = time < start
    later = (time >= start) & (time < end)
    if not (train.any() and later.any()):
        first, last = np.quantile(time, [0, 1]).astype("datetime64[s]")
        raise ValueError(
            f"This split would hold out all or none of the pairs: the times read as {first} to "
            f"{last}."
        )
    test = later
    if not keep_repeats:
        rowptr, pair_of_row = index_rows(rows.user, rows.item, rows.num_nodes)
        test = later & ~used_positions(rowptr[-1], [pair_of_row[train]])[pair_of_row]
    return Split(
        train,
        test,
        lambda other: _known_times(other) < start,
        lambda other: ((when := _known_times(other)) >= start) & (when < end),
        int(later.sum() - test.sum()),
    )


def _before(other: Rows, held: Rows, by_pair: bool) -> Array:
    """A mask of the rows of ``other`` that are known to precede every held-out row of their pair.

    Unless ``by_pair``, a row must precede every held-out row of its user.
    """
    user = held.users.find(other.users.ids)[other.user]
    item = held.items.find(other.items.ids)[other.item]
    # An id that `held` lacks is -1, and gives a negative key.
    keys = user << 32 | item if by_pair else user
    held_keys = held.user.astype(np.int64) << 32 | held.item if by_pair else held.user
    first = pd.Series(_known_times(held)).fillna(-np.inf).groupby(held_keys).min()
    limit = first.reindex(keys).to_numpy()
    return np.isnan(limit) | (_known_times(other) < limit)


def _known_times(rows: Rows) -> Array:
    """Each row's time, or NaN where it is missing or unclear."""
    return rows.times.values if rows.times else np.full(rows.user.shape, np.nan)


def _every_time(rows: Rows) -> Array:
    time = rows.seconds()
    if time is None or not time.size:
        raise ValueError("This split needs a time column. Name it with time= (--time-column).")
    if missing := np.isnan(time).sum():
        raise ValueError(f"{missing:,} rows have no time. Correct them, or split at random.")
    return time
