"""Every kernel in plain torch: the definition, and the back end of any device and dtype.

Callers have checked every index. No kernel here or elsewhere checks one again.
"""

import warnings

import torch
from torch import Tensor

from .csr import BETA1, BETA2, EPSILON, Adam, Csr, Rows, index_dtype

BLOCK_ELEMENTS = 1 << 22  # the most that a temporary of scores or gathered rows holds


def empty(rows: int, like: Tensor) -> Tensor:
    """An uninitialised ``[rows, F]`` table with the width, dtype and device of ``like``."""
    return like.new_empty(rows, like.size(1))


def compress(row: Tensor, col: Tensor, weight: Tensor | None, left: Tensor, right: Tensor) -> Csr:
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
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, out: Tensor
) -> Tensor:
    """``out = scale * a @ x + add_scale * addend``, where ``out`` is neither input."""
    if addend is None:
        return out.zero_().addmm_(_torch_csr(a), x, alpha=scale)
    return torch.addmm(addend, _torch_csr(a), x, beta=add_scale, alpha=scale, out=out)


def gather(
    a: Csr, x: Tensor, scale: float, addend: Tensor | None, add_scale: float, rows: Tensor
) -> Tensor:
    """The given rows of :func:`product`."""
    return product(a, x, scale, addend, add_scale, empty(a.num_rows, x))[rows]


def scatter(a: Csr, a_t: Csr, x: Rows, scale: float, out: Tensor) -> Tensor:
    """``out = scale * a_t @ x``, where ``a_t`` is the transpose of ``a``."""
    dense = empty(a.num_rows, out).zero_().index_add_(0, *x)
    return product(a_t, dense, scale, None, 0.0, out)


def add_rows(table: Tensor, x: Rows, scale: float) -> Tensor:
    """``table += scale * x``."""
    return table.index_add_(0, *x, alpha=scale)


def adam_step(a: Csr, x: Tensor, addend: Rows, adam: Adam) -> None:
    """One Adam update whose gradient is ``a @ x + addend``."""
    update(product(a, x, 1.0, None, 0.0, empty(a.num_rows, x)).index_add_(0, *addend), adam)


def update(gradient: Tensor, adam: Adam) -> None:
    """One Adam update. Overwrites ``gradient``."""
    adam.exp_avg.lerp_(gradient, 1 - BETA1)
    adam.exp_avg_sq.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
    root = torch.sqrt(adam.exp_avg_sq, out=gradient).mul_(adam.step_size[1]).add_(EPSILON)
    adam.table.addcmul_(torch.div(adam.exp_avg, root, out=root), adam.step_size[0], value=-1)


def distinct(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """``(kept, place)`` with ``kept[place] == rows``, for rows below ``count``.

    Dropping repeats only saves work, and on a GPU the new length would cost a wait for the host.
    """
    return rows, torch.arange(rows.numel(), device=rows.device)


def pair_dots(x: Tensor, y: Tensor, i: Tensor, j: Tensor) -> Tensor:
    """``(x[i] * y[j]).sum(1)``, in blocks."""
    block = max(1, BLOCK_ELEMENTS // max(1, x.size(1)))
    blocks = zip(i.split(block), j.split(block), strict=True)
    return torch.cat([(x[some_i] * y[some_j]).sum(1) for some_i, some_j in blocks])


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


def top_k(
    queries: Tensor, keys: Tensor, k: int, exclude: Csr | None, rows: Tensor
) -> tuple[Tensor, Tensor]:
    """:func:`select` on ``queries @ keys.T``, in blocks."""
    block = max(16, 4 * BLOCK_ELEMENTS // max(1, keys.size(0)))
    if queries.size(0) <= block:
        return select(queries @ keys.T, k, exclude, rows)
    blocks = zip(queries.split(block), rows.split(block), strict=True)
    found = [select(some @ keys.T, k, exclude, their_rows) for some, their_rows in blocks]
    return torch.cat([best for best, _ in found]), torch.cat([column for _, column in found])


def entries(a: Csr, rows: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry in the given rows, its row's place in ``rows`` and its own place in ``a``."""
    start = a.rowptr[rows]
    count = a.rowptr[rows + 1] - start
    owner = torch.repeat_interleave(count)
    shift = start - count.cumsum(0) + count
    return owner, torch.arange(owner.numel(), device=rows.device) + shift[owner]


def _torch_csr(a: Csr) -> Tensor:
    if "torch" not in a.memo:
        dtype = index_dtype(a.col.numel())
        parts = a.rowptr.to(dtype), a.col.to(dtype), a.value
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            size = (a.num_rows, a.num_cols)
            a.memo["torch"] = torch.sparse_csr_tensor(*parts, size, check_invariants=False)
    return a.memo["torch"]
