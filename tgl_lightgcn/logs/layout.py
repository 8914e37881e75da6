"""How a text file is laid out, judged from its first lines."""

import csv
import re
from collections.abc import Callable
from typing import NamedTuple

from .columns import Named, candidates, listed

_SEPARATORS = (", ", "; ", ",", ";", "\t", "|", "::", " ")
_MOVIELENS = ["user", "item", "rating", "timestamp"]
_MOVIELENS_100K = re.compile(r"u\.data|u\w\.(base|test)")


class Layout(NamedTuple):
    """``columns`` of None means one line for each user: ``user item item ...``."""

    separator: str
    columns: list[str] | None
    first_row: int = 0  # lines before the data


def find_layout(name: str, lines: list[str], named: Named, columns: list[str] | None) -> Layout:
    """The layout of the file ``name``, whose ``columns`` are given if it has no header."""
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise ValueError("The file is empty.")
    if columns is not None:
        for separator in _SEPARATORS:
            if len(_split(filled[0], separator)) == len(columns):
                return Layout(separator, columns)
        raise ValueError(f"The first line does not have {len(columns)} fields: {filled[0][:80]!r}.")
    if header := _header(lines, named, all):
        return header
    if filled[0].count("::") == len(_MOVIELENS) - 1:
        return Layout("::", _MOVIELENS)
    if _MOVIELENS_100K.match(name):
        return Layout("\t", _MOVIELENS)
    if _has_lists(filled):
        return Layout(" ", None)
    if header := _header(lines, named, any):
        return header  # choosing its columns will say which one is missing
    seen = max(
        (_split(line, separator) for line in filled[:5] for separator in _SEPARATORS[:-1]), key=len
    )
    raise ValueError(
        f"Found no user and item columns among {listed(seen)}. Name them with user= and item= "
        "(--user-column, --item-column). With no header, give columns= (--columns user,item,...) "
        "or, for 'user item item ...' lines, format='lists' (--format lists)."
    )


def _header(lines: list[str], named: Named, enough: Callable[..., bool]) -> Layout | None:
    # Spaces come last for every line, because a title may well say "user item ratings".
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
        for number, line in enumerate(lines, 1):
            for separator in separators:
                fields = [field.strip() for field in _split(line, separator)]
                if separator in _SEPARATORS[:2] and len(fields) != len(_split(line, separator[0])):
                    continue
                found = (candidates(fields, role, named[role]) for role in ("user", "item"))
                if len(fields) > 1 and enough(found):
                    return Layout(separator, fields, number)
    return None


def _split(line: str, separator: str) -> list[str]:
    unit = "\x1f"  # csv takes one character
    return next(
        csv.reader([line.rstrip("\n")[:100_000].replace(separator, unit)], delimiter=unit), []
    )


def _has_lists(lines: list[str]) -> bool:
    """Lines of several lengths, one for each user, and nothing that reads like a header."""
    rows = [line.split() for line in lines]
    like_ids = all(re.fullmatch(r"[\w-]*\d[\w-]*", field) for row in rows for field in row)
    return like_ids and len({*map(len, rows)}) > 1 and len({row[0] for row in rows}) == len(rows)
