"""Where a text file's header is.

It is the line that names the user and the item, and the separator is the one that makes it do so.
DuckDB cannot be asked instead: it takes a row that starts with ``#`` for a comment, and passes over
rows that it finds irregular.
"""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..reading import Reading
from .columns import IDS, RESHAPE, WrongTable, listed

_MARKS = (",", ";", "\t", "|", "::")
_UNIT = "\x1f"  # a separator that no file has
_MOVIELENS = ["user", "item", "rating", "timestamp"]
_MOVIELENS_ROW = r"\w+::\w+::[\d.]+::\d+$"
_WORDS_ABOVE_NUMBERS = r"[^\d\n]+(\n(?=.*\d).*)+"


class Layout(NamedTuple):
    """Without ``columns``, there is one line for each user: ``user item item ...``."""

    separator: str
    columns: list[str]
    first_row: int = 0  # lines before the data


def log_layout(name: str, lines: list[str], reading: Reading, lists: bool) -> Layout:
    """The layout of the log in the file ``name``, from its first ``lines``."""
    header = _header(lines, reading, IDS)
    filled = [*filter(str.strip, lines)] or [""]
    columns = reading.columns or []
    if not (lists or columns):
        if header:
            return header
        if re.match(r"u\.data|u\w\.(base|test)", name) or re.match(_MOVIELENS_ROW, filled[0]):
            columns = _MOVIELENS
        elif not _has_lists(filled):
            raise WrongTable(
                f"Found no user and item columns among {listed(_likely_header(lines).columns)}. "
                "Name them with user= and item= (--user-column, --item-column). With no header, "
                "give columns= (--columns user,item,...) or, for 'user item item ...' lines with "
                f"spaces, format='lists' (--format lists). {RESHAPE}"
            )
    fits = [mark for mark in (*_MARKS, " ") if len(_split(filled[0], mark)) == len(columns)]
    if columns and not fits:
        raise WrongTable(f"The first line does not have {len(columns)} fields.")
    if not header and re.fullmatch(_WORDS_ABOVE_NUMBERS, "\n".join(filled)):
        raise ValueError(
            "The first line looks like a header. If it is one, name its columns with user= and "
            "item= (--user-column, --item-column) alone. If it is a row, add the header "
            "'user,item,...' above it."
        )
    return Layout([*fits, _UNIT][0], columns, header.first_row if header else 0)


def table_layout(lines: list[str], role: str) -> Layout:
    """The layout of a table of items or of users, whose key may have any name."""
    return _header(lines, Reading(), [role]) or _likely_header(lines)


def _header(lines: list[str], reading: Reading, roles: Sequence[str]) -> Layout | None:
    for number, line in enumerate(lines):
        # A title may well say "user item ratings", so spaces count only where nothing else does.
        nearby = "\n".join(lines[number : number + 4])
        for separator in [mark for mark in _MARKS if mark in nearby] or " " * len(roles[1:]):
            fields = _split(line, separator)
            found = [reading.candidates(fields, role) for role in roles]
            if fields[1:] and all(found):
                # Below a row that is as wide, words such as member and book may be only values.
                # They are names beside one such as user or item_id, and above digits.
                is_sure = reading.user or re.search(r"(?i)^\D*\n.*\d|^.*(\buser\b|id\b)", nearby)
                above = _split(lines[number - 1].partition("#")[0], separator)
                if is_sure or not number or sum(map(bool, above)) < len(fields):
                    return Layout(separator, fields, number + 1)
    return None


def _has_lists(lines: list[str]) -> bool:
    """Lines of several lengths, one for each user, and nothing that reads like a header."""
    rows = [*map(str.split, lines)]
    like_ids = not re.search(r"[^\w\s-]|(?<!\S)[^\s\d]+(?!\S)", " ".join(lines))
    return like_ids and len({*map(len, rows)}) > 1 and len({row[0] for row in rows}) == len(rows)


def _likely_header(lines: list[str]) -> Layout:
    """The first of the fullest lines, split at the most frequent mark if most lines have it."""
    some = [*filter(str.strip, lines)][:20] or lines
    separator = max(_MARKS, key="".join(some).count)
    if sum(separator in line for line in some) <= len(some) / 2:
        separator = _UNIT
    line = max(some, key=lambda line: sum(map(bool, _split(line, separator)[1:])))
    return Layout(separator, _split(line, separator), lines.index(line) + 1)


def _split(line: str, separator: str) -> list[str]:
    line = line[:100_000].replace("\0", "").replace(separator, _UNIT)  # csv takes one character
    fields = next(csv.reader([line], delimiter=_UNIT, skipinitialspace=True), [])
    return [field.replace(_UNIT, separator).strip() for field in fields]
