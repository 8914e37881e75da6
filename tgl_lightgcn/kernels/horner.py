r"""The one propagation routine: :math:`\sum_k \alpha_k A^k X` by Horner's rule.

``buffers`` yields the tables that products write to, each other than the one before. Without it,
they are allocated.
"""

from collections.abc import Iterator, Sequence
from itertools import count

from torch import Tensor

from .backends import backend
from .csr import Adam, Csr, Rows


def polynomial(
    a: Csr,
    x: Tensor,
    alpha: Sequence[float],
    rows: Tensor | None = None,
    buffers: Iterator[Tensor] | None = None,
) -> Tensor:
    """The polynomial's given ``rows``, or all. ``alpha = (0, 1)`` takes a matrix of any shape."""
    kernels = backend(x)
    buffers = buffers or (kernels.empty(a.num_rows, x) for _ in count())
    if len(alpha) == 1:
        return alpha[0] * (x if rows is None else x[rows])
    total, scale = x, alpha[-1]
    for k in reversed(range(len(alpha) - 1)):
        addend = x if alpha[k] else None
        if k == 0 and rows is not None:
            return kernels.gather(a, total, scale, addend, alpha[k], rows)
        total = kernels.product(a, total, scale, addend, alpha[k], next(buffers))
        scale = 1.0
    return total


def polynomial_of_rows(
    a: Csr, a_t: Csr, x: Rows, alpha: Sequence[float], buffers: Iterator[Tensor] | None = None
) -> Tensor:
    """The polynomial of ``a_t`` on a few rows: the gradient of :func:`polynomial` at those rows."""
    kernels = backend(x.value)
    buffers = buffers or (kernels.empty(a_t.num_rows, x.value) for _ in count())
    total = next(buffers)
    if len(alpha) > 1:
        kernels.scatter(a, a_t, x, alpha[-1], total)
    else:
        total.zero_()
    for coefficient in reversed(alpha[1:-1]):
        kernels.add_rows(total, x, coefficient)
        total = kernels.product(a_t, total, 1.0, None, 0.0, next(buffers))
    return kernels.add_rows(total, x, alpha[0]) if alpha and alpha[0] else total


def adam_step(
    a: Csr,
    a_t: Csr,
    gradient: Rows,
    direct: Tensor,
    alpha: Sequence[float],
    adam: Adam,
    buffers: Iterator[Tensor],
) -> None:
    """One Adam update of the table, given the ``gradient`` of its polynomial at a few rows.

    ``direct`` is the gradient that those rows of the table get by other ways. It is overwritten.
    """
    inner = polynomial_of_rows(a, a_t, gradient, alpha[1:], buffers)
    addend = Rows(gradient.at, direct.add_(gradient.value, alpha=alpha[0]))
    backend(inner).adam_step(a_t, inner, addend, adam)
