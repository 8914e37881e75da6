"""The float32 CPU back end: launchers of Numba loops. ``reference.py`` says what each computes."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import reference
from ..csr import Adam, Csr, Rows
from . import ranking, sparse

_ROW_COST = 6  # reading and writing a row's own values costs about as much as this many edges
_CHUNKS = 16  # for each thread
_HUGE = 1 << 20  # floats from which NumPy asks the kernel for huge pages
_NO_WEIGHT = np.empty(0, np.float32)


def empty(rows: int, like: Tensor) -> Tensor:
    size = rows * like.size(1)
    if size < _HUGE:
        return reference.empty(rows, like)
    # Huge pages spare the gathers a TLB miss each; alignment keeps a row on whole cache lines.
    memory = np.empty(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return torch.from_numpy(memory[start : start + size].reshape(rows, like.size(1)))


def compress(row: Tensor, col: Tensor, weight: Tensor | None, left: Tensor, right: Tensor) -> Csr:
    rowptr = np.zeros(left.numel() + 1, np.int64)
    out_col, value = np.empty(row.numel(), np.int32), np.empty(row.numel(), np.float32)
    edges = _array(row.int()).view(np.uint32), _array(col.int()).view(np.uint32)
    weights = _NO_WEIGHT if weight is None else _array(weight)
    arrays = rowptr, out_col.view(np.uint32), value
    sparse.compress(*edges, weights, _array(left), _array(right), *arrays)
    tensors = torch.from_numpy(rowptr), torch.from_numpy(out_col), torch.from_numpy(value)
    return Csr(*tensors, right.numel(), {"arrays": arrays})


def product(
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
) -> Tensor:
    args = (*_arrays(a), *_operands(x, scale, addend, add_scale), out.numpy())
    sparse.product(a.num_rows, _work(a, x), _half(x), args, partial(_split, a, _CHUNKS))
    return out


def gather(
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
) -> Tensor:
    count, out = rows.numel(), empty(rows.numel(), x)
    args = (*_arrays(a), *_operands(x, scale, addend, add_scale), _array(rows), out.numpy())
    work = _work(a, x) * count // max(1, a.num_rows)
    sparse.gather(count, work, _half(x), args, lambda _: np.append(np.arange(0, count, 32), count))
    return out


def scatter(a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
    (rows, values), (kept, place) = x, distinct(x.at, a.num_rows)
    if len(kept) < len(rows):
        rows, values = kept, add_rows(empty(len(kept), out).zero_(), Rows(place, values), 1.0)
    slot = np.full(a.num_rows, -1, np.int32)
    slot[_array(rows)] = np.arange(len(rows))
    args = (*_arrays(a_t), slot, _array(values), float(scale), out.numpy())
    sparse.scatter(a_t.num_rows, _work(a, out), _half(out), args, partial(_split, a_t, _CHUNKS))
    return out


def add_rows(table: Tensor, x: Rows, scale: float) -> Tensor:
    args = (_array(x.at), _array(x.value), float(scale), table.numpy())
    sparse.add_rows(table.size(0), x.value.numel(), _half(table), args)
    return table


def adam_step(a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
    """As the reference, for the sorted rows that :func:`distinct` gives."""
    state = (tensor.numpy() for tensor in (adam.table, adam.exp_avg, adam.exp_avg_sq))
    args = (*_arrays(a), *map(_array, (x, *addend)), *state, *adam.step_size.tolist())
    sparse.adam_step(a.num_rows, _work(a, x), _half(x), args, partial(_split, a, _CHUNKS))


def distinct(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    kept, place = np.empty(rows.numel() + 1, np.int64), np.empty(rows.numel(), np.int64)
    size = sparse.distinct(_array(rows), np.zeros(count, np.int32), kept, place)
    return torch.from_numpy(kept[:size]), torch.from_numpy(place)


def pair_dots(x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
    out = x.new_empty(i.numel())
    pairs = (_array(index.int()).view(np.uint32) for index in (i, j))
    sparse.pair_dots(
        i.numel(), i.numel() * x.size(1), 1, (_array(x), _array(y), *pairs, out.numpy())
    )
    return out


def top_k(
    queries: Tensor, keys: Tensor, k: int, exclude: Csr | None, rows: Tensor
) -> tuple[Tensor, Tensor]:
    count, width = queries.shape
    if count < ranking.BLOCK or keys.numel() == 0 or k == 0:  # too few to repay packing the keys
        return reference.top_k(queries, keys, k, exclude, rows)
    if exclude is None:
        rowptr, col, rows = np.zeros(2, np.int64), np.empty(0, np.uint32), torch.zeros_like(rows)
    else:
        rowptr, col, _ = _arrays(exclude)
    # Long keys score high, so meeting them first leaves few later ones to enter a heap.
    order = keys.norm(dim=1).argsort(descending=True, stable=True)
    panels = _padded(keys[order], ranking.PANEL).view(-1, ranking.PANEL, width).mT
    queries = _padded(queries, ranking.GROUP)
    best = queries.new_full((queries.size(0), k), -torch.inf)
    best[count:] = torch.inf  # padding takes no key
    found = torch.full_like(best, -1, dtype=torch.long)
    packed = map(_array, (queries, panels.reshape(-1, ranking.PANEL), order))
    args = (*packed, rowptr, col, _array(rows), best.numpy(), found.numpy())
    ranking.top_k(-(-count // ranking.BLOCK), count * keys.numel(), ranking.PANEL // 2, args)
    best, by_score = best[:count].sort(descending=True)
    return best, found[:count].gather(1, by_score)


def _array(tensor: Tensor) -> Any:
    return tensor.contiguous().numpy(force=True)


def _arrays(a: Csr) -> tuple[Any, Any, Any]:
    if "arrays" not in a.memo:
        # Unsigned indices spare Numba's test for negative ones.
        a.memo["arrays"] = _array(a.rowptr), _array(a.col).view(np.uint32), _array(a.value)
    return a.memo["arrays"]


def _operands(x: Tensor, scale: float, addend: Tensor | None, add_scale: float) -> tuple[Any, ...]:
    source = _array(x)
    folded = (source, 0.0) if addend is None else (_array(addend), float(add_scale))
    return source, float(scale), *folded


def _half(x: Tensor) -> int:
    """The lanes in half of the shortest vector that covers a row, or 64 columns of it."""
    return min(32, 1 << max(0, (x.size(1) - 1).bit_length() - 1))


def _work(a: Csr, x: Tensor) -> int:
    return a.col.numel() * x.size(1)


def _split(a: Csr, chunks_each: int, threads: int) -> Any:
    """Bounds that cut the rows into chunks of equal cost."""
    key = f"split {chunks_each * threads}"
    if key not in a.memo:
        cost = _arrays(a)[0] + _ROW_COST * np.arange(a.num_rows + 1)
        a.memo[key] = np.searchsorted(cost, np.linspace(0, cost[-1], chunks_each * threads + 1))
    return a.memo[key]


def _padded(table: Tensor, multiple: int) -> Tensor:
    return torch.nn.functional.pad(table, (0, 0, 0, -table.size(0) % multiple))
