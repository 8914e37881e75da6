"""Exact top-k of inner products, with each tile of scores tested while still in registers."""

from typing import Any

import numpy as np

from .jit import inlined
from .simd import any_reaches, zeros
from .table_rows import store
from .threads import Threaded
from .tile import ROWS, tile

BLOCK = 16 * ROWS  # queries that share a panel while it is in the first-level cache


@inlined
def _beats(score: float, key: int, other_score: float, other_key: int) -> bool:
    return (score > other_score) | ((score == other_score) & (key < other_key))


@inlined
def _offer(best: Any, found: Any, query: int, score: float, key: int) -> None:
    """Replace the worst key of the query, which is the root of its heap, and sift down."""
    k = best.shape[1]
    parent = 0
    while 2 * parent + 1 < k:
        child = 2 * parent + 1
        other = min(2 * parent + 2, k - 1)
        if _beats(best[query, child], found[query, child], best[query, other], found[query, other]):
            child = other
        if not _beats(score, key, best[query, child], found[query, child]):
            break
        best[query, parent], found[query, parent] = best[query, child], found[query, child]
        parent = child
    best[query, parent] = score
    found[query, parent] = key


@Threaded
def top_k(
    start: int,
    stop: int,
    lanes: Any,
    queries: Any,
    panels: Any,
    order: Any,
    exclude: Any,
    rows: Any,
    best: Any,
    found: Any,
) -> None:
    """Fill the heaps ``best`` and ``found`` of blocks ``start`` to ``stop`` of the queries.

    ``panels[p, c]`` is column ``c`` of the keys ``order[p * size:(p + 1) * size]``.
    """
    rowptr, col, _, _ = exclude
    zero = zeros(lanes)
    size = 2 * len(lanes)
    held = np.empty((ROWS, size), np.float32)
    excluded = np.zeros((BLOCK, len(order) // 8 + 1), np.uint8)  # one bit for each key
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        last = min(first + BLOCK, len(rows))
        for n, row in enumerate(rows[first:last]):
            for entry in range(rowptr[row], rowptr[row + 1]):
                excluded[n, col[entry] >> 3] |= 1 << (col[entry] & 7)
        for panel, keys in enumerate(panels):
            for q in range(first, last, ROWS):
                hits = 0
                for n, scores in enumerate(tile(queries[q:], keys, 0, zero)):
                    store(held, n, 0, scores)
                    hits |= any_reaches(scores, best[q + n, 0]) << n
                if hits == 0:
                    continue
                for n in range(ROWS):
                    query = q + n
                    for lane in range(min(size, len(order) - panel * size) * (hits >> n & 1)):
                        score = held[n, lane]
                        key = order[panel * size + lane]
                        if score < best[query, 0]:
                            continue
                        allowed = not excluded[query - first, key >> 3] >> (key & 7) & 1
                        if allowed and _beats(score, key, best[query, 0], found[query, 0]):
                            _offer(best, found, query, score, key)
        excluded[:] = 0
