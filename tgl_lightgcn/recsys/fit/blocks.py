"""Groups of related items, each small enough for a dense solve."""

from typing import Any

import numpy as np
from scipy import sparse

from ..logs.pairs import Array
from ..model.arrays import inverse_power, lengths

_WIDTH, _ROUNDS = 32, 4  # of the subspace iteration: rough directions are enough


def related_groups(matrix: Any, size: int) -> list[Array]:
    """The columns of a ``[users, items]`` matrix in groups of at most ``size`` that share users.

    Items are placed by the leading singular vectors, and cut in two along their widest direction
    until the parts are small enough.
    """
    if matrix.shape[1] <= size:
        return [np.arange(matrix.shape[1])] if matrix.shape[1] else []
    of_users, of_items = (sparse.diags(inverse_power(matrix.sum(side).A1, 0.5)) for side in (1, 0))
    normalized = of_users @ matrix @ of_items
    places = np.random.default_rng(0).standard_normal((matrix.shape[1], _WIDTH), np.float32)
    for _ in range(_ROUNDS):
        places = normalized.T @ (normalized @ np.linalg.qr(places)[0])
    places *= inverse_power(lengths(places), 1)[:, None]

    def halved(items: Array) -> list[Array]:
        groups = -(-len(items) // size)
        if groups == 1:
            return [items]
        centred = places[items] - places[items].mean(0)
        widest = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        first, second = np.split(items[np.argsort(centred @ widest)], [groups // 2 * size])
        return halved(first) + halved(second)

    return halved(np.arange(len(places)))
