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
from scipy.sparse import csr_matrix

from ...kernels import polynomial
from ...kernels.cpu.item_tables import add_product, largest_of_rows
from ..logs.pairs import Array
from ..model.arrays import in_chunks, inverse_power, units
from .pair_edges import csr_of
from .work import TableRows, Work, arrays_of, to_pairs

SOLVED_AT_ONCE = 4096  # the most items in one dense solve; more are cut into groups
# Within both of these, one solve on the users' side is as cheap.
FEW_USERS = 8192
_MOST_ITEMS = 32768
_RIDGE = 60.0
_RIDGE_PER_USER = 0.3  # an item's penalty grows with its users, as under dropout
_CUBED_SIDE_A_SECOND = 2e10  # a slow core's rate of solving, which sizes the solves for a deadline
_TILE = 256
# The subspace iteration that places items for grouping. Rough directions are enough.
_WIDTH = 32
_ROUNDS = 4
# Some items, the block that they were solved in, their rows of P, and the block's diagonal of P.
_Solved = tuple[Array, Array, Array, Array]


def regression_table(
    by_user: csr_matrix, shared: csr_matrix, sources: Array, width: int, work: Work
) -> csr_matrix:
    """The rows of ``sources``, for a ``[users, items]`` matrix. Exact if a side is small.

    ``shared`` has the largest entries of its Gram matrix.
    """
    num_users, num_items = by_user.shape
    squares = by_user.power(2).sum(0).A1
    penalty = squares * _RIDGE_PER_USER + _RIDGE
    affordable = (max(0, work.deadline - time.monotonic()) * _CUBED_SIDE_A_SECOND) ** (1 / 3)
    size = int(np.clip(affordable, _TILE, SOLVED_AT_ONCE))
    if (
        few_users := num_users <= min(FEW_USERS, 0.7 * affordable)
        and size < num_items <= _MOST_ITEMS
    ):
        solved = _through_users(by_user, penalty, sources, work)
    else:
        solved = _in_groups(by_user.T.tocsr(), shared, squares + penalty, sources, size, work)
    precision = np.zeros(num_items, np.float32)  # the diagonal of P

    def rows_of_inverse() -> Iterator[TableRows]:
        for items, block, rows, own in solved:
            # A group's other items lack their own nearest, so their diagonal is not used.
            known = len(block) * (work.rank == 0) if few_users else len(items)
            precision[block[:known]] = own[:known]
            columns, values = largest_of_rows(rows, 1 / own, min(width, len(block)))
            yield items, block[columns], -values

    table = work.gather(rows_of_inverse(), num_items, width)
    precision = work.total(precision)
    table.data /= np.where(precision > 0, precision, 1 / (squares + penalty))[table.indices]
    return table


def _through_users(
    by_user: csr_matrix, penalty: Array, sources: Array, work: Work
) -> Iterator[_Solved]:
    r"""By Woodbury's identity, with :math:`W = \Lambda^{-1} X^T`:

    .. math:: P = \Lambda^{-1} - W (I + X W)^{-1} W^T
    """
    scaled = (by_user @ sparse.diags(1 / penalty)).T.tocsr()
    everything = np.arange(len(penalty))
    gram = _dense_product(by_user, scaled)
    inverse = _inverse(gram, gram.diagonal() + 1)
    chunks = (scaled[chunk] for chunk in in_chunks(everything))
    diagonal = 1 / penalty - np.concatenate(
        [w.multiply(_times(w, inverse)).sum(1).A1 for w in chunks]
    )
    for items in work.own(in_chunks(sources)):
        rows = (
            torch.from_numpy(_times(scaled, _times(-scaled[items], inverse).T))
            .T.contiguous()
            .numpy()
        )
        rows[np.arange(len(items)), items] = 0
        yield items, everything, rows, diagonal


def _in_groups(
    by_item: csr_matrix, shared: csr_matrix, diagonal: Array, sources: Array, size: int, work: Work
) -> Iterator[_Solved]:
    """A group is solved together with the items that best explain it, and keeps its own rows."""
    groups = [sources]
    if len(sources) > size:
        group_size = size // (4 if work.rough else 2)
        size = 3 * group_size // 2
        groups = _halved(sources, _places(by_item[sources]), group_size)
    for group in work.own(groups):
        relevance = shared[group].power(2).T @ (1 / diagonal[group]) / diagonal
        relevance[group] = 0
        near = np.flatnonzero(relevance)
        block = np.append(group, near[np.argsort(-relevance[near])[: size - len(group)]])
        columns = by_item[block]
        inverse = _inverse(_dense_product(columns, columns.T.tocsr()), diagonal[block])
        own = inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        yield group, block, inverse[: len(group)], own


def _places(by_item: csr_matrix) -> Array:
    """A direction for each item, by the leading singular vectors. Near ones share users."""
    of_items, of_users = (inverse_power(by_item.sum(side).A1, 0.5)[:, None] for side in (1, 0))
    by_user = by_item.T.tocsr()
    places = np.random.default_rng(0).standard_normal((len(of_items), _WIDTH), np.float32)
    for _ in range(_ROUNDS):
        users = _times(by_user, of_items * np.linalg.qr(places)[0])
        places = of_items * _times(by_item, of_users**2 * users)
    return units(places)


def _halved(items: Array, places: Array, size: int) -> list[Array]:
    """Cut ``items`` in two along their widest direction, until no group has more than ``size``."""
    if len(items) <= size:
        return [items]
    widest = np.linalg.eigh(np.cov(places.T))[1][:, -1]
    halves = np.split(np.argsort(places @ widest), [(len(items) + size - 1) // size // 2 * size])
    return [group for half in halves for group in _halved(items[half], places[half], size)]


def _dense_product(a: csr_matrix, b: csr_matrix) -> Array:
    return add_product(arrays_of(a), arrays_of(b), np.zeros((a.shape[0], b.shape[1]), np.float32))


def _times(matrix: csr_matrix, table: Array) -> Array:
    """``matrix @ table`` on the kernels, which are several times as fast as SciPy."""
    dense = torch.from_numpy(table).contiguous()
    return polynomial(csr_of(to_pairs(matrix), len(table)), dense, (0.0, 1.0)).numpy()


def _inverse(gram: Array, diagonal: Array) -> Array:
    """The inverse of a positive definite matrix with this ``diagonal``. It is overwritten."""
    np.fill_diagonal(gram, diagonal)
    factor = lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]
    upper = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    for start in range(0, len(upper), _TILE):  # a transpose in strips stays in the cache
        strip = slice(start, start + _TILE)
        upper[start:, strip] += np.triu(upper[strip, start:], 1).T
    return upper
