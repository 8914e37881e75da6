"""The CPU back end: launchers of Numba loops."""

from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._hold_out import group_rows
from ..csr import Adam, Csr, Rows, Scaling, Seed, index_dtype
from ..reference import Backend, best_first
from . import edge_lists, noise, sparse
from .arrays import for_loops
from .simd import lanes_for
from .softmax import softmax
from .table_rows import converts_float16
from .threads import Threaded
from .tile import COLUMNS, ROWS
from .top_k import BLOCK, top_k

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
_NO_VALUES = torch.from_numpy(np.empty(0, np.float32))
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
        rows = for_loops(row.int())
        cols = for_loops(col.int())
        count = len(row)
        halves = [(rows, cols, 0, size[0], 0)]
        if mirror is not None:
            halves = [(rows, cols, 0, mirror, mirror), (cols, rows, mirror, size[0], 0)]
        rowptr = np.zeros(size[0] + 1, np.int64)
        out_col = np.empty(len(halves) * count, np.uint32)
        edges = row.new_empty(len(out_col) * weighted, dtype=index_dtype(count))
        counter = np.uint32 if len(out_col) < 2**32 else np.int64
        for own, other, first, last, first_col in halves:
            # Each part has a counter for every row, so a very sparse graph gets fewer parts.
            parts = min(torch.get_num_threads(), 1 + count // (2 * (last - first) + 1))
            places = np.zeros((parts, last - first), counter)
            place = partial(edge_lists.place_edges, parts, 4 * count, own, other, first_col, places)
            place(out_col[:0], edges)
            edge_lists.counts_to_places(places, rowptr[first:])
            place(out_col, edges)
        indices = torch.from_numpy(rowptr), torch.from_numpy(out_col.view(np.int32))
        return Csr(*indices, _NO_VALUES, size[1], edges=edges)

    def fill(self, places: Csr, weight: Tensor | None, left: Tensor, right: Tensor) -> Csr:
        if weight is None and len(places.col) > _MOST_VALUES:
            return replace(places, value=right, row_factor=left, edges=None)
        value = left.new_empty(len(places.col))
        _by_rows(edge_lists.fill, 4, places, places.edges, weight, left, right, value)
        return Csr(places.rowptr, places.col, value, places.num_cols, memo=places.memo)

    def distinct_entries(self, row: Tensor, col: Tensor, size: tuple[int, int]) -> Csr:
        rowptr, columns, *_ = group_rows(row.numpy(), col.numpy(), size, need_order=False)
        return Csr(torch.from_numpy(rowptr), torch.from_numpy(columns), _NO_VALUES, size[1])

    def sums(self, index: Tensor, weight: Tensor | None, count: int, dtype: torch.dtype) -> Tensor:
        kind = np.int64 if weight is None else np.float32
        sums = np.zeros((_parts(len(index), count), count), kind)
        edge_lists.add_at(len(sums), 4 * len(index), index.int(), weight, sums)
        return torch.from_numpy(sums.sum(0)).to(dtype)

    def same(self, one: Tensor, other: Tensor) -> bool:
        differs = np.zeros(1, bool)
        flat = for_loops(one).ravel()
        edge_lists.compare(len(flat), 2 * len(flat), flat, for_loops(other).ravel(), differs)
        return not differs[0]

    def nonzero_rows(self, x: Tensor) -> Tensor | None:
        if x.dtype != torch.float32 or x.numel() < _WORTH_SCANNING:
            return None
        bits = for_loops(x).view(np.uint32)
        for step in (-(-len(x) // _SAMPLED_ROWS), 1):  # a sample first
            marks = np.empty(len(x) // step, bool)
            sparse.mark_nonzero(len(marks), x.numel() // step, bits, step, marks)
            if 5 * np.count_nonzero(marks) > len(marks):
                return None
        return torch.from_numpy(np.flatnonzero(marks))

    def product_and_dots(self, a: Csr, places: Csr, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        out = self.empty(a.num_rows, x)
        count = len(a.col)
        by_entry = np.zeros(count, np.float32)
        by_edge = np.zeros(count, np.float32)
        _multiply(sparse.product_and_dots, a, x, y, _shares(x.size(1)), out, by_entry)
        # Reading them in the edges' order afterwards is quicker than writing them at random.
        edge_lists.add_taken(count, 2 * count, _entry_of_edge(places), by_entry, by_edge)
        return out, torch.from_numpy(by_edge)

    def weight_gradient(self, gradient: Tensor, scaling: Scaling) -> Tensor:
        row, col, weight, left, right, powers, slopes, first_col = scaling
        count = len(gradient)
        out = np.empty(count, np.float32)
        sums = np.zeros((_parts(count, len(slopes)), len(slopes)), np.float32)
        factors = weight, left, right, np.array(powers, np.float32)
        edge_lists.through_factors(
            len(sums), 8 * count, gradient, row, col, *factors, first_col, sums, out
        )
        by_degree = sums.sum(0) * slopes.numpy()
        edge_lists.add_taken(count, 2 * count, row, by_degree, out)
        if first_col:
            edge_lists.add_taken(count, 2 * count, col, by_degree[first_col:], out)
        return torch.from_numpy(out)

    def product(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
    ) -> Tensor:
        addend = x if addend is None else addend
        _multiply(sparse.product, a, x, float(scale), addend, float(add_scale), out)
        return out

    def gather(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
    ) -> Tensor:
        count = len(rows)
        out = self.empty(count, x, torch.float32)
        work = _cost(a) * x.size(1) * count // max(1, a.num_rows)
        terms = float(scale), x if addend is None else addend, float(add_scale)
        sparse.gather(
            count,
            work,
            a,
            x,
            lanes_for(x),
            *terms,
            rows,
            out,
            split=lambda _: _every(128 + count // 256, count),
            has_scratch=True,
        )
        return out

    def scatter(self, a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
        _multiply(
            sparse.scatter, a_t, *self._by_slot(x, a.num_rows), float(scale), out, has_scratch=True
        )
        return out

    def add_rows(self, table: Tensor, x: Rows, scale: float) -> Tensor:
        values = x.value.float()
        sparse.add_rows(
            len(table), values.numel(), x.at, values, lanes_for(table), float(scale), table
        )
        return table

    def perturb(
        self, x: Tensor, rows: Tensor | None, eps: float, seed: Seed, out: Tensor
    ) -> Tensor:
        numbers = np.arange(len(x)) if rows is None else rows
        noise.perturb(len(x), 4 * x.numel(), x, lanes_for(x), numbers, float(eps), int(seed), out)
        return out

    def drop_entries(self, a: Csr, rate: float, seed: Seed, out: Tensor) -> None:
        words = np.empty(a.num_rows, np.uint32)
        noise.node_words(len(words), len(words), int(seed), words)
        _by_rows(
            noise.drop_entries,
            8,
            a,
            words,
            np.uint32(rate * 2**32),
            np.float32(1 / (1 - rate)),
            out,
        )

    def adam_step(self, a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
        *state, step_size, rounded = adam
        copy = _NO_COPY if rounded is None else rounded
        _multiply(
            sparse.adam_step,
            a,
            x,
            *self._by_slot(addend, a.num_rows),
            *state,
            copy,
            *step_size.tolist(),
        )

    def distinct(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        is_kept = np.zeros(count, bool)
        is_kept[rows.numpy()] = True
        kept = np.flatnonzero(is_kept)
        return torch.from_numpy(kept), torch.from_numpy(_slots(kept, count)).take(rows).long()

    def nth_absent(self, a: Csr, rows: Tensor, nth: Tensor) -> Tensor:
        out = nth.new_empty(nth.shape)
        sparse.nth_absent(len(rows), 16 * nth.numel(), a, rows, nth, out)
        return out

    def pair_dots(self, x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if not x.dtype == y.dtype == torch.float32:
            return super().pair_dots(x, y, i, j)
        out = x.new_empty(len(i))
        sparse.pair_dots(len(i), len(i) * x.size(1), x, y, i.int(), j.int(), out)
        return out

    def top_k(
        self, queries: Tensor, keys: Tensor, k: int, exclude: Csr | None, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        count, width = queries.shape
        few = count < BLOCK or keys.numel() == 0 or k == 0  # packing would cost more
        if few or not queries.dtype == keys.dtype == torch.float32:
            return super().top_k(queries, keys, k, exclude, rows)
        if exclude is None:
            rows = torch.zeros_like(rows)
            exclude = Csr(rows[:2], rows[:0].int(), _NO_VALUES, len(keys))
        # Long keys score high, so meeting them first leaves few later ones to enter a heap.
        order = keys.norm(dim=1).argsort(descending=True, stable=True)
        panels = _padded(keys[order], -2, COLUMNS).view(-1, COLUMNS, width).mT
        queries = _padded(queries, -2, ROWS)
        best = queries.new_full((len(queries), k), -torch.inf)
        best[count:] = torch.inf  # so that no key enters the padding rows
        found = torch.full_like(best, -1, dtype=torch.long)
        work = count * keys.numel()
        top_k(
            -(-count // BLOCK),
            work,
            _tile_lanes(),
            queries,
            panels,
            order,
            exclude,
            rows,
            best,
            found,
        )
        return best_first(best[:count], found[:count])

    def softmax_loss(
        self,
        user: Tensor,
        positive: Tensor,
        negative: Tensor,
        temperature: float,
        skipped: Tensor | None,
    ) -> tuple[Tensor, ...]:
        groups, run, width = user.shape
        count = negative.size(1)
        if count > _MOST_NEGATIVES:
            return super().softmax_loss(user, positive, negative, temperature, skipped)
        inputs = [_padded(part, -1, COLUMNS) for part in (user, positive, negative)]
        # The parts do not depend on the thread count, and so neither does their sum.
        parts = min(-(-run // _PART), -(-_TASKS // groups))
        tasks = groups * parts
        shapes = inputs[0].shape, inputs[1].shape, (parts, *inputs[2].shape)
        outs = [np.empty(shape, np.float32) for shape in shapes]
        losses = np.empty(tasks)
        args = *inputs, temperature, _NO_ROWS if skipped is None else skipped, losses, *outs
        work = 3 * count * user.numel()
        softmax(tasks, work, _tile_lanes(), *args, split=lambda n: _every(-(-parts // n), tasks))
        for_user, for_positive, shares = (torch.from_numpy(out)[..., :width] for out in outs)
        for_negative = shares[0] if parts == 1 else shares.sum(0)
        return user.new_tensor(losses.sum()), for_user, for_positive, for_negative

    def _by_slot(self, x: Rows, count: int) -> tuple[Tensor, Any]:
        """The values summed by row, and for each of ``count`` rows its place among them or -1."""
        slots = _slots(x.at.numpy(), count)
        values = x.value.float()
        if np.count_nonzero(slots >= 0) < len(values):  # a row is repeated
            places = torch.from_numpy(slots).take(x.at).long()
            values = self.add_rows(self.empty(len(values), values).zero_(), Rows(places, values), 1)
        return values, slots


BACKEND = NumbaBackend()


def _multiply(kernel: Threaded, a: Csr, x: Tensor, *args: Any, **options: bool) -> None:
    """Run a kernel that takes the rows of ``a @ x``."""
    _by_rows(kernel, x.size(1), a, x, lanes_for(x), *args, **options)


def _by_rows(kernel: Threaded, work_of_entry: int, a: Csr, *args: Any, **options: bool) -> None:
    kernel(a.num_rows, _cost(a) * work_of_entry, a, *args, split=partial(_split, a), **options)


def _slots(rows: Any, count: int) -> Any:
    """For each of ``count`` rows, a place that it has in ``rows``, or -1."""
    slots = np.full(count, -1, np.int32)
    slots[rows] = np.arange(len(rows), dtype=np.int32)
    return slots


def _entry_of_edge(places: Csr) -> Any:
    if "entry of edge" not in places.memo:
        edges = for_loops(places.edges)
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
    lanes = lanes_for(row)
    for first in chain(*sparse.spans(row, lanes)):
        row[0, first : first + len(lanes)] += 1
    return 1 / row


def _tile_lanes() -> tuple[int, ...]:
    return (0,) * (COLUMNS // 2)


def _cost(a: Csr) -> int:
    return a.col.numel() + _ROW_COST * a.num_rows


def _every(step: int, count: int) -> Any:
    """Bounds that cut ``range(count)`` into chunks of ``step``."""
    return np.arange(0, count + step, step, dtype=np.int64).clip(max=count)


def _split(a: Csr, threads: int) -> Any:
    """Bounds that cut the rows into chunks of equal cost."""
    key = f"split for {threads}"
    if key not in a.memo:
        cost = a.rowptr.numpy() + _ROW_COST * np.arange(a.num_rows + 1, dtype=np.int64)
        a.memo[key] = np.searchsorted(cost, np.linspace(0, cost[-1], _CHUNKS * threads + 1))
    return a.memo[key]


def _padded(table: Tensor, dim: int, multiple: int) -> Tensor:
    """``table`` with zeros added along the negative ``dim``, up to a multiple."""
    more = -table.size(dim) % multiple
    return torch.nn.functional.pad(table, (0, 0) * (-dim - 1) + (0, more)) if more else table
