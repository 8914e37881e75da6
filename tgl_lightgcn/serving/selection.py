"""The best entries of each row of scores."""

import numpy as np

from .arrays import Array

Ranked = tuple[Array, Array]  # scores and positions, [rows, k], best first, padded with (-inf, -1)
_GROUP = 16


def best(scores: Array, k: int) -> Ranked:
    """The ``k`` best columns of each row, where ``k`` is at most the number of columns."""
    rows, width = np.arange(len(scores))[:, None], scores.shape[1]
    groups = width // _GROUP
    if groups > 8 * k:
        # A maximum is far cheaper than a partition, and the best k lie in the best k groups.
        maxima = scores[:, : groups * _GROUP].reshape(len(scores), _GROUP, groups).max(1)
        chosen = maxima.argpartition(-k)[:, None, -k:]
        columns = np.empty((len(scores), k * _GROUP + width % _GROUP), np.int64)
        members = chosen + groups * np.arange(_GROUP)[:, None]
        columns[:, : k * _GROUP] = members.reshape(len(scores), k * _GROUP)
        columns[:, k * _GROUP :] = np.arange(groups * _GROUP, width)
        columns = columns[rows, scores[rows, columns].argpartition(-k)[:, -k:]]
    else:
        columns = scores.argpartition(-k)[:, -k:]
    columns.sort()  # so that equal scores stand in the order of their columns
    columns = columns[rows, np.argsort(-scores[rows, columns], kind="stable")]
    found = scores[rows, columns]
    return found, np.where(found == -np.inf, -1, columns)
