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
        """One int64 for each row, which orders them by user and then by item."""


class _Pairs:
    """The distinct pairs in order, and the rows of each."""

    def __init__(self, rows: Rows) -> None:
        self._order, keys = _sorted(np.asarray(rows.keys()))
        self._starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        num_users, num_items = rows.num_nodes
        self.user = (keys[self._starts] // max(1, num_items)).astype(np.int32)
        self.degree = np.bincount(self.user, minlength=num_users).astype(np.int64)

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
    degree = pairs.degree
    # Rounding at random holds out the right share of users with few items too.
    quota = torch.from_numpy(degree) * fraction + torch.rand(len(degree), generator=generator)
    shuffled = _permutation(len(pairs.user), generator)
    return pairs.spread(
        _first(pairs.user, shuffled, degree, np.minimum(quota.long().numpy(), degree - 1))
    )


def last_rows(rows: Rows, time: Floats, seed: int, keep_repeats: bool) -> Mask:
    """The rows of the pair that each user came to last, or else only the user's latest row.

    The seed breaks ties.
    """
    import torch  # noqa: PLC0415

    pairs = _Pairs(rows)
    when = pairs.reduce(np.maximum if keep_repeats else np.minimum, time)
    counts = pairs.degree[pairs.degree > 0]
    latest = when == np.maximum.reduceat(when, counts.cumsum() - counts).repeat(counts)
    shuffled = _permutation(len(when), torch.Generator().manual_seed(seed))
    ties = np.bincount(pairs.user[latest], minlength=len(pairs.degree)).astype(np.int64)
    held = pairs.spread(_first(pairs.user, shuffled[latest[shuffled]], ties, pairs.degree > 1))
    return held & (time == pairs.spread(when)) if keep_repeats else held


def new_pairs(rows: Rows, later: Mask) -> Mask:
    """The ``later`` rows whose pair is in no other row."""
    pairs = _Pairs(rows)
    return pairs.spread(pairs.reduce(np.logical_and, later))


def _permutation(count: int, generator: Any) -> NDArray:
    import torch  # noqa: PLC0415

    dtype = torch.int32 if count < 2**31 else torch.int64  # the order is the same in both
    return torch.randperm(count, generator=generator, dtype=dtype).numpy()


def _first(user: NDArray, order: NDArray, counts: Indices, quota: NDArray) -> Mask:
    """A mask of each user's first ``quota`` pairs in ``order``, which has ``counts`` of them."""
    by_user, _ = _sorted(user[order])
    stop = counts.cumsum() - counts + quota
    mask = np.zeros(len(user), bool)
    mask[order[by_user[np.arange(len(order), dtype=np.int64) < stop.repeat(counts)]]] = True
    return mask


def _sorted(keys: NDArray) -> tuple[Indices, Indices]:
    """A stable argsort, and the keys in that order."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = keys.argsort(kind="stable").astype(np.int64)
        return order, keys[order]
    # Sorting values is many times as fast as an argsort, which reads memory at random.
    packed = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys), dtype=np.int64)
    packed.sort()
    return packed & ((1 << bits) - 1), np.right_shift(packed, bits, packed)
