"""Users' own ids, kept apart from positions in a table."""

from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Positions = NDArray[np.int64]


class Vocabulary:
    """Distinct ids, each a ``str`` or an ``int``. They are matched as text: ``7`` finds ``"7"``."""

    def __init__(self, ids: Iterable[Any]) -> None:
        plain = [_plain(one) for one in ids]
        self.ids = np.array(plain, dtype=np.int64 if _fit_int64(plain) else object)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {str(one): n for n, one in enumerate(self.ids.tolist())}

    def find(self, ids: Iterable[Any]) -> Positions:
        """Each id's position, or -1."""
        return np.array([self.position.get(str(_plain(one)), -1) for one in ids], np.int64)

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """These ids in their places, then those that only ``other`` has."""
        return Vocabulary([*self.ids, *other.ids[self.find(other.ids) < 0]])


def encode(column: pd.Series) -> tuple[Positions, Vocabulary]:
    """Each row's position, or -1 if it is empty, among the column's ids sorted as text."""
    codes, values = pd.factorize(column)
    ids = {str(one): one for one in map(_plain, values) if str(one).strip()}
    vocabulary = Vocabulary(ids[text] for text in sorted(ids))
    return np.append(vocabulary.find(values), -1)[codes], vocabulary


def given(ids: Iterable[Any], count: int, name: str) -> Vocabulary:
    """The vocabulary of ``count`` ids that a user supplied."""
    vocabulary = Vocabulary(ids)
    if len(vocabulary) != count or len(vocabulary.position) != count:
        raise ValueError(f"{name} must be {count} distinct ids, not {len(vocabulary.position)}.")
    return vocabulary


def _plain(one: Any) -> str | int:
    if type(one) is str or type(one) is int:
        return one
    # pandas turns a column of integers into floats when one is missing.
    whole = isinstance(one, Real) and not isinstance(one, bool) and one % 1 == 0
    return int(one) if whole else str(one)


def _fit_int64(ids: list[str | int]) -> bool:
    return bool(ids) and all(type(one) is int and abs(one) < 2**63 for one in ids)
