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
TRENDING = "trending"  # the counts of trending()
FEWEST_ROWS = 200  # a shorter window is mostly noise
# A window is tried on so many periods, each with this share of the rows or this many.
_PERIODS = 4
_PERIOD_SHARE = 0.025
_LONGEST_PERIOD = 8192
_UNTUNED_SHARE = 0.1
_LIST_LENGTH = 20


def item_signal(history: History, name: str) -> Array:
    """``[items]``: the logarithm of each item's count, by popularity or by a trend.

    It is centred on the targets, so that a typical item gets 0.
    """
    if name == TRENDING:
        counts = 1 + trending(history)
    elif name in TRENDS:
        items, times = history.timed_rows()
        if times.size:
            items = items[times >= np.quantile(times, 1 - TRENDS[name])]
        counts = 1 + np.bincount(items, minlength=history.num_items)
    else:
        items = history.pairs(name.removeprefix(POPULARITY).strip()).item
        counts = np.bincount(items, minlength=history.num_items).clip(1)
    signal = np.log(counts, dtype=np.float32)
    return signal - signal @ history.popularity / max(1, history.popularity.sum())


def trending(history: History) -> Array:
    """Each item's targets in the window that best predicts the latest ones from those before.

    A fraction below 1 is added, so that overall popularity breaks ties.
    """
    items, times = history.timed_rows(TARGET)
    if not times.size:
        return history.popularity
    order = np.argsort(-times)
    age = -times[order]

    def count(start: int, size: int) -> tuple[Array, int]:
        """The counts in ``size`` rows from ``start``, and their end. Equal times are not cut."""
        end = int(age.searchsorted(age[: start + size][-1], "right"))
        return np.bincount(items[order[start:end]], minlength=history.num_items), end

    def gain(size: int) -> float:
        total = 0.0
        start = 0
        for _ in range(_PERIODS):
            future, start = count(start, min(int(_PERIOD_SHARE * len(age)), _LONGEST_PERIOD))
            top = best(count(start, size)[0][None], _LIST_LENGTH)[1][0]
            total += future[top] @ discounts(len(top))
        return total

    size = max(1, int(_UNTUNED_SHARE * len(age)))
    if size >= FEWEST_ROWS and history.has_clock:
        halved = (len(age) >> n for n in range((len(age) // FEWEST_ROWS).bit_length()))
        size = max(halved, key=gain)
    ties = history.popularity / (history.popularity.max() + 1)
    return (count(0, size)[0] + ties).astype(np.float32)


def discounts(k: int) -> Array:
    """NDCG's worth of a hit at each of the first ``k`` ranks."""
    return 1 / np.log2(np.arange(k) + 2)
