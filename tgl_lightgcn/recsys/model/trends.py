"""How popular each item is, over the whole log and in its latest rows."""

import numpy as np

from ..logs.pairs import Array
from .history import TARGET, History
from .selection import best

# Each trend counts the latest share of all rows. A share, unlike a duration, needs no unit of time.
TRENDS = {
    "season": 0.3,
    "long_trend": 0.1,
    "short_trend": 0.02,
    "trend_0.5%": 0.005,
    "trend_0.1%": 0.001,
    "trend_0.02%": 0.0002,
    "trend_0.004%": 0.00004,
}
POPULARITY = "popularity"  # followed by the name of a kind of event, unless that is the target
FEWEST_ROWS = 200  # a shorter window is mostly noise
_PERIODS, _PERIOD_SHARE, _LONGEST_PERIOD = 4, 0.025, 8192  # on which a window is tried
_UNTUNED_SHARE, _LIST_LENGTH = 0.1, 20


def item_signals(history: History, names: tuple[str, ...]) -> Array:
    """``[names, items]``: the logarithm of each item's count, by popularity or by a trend.

    Each is centred on the targets, so that a typical item gets 0.
    """
    signals = np.zeros((len(names), history.num_items), np.float32)
    items, times = history.all_rows()
    for signal, name in zip(signals, names, strict=True):
        if name not in TRENDS:
            users = history.pairs(name.removeprefix(POPULARITY).strip()).item
            signal[:] = np.log(np.bincount(users, minlength=len(signal)).clip(1))
        elif times.size:
            recent = items[times >= np.quantile(times, 1 - TRENDS[name])]
            signal[:] = np.log1p(np.bincount(recent, minlength=len(signal)))
        signal -= signal @ history.popularity / max(1, history.popularity.sum())
    return signals


def trending(history: History) -> Array:
    """Each item's targets in the window that best predicts the latest ones from those before.

    A fraction below 1 is added, so that overall popularity breaks ties.
    """
    rows, popularity = history.events[TARGET], history.popularity
    if rows.time is None or not rows.time.size:
        return popularity
    order = np.argsort(-rows.time, kind="stable")
    age, newest_first = -rows.time[order], rows.item[order]

    def count(start: int, size: int) -> tuple[Array, int]:
        """The counts in ``size`` rows from ``start``, and their end. Equal times are not cut."""
        end = int(age.searchsorted(age[min(start + size, len(age)) - 1], "right"))
        return np.bincount(newest_first[start:end], minlength=history.num_items), end

    def gain(size: int) -> float:
        total, start = 0.0, 0
        for _ in range(_PERIODS):
            future, start = count(start, min(int(_PERIOD_SHARE * len(age)), _LONGEST_PERIOD))
            top = best(count(start, size)[0][None], min(_LIST_LENGTH, len(future)))[1][0]
            total += future[top] @ (1 / np.log2(np.arange(len(top)) + 2))
        return total

    size = max(1, int(_UNTUNED_SHARE * len(age)))
    if size >= FEWEST_ROWS and history.has_clock:
        halved = (len(age) >> n for n in range(len(age).bit_length()))
        size = max((size for size in halved if size >= FEWEST_ROWS), key=gain)
    return (count(0, size)[0] + popularity / (popularity.max() + 1)).astype(np.float32)
