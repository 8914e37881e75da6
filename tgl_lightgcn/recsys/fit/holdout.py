"""Which rows to validate on: the future, each user's last visit, or a random share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._hold_out import hold_out_random
from ..logs.pairs import Array, Pairs
from ..model.arrays import without
from ..model.history import History

FUTURE = "the latest rows"
LAST_VISITS = "last visits"
RANDOM = "random rows"
# So many users, or this share of them, must come back in the future.
_ENOUGH_USERS = 500
_ENOUGH_SHARE = 0.2
_RETURNING_SHARE = 0.1  # of the users with two rows: with fewer, times say too little of visits
# What is the latest row of this share of the users, and at least so many, was not chosen.
_GIFT_SHARE = 0.25
_GIFT_USERS = 20
_STEP_SHARE = 0.5  # an event that comes with more of the targets than this is a step towards them
_LEAST_STRENGTH = 0.1
_EARLY_STEPS = 0.05  # the share of such steps that are taken to come well before their target


class Holdout(NamedTuple):
    kind: str
    train: History
    held: History  # the targets only. They may repeat pairs of `train`.

    def new_pairs(self) -> Pairs:
        """The held-out pairs that are no target in ``train``."""
        return without(self.held.pairs(), self.train.targets)


def hold_out(history: History, share: float, most_users: int, seed: int) -> Holdout:
    """Hold out about ``share`` of the rows at most, of about ``most_users`` users at most."""
    eligible = np.random.default_rng(seed).permutation(len(history)) < most_users
    if history.has_times:
        history = replace(history, gifts=gifts(history, _GIFT_SHARE))
        rows = _strong(history, history.targets)
        rows = rows.where(~np.isin(rows.item, history.gifts))
        first, last = _first_and_last(rows)
        if history.has_clock and rows.item.size:
            # The latest moment after which enough users come back, within `share` of the rows.
            shares = share / 2 ** np.arange(11, -1, -1)
            for start in np.quantile(np.asarray(rows.time), 1 - shares, method="higher"):
                if (returning := ((first < start) & (last >= start)).sum()) >= most_users:
                    break
            if returning >= min(_ENOUGH_USERS, _ENOUGH_SHARE * len(rows)):
                return _cut(FUTURE, history, np.full(len(history), start))
        if (first < last).sum() > _RETURNING_SHARE * (rows.degrees() > 1).sum():
            return _cut(LAST_VISITS, history, np.where(eligible & (first < last), last, np.inf))
    return _at_random(history, eligible, share, seed)


def visits(rows: Pairs) -> tuple[Pairs, Array]:
    """A row for each visit, which is the rows of one user at one time, and each visit's user."""
    assert rows.time is not None
    user = rows.users()
    order = np.lexsort((rows.time, user))
    time = rows.time[order]
    starts = np.flatnonzero(np.diff(user, prepend=-1) | (np.diff(time, prepend=np.nan) != 0))
    return Pairs(np.append(starts, len(user)), rows.item[order], None, time), user[starts]


def gifts(history: History, share: float) -> list[int]:
    """The items that users got last without choosing them.

    One is mostly a last row, and that of ``share`` of the users. Or they are many, such as personal
    vouchers: each is never anything but a last row, and together they are a large part of those.
    """
    rows = history.targets
    first, last = (time[rows.users()] for time in _first_and_last(rows))
    counts = np.bincount(rows.item[rows.time == last], minlength=history.num_items)
    is_late = 2 * counts > history.popularity  # a staple is in earlier visits too
    is_gift = counts > max(_GIFT_USERS, share * len(history))
    is_voucher = (counts == history.popularity) & (counts <= _GIFT_SHARE * len(history))
    of_returning = is_voucher[rows.item[(rows.time == last) & (first < last)]]
    if of_returning.sum() > max(_GIFT_USERS, _GIFT_SHARE * len(of_returning)):
        is_gift |= is_voucher
    return np.flatnonzero(is_late & is_gift).tolist()


def _strong(history: History, rows: Pairs) -> Pairs:
    """The rows without those of tiny weight, which are evidence only and no targets."""
    return rows if rows.weight is None else rows.where(history.strengths(rows) >= _LEAST_STRENGTH)


def _first_and_last(rows: Pairs) -> tuple[Array, Array]:
    """Each user's earliest and latest time."""
    first = np.full(len(rows), np.inf)
    last = -first
    np.minimum.at(first, rows.users(), rows.time)  # type: ignore[arg-type]
    np.maximum.at(last, rows.users(), rows.time)  # type: ignore[arg-type]
    return first, last


def _cut(kind: str, history: History, start: Array) -> Holdout:
    """Hold out each user's rows, of every kind, from their ``start`` on. Gifts stay."""

    def is_held(rows: Pairs) -> Array:
        return (rows.time >= start[rows.users()]) & ~np.isin(rows.item, history.gifts)

    held = history.with_targets(_strong(history, history.targets.where(is_held(history.targets))))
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
    steps = held.where(np.random.default_rng(seed).random(len(held.item)) >= _EARLY_STEPS)

    def kept(rows: Pairs) -> Pairs:
        if rows is history.targets:
            return without(rows, held)
        return without(rows, steps) if rows.search(pairs)[1].mean() > _STEP_SHARE else rows

    return Holdout(RANDOM, history.map(kept), history.with_targets(held))
