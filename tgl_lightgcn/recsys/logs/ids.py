"""Users' own ids, kept apart from positions in a table."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse
from numbers import Real
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .values import NO_VALUE, factorize

Positions = NDArray[Any]  # of int32 or int64

_INTEGER = re.compile("0|-?[1-9][0-9]*")
# pandas turns a column of integers into floats when one is missing, and saves 17850 as 17850.0.
_WHOLE = re.compile(rf"({_INTEGER.pattern})(\.0)?")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
NO_ID_WORDS = r"(?i:null|none|nil|unknown|not set|blank|empty|guest|anonymous|total|[-_=.?()<>]+)"
# What stands for no id, and what all the other ids must look like for that to be so.
_NO_ID = {NO_VALUE: "", f"{NO_ID_WORDS}|-1": r"(?!-).*\d", "NA": "(0|[1-9][0-9]*)$"}
_ANY_NO_ID = re.compile("|".join(_NO_ID))


class Vocabulary:
    """Distinct ids, as ``str`` or ``int``. ``7``, ``" 7"`` and ``"7.0"`` find one another."""

    def __init__(self, ids: Iterable[Any]) -> None:
        plain = [*map(_plain, ids)]
        fit = plain and all(type(one) is int and abs(one) < 2**63 for one in plain)
        self.ids = np.array(plain, np.int64 if fit else object)
        self.ids.flags.writeable = False

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def position(self) -> dict[str, int]:
        return {str(one): n for n, one in enumerate(self.ids.tolist())}

    @cached_property
    def _respelled(self) -> dict[str, int]:
        """The positions of the ids that are stored in another spelling than their usual one."""
        odd = (text for text in self.position if not text.isalnum())
        return {usual: self.position[x] for x in odd if (usual := _usual_spelling(x)) != x}

    def index(self, one: Any) -> int:
        """The id's position, or -1. The same spelling comes before any other."""
        if (text := str(_plain(one))) not in self.position:
            text = _usual_spelling(text)
        return self.position[text] if text in self.position else self._respelled.get(text, -1)

    def find(self, ids: Iterable[Any]) -> Positions:
        """Each id's position, or -1."""
        return np.array([*map(self.index, ids)], np.int64)

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """These ids in their places, then those that only ``other`` has, all of one type."""
        new = [] if other is self else other.ids[self.find(other.ids) < 0].tolist()
        if not new:
            return self
        ids = self.ids.tolist() + new
        are_integers = type(ids[0]) is int and all(map(_INTEGER.fullmatch, map(str, ids)))
        return Vocabulary(map(int if are_integers else str, ids))


def encode(
    column: pd.Series, as_text: bool = False, missing: list[str] | None = None
) -> tuple[Positions, Vocabulary]:
    """Each row's position among the column's ids sorted as text, or -1 if it has no id.

    Ids are integers if all are whole numbers, unless ``as_text``. ``missing`` adds to the usual
    markers of no id, and an empty list turns those off.
    """
    codes, values = factorize(column)
    ids = [*map(_plain, values.tolist())]
    texts = _without_float_suffix(
        [x if x.isascii() and x.isalnum() else cleaned(x) for x in map(str, ids)]
    )
    known = {*texts} - {"", *(missing or ())}
    if missing != []:
        known -= _markers_of_no_id(known)
    of_text = (text in known for one, text in zip(ids, texts, strict=True) if type(one) is str)
    integers = not as_text and not any(of_text)
    in_order = sorted(known)
    positions = np.append(pd.Index(in_order, object).get_indexer(texts), -1).astype(np.int32)
    return positions[codes], Vocabulary(map(int, in_order) if integers else in_order)


def checked_ids(ids: Iterable[Any] | None, count: int, name: str) -> Vocabulary:
    """The vocabulary of ``count`` ids that a user supplied, or else of the positions."""
    vocabulary = Vocabulary(range(count) if ids is None else ids)
    if not len(vocabulary) == len(vocabulary.position) == count:
        raise ValueError(f"{name} must be {count} distinct ids, not {len(vocabulary.position)}.")
    return vocabulary


def cleaned(text: str) -> str:
    """The text without what nobody can see: spaces round it, their kind, and its Unicode form."""
    return normalize("NFC", text).replace("\xa0", " ").strip("\0\u200b\ufeff ").strip()


def _markers_of_no_id(texts: set[str]) -> set[str]:
    suspects = {*filter(_ANY_NO_ID.fullmatch, filterfalse(str.isdigit, texts))}
    others = texts - suspects or ["text"]
    return {
        text
        for marker, usual in _NO_ID.items()
        for text in suspects
        if re.fullmatch(marker, text) and all(map(re.compile(usual).match, others))
    }


def _usual_spelling(text: str) -> str:
    return whole[1] if (whole := _WHOLE.fullmatch(text := cleaned(text))) else text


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
