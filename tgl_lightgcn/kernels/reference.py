"""The :class:`Backend`: every kernel's definition, in plain torch, for any device and dtype."""

import warnings

import torch
from torch import Tensor

from . import cosine_losses
from .csr import (
    BETA1,
    BETA2,
    EPSILON,
    HASH_FIRST,
    HASH_SECOND,
    HASH_STEP,
    Adam,
    Csr,
    Rows,
    index_dtype,
)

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

    def compress(
        self, row: Tensor, col: Tensor, weight: Tensor | None, left: Tensor, right: Tensor
    ) -> Csr:
        """The matrix with ``left[row] * weight * right[col]`` at each ``(row, col)``."""
        value = left[row] * right[col]
        if weight is not None:
            value *= weight
        # Vendor libraries want each row sorted and free of repeats.
        size = (left.numel(), right.numel())
        index = torch.stack([row, col]).long()
        matrix = torch.sparse_coo_tensor(index, value, size, check_invariants=False).coalesce()
        row, col = matrix.indices()
        rowptr = torch.searchsorted(row, torch.arange(size[0] + 1, device=row.device))
        return Csr(rowptr, col.int(), matrix.values(), size[1])

    def product(
        self, a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
    ) -> Tensor:
        """``out = scale * a @ x + add_scale * addend``."""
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
        whole = self.empty(a.num_rows, x, a.value.dtype)
        return self.product(a, x, scale, addend, add_scale, whole)[rows]

    def scatter(self, a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
        """``out = scale * a_t @ x``, where ``a_t`` is the transpose of ``a``."""
        dense = self.add_rows(self.empty(a.num_rows, out, a.value.dtype).zero_(), x, 1.0)
        return self.product(a_t, dense, scale, None, 0.0, out)

    def add_rows(self, table: Tensor, x: Rows, scale: float) -> Tensor:
        """``table += scale * x``."""
        return table.index_add_(0, x.at, x.value.to(table.dtype), alpha=scale)

    def perturb(self, x: Tensor, rows: Tensor | None, eps: float, seed: int, out: Tensor) -> Tensor:
        """``out = x + eps * sign(x) * r / |r|`` for each row, where ``out`` may be ``x``.

        ``r`` is uniform from 0 to 1, and depends only on ``seed``, which is below 2^31, and on the
        row's number: its entry in ``rows``, or by default its place in ``x``.
        """
        rows = torch.arange(len(x), device=x.device) if rows is None else rows
        columns = torch.arange(x.size(1), device=x.device)
        bits = _hash(_hash(rows * HASH_STEP + seed)[:, None] + columns * HASH_STEP)
        r = (bits >> 9).to(torch.promote_types(x.dtype, torch.float32)).add_(0.5)
        return out.copy_(torch.addcmul(x, x.sign(), r.div_(r.norm(dim=1, keepdim=True)), value=eps))

    def drop_entries(self, a: Csr, rate: float, seed: int | Tensor, out: Tensor) -> None:
        """``out`` = the values of the square matrix ``a``, times :func:`dropout_factors`."""
        torch.mul(a.value, dropout_factors(_entry_rows(a), a.col.long(), rate, seed), out=out)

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
        if queries.size(0) <= block:
            return select(queries @ keys.T, k, exclude, rows)
        blocks = zip(queries.split(block), rows.split(block), strict=True)
        found = [select(some @ keys.T, k, exclude, their_rows) for some, their_rows in blocks]
        return torch.cat([best for best, _ in found]), torch.cat([column for _, column in found])

    def softmax_loss(
        self, user: Tensor, positive: Tensor, negative: Tensor, temperature: float, skip_own: bool
    ) -> tuple[Tensor, ...]:
        """The mean softmax loss on cosines, and then its gradient for each of the three inputs.

        ``user`` and ``positive`` are ``[G, run, F]`` and ``negative`` is ``[G, n, F]``. They are
        not empty, and all float32 or all float64. With ``skip_own``, a run's user ``m`` leaves out
        its negative ``m``.
        """
        return cosine_losses.softmax_loss(user, positive, negative, temperature, skip_own)

    def uniformity_loss(self, x: Tensor) -> tuple[Tensor, ...]:
        """``log mean exp(-2 |a - b|^2)`` over the pairs of unit rows, and then its gradient.

        ``x`` has at least two rows and one column, and is float32 or float64.
        """
        return cosine_losses.uniformity_loss(x)

    def _update(self, gradient: Tensor, adam: Adam) -> None:
        """The elementwise part of :meth:`adam_step`. Overwrites ``gradient``."""
        adam.exp_avg.lerp_(gradient, 1 - BETA1)
        adam.exp_avg_sq.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
        root = torch.sqrt(adam.exp_avg_sq, out=gradient).mul_(adam.step_size[1]).add_(EPSILON)
        adam.table.addcmul_(torch.div(adam.exp_avg, root, out=root), adam.step_size[0], value=-1)


BACKEND = Backend()


def select(scores: Tensor, k: int, exclude: Csr | None, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The ``k`` best ``(scores, columns)`` of each row, padded with ``(-inf, -1)``.

    Row ``n`` leaves out the columns in row ``rows[n]`` of ``exclude``. Overwrites ``scores``.
    """
    if exclude is not None:
        owner, place = entries(exclude, rows)
        scores[owner, exclude.col[place]] = -torch.inf
    if k > scores.size(1):
        scores = torch.nn.functional.pad(scores, (0, k - scores.size(1)), value=-torch.inf)
    best, column = scores.topk(k)
    return best, column.masked_fill_(best == -torch.inf, -1)


def entries(a: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry in the given rows, its row's place in ``rows`` and its own place in ``a``."""
    start = a.rowptr[rows]
    count = a.rowptr[rows + 1] - start
    owner = torch.repeat_interleave(count)
    shift = start - count.cumsum(0) + count
    return owner, torch.arange(owner.numel(), device=rows.device) + shift[owner]


def dropout_factors(row: Tensor, col: Tensor, rate: float, seed: int | Tensor) -> Tensor:
    """For each pair of int64 nodes, 0 with probability ``rate`` and otherwise ``1 / (1 - rate)``.

    Each node has a random odd word, and a pair is dropped if their 32-bit product is small. So an
    edge, its reverse and its repeats are dropped together, in a matrix and in its transpose.
    """
    first, second = (_hash(nodes * HASH_STEP + seed) | 1 for nodes in (row, col))
    return ((first * second & 0xFFFFFFFF) >= int(rate * 2**32)) / (1 - rate)


def to_torch(a: Csr) -> Tensor:
    """A copy of ``a`` as a torch CSR tensor, with its rows sorted and its repeats summed."""
    ones = a.value.new_ones(max(a.num_rows, a.num_cols))
    sides = ones[: a.num_rows], ones[: a.num_cols]
    return _torch_csr(BACKEND.compress(_entry_rows(a), a.col.long(), a.value, *sides))


def _entry_rows(a: Csr) -> Tensor:
    return torch.repeat_interleave(a.rowptr.diff(), output_size=a.col.numel())


def _hash(bits: Tensor) -> Tensor:
    """MurmurHash3's finaliser on the low 32 bits."""
    for shift, factor in ((16, HASH_FIRST), (13, HASH_SECOND), (16, 1)):
        bits = bits & 0xFFFFFFFF
        bits = (bits ^ (bits >> shift)) * factor
    return bits


def _torch_csr(a: Csr) -> Tensor:
    if "torch" not in a.memo:
        dtype = index_dtype(a.col.numel())
        parts = a.rowptr.to(dtype), a.col.to(dtype), a.value
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            size = (a.num_rows, a.num_cols)
            a.memo["torch"] = torch.sparse_csr_tensor(*parts, size, check_invariants=False)
    return a.memo["torch"]
