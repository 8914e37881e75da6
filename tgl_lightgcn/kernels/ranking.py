"""The one top-k routine, for inner products and for scores that a model has computed itself."""

import torch
from torch import Tensor

from .backends import backend
from .csr import Csr
from .reference import select as select_among_all


def top_k(
    queries: Tensor,
    keys: Tensor,
    k: int,
    exclude: Csr | None,
    rows: Tensor,
    candidates: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The ``k`` best ``(scores, keys)`` of each query, best first, padded with ``(-inf, -1)``.

    Query ``n`` leaves out the keys in row ``rows[n]`` of ``exclude``. ``candidates`` are the keys
    to choose from. Of keys with equal scores, the lower one wins.
    """
    if candidates is None:
        return backend(queries).top_k(queries, keys, k, exclude, rows)
    candidates = _ordered(candidates, exclude)
    narrowed = _narrow(exclude, rows, candidates)
    best, place = backend(queries).top_k(queries, keys[candidates], k, *narrowed)
    return best, _widen(place, candidates)


def select(
    scores: Tensor, k: int, exclude: Csr | None, rows: Tensor, candidates: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """:func:`top_k` of ``[queries, keys]`` scores, which it may overwrite."""
    if candidates is None:
        return select_among_all(scores, k, exclude, rows)
    candidates = _ordered(candidates, exclude)
    best, place = select_among_all(scores[:, candidates], k, *_narrow(exclude, rows, candidates))
    return best, _widen(place, candidates)


def dense_rows(a: Csr, rows: Tensor) -> Tensor:
    """``a[rows]`` as a ``[rows, columns]`` view of a table laid out as products read it."""
    owner, place = a.entries(rows)
    table = a.value.new_zeros(a.num_cols, rows.numel())
    values = a.values(rows[owner], place)
    return table.index_put_((a.col[place].long(), owner), values, accumulate=True).T


def _ordered(candidates: Tensor, exclude: Csr | None) -> Tensor:
    """As in PyG, a repeated candidate may be listed twice, unless pairs are left out."""
    return candidates.sort()[0] if exclude is None else candidates.unique()


def _narrow(exclude: Csr | None, rows: Tensor, candidates: Tensor) -> tuple[Csr | None, Tensor]:
    """``(exclude, rows)`` with columns counted along ``candidates``."""
    if exclude is None:
        return None, rows
    position = candidates.new_full((exclude.num_cols,), -1)
    position[candidates] = torch.arange(candidates.numel(), device=rows.device)
    owner, place = exclude.entries(rows)
    col = position[exclude.col[place]]
    kept = col >= 0
    bounds = torch.arange(rows.numel() + 1, device=rows.device)
    rowptr = torch.searchsorted(owner[kept], bounds)
    unused = exclude.value.new_empty(0)  # only the positions of the entries are read
    return Csr(rowptr, col[kept].int(), unused, candidates.numel()), bounds[:-1]


def _widen(place: Tensor, candidates: Tensor) -> Tensor:
    return torch.nn.functional.pad(candidates, (0, 1), value=-1)[place]  # -1 stays -1
