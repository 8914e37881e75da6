"""The loops over a list of edges: sorting it, comparing it, and the arithmetic of its weights."""

from typing import Any

import numpy as np

from .jit import compiled, inlined
from .threads import Threaded


@inlined
def _part(part: int, parts: int, count: int) -> Any:
    """The edges of one of several equal parts of a list."""
    return range(np.uint64(part * count // parts), np.uint64((part + 1) * count // parts))


@Threaded
def place_edges(
    start: int,
    stop: int,
    row: Any,
    col: Any,
    first_col: int,
    places: Any,
    out_col: Any,
    out_edge: Any,
) -> None:
    """A pass of a stable counting sort, in which each part of the edges has its row of ``places``.

    With an empty ``out_col`` it only counts. An empty ``out_edge`` is left alone.
    """
    for part in range(start, stop):
        own = places[part]
        for edge in _part(part, len(places), len(row)):
            place = np.uint64(own[row[edge]])
            own[row[edge]] += 1
            if len(out_col):
                out_col[place] = first_col + col[edge]
                if len(out_edge):
                    out_edge[place] = edge


@compiled
def counts_to_places(places: Any, rowptr: Any) -> None:
    """Turn each part's counts into its first places. ``rowptr`` is filled from its first value."""
    end = rowptr[0]
    for row in range(places.shape[1]):
        for part in range(len(places)):
            places[part, row], end = end, end + places[part, row]
        rowptr[row + 1] = end


@Threaded
def fill(
    start: int, stop: int, places: Any, edges: Any, weight: Any, left: Any, right: Any, out: Any
) -> None:
    """An empty ``weight`` stands for ones."""
    rowptr, col, _, _ = places
    for row in range(start, stop):
        for entry in range(np.uint64(rowptr[row]), np.uint64(rowptr[row + 1])):
            scale = left[row] * right[col[entry]]
            out[entry] = scale * weight[np.uint64(edges[entry])] if len(weight) else scale


@Threaded
def add_at(start: int, stop: int, index: Any, weight: Any, sums: Any) -> None:
    """Each part of the edges has its row of ``sums``. An empty ``weight`` stands for ones."""
    for part in range(start, stop):
        own = sums[part]
        for edge in _part(part, len(sums), len(index)):
            if len(weight):
                own[index[edge]] += weight[edge]
            else:
                own[index[edge]] += 1


@Threaded
def compare(start: int, stop: int, one: Any, other: Any, differs: Any) -> None:
    found = False
    for n in range(np.uint64(start), np.uint64(stop)):
        found |= one[n] != other[n]
    if found:
        differs[0] = True


@Threaded
def through_factors(
    start: int,
    stop: int,
    gradient: Any,
    row: Any,
    col: Any,
    weight: Any,
    left: Any,
    right: Any,
    powers: Any,
    first_col: int,
    sums: Any,
    out: Any,
) -> None:
    """The weights' gradient apart from the degrees, and each degree's sum of the rest."""
    for part in range(start, stop):
        by_row = sums[part]
        by_col = sums[part, first_col:]
        for edge in _part(part, len(sums), len(out)):
            i = row[edge]
            j = col[edge]
            out[edge] = direct = gradient[edge] * left[i] * right[j]
            share = direct * weight[edge]
            by_row[i] += powers[0] * share
            by_col[j] += powers[1] * share


@Threaded
def add_taken(start: int, stop: int, index: Any, values: Any, out: Any) -> None:
    """``out += values[index]``."""
    for edge in range(np.uint64(start), np.uint64(stop)):
        out[edge] += values[index[edge]]
