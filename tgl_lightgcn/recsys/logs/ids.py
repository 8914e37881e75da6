"""Users' own ids, kept apart from positions in a table."""

import re
from collections.abc import Iterable
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .values import factorize, warn

Positions = NDArray[Any]  # of int32 or int64

# pandas turns a column of integers into floats when one is missing, and saves 17850 as 17850.0.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(\.0)?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


class Vocabulary:
    """Distinct ids, as ``str`` or ``int``. ``7``, ``"7"`` and ``"7.0"`` find one another."""

    def __init__(self, ids: Iterable[Any]) -> None:
        plain = [one if type(one) is str else _plain(one) for one in ids]
        self.ids = np.array(plain, dtype=np.int64 if _fit_int64(plain) else object)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {str(one): n for n, one in enumerate(self.ids.tolist())}

    def index(self, one: Any) -> int:
        """The id's position, or -1. The same spelling comes before the same number."""
        found = self.position.get(text := str(_plain(one)), -1)
        if found < 0 and (whole := _WHOLE.fullmatch(text)):
            return self.position.get(whole[1] if whole[2] else f"{text}.0", -1)
        return found

    def find(self, ids: Iterable[Any]) -> Positions:
        """Each id's position, or -1."""
        return np.array([self.index(one) for one in ids], np.int64)

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """These ids in their places, then those that only ``other`` has, all of one type."""
        new = [] if other is self else other.ids[self.find(other.ids) < 0].tolist()
        if not new:
            return self
        old = self.ids.tolist()
        self._warn_of_lost_zeros(new)
        if all(type(one) is int for one in old or new) and all(map(_spells_int, new)):
            return Vocabulary([*old, *map(int, new)])
        return Vocabulary(map(str, old + new))

    def _warn_of_lost_zeros(self, new: list[Any]) -> None:
        numbers = {str(one).lstrip("0"): one for one in new if str(one).isdigit()}
        for known in self.position if numbers else ():
            if (stripped := known.lstrip("0")) in numbers:
                warn(
                    f"Ids such as {numbers[stripped]!r} count as new, although {known!r} is known. "
                    "If leading zeros were lost, read the ids as text, as Interactions.read does."
                )
                return


def encode(
    column: pd.Series, as_text: bool = False, missing: Iterable[Any] = ()
) -> tuple[Positions, Vocabulary]:
    """Each row's position among the column's ids sorted as text, or -1 if it has no id.

    Ids are integers if all cells are whole numbers, unless ``as_text``.
    """
    codes, values = factorize(column)
    ids = values.tolist()
    if str(column.dtype).lower() == "float32" and (abs(values) >= 2**24).any():
        warn(
            f"Ids such as {abs(values).max():.0f} were saved as rounded numbers (float32), which "
            "may have merged some. Export them as integers or as text."
        )
    ids = ids if values.dtype.kind in "iu" else list(map(_plain, ids))
    integers = not as_text and all(type(one) is int or not one.strip() for one in ids)
    texts = np.array(_without_float_suffix(list(map(str, ids))), object)
    known = sorted(set(filter(str.strip, texts)) - {str(_plain(one)) for one in missing})
    positions = np.append(pd.Index(known, object).get_indexer(texts), -1).astype(np.int32)
    return positions[codes], Vocabulary(map(int, known) if integers else known)


def checked_ids(ids: Iterable[Any], count: int, name: str) -> Vocabulary:
    """The vocabulary of ``count`` ids that a user supplied."""
    vocabulary = Vocabulary(ids)
    if len(vocabulary) != count or len(vocabulary.position) != count:
        raise ValueError(f"{name} must be {count} distinct ids, not {len(vocabulary.position)}.")
    return vocabulary


def _without_float_suffix(texts: list[str]) -> list[str]:
    """``17850.0`` as ``17850``, unless ids such as ``1.5`` or ``1.00`` show that decimals count."""
    decimals = {text for text in texts if "." in text and _DECIMAL.fullmatch(text)}
    if decimals and all(map(_WHOLE.fullmatch, decimals)):
        return [text[:-2] if text in decimals else text for text in texts]
    return texts


def _plain(one: Any) -> str | int:
    if type(one) is str or type(one) is int:
        return one
    whole = isinstance(one, Real) and not isinstance(one, bool) and one % 1 == 0
    return int(one) if whole else str(one)


def _spells_int(one: str | int) -> bool:
    return bool((whole := _WHOLE.fullmatch(str(one))) and not whole[2])


def _fit_int64(ids: list[str | int]) -> bool:
    return bool(ids) and all(type(one) is int and abs(one) < 2**63 for one in ids)
