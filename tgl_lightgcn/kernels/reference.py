"""The :class:`Backend`: every kernel's definition, in plain torch, for any device and dtype."""

import warnings
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from . import cosine_losses, csr
from .csr import BETA1, BETA2, EPSILON, HASH_STEP, Adam, Csr, Rows, Scaling, Seed, index_dtype

BLOCK_ELEMENTS = 1 << 22  # the most that a temporary of scores or gathered rows holds


class Backend:
    """The kernels. A faster back end is a subclass that overrides some of them.

    No kernel checks its arguments. Callers see to it that:

    - every index is in range, and lists of rows are int64. They may repeat and stand in any order;
    - all tensors are on one device, and all tables are ``[rows, F]`` with one ``F``;
    - a table has the matrix's dtype or, beside a float32 matrix, a 16-bit one. Sums have the
      matrix's dtype, and are rounded when they are stored;
    - a table that a kernel writes to is contiguous, and shares no memory with one that it reads.

    No kernel records a gradient.
    """

    dtypes: tuple[torch.dtype, ...] = ()  # the tables that a subclass is chosen for
    captures_steps = False  # whether a CUDA graph can replay a step of its kernels
    reads_through_cache = False  # whether the order of a large table's rows changes its speed

    def empty(self, rows: int, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """An uninitialised table with the width, device and by default dtype of ``like``."""
        return like.new_empty(rows, like.size(1), dtype=dtype)

    def sort(
        self, row: Tensor, col: Tensor, size: tuple[int, int], mirror: int | None, weighted: bool
    ) -> Csr:
        """The places ``(row, col)`` of a list of edges, with no values, for :meth:`fill`.

        With ``mirror``, each stands at ``(row, mirror + col)`` and at ``(mirror + col, row)``.
        ``weighted`` says that the edges will be given weights.
        """
        if mirror is not None:
            row, col = torch.cat([row, col + mirror]), torch.cat([col + mirror, row])
        # Vendor libraries want each row sorted and free of repeats.
        keys, entry_of_edge = (row.long() * size[1] + col).unique(return_inverse=True)
        rowptr = torch.searchsorted(keys, torch.arange(size[0] + 1, device=row.device) * size[1])
        columns = (keys % max(1, size[1])).int()
        return Csr(rowptr, columns, keys.new_empty(0).float(), size[1], edges=entry_of_edge)

    def fill(self, places: Csr, weight: Tensor | None, left: Tensor, right: Tensor) -> Csr:
        """The matrix with ``left[row] * weight * right[col]`` for each edge of :meth:`sort`."""
        assert places.edges is not None
        if weight is not None and len(weight) < len(places.edges):  # the edges were mirrored
            weight = weight.repeat(2)
        value = left[places.entry_rows()] * right[places.col]
        value *= self.sums(places.edges, weight, len(value), value.dtype)
        return Csr(places.rowptr, places.col, value, places.num_cols, memo=places.memo)

    def distinct_entries(self, row: Tensor, col: Tensor, size: tuple[int, int]) -> Csr:
        """The places ``(row, col)``, with each row sorted and free of repeats, and no values."""
        return replace(self.sort(row, col, size, None, False), edges=None)

    def sums(self, index: Tensor, weight: Tensor | None, count: int, dtype: torch.dtype) -> Tensor:
        """The sum of the weights, or the number, of the edges at each of ``count`` nodes."""
        # Counted as integers, because float32 stops counting at 2^24.
        weight = index.new_ones(1).long().expand(len(index)) if weight is None else weight
        return weight.new_zeros(count).index_add_(0, index, weight).to(dtype)

    def same(self, one: Tensor, other: Tensor) -> bool:
        """Whether two tensors of one shape hold the same numbers, whatever their dtypes."""
        return bool((one == other).all())

    def nonzero_rows(self, x: Tensor) -> Tensor | None:
        """The rows of ``x`` that are not all zeros, if they are few and quick to find."""
        return None  # a GPU would have to wait for their number

    def product_and_dots(self, a: Csr, places: Csr, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """``a @ x``, and ``y[row] . x[col]`` for each edge of the weighted, unmirrored ``places``.

        For ``a`` a transpose and ``x`` a product's gradient, these are the gradients of that
        product's input ``y`` and of its values. Both tables have the matrix's dtype.
        """
        out = self.product(a, x, 1.0, None, 0.0, self.empty(a.num_rows, x))
        return out, self.pair_dots(y, x, a.entry_rows(), a.col)[places.edges]

    def weight_gradient(self, gradient: Tensor, scaling: Scaling) -> Tensor:
        """The gradient of the edges' weights, given that of their normalised values."""
        row, col, weight, left, right, powers, slopes, first_col = scaling
        direct = gradient * left[row] * right[col]
        shares = torch.cat([power * direct * weight for power in powers])
        nodes = torch.cat([row, col + first_col])
        by_degree = slopes * self.sums(nodes, shares, len(slopes), slopes.dtype)
        return direct + by_degree[row] + (by_degree[col + first_col] if first_col else 0)

    def product(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
    ) -> Tensor:
        """``out = scale * a @ x + add_scale * addend``. With no addend, its scale is 0."""
        dtype = a.value.dtype
        total = out if out.dtype == dtype else self.empty(len(out), out, dtype)
        if addend is None:
            total.zero_().addmm_(_torch_csr(a), x.to(dtype), alpha=scale)
        else:
            operands = addend.to(dtype), _torch_csr(a), x.to(dtype)
            torch.addmm(*operands, beta=add_scale, alpha=scale, out=total)
        return out.copy_(total)

    def gather(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
    ) -> Tensor:
        """The given rows of :meth:`product`, in the matrix's dtype."""
        if (part := _Part.of(a, rows)) is None:
            whole = self.empty(a.num_rows, x, a.value.dtype)
            return self.product(a, x, scale, addend, add_scale, whole)[rows]
        out = self.empty(len(rows), x, a.value.dtype)
        out = self.product(part.matrix, x, scale, None, 0.0, out)[part.place]
        return out if addend is None else out.add_(addend[rows], alpha=add_scale)

    def scatter(self, a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
        """``out = scale * a_t @ x``, where ``a_t`` is the transpose of ``a``."""
        if (part := _Part.of(a, x.at)) is not None:
            a_t = part.transposed()
            x = Rows(part.place, x.value)
        dense = self.add_rows(self.empty(a_t.num_cols, out, a.value.dtype).zero_(), x, 1.0)
        return self.product(a_t, dense, scale, None, 0.0, out)

    def add_rows(self, table: Tensor, x: Rows, scale: float) -> Tensor:
        """``table += scale * x``."""
        return table.index_add_(0, x.at, x.value.to(table.dtype), alpha=scale)

    def perturb(
        self, x: Tensor, rows: Tensor | None, eps: float, seed: Seed, out: Tensor
    ) -> Tensor:
        """``out = x + eps * sign(x) * r / |r|`` for each row, where ``out`` may be ``x``.

        ``r`` is uniform from 0 to 1, and depends only on ``seed``, which is below 2^31, and on the
        row's number: its entry in ``rows``, or by default its place in ``x``.
        """
        rows = torch.arange(len(x), device=x.device) if rows is None else rows
        columns = torch.arange(x.size(1), device=x.device)
        bits = _hash(_hash(rows * HASH_STEP + seed)[:, None] + columns * HASH_STEP)
        r = (bits >> 9).to(torch.promote_types(x.dtype, torch.float32)).add_(0.5)
        return out.copy_(torch.addcmul(x, x.sign(), r.div_(r.norm(dim=1, keepdim=True)), value=eps))

    def drop_entries(self, a: Csr, rate: float, seed: Seed, out: Tensor) -> None:
        """``out`` = the values of the square matrix ``a``, times :func:`dropout_factors`."""
        row = a.entry_rows()
        torch.mul(a.values(row), dropout_factors(row, a.col.long(), rate, seed), out=out)

    def adam_step(self, a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
        """One Adam update whose gradient is ``a @ x + addend``. It refreshes ``adam.rounded``."""
        gradient = self.product(a, x, 1.0, None, 0.0, self.empty(a.num_rows, adam.table))
        self._update(self.add_rows(gradient, addend, 1.0), adam)
        if adam.rounded is not None:
            adam.rounded.copy_(adam.table)

    def distinct(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """``(kept, place)`` with ``kept[place] == rows``, for rows below ``count``.

        Dropping repeats only saves work, and on a GPU the new length would cost a wait for the
        host. So ``kept`` may still hold some.
        """
        return rows, torch.arange(rows.numel(), device=rows.device)

    def nth_absent(self, a: Csr, rows: Tensor, nth: Tensor) -> Tensor:
        """For each of ``rows``, the columns that are its ``nth`` ``[rows, n]`` without an entry.

        Each row of ``a`` is sorted and free of repeats, and ``a`` has an entry. ``nth`` counts
        from 0. The answer is ``nth`` plus the entries before it, which a bisection counts.
        """
        start = a.rowptr[rows, None]
        end = a.rowptr[rows + 1, None]
        passed = torch.zeros_like(nth)
        for bit in reversed(range(a.num_cols.bit_length())):
            trial = passed + (1 << bit)
            last = start + trial - 1
            absent_before = a.col[last.clamp(max=a.col.numel() - 1)] - (trial - 1)
            passed = torch.where((last < end) & (absent_before <= nth), trial, passed)
        return nth + passed

    def pair_dots(self, x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
        """``(x[i] * y[j]).sum(1)``, in bounded memory."""
        block = max(1, BLOCK_ELEMENTS // max(1, x.size(1)))
        blocks = zip(i.split(block), j.split(block), strict=True)
        return torch.cat([(x[some_i] * y[some_j]).sum(1) for some_i, some_j in blocks])

    def top_k(
        self, queries: Tensor, keys: Tensor, k: int, exclude: Csr | None, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """:func:`select` on ``queries @ keys.T``, in bounded memory."""
        block = max(16, 4 * BLOCK_ELEMENTS // max(1, keys.size(0)))
        blocks = zip(queries.split(block), rows.split(block), strict=True)
        found = [select(some @ keys.T, k, exclude, their_rows) for some, their_rows in blocks]
        return torch.cat([best for best, _ in found]), torch.cat([column for _, column in found])

    def softmax_loss(
        self,
        user: Tensor,
        positive: Tensor,
        negative: Tensor,
        temperature: float,
        skipped: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """The mean softmax loss on cosines, and then its three gradients.

        ``user`` and ``positive`` are ``[G, run, F]`` and ``negative`` is ``[G, n, F]``. They are
        not empty, and all float32 or all float64. A run's user ``m`` leaves out its negative
        ``skipped[m]``.
        """
        return cosine_losses.softmax_loss(user, positive, negative, temperature, skipped)

    def _update(self, gradient: Tensor, adam: Adam) -> None:
        """The elementwise part of :meth:`adam_step`. Overwrites ``gradient``."""
        adam.exp_avg.lerp_(gradient, 1 - BETA1)
        adam.exp_avg_sq.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        root = torch.sqrt(adam.exp_avg_sq, out=gradient).mul_(adam.step_size[1]).add_(EPSILON)
        adam.table.addcmul_(torch.div(adam.exp_avg, root, out=root), adam.step_size[0], value=-1)


BACKEND = Backend()


class _Part(NamedTuple):
    """Some rows of a matrix. Its size is known beforehand, so a GPU need not wait for the host.

    It has as many entries as that many rows can have, and those that are left over are zeros.
    """

    matrix: Csr  # a row for each given row, in sorted order; a repeated row is empty
    place: Tensor  # each given row's row in ``matrix``

    @staticmethod
    def of(a: Csr, rows: Tensor) -> "_Part | None":
        """The part, or None if it could hold half of ``a``, when a full product is as quick."""
        if "most entries" not in a.memo:
            a.memo["most entries"] = a.rowptr.diff().sort(descending=True)[0].cumsum(0).cpu()
        size = int(a.memo["most entries"][len(rows) - 1]) if 0 < len(rows) < a.num_rows else 0
        if not 0 < 2 * size < a.col.numel():
            return None
        ordered = rows.sort()[0]
        slot = torch.arange(size, device=rows.device)
        is_first = F.pad(ordered.diff(), (1, 0), value=1) > 0
        stop = a.rowptr[ordered + 1]
        ends = ((stop - a.rowptr[ordered]) * is_first).cumsum(0)
        owner = torch.searchsorted(ends[:-1], slot, right=True)
        used = slot < ends[-1]
        entry = torch.where(used, (stop - ends)[owner] + slot, slot)
        rowptr = F.pad(F.pad(ends[:-1], (1, 0)), (0, 1), value=size)
        matrix = Csr(rowptr, a.col[entry], a.values(ordered[owner], entry) * used, a.num_cols)
        return _Part(matrix, torch.searchsorted(ordered, rows))

    def transposed(self) -> Csr:
        a = self.matrix
        col, order = a.col.sort(stable=True)
        bounds = torch.arange(a.num_cols + 1, dtype=col.dtype, device=col.device)
        rows = a.entry_rows()[order].int()
        return Csr(torch.searchsorted(col, bounds), rows, a.value[order], a.num_rows)


def select(scores: Tensor, k: int, exclude: Csr | None, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The ``k`` best ``(scores, columns)`` of each row, padded with ``(-inf, -1)``.

    Row ``n`` leaves out the columns in row ``rows[n]`` of ``exclude``. Overwrites ``scores``.
    """
    if exclude is not None:
        owner, place = exclude.entries(rows)
        scores[owner, exclude.col[place]] = -torch.inf
    if k >= scores.size(1):
        scores = F.pad(scores, (0, k + 1 - scores.size(1)), value=-torch.inf)
    best, column = scores.topk(k + 1)
    best, runner_up, column = best[:, :k], best[:, k:], column[:, :k]
    # topk takes any of equal scores, so rows with a tie for the last place are chosen again.
    tied = ((best == runner_up) & (best > -torch.inf)).any(1).nonzero().view(-1)
    for some in tied.split(max(1, BLOCK_ELEMENTS // scores.size(1))) if len(tied) else ():
        row = scores[some]
        least = runner_up[some]
        rank = torch.arange(scores.size(1), 0, -1, dtype=torch.int32, device=row.device)
        column[some] = (rank * (row == least)).masked_fill_(row > least, 2**31 - 1).topk(k)[1]
    return best_first(scores.gather(1, column), column)


def best_first(scores: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Sort each row's ``(scores, columns)``. Of equal scores, the lower column comes first."""
    columns, order = columns.sort()
    scores, order = scores.gather(1, order).sort(descending=True, stable=True)
    return scores, columns.gather(1, order).masked_fill_(scores == -torch.inf, -1)


def dropout_factors(row: Tensor, col: Tensor, rate: float, seed: Seed) -> Tensor:
    """For each pair of int64 nodes, 0 with probability ``rate`` and otherwise ``1 / (1 - rate)``.

    Each node has a random odd word, and a pair is dropped if their 32-bit product is small. So an
    edge, its reverse and its repeats are dropped together, in a matrix and in its transpose.
    """
    first, second = (_hash(nodes * HASH_STEP + seed) | 1 for nodes in (row, col))
    return ((first * second & 0xFFFFFFFF) >= int(rate * 2**32)) / (1 - rate)


def to_torch(a: Csr) -> Tensor:
    """A copy of ``a`` as a torch CSR tensor, with its rows sorted and its repeats summed."""
    size = a.num_rows, a.num_cols
    places = BACKEND.sort(a.entry_rows(), a.col, size, None, True)
    return _torch_csr(BACKEND.fill(places, a.values(), *map(a.value.new_ones, size)))


def _hash(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser on the low 32 bits."""
    for shift, factor in csr.HASH_ROUNDS:
        bits = bits & 0xFFFFFFFF
        bits = (bits ^ (bits >> shift)) * factor
    return bits


def _torch_csr(a: Csr) -> Tensor:
    if "torch" not in a.memo:
        dtype = index_dtype(a.col.numel())
        a.memo["torch"] = a.rowptr.to(dtype), a.col.to(dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        (rowptr, col) = a.memo["torch"]
        size = (a.num_rows, a.num_cols)
        return torch.sparse_csr_tensor(rowptr, col, a.values(), size, check_invariants=False)
