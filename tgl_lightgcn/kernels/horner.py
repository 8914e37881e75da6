r"""The one propagation routine: :math:`\sum_k \alpha_k A^k X` by Horner's rule.

``buffers`` yields the tables that products write to, each other than the one before. Without it,
they are allocated. Precision is mixed where they have 16 bits and the table has 32.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .backends import backend
from .csr import Adam, Csr, Rows


def polynomial(
    a: Csr,
    x: Tensor,
    alpha: Sequence[float],
    rows: Tensor | None = None,
    buffers: Iterator[Tensor] | None = None,
    rounded: Tensor | None = None,
) -> Tensor:
    """The polynomial's given ``rows``, or all. ``alpha = (0, 1)`` takes a matrix of any shape.

    ``rounded`` is a 16-bit copy of ``x``, which products then read in its place.
    """
    if len(alpha) == 1:
        return alpha[0] * (x if rows is None else x[rows])
    kernels = backend(x)
    source = x if rounded is None else rounded
    total = source
    scale = alpha[-1]
    for k in reversed(range(len(alpha) - 1)):
        term = source if k else x
        addend = term if alpha[k] else None
        if k == 0 and rows is not None:
            return kernels.gather(a, total, scale, addend, alpha[k], rows).to(x.dtype)
        out = next(buffers) if buffers else kernels.empty(a.num_rows, term)
        total = kernels.product(a, total, scale, addend, alpha[k], out)
        scale = 1.0
    return total


def polynomial_of_rows(
    a: Csr,
    a_t: Csr,
    x: Rows,
    alpha: Sequence[float],
    buffers: Iterator[Tensor] | None = None,
    inner_dtype: torch.dtype | None = None,
) -> Tensor:
    """The polynomial of ``a_t`` on a few rows: the gradient of :func:`polynomial` at those rows.

    ``x.value`` may be ``[len(alpha), rows, F]``, which gives each power values of its own.
    ``inner_dtype`` is that of the tables that it allocates, but for the result.
    """
    kernels = backend(x.value)
    last = len(alpha) - 1
    terms = [Rows(x.at, value) for value in x.value.expand(max(1, len(alpha)), -1, -1)]

    def table(k: int) -> Tensor:
        dtype = inner_dtype if k > 0 else None
        return next(buffers) if buffers else kernels.empty(a_t.num_rows, terms[0].value, dtype)

    if last < 1:
        total = table(0).zero_()
    elif buffers and 2 * len(x.at) > a.num_rows:  # with most rows, a full product is quicker
        spread = kernels.add_rows(next(buffers).zero_(), terms[last], 1.0)
        total = kernels.product(a_t, spread, alpha[last], None, 0.0, next(buffers))
    else:
        total = kernels.scatter(a, a_t, terms[last], alpha[last], table(last - 1))
    for k in reversed(range(1, last)):
        kernels.add_rows(total, terms[k], alpha[k])
        total = kernels.product(a_t, total, 1.0, None, 0.0, table(k - 1))
    return kernels.add_rows(total, terms[0], alpha[0]) if alpha and alpha[0] else total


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
    backend(adam.table).adam_step(a_t, inner, addend, adam)
