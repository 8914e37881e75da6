r"""EASE (Steck, 2019): each item as a ridge regression on the others.

With :math:`P = (X^T X + \Lambda)^{-1}`, item :math:`j` recommends :math:`i` by
:math:`-P_{ji} / P_{ii}`. No dense matrix here grows with the data.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import lapack
from torch import Tensor

from ...kernels import Csr, polynomial
from ...kernels.cpu.item_tables import add_product, largest_of_rows
from ..logs.pairs import Array
from .blocks import related_groups
from .sparse_rows import Table, TableRows, Work, arrays_of, in_chunks, to_pairs

SOLVED_AT_ONCE = 4096  # the most items in one dense solve; more are cut into groups
FEW_USERS, _MOST_ITEMS = 8192, 32768  # within both, one solve on the users' side is as cheap
_RIDGE, _RIDGE_PER_USER = 60.0, 0.3  # an item's penalty grows with its users, as under dropout
_CUBED_SIDE_A_SECOND = 2e10  # a slow core's rate of solving, which sizes the solves for a deadline
_TILE = 256
# Some items, the block that they were solved in, their rows of P, and the block's diagonal of P.
_Solved = tuple[Array, Array, Array, Array]


def regression_table(
    by_user: Table, shared: Table, sources: Array, width: int, work: Work
) -> Table:
    """The rows of ``sources``, for a ``[users, items]`` matrix. Exact if a side is small.

    ``shared`` has the largest entries of its Gram matrix.
    """
    num_users, num_items = by_user.shape
    squares = by_user.power(2).sum(0).A1
    penalty = squares * _RIDGE_PER_USER + np.float32(_RIDGE)
    affordable = (max(0, work.deadline - time.monotonic()) * _CUBED_SIDE_A_SECOND) ** (1 / 3)
    size = int(min(SOLVED_AT_ONCE, max(_TILE, affordable)))
    most_users = min(FEW_USERS, 0.7 * affordable)
    if few_users := num_users <= most_users and size < num_items <= _MOST_ITEMS:
        solved = _through_users(by_user, penalty, sources, work)
    else:
        solved = _in_groups(by_user, shared, squares + penalty, sources, size, work)
    precision = np.zeros(num_items, np.float32)  # the diagonal of P

    def rows_of_inverse() -> Iterator[TableRows]:
        for items, block, rows, own in solved:
            # A group's other items lack their own nearest, so their diagonal is not used.
            known = np.full(len(block), work.rank == 0) if few_users else np.isin(block, items)
            precision[block[known]] = own[known]
            columns, values = largest_of_rows(rows, 1 / own, min(width, len(block)))
            yield items, block[columns], -values

    table, precision = work.gather(rows_of_inverse(), num_items, width), work.total(precision)
    table.data /= np.where(precision > 0, precision, 1 / (squares + penalty))[table.indices]
    return table


def _through_users(by_user: Table, penalty: Array, sources: Array, work: Work) -> Iterator[_Solved]:
    r"""By Woodbury's identity, with :math:`W = \Lambda^{-1} X^T`:

    .. math:: P = \Lambda^{-1} - W (I + X W)^{-1} W^T
    """
    scaled, everything = (by_user @ sparse.diags(1 / penalty)).T.tocsr(), np.arange(len(penalty))
    gram = _dense_product(by_user, scaled)
    np.fill_diagonal(gram, gram.diagonal() + 1)
    inverse = torch.from_numpy(_inverse(gram))
    chunks = (scaled[chunk] for chunk in in_chunks(everything))
    own = [w.multiply(_times(w, inverse).numpy()).sum(1).A1 for w in chunks]
    diagonal = 1 / penalty - np.concatenate(own)
    for items in work.own(in_chunks(sources)):
        rows = _times(scaled, _times(-scaled[items], inverse).T).T.contiguous().numpy()
        rows[np.arange(len(items)), items] = 0
        yield items, everything, rows, diagonal


def _in_groups(
    by_user: Table, shared: Table, diagonal: Array, sources: Array, size: int, work: Work
) -> Iterator[_Solved]:
    """A group is solved together with the items that best explain it, and keeps its own rows."""
    by_item, group_size = by_user.T.tocsr(), size
    if len(sources) > size:
        group_size = size // (4 if work.rough else 2)
        size = 3 * group_size // 2
    for members in work.own(related_groups(by_item[sources].T.tocsr(), group_size)):
        group = sources[members]
        relevance = shared[group].power(2).T @ (1 / diagonal[group]) / diagonal
        relevance[group] = 0
        nearest = np.argsort(-relevance)[: size - len(group)]
        block = np.append(group, nearest[relevance[nearest] > 0])
        gram = _dense_product(by_item[block], by_item[block].T.tocsr())
        np.fill_diagonal(gram, diagonal[block])
        inverse = _inverse(gram)
        own = inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        yield group, block, inverse[: len(group)], own


def _dense_product(a: Table, b: Table) -> Array:
    return add_product(arrays_of(a), arrays_of(b), np.zeros((a.shape[0], b.shape[1]), np.float32))


def _times(matrix: Table, table: Tensor) -> Tensor:
    """``matrix @ table`` on the kernels, which are several times as fast as SciPy."""
    pairs = to_pairs(matrix)
    rowptr, col, value = map(torch.from_numpy, (pairs.rowptr, pairs.item, pairs.weights()))
    return polynomial(Csr(rowptr, col, value, matrix.shape[1]), table.contiguous(), (0.0, 1.0))


def _inverse(gram: Array) -> Array:
    """The inverse of a positive definite matrix, which is overwritten."""
    factor = lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]
    upper = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    for start in range(0, len(upper), _TILE):  # a transpose in strips stays in the cache
        strip = slice(start, start + _TILE)
        upper[start:, strip] += np.triu(upper[strip, start:], 1).T
    return np.asarray(upper)
