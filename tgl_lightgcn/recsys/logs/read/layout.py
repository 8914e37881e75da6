"""Where a text file's header is, and what separates its fields.

The header is the line that names the user and the item, and the separator is the one that makes it
do so. A general sniffer cannot be asked instead: DuckDB's takes a row that starts with ``#`` for a
comment, strips apostrophes from ids, and passes over rows that it finds irregular.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from ..values import warn
from .columns import Roles, WrongTable, bare_name, listed
from .paths import File

_SEPARATORS = (", ", "; ", ",", ";", "\t", "|", "::", " ")
_MOVIELENS = ["user", "item", "rating", "timestamp"]
_MOVIELENS_100K = re.compile(r"u\.data|u\w\.(base|test)")
_MARK = re.compile(r"[,;\t|]")
_DIGIT = re.compile(r"\d")
_MISSING = ("", "na", "nan", "null", "none")
_ROWS_COMPARED = 20


class TextLayout(NamedTuple):
    """``columns`` of None means one line for each user: ``user item item ...``."""

    separator: str
    columns: list[str] | None
    first_row: int = 0  # lines before the data


def find_layout(
    file: File, lines: list[str], roles: Roles, columns: list[str] | None, lists: bool
) -> TextLayout:
    """The layout of ``file``, from its first ``lines``, of which some are not empty."""
    first = next(line for line in lines if line.strip())
    if lists:
        return _without_header(TextLayout(" ", None), lines, roles)
    if columns is not None:
        for separator in _SEPARATORS:
            if len(_split(first, separator)) == len(columns):
                return _without_header(TextLayout(separator, columns), lines, roles)
        raise WrongTable(f"The first line does not have {len(columns)} fields: {first[:80]!r}.")
    if header := _header(lines, roles, all):
        return header
    tags = file.path.name == "tags.dat" and not file.requested  # as wide as the ratings beside it
    if first.count("::") == len(_MOVIELENS) - 1 and not tags:
        return _without_header(TextLayout("::", _MOVIELENS), lines, roles)
    if _MOVIELENS_100K.match(file.path.name):
        return _without_header(TextLayout("\t", _MOVIELENS), lines, roles)
    if _has_lists(lines):
        return TextLayout(" ", None)
    if header := _header(lines, roles, any):
        return header  # choosing its columns will say which one is missing
    seen = _likely_header(lines)
    if len(roles.ids) == 1:
        raise WrongTable(
            f"Found no {roles.ids[0]} column among {listed(seen)}. Rename that column."
        )
    raise WrongTable(
        f"Found no user and item columns among {listed(seen)}. Name them with user= and item= "
        "(--user-column, --item-column). With no header, give columns= (--columns user,item,...) "
        "or, for 'user item item ...' lines, format='lists' (--format lists)."
    )


def records(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[list[str]]:
    """``csv.reader`` for a separator of any length."""
    if len(separator) == 1:
        return csv.reader(lines, delimiter=separator, **dialect)
    unit = "\x1f"
    rows = records((line.replace(separator, unit) for line in lines), unit, **dialect)
    return ([field.replace(unit, separator) for field in row] for row in rows)


def _header(lines: list[str], roles: Roles, enough: Callable[..., bool]) -> TextLayout | None:
    # Spaces come last for every line, because a title may well say "user item ratings".
    for separators in (_SEPARATORS[:-1], _SEPARATORS[-1:]):
        for number, line in enumerate(lines):
            for separator in (one for one in separators if one in line):
                fields = _split(line, separator)
                if not _separates(separator, line, lines[number + 1 :]):
                    continue
                found = [roles.candidates(fields, role) for role in roles.ids]
                if len(fields) > 1 and enough(found):
                    names = [columns[0] for columns in found if columns]
                    if not _is_a_row([_split(x, separator) for x in lines], number, names, roles):
                        return TextLayout(separator, fields, number + 1)
    return None


def _separates(separator: str, line: str, below: list[str]) -> bool:
    """False if the spaces in ``separator`` are part of a title, of names, or of only some rows."""
    if separator == " ":
        row = next((other for other in below if other.strip()), "")
        same_width = len(_split(row.strip(), " ")) == len(line.split())
        return not _MARK.search(line) and (same_width or not _MARK.search(row))
    if not separator.endswith(" "):
        return True
    unspaced = any(re.search(rf'{separator[0]}"\w', other) for other in below)
    return not unspaced and len(_split(line, separator)) == len(_split(line, separator[0]))


def _likely_header(lines: list[str]) -> list[str]:
    """For a message: the first line that has the most common number of fields, above one."""
    rows = [(sep, _split(line, sep)) for sep in _SEPARATORS[2:-1] for line in lines[:20]]
    counts = Counter((sep, len(row)) for sep, row in rows if len(row) > 1)
    return max(rows, key=lambda one: (counts[one[0], len(one[1])], len(one[1])))[1]


def _is_a_row(rows: list[list[str]], number: int, names: list[str], roles: Roles) -> bool:
    """Whether ``names``, such as ``member`` and ``book``, are only values in row ``number``."""
    row, below = rows[number], [other for other in rows[number + 1 :] if any(other)]
    named = any(roles.named[role] for role in roles.ids)
    like_ids = any(bare_name(name).endswith("id") for name in names)
    if named or like_ids or not all(_numbered(row, below)):
        return False
    width = sum(map(bool, row))
    table_above = list(takewhile(lambda other: sum(map(bool, other)) >= width, rows[:number][::-1]))
    title_lines = 1 if {bare_name(name) for name in names} <= {*roles.ids} else 0
    places = [row.index(name) for name in names]
    recurs = any(
        other != row and [other[n:][:1] for n in places] == [[x] for x in names] for other in below
    )
    return len(table_above) > title_lines or recurs or bool(_numbered(row, below))


def _numbered(row: list[str], below: list[list[str]]) -> list[bool]:
    """For each column whose next cells all have digits, whether ``row`` has one there too."""
    columns = zip(row, *below[:_ROWS_COMPARED], strict=False) if below else ()
    return [
        bool(_DIGIT.search(top))
        for top, *cells in columns
        if bare_name(top) not in _MISSING and all(map(_DIGIT.search, cells))
    ]


def _without_header(layout: TextLayout, lines: list[str], roles: Roles) -> TextLayout:
    """``layout``, after making sure that the first line is a row or else can be passed over."""
    number = next(n for n, line in enumerate(lines) if line.strip())
    separator = layout.separator if layout.columns else None
    rows = [_split(x, separator) if separator else x.split() for x in lines[number:] if x.strip()]
    first, *others = rows
    names = [columns[0] for role in roles.ids if (columns := roles.candidates(first, role))]
    if len(names) == len(roles.ids) and not _is_a_row(rows, 0, names, roles):
        return layout._replace(first_row=number + 1)
    if len(others) > 1 and (numbered := _numbered(first, others)) and not any(numbered):
        doubt = (
            f"The first line looks like a header: {listed(first)}. Name its columns with user= and "
            "item= (--user-column, --item-column) alone, or else add the header 'user,item,...'."
        )
        if len(numbered) > 1:
            raise ValueError(doubt)
        # One cell without a digit proves little: a user may be called "guest".
        warn(f"{doubt} It is read as a row.")
    return layout


def _has_lists(lines: list[str]) -> bool:
    """Lines of several lengths, one for each user, and nothing that reads like a header."""
    rows = [fields for line in lines if (fields := line.split())]
    like_ids = all(re.fullmatch(r"[\w-]*\d[\w-]*", field) for row in rows for field in row)
    return like_ids and len({*map(len, rows)}) > 1 and len({row[0] for row in rows}) == len(rows)


def _split(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(records([line.rstrip("\n")[:100_000]], separator), [])]
