"""Which rows to validate on: the future, each user's last visit, or a random share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._hold_out import hold_out_random
from ..logs.pairs import Array, Pairs
from ..model.history import TARGET, History

FUTURE, LAST_VISITS, RANDOM = "the latest rows", "last visits", "random rows"
_ENOUGH_USERS, _ENOUGH_SHARE = 500, 0.2  # so many, or this share, must come back in the future
_RETURNING_SHARE = 0.1  # of the users with two rows: with fewer, times say too little of visits
_GIFT_SHARE, _GIFT_USERS = 0.25, 20  # an item that is the latest of so many users was not chosen
_STEP_SHARE = 0.5  # an event that comes with more of the targets than this is a step towards them
_LEAST_STRENGTH = 0.1
_EARLY_STEPS = 0.05  # the share of such steps that are taken to come well before their target


class Holdout(NamedTuple):
    kind: str
    train: History
    held: History  # the targets only. They may repeat pairs of `train`.

    def new_pairs(self) -> Pairs:
        """The held-out pairs that are no target in ``train``."""
        held = self.held.pairs()
        return held.where(~self.train.pairs().search(held)[1])


def hold_out(history: History, share: float, most_users: int, seed: int) -> Holdout:
    """Hold out about ``share`` of the rows at most, of about ``most_users`` users at most."""
    eligible = np.random.default_rng(seed).permutation(len(history)) < most_users
    if history.has_times:
        is_gift = _gifts(history)
        rows = _strong(history, history.events[TARGET])
        rows = rows.where(~is_gift[rows.item])
        if history.has_clock and (start := _start_of_future(rows, share, most_users)) is not None:
            return _cut(FUTURE, history, np.full(len(history), start), is_gift)
        first, last = _first_and_last(rows)
        if (first < last).sum() > _RETURNING_SHARE * (rows.degrees() > 1).sum():
            starts = np.where(eligible & (first < last), last, np.inf)
            return _cut(LAST_VISITS, history, starts, is_gift)
    return _at_random(history, eligible, share, seed)


def visits(rows: Pairs) -> tuple[Pairs, Array]:
    """A row for each visit, which is the rows of one user at one time, and each visit's user."""
    assert rows.time is not None
    user = rows.users()
    order = np.lexsort((rows.time, user))
    time = rows.time[order]
    starts = np.flatnonzero(np.diff(user, prepend=-1) | (np.diff(time, prepend=np.nan) != 0))
    rowptr = np.append(starts, len(user)).astype(np.int64)
    return Pairs(rowptr, rows.item[order], None, time), user[starts]


def _strong(history: History, rows: Pairs) -> Pairs:
    """The rows without those of tiny weight, which are evidence only and no targets."""
    return rows if rows.weight is None else rows.where(history.strengths(rows) >= _LEAST_STRENGTH)


def _gifts(history: History) -> Array:
    """A mask of the items that very many users got last, such as gifts. They are not held out."""
    rows = history.events[TARGET]
    latest = rows.item[rows.time == _first_and_last(rows)[1][rows.users()]]
    counts = np.bincount(latest, minlength=history.num_items)
    is_late = 2 * counts > history.popularity  # a staple is in earlier visits too
    return is_late & (counts > max(_GIFT_USERS, _GIFT_SHARE * len(history)))


def _first_and_last(rows: Pairs) -> tuple[Array, Array]:
    """Each user's earliest and latest time."""
    first, last, user = np.full(len(rows), np.inf), np.full(len(rows), -np.inf), rows.users()
    np.minimum.at(first, user, np.asarray(rows.time))
    np.maximum.at(last, user, np.asarray(rows.time))
    return first, last


def _start_of_future(rows: Pairs, share: float, most_users: int) -> float | None:
    """The latest time after which ``most_users`` come back, within ``share`` of the rows.

    It is None if too few users come back to choose settings by.
    """
    if not rows.item.size:
        return None
    first, last = _first_and_last(rows)
    shares = share / 2 ** np.arange(12.0)[::-1]
    for start in np.quantile(np.asarray(rows.time), 1 - shares, method="higher"):
        if (returning := ((first < start) & (last >= start)).sum()) >= most_users:
            break
    return float(start) if returning >= min(_ENOUGH_USERS, _ENOUGH_SHARE * len(rows)) else None


def _cut(kind: str, history: History, start: Array, is_gift: Array) -> Holdout:
    """Hold out each user's rows, of every kind, from their ``start`` on."""

    def is_held(rows: Pairs) -> Array:
        return (rows.time >= start[rows.users()]) & ~is_gift[rows.item]

    targets = _strong(history, history.events[TARGET])
    held = replace(history, events={TARGET: targets.where(is_held(targets))})
    return Holdout(kind, history.map(lambda rows: rows.where(~is_held(rows))), held)


def _at_random(history: History, eligible: Array, share: float, seed: int) -> Holdout:
    """Hold out some pairs, with the events that are mere steps towards them.

    If most purchases have a cart row, that row was written along with the purchase. Left in, it
    would give the answer away. A few stay, or validation would learn that carts lead nowhere.
    """
    pairs = _strong(history, history.pairs())
    theirs = pairs.where(eligible[pairs.users()])
    shape = len(history), history.num_items
    held = theirs.where(hold_out_random(theirs.users(), theirs.item, shape, share, seed))
    events, stays = {}, np.random.default_rng(seed).random(len(held.item)) < _EARLY_STEPS
    for name, rows in history.events.items():
        is_step = history.pairs(name).search(pairs)[1].mean() > _STEP_SHARE if name else True
        gone = held.where(~stays) if name else held
        events[name] = rows.where(~gone.search(rows)[1]) if is_step else rows
    return Holdout(RANDOM, replace(history, events=events), replace(history, events={TARGET: held}))
