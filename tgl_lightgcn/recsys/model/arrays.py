"""Small operations on the arrays that a snapshot is made of."""

import os
import threading
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from ..logs.pairs import Array, Pairs

# OpenBLAS is ten times slower when several threads call it at once, so calls take turns.
# A fork waits for the lock too, or the child could inherit it while it is held.
_BLAS = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_BLAS.acquire, after_in_parent=_BLAS.release, after_in_child=_BLAS.release
    )


def check(name: str, array: Array | None, dtype: DTypeLike, *shape: int | None) -> None:
    """Require finite values of this type and shape, in which None is any length, or no array."""
    if array is None:
        return
    fits = all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=False))
    if array.dtype != dtype or array.ndim != len(shape) or not fits:
        raise ValueError(
            f"{name} must be {np.dtype(dtype)} {list(shape)}, not {array.dtype} {list(array.shape)}"
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")


def check_matrix(name: str, pairs: Pairs, num_rows: int, num_columns: int) -> None:
    """Require a well-formed sparse matrix of this shape."""
    item = pairs.item
    check(name, pairs.rowptr, np.int64, num_rows + 1)
    check(name, item, np.int32, pairs.rowptr[-1])
    check(name, pairs.weight, np.float32, len(item))
    check(name, pairs.time, np.float64, len(item))
    if (item.view(np.uint32) >= num_columns).any():  # a negative one is then very large
        raise ValueError(f"{name} holds a position that is out of range")
    # Only rows with times may repeat an item.
    falls = np.flatnonzero(np.diff(item) < (pairs.time is None)) + 1
    if pairs.rowptr[0] or (pairs.degrees() < 0).any() or not np.isin(falls, pairs.rowptr).all():
        raise ValueError(f"the rows of {name}, and the items in each, must rise from 0")


def with_rows(pairs: Pairs, count: int) -> Pairs:
    """Add empty rows to a sparse matrix, up to ``count``."""
    return replace(pairs, rowptr=np.pad(pairs.rowptr, (0, count - len(pairs)), "edge"))


def without(pairs: Pairs, others: Pairs) -> Pairs:
    """The entries of ``pairs`` that ``others`` lacks."""
    return pairs.where(~others.search(pairs)[1])


def largest_in_rows(pairs: Pairs, values: Array, count: int) -> Pairs:
    """Each row's ``count`` entries with the largest ``values``, which are not negative."""
    row = pairs.users()
    order = np.argsort(row - values / (2.0 * values.max(initial=1)))  # by row, then by value
    kept = np.empty(len(order), bool)
    kept[order] = np.arange(len(order)) - pairs.rowptr[row] < count
    return pairs.where(kept)


def to_mask(pairs: Pairs, width: int) -> Array:
    """Where the sparse matrix has entries, ``[rows, width]``."""
    mask = np.zeros((len(pairs), width), bool)
    mask[pairs.users(), pairs.item] = True
    return mask


def in_chunks(values: Array, size: int = 256) -> list[Array]:
    """``values`` in runs of ``size``. There is at least one, which may be empty."""
    return [values[start : start + size] for start in range(0, len(values) or 1, size)]


def padded(array: Array, length: int, axis: int = 0) -> Array:
    """A copy that is filled up with zeros to ``length`` along ``axis``."""
    shape = list(array.shape)
    shape[axis] = length - shape[axis]
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def inverse_power(values: Array, power: float) -> Array:
    """``values ** -power`` as float32, with zero in place of infinity."""
    return (np.where(values == 0, np.inf if power > 0 else 0.0, values) ** -power).astype("float32")


def inner_products(queries: Array, keys: Array) -> Array:
    """The inner product of each query with each key, ``[queries, keys]``."""
    with _BLAS:
        return queries @ keys.T


def lengths(vectors: Array) -> Array:
    """The Euclidean norm of each row."""
    return np.sqrt(np.einsum("...f,...f->...", vectors, vectors))


def units(vectors: Array) -> Array:
    """Scale each row to length 1. A row of zeros stays zero."""
    return vectors * inverse_power(lengths(vectors), 1)[:, None]
