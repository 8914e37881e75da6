"""Where a text file's header is.

It is the line that names the user and the item, and the separator is the one that makes it do so.
DuckDB cannot be asked instead: it takes a row that starts with ``#`` for a comment, and passes over
rows that it finds irregular.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from ..ids import NO_ID_WORDS
from ..reading import Reading
from ..values import NO_NUMBER
from .columns import IDS, RESHAPE, WrongTable, bare_name, listed
from .paths import File

_SEPARATORS = (",", ";", "\t", "|", "::", " ")
_MOVIELENS = ["user", "item", "rating", "timestamp"]
_MOVIELENS_100K = re.compile(r"u\.data|u\w\.(base|test)")
_MARK = re.compile(r"[,;\t|]")
_DIGIT = re.compile(r"\d")
_NO_NAME = re.compile(f"{NO_NUMBER}|{NO_ID_WORDS}")
_ROWS_COMPARED = 20


class Layout(NamedTuple):
    """``columns`` of None means one line for each user: ``user item item ...``."""

    separator: str
    columns: list[str] | None
    first_row: int = 0  # lines before the data


def log_layout(file: File, lines: list[str], reading: Reading, lists: bool) -> Layout:
    """The layout of a log, from its first ``lines``, of which some are not empty."""
    first = next(line for line in lines if line.strip())
    if lists:
        return _without_header(Layout(" ", None), lines, reading)
    if columns := reading.columns:
        for separator in _SEPARATORS:
            if len(_split(first, separator)) == len(columns):
                return _without_header(Layout(separator, columns), lines, reading)
        raise WrongTable(f"The first line does not have {len(columns)} fields: {first[:80]!r}.")
    roles = [role for role in IDS if not reading.candidates([*file.partitions()], role)]
    if header := _header(lines, reading, IDS) or _header(lines, reading, roles):
        return header
    tags = file.path.name == "tags.dat" and not file.requested  # as wide as the ratings beside it
    if first.count("::") == len(_MOVIELENS) - 1 and not tags:
        return _without_header(Layout("::", _MOVIELENS), lines, reading)
    if _MOVIELENS_100K.match(file.path.name):
        return _without_header(Layout("\t", _MOVIELENS), lines, reading)
    if _has_lists(lines):
        return Layout(" ", None)
    seen = _likely_header(lines).columns or []
    absent = [role for role in IDS if not reading.candidates(seen, role)] or IDS
    raise WrongTable(
        f"Found no {' and '.join(absent)} column among {listed(seen)}. Name the columns with user= "
        "and item= (--user-column, --item-column). With no header, give columns= (--columns "
        "user,item,...) or, for 'user item item ...' lines with spaces, format='lists' (--format "
        f"lists). {RESHAPE}"
    )


def table_layout(lines: list[str], role: str) -> Layout:
    """The layout of a table of items or of users, whose key may have any name."""
    return _header(lines, Reading(), [role]) or _likely_header(lines)


def _header(lines: list[str], reading: Reading, roles: Sequence[str]) -> Layout | None:
    # Spaces come last, because a title may well say "user item ratings".
    tries = [(n, x) for some in (_SEPARATORS[:-1], " ") for n in range(len(lines)) for x in some]
    for number, separator in tries:
        line = lines[number]
        if separator in line.strip(" ") and (separator != " " or _has_only_spaces(lines[number:])):
            fields = _split(line, separator)
            if fields[1:] and all(reading.candidates(fields, role) for role in roles):
                rows = [_split(other, separator) for other in lines]
                if not _is_a_row(rows, number, reading, roles):
                    return Layout(separator, fields, number + 1)
    return None


def _has_only_spaces(lines: list[str]) -> bool:
    """Whether spaces separate the first line's fields, and are not those of a title."""
    row = next(filter(str.strip, lines[1:]), "")
    same_width = len(_split(row.strip(), " ")) == len(lines[0].split())
    return not _MARK.search(lines[0]) and (same_width or not _MARK.search(row))


def _likely_header(lines: list[str]) -> Layout:
    """The first of the fullest lines, under the separator that gives most lines one width."""

    def regularity(separator: str) -> int:
        widths = Counter(len(_split(line, separator)) for line in lines[:_ROWS_COMPARED])
        return max((count for width, count in widths.items() if width > 1), default=0)

    separator = max(_SEPARATORS[:-1], key=regularity)
    rows = [_split(line, separator) for line in lines[:_ROWS_COMPARED]]
    header = max(rows, key=lambda row: sum(map(bool, row[1:])))
    return Layout(separator, header, rows.index(header) + 1)


def _is_a_row(rows: list[list[str]], number: int, reading: Reading, roles: Sequence[str]) -> bool:
    """Whether usual names, such as ``member`` and ``book``, are only values in row ``number``."""
    row = rows[number]
    below = [other for other in rows[number + 1 :] if any(other)]
    names = [reading.candidates(row, role)[0] for role in roles]
    like_ids = any(bare_name(name).endswith("id") for name in names)
    if reading.user or reading.item or like_ids or not all(numbered := _numbered(row, below)):
        return False
    width = sum(map(bool, row))
    table_above = list(takewhile(lambda other: sum(map(bool, other)) >= width, rows[:number][::-1]))
    title_lines = 1 if {*map(bare_name, names)} <= {*roles} else 0
    recurs = any(other != row and {*names} <= {*other} for other in below)
    return len(table_above) > title_lines or recurs or bool(numbered)


def _numbered(row: list[str], below: list[list[str]]) -> list[bool]:
    """For each column whose next cells all have digits, whether ``row`` has one there too."""
    columns = zip(row, *below[:_ROWS_COMPARED], strict=False) if below else ()
    return [
        bool(_DIGIT.search(top))
        for top, *cells in columns
        if not _NO_NAME.fullmatch(top) and all(map(_DIGIT.search, cells))
    ]


def _without_header(layout: Layout, lines: list[str], reading: Reading) -> Layout:
    """``layout``, after making sure that the first line is a row or else can be passed over."""
    number = next(n for n, line in enumerate(lines) if line.strip())
    separator = layout.separator if layout.columns else None
    rows = [_split(x, separator) if separator else x.split() for x in lines if x.strip()]
    first, *others = rows
    if all(reading.candidates(first, x) for x in IDS) and not _is_a_row(rows, 0, reading, IDS):
        return layout._replace(first_row=number + 1)
    if others[1:] and (numbered := _numbered(first, others)) and not any(numbered):
        raise ValueError(
            f"The first line looks like a header: {listed(first)}. If it is one, name its columns "
            "with user= and item= (--user-column, --item-column) alone. If it is a row, add the "
            "header 'user,item,...' above it."
        )
    return layout


def _has_lists(lines: list[str]) -> bool:
    """Lines of several lengths, one for each user, and nothing that reads like a header."""
    rows = [fields for line in lines if (fields := line.split())]
    like_ids = all(re.fullmatch(r"(?=\D*\d)[\w-]+", field) for row in rows for field in row)
    return like_ids and len({*map(len, rows)}) > 1 and len({row[0] for row in rows}) == len(rows)


def _split(line: str, separator: str) -> list[str]:
    line = line[:100_000].replace(separator, "\x1f")  # csv takes one character as its separator
    fields = next(csv.reader([line.replace("\0", "")], delimiter="\x1f", skipinitialspace=True), [])
    return [field.replace("\x1f", separator).strip() for field in fields]
