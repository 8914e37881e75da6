"""Small operations on the arrays that a snapshot is made of."""

import os
import threading
from dataclasses import replace
from typing import Any

import numpy as np

from ..logs.pairs import Array, Pairs

# OpenBLAS is ten times slower when several threads call it at once, so calls take turns.
# A fork waits for the lock too, or the child could inherit it while it is held.
_BLAS = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_BLAS.acquire, after_in_parent=_BLAS.release, after_in_child=_BLAS.release
    )


def check(name: str, array: Array, dtype: type, *shape: int | None) -> None:
    """Require finite values of this type and shape, in which None is any length."""
    fits = all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=False))
    if array.dtype != dtype or array.ndim != len(shape) or not fits:
        raise ValueError(
            f"{name} must be {np.dtype(dtype)} {list(shape)}, not {array.dtype} {list(array.shape)}"
        )
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise ValueError(f"{name} holds NaN or infinity")


def check_matrix(name: str, pairs: Pairs, num_rows: int, num_columns: int) -> None:
    """Require a well-formed sparse matrix of this shape."""
    item = pairs.item
    check(f"{name}.rowptr", pairs.rowptr, np.int64, num_rows + 1)
    check(f"{name}.item", item, np.int32, pairs.rowptr[-1])
    if item.size and not 0 <= item.min() <= item.max() < num_columns:
        raise ValueError(f"{name}.item holds a position that is out of range")
    if pairs.rowptr[0] or (pairs.degrees() < 0).any():
        raise ValueError(f"{name}.rowptr must rise from 0")
    # Only rows with times may repeat an item.
    falls = item[1:] <= item[:-1] if pairs.time is None else item[1:] < item[:-1]
    if not np.isin(np.flatnonzero(falls) + 1, pairs.rowptr).all():
        raise ValueError(f"{name}.item must rise within each row")
    if pairs.weight is not None:
        check(f"{name}.weight", pairs.weight, np.float32, len(item))
    if pairs.time is not None:
        check(f"{name}.time", pairs.time, np.float64, len(item))


def with_rows(pairs: Pairs, count: int) -> Pairs:
    """Add empty rows to a sparse matrix, up to ``count``."""
    return replace(pairs, rowptr=padded(pairs.rowptr, count + 1, pairs.rowptr[-1]))


def one_per_row(items: Array) -> Pairs:
    """The sparse matrix whose row ``n`` holds only ``items[n]``."""
    return Pairs(np.arange(len(items) + 1, dtype=np.int64), items.astype(np.int32))


def union(first: Pairs, *others: Pairs) -> Pairs:
    """The positions of the entries of any of these matrices, which have the same rows."""
    first = Pairs(first.rowptr, first.item)
    for other in others:
        first = first.merge(Pairs(other.rowptr, other.item)) if other.item.size else first
    return first


def padded(array: Array, length: int, value: Any = 0, axis: int = 0) -> Array:
    """A copy that is filled up with ``value`` to ``length`` along ``axis``."""
    shape = (*array.shape[:axis], length - array.shape[axis], *array.shape[axis + 1 :])
    return np.concatenate([array, np.full(shape, value, array.dtype)], axis)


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
    return vectors / np.maximum(lengths(vectors), 1e-20)[:, None]
