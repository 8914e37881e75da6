r"""EASE (Steck, 2019): each item as a ridge regression on the others.

With :math:`P = (X^T X + \Lambda)^{-1}`, item :math:`j` recommends :math:`i` by
:math:`-P_{ji} / P_{ii}`. No dense matrix here grows with the data.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ..logs.pairs import Array
from ..serving.selection import largest_columns
from .blocks import related_groups
from .sparse_rows import Rows, Table, Work, cooccurrences, in_chunks

SOLVED_AT_ONCE = 4096  # items in one dense solve: half a group, and half the items nearest to it
FEW_USERS, _MOST_ITEMS = 8192, 32768  # within both, one solve on the users' side is as cheap
_RIDGE, _RIDGE_PER_USER = 60.0, 0.3  # an item's penalty grows with its users, as under dropout
_TILE = 256
# Some items, the block that they were solved in, their rows of P, and the block's diagonal of P.
_Solved = tuple[Array, Array, Array, Array]


def regression_table(by_user: Table, sources: Array, width: int, work: Work) -> Table:
    """The rows of ``sources``, for a ``[users, items]`` matrix. Exact if a side is small."""
    num_users, num_items = by_user.shape
    squares = by_user.power(2).sum(0).A1
    penalty = squares * _RIDGE_PER_USER + np.float32(_RIDGE)
    few_users = num_users <= FEW_USERS and SOLVED_AT_ONCE < num_items <= _MOST_ITEMS
    solve = _through_users if few_users else _in_groups
    precision = np.zeros(num_items, np.float32)  # the diagonal of P

    def rows_of_inverse() -> Iterator[Rows]:
        for items, block, rows, own in solve(by_user, penalty, sources, work):
            # A group's other items lack their own nearest, so their diagonal is not used.
            known = np.full(len(block), work.rank == 0) if few_users else np.isin(block, items)
            precision[block[known]] = own[known]
            for some in in_chunks(np.arange(len(items))):
                columns = largest_columns(abs(rows[some]) / own, min(width, len(block)))
                yield items[some], block[columns], -rows[some[:, None], columns]

    table, precision = work.gather(rows_of_inverse(), num_items, width), work.total(precision)
    table.data /= np.where(precision > 0, precision, 1 / (squares + penalty))[table.indices]
    return table


def _through_users(by_user: Table, penalty: Array, sources: Array, work: Work) -> Iterator[_Solved]:
    r"""By Woodbury's identity, with :math:`W = \Lambda^{-1} X^T`:

    .. math:: P = \Lambda^{-1} - W (I + X W)^{-1} W^T
    """
    scaled, everything = (by_user @ sparse.diags(1 / penalty)).T.tocsr(), np.arange(len(penalty))
    gram = (by_user @ scaled).toarray()
    np.fill_diagonal(gram, gram.diagonal() + 1)
    inverse = _inverse(gram)
    chunks = (scaled[chunk] for chunk in in_chunks(everything))
    own = 1 / penalty - np.concatenate([w.multiply(w @ inverse).sum(1).A1 for w in chunks])
    for items in work.own(in_chunks(sources)):
        rows = _transposed(scaled @ _transposed(-scaled[items] @ inverse))
        rows[np.arange(len(items)), items] = 0
        yield items, everything, rows, own


def _in_groups(by_user: Table, penalty: Array, sources: Array, work: Work) -> Iterator[_Solved]:
    """A group is solved together with the items that best explain it, and keeps its own rows."""
    by_item = by_user.T.tocsr()
    diagonal = by_item.power(2).sum(1).A1 + penalty
    size = block_size = SOLVED_AT_ONCE
    if len(sources) > SOLVED_AT_ONCE:
        block_size = 3 * SOLVED_AT_ONCE // 8 if work.rough else SOLVED_AT_ONCE
        size = SOLVED_AT_ONCE // (4 if work.rough else 2)
    for members in work.own(related_groups(by_item[sources].T.tocsr(), size)):
        group, relevance = sources[members], np.zeros(len(penalty), np.float32)
        if len(group) < len(penalty):
            for items in in_chunks(group):
                shared = cooccurrences(by_item, by_user, items)
                relevance += shared.power(2).T @ (1 / diagonal[items])
        relevance[group] = 0
        nearest = np.argsort(-relevance / diagonal)[: block_size - len(group)]
        block = np.append(group, nearest[relevance[nearest] > 0])
        gram = (by_item[block] @ by_item[block].T).toarray()
        np.fill_diagonal(gram, diagonal[block])
        inverse = _inverse(gram)
        own = inverse.diagonal().copy()
        np.fill_diagonal(inverse, 0)
        yield group, block, inverse[: len(group)], own


def _transposed(matrix: Array) -> Array:
    """A copy in tiles, which stay in the cache."""
    out = np.empty(matrix.shape[::-1], matrix.dtype)
    for start in range(0, len(matrix), _TILE // 4):
        out[:, start : start + _TILE // 4] = matrix[start : start + _TILE // 4].T
    return out


def _inverse(gram: Array) -> Array:
    """The inverse of a positive definite matrix, which is overwritten."""
    factor = lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]
    upper = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
    for start in range(0, len(upper), _TILE):  # a transpose in strips stays in the cache
        strip = slice(start, start + _TILE)
        upper[start:, strip] += np.triu(upper[strip, start:], 1).T
    return np.asarray(upper)
