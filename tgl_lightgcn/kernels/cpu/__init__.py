"""The CPU back end: launchers of Numba loops."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..csr import Adam, Csr, Rows, Scaling, Seed, index_dtype
from ..reference import Backend, best_first
from . import edge_lists, noise, sparse
from .simd import lanes_for
from .softmax import softmax
from .table_rows import VIEWS, converts_float16
from .top_k import BLOCK, GROUP, PANEL, top_k

_ROW_COST = 6  # reading and writing a row's own values costs about as much as this many edges
_CHUNKS = 16  # for each thread
_HUGE = 4 << 20  # bytes from which NumPy asks the kernel for huge pages
_PART, _TASKS = 256, 32  # a loss is split into at most _TASKS parts of about _PART users
# A larger matrix with no weights stores no values: half the memory, for slightly slower products.
_MOST_VALUES = 1 << 23
_MOST_NEGATIVES = 1 << 14  # each part has its own gradient for them, so more would fill memory
_SAMPLED_ROWS = 256
_MOST_PARTS = 16
_WORTH_SCANNING = 1 << 18  # values of a table, from which its rows of zeros are looked for
_NO_VALUES = np.empty(0, np.float32)
_NO_ROWS = np.empty(0, np.int64)
_NO_COPY = np.empty((0, 0), np.uint16)


class NumbaBackend(Backend):
    """Products take tables of 32 or 16 bits. The other kernels leave the latter to torch."""

    dtypes = (torch.float32, torch.bfloat16, *[torch.float16] * converts_float16())
    reads_through_cache = True

    def empty(self, rows: int, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        dtype = dtype or like.dtype
        size = rows * like.size(1) * dtype.itemsize
        if size < _HUGE:
            return super().empty(rows, like, dtype)
        # Huge pages spare the gathers a TLB miss each; alignment keeps a row on whole cache lines.
        memory = np.empty(size + 64, np.uint8)
        start = -memory.ctypes.data % 64
        table = memory[start : start + size].view(f"i{dtype.itemsize}").reshape(rows, -1)
        return torch.from_numpy(table).view(dtype)

    def sort(
        self, row: Tensor, col: Tensor, size: tuple[int, int], mirror: int | None, weighted: bool
    ) -> Csr:
        rows = _unsigned(row)
        cols = _unsigned(col)
        count = len(row)
        halves = [(rows, cols, 0, size[0], 0)]
        if mirror is not None:
            halves = [(rows, cols, 0, mirror, mirror), (cols, rows, mirror, size[0], 0)]
        rowptr = np.zeros(size[0] + 1, np.int64)
        out_col = np.empty(len(halves) * count, np.uint32)
        edge_of_entry = torch.empty(len(out_col) * weighted, dtype=index_dtype(count), device="cpu")
        edges = edge_of_entry.numpy()
        for own, other, first, last, first_col in halves:
            # Each part has a counter for every row, so a very sparse graph gets fewer parts.
            parts = min(torch.get_num_threads(), 1 + count // (2 * (last - first) + 1))
            places = np.zeros(
                (parts, last - first), np.uint32 if len(out_col) < 2**32 else np.int64
            )
            args = own, other, first_col, places
            edge_lists.place_edges(parts, 4 * count, (0,), (*args, out_col[:0], edges[:0]))
            edge_lists.counts_to_places(places, rowptr[first:])
            edge_lists.place_edges(parts, 4 * count, (0,), (*args, out_col, edges))
        indices = torch.from_numpy(rowptr), torch.from_numpy(out_col.view(np.int32))
        return Csr(*indices, torch.from_numpy(_NO_VALUES), size[1], edges=edge_of_entry)

    def fill(self, places: Csr, weight: Tensor | None, left: Tensor, right: Tensor) -> Csr:
        assert places.edges is not None
        if weight is None and len(places.col) > _MOST_VALUES:
            return replace(places, value=right, row_factor=left, edges=None)
        value = left.new_empty(len(places.col))
        weights = _NO_VALUES if weight is None else _array(weight)
        factors = weights, _array(left), _array(right)
        args = *_arrays(places)[:2], _array(places.edges), *factors, value.numpy()
        edge_lists.fill(places.num_rows, 4 * len(value), (0,), args, partial(_split, places))
        return Csr(places.rowptr, places.col, value, places.num_cols, memo=places.memo)

    def distinct_entries(self, row: Tensor, col: Tensor, size: tuple[int, int]) -> Csr:
        a = self.sort(row, col, size, None, False)
        edge_lists.drop_repeats(*_arrays(a)[:2])
        return Csr(a.rowptr, a.col[: a.rowptr[-1]], a.value, size[1])

    def sums(self, index: Tensor, weight: Tensor | None, count: int, dtype: torch.dtype) -> Tensor:
        kind = np.int64 if weight is None else np.float32
        sums = np.zeros((_parts(len(index), count), count), kind)
        args = _unsigned(index), _NO_VALUES if weight is None else _array(weight), sums
        edge_lists.add_at(len(sums), 4 * len(index), (0,), args)
        return torch.from_numpy(sums.sum(0)).to(dtype)

    def same(self, one: Tensor, other: Tensor) -> bool:
        differs = np.zeros(1, bool)
        args = _array(one).ravel(), _array(other).ravel(), differs
        edge_lists.compare(one.numel(), 2 * one.numel(), (0,), args)
        return not differs[0]

    def nonzero_rows(self, x: Tensor) -> Tensor | None:
        if x.dtype != torch.float32 or x.numel() < _WORTH_SCANNING:
            return None
        bits = _array(x).view(np.int32)
        for step in (-(-len(x) // _SAMPLED_ROWS), 1):  # a sample first
            marks = np.empty(len(x) // step, bool)
            sparse.mark_nonzero(len(marks), len(marks) * x.size(1), (0,), (bits, step, marks))
            if 5 * np.count_nonzero(marks) > len(marks):
                return None
        return torch.from_numpy(np.flatnonzero(marks))

    def product_and_dots(self, a: Csr, places: Csr, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        out = self.empty(a.num_rows, x)
        count = len(a.col)
        by_entry = np.zeros(count, np.float32)
        by_edge = np.zeros(count, np.float32)
        args = _arrays(a), _array(x), _array(y), _shares(x.size(1)), _array(out), by_entry
        sparse.product_and_dots(a.num_rows, _work(a, x), _lanes(x), args, partial(_split, a))
        # Reading them in the edges' order afterwards is quicker than writing them at random.
        edge_lists.add_taken(count, 2 * count, (0,), (_entry_of_edge(places), by_entry, by_edge))
        return out, torch.from_numpy(by_edge)

    def weight_gradient(self, gradient: Tensor, scaling: Scaling) -> Tensor:
        row, col, weight, left, right, powers, slopes, first_col = scaling
        count = len(gradient)
        rows = _unsigned(row)
        cols = _unsigned(col)
        out = np.empty(count, np.float32)
        sums = np.zeros((_parts(count, len(slopes)), len(slopes)), np.float32)
        factors = *map(_array, (weight, left, right)), *map(np.float32, powers)
        args = _array(gradient), rows, cols, *factors, first_col, sums, out
        edge_lists.through_factors(len(sums), 8 * count, (0,), args)
        by_degree = sums.sum(0) * _array(slopes)
        edge_lists.add_taken(count, 2 * count, (0,), (rows, by_degree, out))
        if first_col:
            edge_lists.add_taken(count, 2 * count, (0,), (cols, by_degree[first_col:], out))
        return torch.from_numpy(out)

    def product(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
    ) -> Tensor:
        args = (_arrays(a), *_operands(x, scale, addend, add_scale), _array(out))
        sparse.product(a.num_rows, _work(a, x), _lanes(x), args, partial(_split, a))
        return out

    def gather(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
    ) -> Tensor:
        count = rows.numel()
        out = self.empty(rows.numel(), x, torch.float32)
        args = (_arrays(a), *_operands(x, scale, addend, add_scale), _array(rows), _array(out))
        work = _work(a, x) * count // max(1, a.num_rows)
        step = 128 + count // 256
        sparse.gather(count, work, _lanes(x), args, lambda _: _every(step, count), True)
        return out

    def scatter(self, a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
        args = (_arrays(a_t), *self._by_slot(x, a.num_rows), float(scale), _array(out))
        sparse.scatter(a_t.num_rows, _work(a, out), _lanes(out), args, partial(_split, a_t), True)
        return out

    def add_rows(self, table: Tensor, x: Rows, scale: float) -> Tensor:
        args = (_array(x.at), _array(x.value.float()), float(scale), _array(table))
        sparse.add_rows(table.size(0), x.value.numel(), _lanes(table), args)
        return table

    def perturb(
        self, x: Tensor, rows: Tensor | None, eps: float, seed: Seed, out: Tensor
    ) -> Tensor:
        numbers = _NO_ROWS if rows is None else _array(rows)
        args = _array(x), numbers, float(eps), int(seed), _array(out)
        noise.perturb(len(x), 4 * x.numel(), _lanes(x), args)
        return out

    def drop_entries(self, a: Csr, rate: float, seed: Seed, out: Tensor) -> None:
        words = np.empty(a.num_rows, np.uint32)
        noise.node_words(int(seed), words)
        args = _arrays(a), words, np.uint32(rate * 2**32), np.float32(1 / (1 - rate)), _array(out)
        noise.drop_entries(a.num_rows, 8 * len(out), (0,), args, partial(_split, a))

    def adam_step(self, a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
        state = map(_array, (adam.table, adam.exp_avg, adam.exp_avg_sq))
        rounded = _NO_COPY if adam.rounded is None else _array(adam.rounded)
        gradient = _arrays(a), _array(x), *self._by_slot(addend, a.num_rows)
        args = (*gradient, *state, rounded, *adam.step_size.tolist())
        sparse.adam_step(a.num_rows, _work(a, x), _lanes(x), args, partial(_split, a))

    def distinct(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        kept = np.empty(rows.numel() + 1, np.int64)
        place = np.empty(rows.numel(), np.int64)
        size = sparse.distinct(_array(rows), np.zeros(count, np.int32), kept, place)
        return torch.from_numpy(kept[:size]), torch.from_numpy(place)

    def nth_absent(self, a: Csr, rows: Tensor, nth: Tensor) -> Tensor:
        out = nth.clone(memory_format=torch.contiguous_format)
        sparse.nth_absent(*_arrays(a)[:2], _array(rows), out.numpy())
        return out

    def pair_dots(self, x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if not x.dtype == y.dtype == torch.float32:
            return super().pair_dots(x, y, i, j)
        out = x.new_empty(i.numel())
        args = _array(x), _array(y), _unsigned(i), _unsigned(j), _array(out)
        sparse.pair_dots(i.numel(), i.numel() * x.size(1), (0,), args)
        return out

    def top_k(
        self, queries: Tensor, keys: Tensor, k: int, exclude: Csr | None, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        count, width = queries.shape
        few = count < BLOCK or keys.numel() == 0 or k == 0  # packing would cost more
        if few or not queries.dtype == keys.dtype == torch.float32:
            return super().top_k(queries, keys, k, exclude, rows)
        if exclude is None:
            rowptr = np.zeros(2, np.int64)
            col = np.empty(0, np.uint32)
            rows = torch.zeros_like(rows)
        else:
            rowptr, col, *_ = _arrays(exclude)
        # Long keys score high, so meeting them first leaves few later ones to enter a heap.
        order = keys.norm(dim=1).argsort(descending=True, stable=True)
        panels = _padded(keys[order], -2, PANEL).view(-1, PANEL, width).mT
        queries = _padded(queries, -2, GROUP)
        best = queries.new_full((queries.size(0), k), -torch.inf)
        best[count:] = torch.inf  # so that no key enters the padding rows
        found = torch.full_like(best, -1, dtype=torch.long)
        packed = map(_array, (queries, panels.reshape(-1, PANEL), order))
        args = (*packed, rowptr, col, _array(rows), best.numpy(), found.numpy())
        top_k(-(-count // BLOCK), count * keys.numel(), _panel_lanes(), args)
        return best_first(best[:count], found[:count])

    def softmax_loss(
        self,
        user: Tensor,
        positive: Tensor,
        negative: Tensor,
        temperature: float,
        skipped: Tensor | None,
    ) -> tuple[Tensor, ...]:
        (groups, run, width) = user.shape
        count = negative.size(1)
        if count > _MOST_NEGATIVES:
            return super().softmax_loss(user, positive, negative, temperature, skipped)
        inputs = [_array(_padded(part, -1, PANEL)) for part in (user, positive, negative)]
        # The parts do not depend on the thread count, and so neither does their sum.
        parts = min(-(-run // _PART), -(-_TASKS // groups))
        shapes = inputs[0].shape, inputs[1].shape, (parts, *inputs[2].shape)
        outs = [np.empty(shape, np.float32) for shape in shapes]
        each = np.empty(groups * parts)
        left_out = _NO_ROWS if skipped is None else _array(skipped)
        args = (*inputs, temperature, left_out, each, *outs)
        tasks = len(each)
        work = 3 * groups * run * count * width
        softmax(tasks, work, _panel_lanes(), args, lambda n: _every(-(-parts // n), tasks))
        for_user, for_positive, shares = (torch.from_numpy(out)[..., :width] for out in outs)
        for_negative = shares[0] if parts == 1 else shares.sum(0)
        return user.new_tensor(each.sum()), for_user, for_positive, for_negative

    def _by_slot(self, x: Rows, count: int) -> tuple[Any, Any]:
        """For each of ``count`` rows a place or -1, and the summed values at those places."""
        slot = np.full(count, -1, np.int32)
        values = x.value.float()
        if sparse.slots(_array(x.at), slot):
            places = torch.from_numpy(slot[_array(x.at)]).long()
            values = self.add_rows(self.empty(len(values), values).zero_(), Rows(places, values), 1)
        return slot, _array(values)


BACKEND = NumbaBackend()


def _array(tensor: Tensor) -> Any:
    tensor = tensor.contiguous()
    if tensor.dtype in VIEWS:
        tensor = tensor.detach().view(VIEWS[tensor.dtype])
    return tensor.numpy(force=True)


def _unsigned(index: Tensor) -> Any:
    """Unsigned indices spare Numba's test for negative ones."""
    return _array(index.int()).view(np.uint32)


