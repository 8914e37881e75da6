"""The rows of a CSV or TSV file, whichever way it quotes.

DuckDB reads a file in which each line is one row. Python's ``csv`` is slower, but follows any
quoting, so it first rewrites every other file in the one form that DuckDB reads exactly.
"""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb

from .database import Database
from .layout import TextLayout, records

Opener = Callable[..., IO[str]]  # takes `newline`, as `open` does
Picks = dict[str, int]  # the position of each role's column

_LONGEST_FIELD = 1 << 21
_DIALECTS: tuple[dict[str, Any], ...] = (
    {},  # as spreadsheets write
    {"escapechar": "\\"},  # as Spark and MySQL write
    {"quoting": csv.QUOTE_NONE},  # a quotation mark is just a character
)


def insert_delimited(db: Database, opened: Opener, layout: TextLayout, picks: Picks) -> None:
    """Add the file's rows to the table ``log``."""
    copy, width = db.folder / "rows", len(layout.columns or ())
    quotes = _copy_as_utf8(opened, layout, copy)
    db.connection.begin()
    try:
        rows = _insert(db, copy, layout.separator, width, picks, pad=True)
    except duckdb.Error:
        rows = None
    if rows is not None and (not quotes or rows == _count_lines(copy)):
        db.connection.commit()
        return
    db.connection.rollback()
    _rewrite(opened, layout, picks, copy)
    in_order = {role: n for n, role in enumerate(picks)}
    _insert(db, copy, ",", len(picks) + 1, in_order, pad=False)


def _copy_as_utf8(opened: Opener, layout: TextLayout, copy: Path) -> bool:
    """Copy the lines below the header, and say whether they hold a quotation mark."""
    quotes = False
    with opened() as text, copy.open("w", encoding="utf-8", newline="\n") as file:
        list(islice(text, layout.first_row))
        while piece := text.read(1 << 18):
            file.write(piece)
            quotes = quotes or '"' in piece
        file.write("\n")
    return quotes


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(map(b"\n".__ne__, file))


def _insert(db: Database, path: Path, separator: str, width: int, picks: Picks, pad: bool) -> int:
    fields = ", ".join(f'c{n} AS "{role}"' for role, n in picks.items())
    query = (
        f"INSERT INTO log BY NAME SELECT {fields} FROM read_csv($1, sep = $2, columns = $3, "
        f"""quote = '"', escape = '"', auto_detect = false, header = false, """
        f"new_line = '\\n', null_padding = {pad})"
    )
    columns = {f"c{n}": "VARCHAR" for n in range(width)}
    return db.connection.execute(query, [str(path), separator, columns]).fetchone()[0]


def _rewrite(opened: Opener, layout: TextLayout, picks: Picks, copy: Path) -> None:
    """Write the picked fields as the first dialect that fits the whole file reads them."""
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    problems = []
    for dialect in _DIALECTS:
        with opened(newline="") as text, copy.open("w", encoding="utf-8", newline="") as file:
            rows = _checked_rows(text, layout, dialect)
            try:
                # DuckDB would take a lone empty field for an empty line, hence one more.
                csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(
                    [*(row[n] for n in picks.values()), ""] for row in rows
                )
                return
            except csv.Error as error:
                problems.append(error)
    raise ValueError(f"{problems[0]} Correct the file there.")


def _checked_rows(text: IO[str], layout: TextLayout, dialect: Any) -> Iterator[list[str]]:
    header = list(islice(text, layout.first_row))[-1:]
    width, start, end = len(layout.columns or ()), layout.first_row, layout.first_row
    # Many programs write tabs and never quote. Elsewhere, what looks like quoting is meant so.
    bare_quotes = layout.separator == "\t" and '"' not in "".join(header)
    literal = "quoting" in dialect

    def counted() -> Iterator[str]:
        nonlocal end
        for line in text:
            end += 1
            yield line

    try:
        for row in records(counted(), layout.separator, strict=True, **dialect):
            if any(row[width:]):
                raise csv.Error(f"it has {len(row)} fields, and the header has {width}")
            if literal and not bare_quotes and any(map(_looks_quoted, row)):
                raise csv.Error("it has quotes")
            if bare_quotes and end > start + 1 and any(_holds_rows(x, width) for x in row):
                raise csv.Error("a quote there runs on into the next rows")
            start = end
            if row:
                yield row + [""] * (width - len(row))
    except csv.Error as error:
        cause = str(error)
        if re.search("expected|end of data|field limit", cause):
            cause = "a quote there does not close at the end of its field"
        raise csv.Error(f"Line: {start + 1:,} cannot be read: {cause}.") from error


def _looks_quoted(field: str) -> bool:
    return field.startswith('"') and (field.endswith('"') or field.count('"') % 2 == 1)


def _holds_rows(field: str, width: int) -> bool:
    """Whether the lines in a field are rows that two unrelated quotes happen to enclose."""
    lines = re.split(r"[\r\n]+", field)
    with_fields = sum(bool(re.search(r"[^\t]\t", line)) for line in lines)
    return 0 < len(lines) - 1 <= with_fields and field.count("\t") >= width - 1
