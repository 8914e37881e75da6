"""The softmax loss on cosines, with its gradients. :class:`Backend` says what it computes.

A task scales its rows to unit length, and takes them a block at a time through three small matrix
products: the logits, and the two gradients. A block's logits never leave the cache. Tables are a
whole number of vectors wide, and logits are in base 2.
"""

import math
from typing import Any

import numpy as np

from ..cosine_losses import LEAST_NORM
from .jit import helper, inlined
from .simd import exp2, fma, max_lane, maximum, sum_lanes, zeros
from .table_rows import load, store
from .threads import Threaded
from .tile import ROWS, tile

# Rows whose logits are held at a time, and terms of a sum that are added in one go. A plain int
# would make Numba compile each function that gets it a second time.
_BLOCK: Any = np.int64(11 * ROWS)
_TO_BASE_2 = 1 / math.log(2)


@inlined
def _columns(count: int, lanes: Any) -> Any:
    """Where the vectors that cover ``count`` columns start."""
    return range(0, count, 2 * len(lanes))


@helper
def _table(rows: int, columns: int) -> Any:
    """Zeros that start on a cache line."""
    memory = np.zeros(rows * columns + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + rows * columns].reshape(rows, columns)


@helper
def _multiply(a: Any, b: Any, out: Any, shape: Any, add: bool, lanes: Any) -> None:
    """``out = a @ b`` or ``out += a @ b``, on ``(rows, terms, columns)`` of them.

    ``a`` and ``out`` have room for a whole number of tiles.
    """
    rows, terms, columns = shape
    zero = zeros(lanes)
    for first in range(0, terms, _BLOCK):
        some = a[:, first : min(first + _BLOCK, terms)]
        for column in _columns(columns, lanes):
            for start in range(0, rows, ROWS):
                for row, sums in enumerate(tile(some[start:], b[first:], column, zero), start):
                    before = load(out, row, column, zero) if add or first else zero
                    store(out, row, column, before + sums)


@inlined
def _dot(x: Any, y: Any, row: int, lanes: Any) -> float:
    total = zero = zeros(lanes)
    for column in _columns(x.shape[1], lanes):
        total = fma(load(x, row, column, zero), load(y, row, column, zero), total)
    return sum_lanes(total)


@inlined
def _scale(out: Any, a: float, x: Any, row: int, lanes: Any) -> None:
    """``out = a * x`` in one row."""
    for column in _columns(x.shape[1], lanes):
        store(out, row, column, load(x, row, column, zeros(lanes)) * a)


@inlined
def _blend(out: Any, a: float, x: Any, b: float, y: Any, row: int, lanes: Any) -> None:
    """``out = a * x + b * y`` in one row."""
    zero = zeros(lanes)
    for column in _columns(x.shape[1], lanes):
        store(out, row, column, fma(a, load(x, row, column, zero), load(y, row, column, zero) * b))


@helper
def _scale_to_units(x: Any, units: Any, inverse: Any, lanes: Any) -> None:
    """Fill in the rows at unit length, and the factor that takes each there."""
    for row in range(len(x)):
        inverse[row] = 1 / max(np.sqrt(_dot(x, x, row, lanes)), np.float32(LEAST_NORM))
    for row in range(len(x)):
        _scale(units, inverse[row], x, row, lanes)


@helper
def _through_units(gradient: Any, units: Any, inverse: Any, out: Any, lanes: Any) -> None:
    """Fill in the gradient of the rows, given that of their units."""
    for row in range(len(out)):
        along = _dot(gradient, units, row, lanes)  # a cosine ignores changes of length
        _blend(out, inverse[row], gradient, -along * inverse[row], units, row, lanes)


@helper
def _keys(x: Any, scale: float, lanes: Any) -> Any:
    """The unit rows, their factors, ``scale`` times their transpose, and room for logits."""
    (count, width) = x.shape
    size = 2 * len(lanes)
    # An odd number of vectors in a row spreads a column over the cache's sets.
    stride = (-(-(count + ROWS) // size) | 1) * size
    units = _table(count, width)
    columns = _table(width, stride)
    inverse = np.empty(count, np.float32)
    _scale_to_units(x, units, inverse, lanes)
    for first in range(0, count, 16):
        for column in range(np.uint64(width)):
            for row in range(np.uint64(first), np.uint64(min(first + 16, count))):
                columns[column, row] = np.float32(scale) * units[row, column]
    return units, inverse, columns, _table(_BLOCK, stride)


@Threaded
def softmax(
    start: int,
    stop: int,
    lanes: Any,
    user: Any,
    positive: Any,
    negative: Any,
    temperature: float,
    skipped: Any,
    losses: Any,
    for_user: Any,
    for_positive: Any,
    shares: Any,
) -> None:
    """A task is one part of one run, and has its own share of the negatives' gradient."""
    (groups, run, width) = user.shape
    count = negative.shape[1]
    parts = len(shares)
    scale = np.float32(_TO_BASE_2 / temperature)
    users = _table(_BLOCK, width)
    positives = _table(_BLOCK, width)
    on_users = _table(_BLOCK, width)
    weighted = _table(_BLOCK, width)
    of_users, of_positives, share, others = np.empty((4, _BLOCK), np.float32)
    for task in range(start, stop):
        group, part = divmod(task, parts)
        if task == start or part == 0:
            keys, of_keys, columns, logits = _keys(negative[group], scale, lanes)
        on_keys = _table(count + ROWS, width)
        end = (part + 1) * run // parts
        loss = 0.0
        for first in range(part * run // parts, end, _BLOCK):
            last = min(first + _BLOCK, end)
            size = last - first
            _scale_to_units(user[group][first:last], users, of_users, lanes)
            _scale_to_units(positive[group][first:last], positives, of_positives, lanes)
            _multiply(users, columns, logits, (size, width, count), False, lanes)
            for row in range(size):
                own = scale * _dot(users, positives, row, lanes)
                if len(skipped):
                    logits[row, skipped[first + row]] = -np.inf
                top, others[row] = _exponentiate(logits, row, count, own, lanes)
                partition = others[row] + np.exp2(own - top)
                loss += np.log2(partition) + (top - own)
                share[row] = 1 / (partition * temperature * groups * run)
            _multiply(logits, keys, on_users, (size, count, width), False, lanes)
            for row in range(size):
                pull = -others[row] * share[row]
                _blend(on_users, share[row], on_users, pull, positives, row, lanes)
                _scale(weighted, share[row], users, row, lanes)
            _through_units(on_users, users, of_users, for_user[group][first:last], lanes)
            _multiply(logits.T, weighted, on_keys, (count, size, width), True, lanes)
            for row in range(size):
                _scale(weighted, -others[row], weighted, row, lanes)
            out = for_positive[group][first:last]
            _through_units(weighted, positives, of_positives, out, lanes)
        _through_units(on_keys, keys, of_keys, shares[part, group], lanes)
        losses[task] = loss / _TO_BASE_2 / (groups * run)


@inlined
def _exponentiate(logits: Any, row: int, count: int, least: float, lanes: Any) -> Any:
    """Raise 2 to a row's logits less their top, which is at least ``least``: ``(top, sum)``."""
    for column in range(count, logits.shape[1]):
        logits[row, column] = -np.inf
    total = zero = zeros(lanes)
    tops = zero + least
    for column in _columns(count, lanes):
        tops = maximum(load(logits, row, column, zero), tops)
    top = max_lane(tops)
    for column in _columns(count, lanes):
        power = exp2(load(logits, row, column, zero) + -top)
        store(logits, row, column, power)
        total = total + power
    return top, sum_lanes(total)