def _entry_of_edge(places: Csr) -> Any:
    if "entry of edge" not in places.memo:
        assert places.edges is not None
        edges = _array(places.edges)
        entries = places.memo["entry of edge"] = np.empty(len(edges), f"u{edges.itemsize}")
        entries[edges] = np.arange(len(edges), dtype=entries.dtype)
    return places.memo["entry of edge"]


def _parts(edges: int, nodes: int) -> int:
    """How many parts of the edges get sums of their own. No thread count changes the rounding."""
    return min(_MOST_PARTS, 1 << (edges // (8 * nodes + 1)).bit_length())


@cache
def _shares(width: int) -> Any:
    """``[1, width]``: for each column, one over the number of lanes that hold it."""
    row = np.zeros((1, width), np.float32)
    lanes = lanes_for(width)
    count = -(-width // (2 * len(lanes)))
    for tile in range(count):  # as in sparse.span_of
        row[0, tile * width // count :][: len(lanes)] += 1
        row[0, : (tile + 1) * width // count][-len(lanes) :] += 1
    return 1 / row


def _arrays(a: Csr) -> tuple[Any, ...]:
    """The matrix as the loops take it."""
    if "arrays" not in a.memo:
        a.memo["arrays"] = _array(a.rowptr), _unsigned(a.col)
    factor = _NO_VALUES if a.row_factor is None else _array(a.row_factor)
    return *a.memo["arrays"], _array(a.value), factor


def _operands(x: Tensor, scale: float, addend: Tensor | None, add_scale: float) -> tuple[Any, ...]:
    source = _array(x)
    folded = (source, 0.0) if addend is None else (_array(addend), float(add_scale))
    return source, float(scale), *folded


def _lanes(table: Tensor) -> tuple[int, ...]:
    return lanes_for(table.size(1))


def _panel_lanes() -> tuple[int, ...]:
    return (0,) * (PANEL // 2)


def _work(a: Csr, x: Tensor) -> int:
    return (a.col.numel() + _ROW_COST * a.num_rows) * x.size(1)


def _every(step: int, count: int) -> Any:
    """Bounds that cut ``range(count)`` into chunks of ``step``."""
    return np.arange(0, count + step, step, dtype=np.int64).clip(max=count)


def _split(a: Csr, threads: int) -> Any:
    """Bounds that cut the rows into chunks of equal cost."""
    key = f"split for {threads}"
    if key not in a.memo:
        cost = _arrays(a)[0] + _ROW_COST * np.arange(a.num_rows + 1, dtype=np.int64)
        a.memo[key] = np.searchsorted(cost, np.linspace(0, cost[-1], _CHUNKS * threads + 1))
    return a.memo[key]


def _padded(table: Tensor, dim: int, multiple: int) -> Tensor:
    """``table`` with zeros added along the negative ``dim``, up to a multiple."""
    more = -table.size(dim) % multiple
    return torch.nn.functional.pad(table, (0, 0) * (-dim - 1) + (0, more)) if more else table
