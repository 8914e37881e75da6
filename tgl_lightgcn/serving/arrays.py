"""Small operations on the arrays that a snapshot is made of."""

import os
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# OpenBLAS is ten times slower when several threads call it at once, and a fork must not cut a call.
_BLAS = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_BLAS.acquire, after_in_parent=_BLAS.release, after_in_child=_BLAS.release
    )


def check(name: str, array: Array, dtype: type, *shape: int | None) -> None:
    """Require finite values of this type and shape, in which None is any length."""
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not fits:
        raise ValueError(
            f"{name} must be {np.dtype(dtype)} {list(shape)}, not {array.dtype} {list(array.shape)}"
        )
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise ValueError(f"{name} holds NaN or infinity")


def check_range(name: str, positions: Array, count: int) -> None:
    if positions.size and not 0 <= positions.min() <= positions.max() < count:
        raise ValueError(f"{name} holds a position that is out of range")


def padded(array: Array, length: int, value: Any = 0, axis: int = 0) -> Array:
    """A copy that ``value`` fills up to ``length`` along ``axis``."""
    shape = (*array.shape[:axis], length - array.shape[axis], *array.shape[axis + 1 :])
    return np.concatenate([array, np.full(shape, value, array.dtype)], axis)


def inverse_power(values: Array, power: float) -> Array:
    """``values ** -power`` as float32, with zero in place of infinity."""
    return (np.where(values == 0, np.inf if power > 0 else 0.0, values) ** -power).astype("float32")


def inner_products(queries: Array, keys: Array) -> Array:
    """``[queries, keys]``."""
    with _BLAS:
        return queries @ keys.T


def lengths(vectors: Array) -> Array:
    """The Euclidean norm of each row."""
    return np.sqrt(np.einsum("...f,...f->...", vectors, vectors))


def units(vectors: Array) -> Array:
    """Each row at length 1, or zero if it is zero."""
    return vectors / np.maximum(lengths(vectors), 1e-20)[:, None]
