"""Which rows to hold out. In a split of each user's items, the user keeps at least one.

The draws are torch's, as they have been in every release: a checkpoint resumes only on the very
pairs that it was trained on. torch is imported when a split needs them.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Rows(Protocol):
    """A log's events, or edges."""

    @property
    def num_nodes(self) -> tuple[int, int]: ...

    def keys(self) -> Any:
        """A new int64 for each row, which orders them by user and then by item."""


class _Pairs:
    """The distinct pairs in order, and the rows of each."""

    def __init__(self, rows: Rows) -> None:
        self._order, keys = _sorted(np.asarray(rows.keys()))
        self._starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        num_users, num_items = rows.num_nodes
        firsts = keys.searchsorted(np.arange(num_users + 1, dtype=np.int64) * num_items)
        self.degree = np.diff(self._starts.searchsorted(firsts)).astype(np.int64)

    def __len__(self) -> int:
        return len(self._starts)

    def first(self, ranks: NDArray, quota: Any) -> Mask:
        """Each user's ``quota`` pairs of the lowest ranks, but never all of them."""
        users = np.arange(len(self.degree), dtype=np.int64)
        keys = (users * (len(self) + 1)).repeat(self.degree)
        keys += ranks
        stops = self.degree.cumsum() - self.degree + np.minimum(quota, self.degree - 1)
        some = self.degree > 0
        return keys < np.sort(keys)[stops[some]].repeat(self.degree[some])

    def reduce(self, operation: np.ufunc, of_rows: NDArray) -> NDArray:
        """One value for each pair."""
        return operation.reduceat(of_rows[self._order], self._starts)

    def spread(self, of_pairs: NDArray) -> NDArray:
        """Each row's pair's value."""
        of_rows = np.empty(len(self._order), of_pairs.dtype)
        of_rows[self._order] = of_pairs.repeat(np.diff(self._starts, append=len(of_rows)))
        return of_rows


def random_rows(rows: Rows, fraction: float, seed: int) -> Mask:
    """The rows of about ``fraction`` of each user's pairs."""
    import torch  # noqa: PLC0415

    if not 0 < fraction < 1:
        raise ValueError(f"The fraction to hold out must be between 0 and 1, not {fraction}.")
    pairs, generator = _Pairs(rows), torch.Generator().manual_seed(seed)
    # Rounding at random holds out the right share of users with few items too.
    rounding = torch.rand(len(pairs.degree), generator=generator)
    quota = (torch.from_numpy(pairs.degree) * fraction + rounding).long().numpy()
    return pairs.spread(pairs.first(_random_ranks(len(pairs), generator), quota))


def last_rows(rows: Rows, time: Floats, seed: int, keep_repeats: bool) -> Mask:
    """The rows of the pair that each user came to last, or else only the user's latest row.

    The seed breaks ties.
    """
    import torch  # noqa: PLC0415

    pairs = _Pairs(rows)
    when = pairs.reduce(np.maximum if keep_repeats else np.minimum, time)
    counts = pairs.degree[pairs.degree > 0]
    latest = when == np.maximum.reduceat(when, counts.cumsum() - counts).repeat(counts)
    ranks = _random_ranks(len(pairs), torch.Generator().manual_seed(seed))
    held = pairs.spread(pairs.first(np.where(latest, ranks, len(pairs)), 1))
    return held & (time == pairs.spread(when)) if keep_repeats else held


def new_pairs(rows: Rows, later: Mask) -> Mask:
    """The ``later`` rows whose pair is in no other row."""
    pairs = _Pairs(rows)
    return pairs.spread(pairs.reduce(np.logical_and, later))


def _random_ranks(count: int, generator: Any) -> NDArray:
    """Where each of ``count`` things stands after a shuffle."""
    import torch  # noqa: PLC0415

    dtype = torch.int32 if count < 2**31 else torch.int64  # the order is the same in both
    shuffled = torch.randperm(count, generator=generator, dtype=dtype).numpy()
    ranks = np.empty_like(shuffled)
    ranks[shuffled] = np.arange(count, dtype=ranks.dtype)
    return ranks


def _sorted(keys: Indices) -> tuple[Indices, Indices]:
    """A stable argsort, and the keys in that order. It may overwrite ``keys``."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = keys.argsort(kind="stable").astype(np.int64)
        return order, keys[order]
    # Sorting values is many times as fast as an argsort, which reads memory at random.
    keys <<= bits
    keys |= (order := np.arange(len(keys), dtype=np.int64))
    keys.sort()
    return np.bitwise_and(keys, (1 << bits) - 1, order), np.right_shift(keys, bits, keys)
