"""Exact top-k of inner products, with each tile of scores tested while still in registers."""

from typing import Any

import numpy as np
import torch

from .jit import inlined
from .simd import any_reaches, fma, zeros
from .table_rows import load, store
from .threads import Threaded

# A tile is GROUP queries by PANEL keys: 12 registers of sums keep both multiply-add units busy.
GROUP, PANEL = 6, 32 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 16
BLOCK = 16 * GROUP  # queries that share a panel while it is in the first-level cache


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

    ``panels[p * width + c]`` is column ``c`` of the keys ``order[p * size:(p + 1) * size]``.
    """
    rowptr, col, _, _ = exclude
    width = queries.shape[1]
    zero = zeros(lanes)
    size = 2 * len(lanes)
    tile = np.empty((GROUP, size), np.float32)
    excluded = np.zeros((BLOCK, len(order) // 8 + 1), np.uint8)  # one bit for each key
    for first in range(start * BLOCK, stop * BLOCK, BLOCK):
        last = min(first + BLOCK, len(rows))
        for n, row in enumerate(rows[first:last]):
            for entry in range(rowptr[row], rowptr[row + 1]):
                excluded[n, col[entry] >> 3] |= 1 << (col[entry] & 7)
        for panel in range(len(panels) // width):
            for q in range(np.uint64(first), np.uint64(last), np.uint64(GROUP)):
                s0 = s1 = s2 = s3 = s4 = s5 = zero
                for c in range(np.uint64(width)):
                    keys = load(panels, panel * width + np.int64(c), 0, zero)
                    s0 = fma(queries[q, c], keys, s0)
                    s1 = fma(queries[q + np.uint64(1), c], keys, s1)
                    s2 = fma(queries[q + np.uint64(2), c], keys, s2)
                    s3 = fma(queries[q + np.uint64(3), c], keys, s3)
                    s4 = fma(queries[q + np.uint64(4), c], keys, s4)
                    s5 = fma(queries[q + np.uint64(5), c], keys, s5)
                hits = 0
                for n, scores in enumerate((s0, s1, s2, s3, s4, s5)):
                    store(tile, n, 0, scores)
                    hits |= any_reaches(scores, best[np.int64(q) + n, 0]) << n
                if hits == 0:
                    continue
                for n in range(GROUP):
                    query = np.int64(q) + n
                    for lane in range(min(size, len(order) - panel * size) * (hits >> n & 1)):
                        score = tile[n, lane]
                        key = order[panel * size + lane]
                        if score < best[query, 0]:
                            continue
                        allowed = not excluded[query - first, key >> 3] >> (key & 7) & 1
                        if allowed and _beats(score, key, best[query, 0], found[query, 0]):
                            _offer(best, found, query, score, key)
        excluded[:] = 0
