"""Files as one table: a log, a table of items or of users, or a list of ids."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ...._checks import one_of
from ..reading import HEAD, ROLES, Reading, Table
from ..values import warn
from .columns import IDS, WrongTable, candidates, listed, meaning
from .database import Database, literal, scratch_database
from .formats import FORMATS, EmptyFile, Source, errors_of, open_source
from .paths import File, StrPath, as_list, find_files

_HELD_OUT = r"(?<!la)(?<!con)(?<!grea)test|(?<![a-z])(valid|hold_?out|(val|dev|eval)(?![a-z]))"
_MOST_REPEATS = 0.75  # of the rows at the times that files share
_LIST_THEM = "Give the path of the one that is the log, or a list of those to join."
# The Parquet types that need no detour through text, which would cost time and memory.
_DIRECT = r"U?(TINY|SMALL|BIG)?INT(EGER)?|DOUBLE|FLOAT|DECIMAL\(\d+,[1-9]\d*\)|DATE|TIMESTAMP.*"
# Where files were concatenated, the header comes again, perhaps after a byte order mark. The CASE
# keeps DuckDB from trimming every row, which would take twice as long as reading it.
_WITHOUT_HEADERS = """FROM (SELECT {0} FROM ({1})) WHERE CASE
    WHEN typeof("user") <> 'VARCHAR' OR NOT contains("user"::VARCHAR, {2}) THEN true
    ELSE (trim("user"::VARCHAR, ' "\ufeff'), trim(item::VARCHAR, ' "\ufeff'))
        IS DISTINCT FROM ({2}, {3}) END"""


class _Part(NamedTuple):
    """One file of a log."""

    file: File
    query: str  # of the chosen columns, under their keys
    chosen: dict[str, str]
    columns: list[str]


def read_log(paths: list[Path], reading: Reading) -> Table | None:
    """The rows of every log among ``paths``. None if all are empty and the log may be so."""
    one_of(*FORMATS, None).check(reading.format, "format")
    with scratch_database() as db:
        if not (parts := _logs_among(db, find_files(paths, db.folder, reading.continues), reading)):
            return None
        if not all(part.file.requested for part in parts):
            _check_one_log(parts, reading)
        types = _load(db, parts, reading)
        cells = {}
        findings = {"format": reading.format, "time": None}
        with errors_of(parts[0].file, reading.encoding):
            for key, kind in types.items():
                cells[key], order = db.column(key, kind, reading.time_format)
                if order:
                    findings["time"] = order
    names = {key: name for part in parts[::-1] for key, name in part.chosen.items()}
    others = [name for part in parts for name in part.columns if name not in part.chosen.values()]
    lacking = [names[key] for part in parts for key in names.keys() - part.chosen]
    return Table(pd.DataFrame(cells, copy=False), names, others, findings, True, lacking)


def read_table(path: StrPath, role: str = "item") -> pd.DataFrame:
    """Every column of a table of items or of users as text, with None where it is empty."""
    with scratch_database() as db:
        file, *others = find_files(as_list(path), db.folder)
        if others:
            raise ValueError(f"{path} holds several files. Name the one with the {role}s.")
        with errors_of(file, "utf-8"):
            frame = _as_text(db, open_source(db, file, Reading(), role), "ALL")
    return frame.dropna(how="all", ignore_index=True)


def read_ids(path: StrPath, role: str = "item") -> pd.DataFrame:
    """As :func:`read_table`, but the file may be empty, or have just one id on each line."""
    try:
        frame = read_table(path, role)
    except EmptyFile:
        return pd.DataFrame({role: []})
    names = list(frame)
    if found := candidates(names, role) or candidates(names, role, "id"):
        return frame.rename(columns={found[0]: role}).dropna(subset=role)
    if names[1:]:
        raise ValueError(
            f"{path}: Found no {role} column among {listed(names)}. Call one {role!r}, or put one "
            "id on each line."
        )
    return pd.DataFrame({role: [*names, *frame.iloc[:, 0]]})


def _load(db: Database, parts: list[_Part], reading: Reading) -> dict[str, str]:
    """Make the table ``log``, and give the types of its chosen columns."""
    types: dict[str, str] = {}
    for part in parts:
        for key, kind in zip(
            part.chosen, map(str, db.connection.sql(part.query).types), strict=True
        ):
            agrees = types.get(key, kind) == kind and re.fullmatch(_DIRECT, kind)
            types[key] = kind if agrees else "VARCHAR"
    if not parts[1:] and "VARCHAR" not in types.values():  # one Parquet file needs no copy
        db.connection.execute(f"CREATE VIEW log AS {part.query}")
        return types
    definitions = ", ".join(f'"{key}" {kind}' for key, kind in types.items())
    may_overlap = reading.count_repeats and "time" in types and len(parts) > 1
    db.connection.execute(
        f"CREATE TABLE log ({definitions}{', part INTEGER' if may_overlap else ''})"
    )
    for number, part in enumerate(parts):
        fields = f"*, {number} AS part" if may_overlap else "*"
        with errors_of(part.file, reading.encoding):
            db.connection.execute(f"INSERT INTO log BY NAME SELECT {fields} FROM ({part.query})")
    if may_overlap:
        _refuse_overlap(db, parts)
    return types


def _refuse_overlap(db: Database, parts: list[_Part]) -> None:
    """Refuse files that have nearly the same rows at the times which they share.

    A few equal rows are true repeats, in a log that was cut into parts at random.
    """
    shared = "SELECT time FROM log GROUP BY time HAVING min(part) < max(part)"
    rows = f"(FROM log WHERE time IN ({shared})) GROUP BY ALL"
    _, first, last = db.select("hash(*COLUMNS(* EXCLUDE part)), min(part), max(part)", rows)
    twice = first < last
    if twice.sum() > _MOST_REPEATS * len(twice):
        both = " and ".join(parts[ends[twice][0]].file.name for ends in (first, last))
        raise ValueError(
            f"{both} overlap: {twice.sum():,} rows stand in more than one file, and would count "
            "again. Remove them, or do without count_repeats= (--count-repeats). If they are true "
            "repeats, join the files into one."
        )


def _as_text(db: Database, source: Source, limit: object) -> pd.DataFrame:
    query, names = source
    cells = f"SELECT nullif(trim(COLUMNS(*)::VARCHAR), '') FROM ({query}) LIMIT {limit}"
    return pd.DataFrame(db.connection.execute(cells).fetchall(), columns=names, dtype=object)


def _open_part(db: Database, file: File, reading: Reading) -> _Part:
    query, names = source = open_source(db, file, reading)
    folders = file.partitions()
    chosen = reading.choose(_as_text(db, source, HEAD), [*folders])
    fields = ", ".join(
        f'{f"#{names.index(name) + 1}" if name in names else literal(folders[name])} AS "{key}"'
        for key, name in chosen.items()
    )
    query = _WITHOUT_HEADERS.format(fields, query, *(literal(chosen[role]) for role in IDS))
    return _Part(file, query, chosen, names)


def _logs_among(db: Database, files: list[File], reading: Reading) -> list[_Part]:
    parts: list[_Part] = []
    others: dict[File, WrongTable] = {}
    for file in files:
        try:
            with errors_of(file, reading.encoding):
                parts.append(_open_part(db, file, reading))
        except WrongTable as error:
            if not isinstance(error, EmptyFile) or not (files[1:] or reading.continues):
                others[file] = error
    series = {_series(part.file) for part in parts}
    for file, reason in others.items():
        # A file that is named like the logs is a broken part of the log.
        if file.requested or not parts or _series(file) in series:
            raise reason
    if others:
        warn(f"Skipped, as they are no logs: {', '.join(file.name for file in others)}.")
    return parts


def _check_one_log(parts: list[_Part], reading: Reading) -> None:
    """Refuse a test part among the files, ratings beside tags, and views beside purchases."""
    names = [os.path.abspath(part.file.name) for part in parts]
    shared = os.path.commonpath(names)
    held_out = [name for name in names if re.search(_HELD_OUT, name[len(shared) :].lower())]
    if 0 < len(held_out) < len(parts) and not reading.every_row:
        raise ValueError(f"{', '.join(held_out)} may be a test part of the others. {_LIST_THEM}")
    kinds = {}
    for part in parts:
        said = "event" in part.chosen or meaning(part.file.path.name.lower()) in (None, "purchase")
        kinds[(said, *map(part.chosen.__contains__, ROLES))] = part
    if len(kinds) > 1 and len({_series(part.file) for part in parts}) > 1:
        both = "; ".join(f"{x.file.name} has {listed(x.columns)}" for x in kinds.values())
        raise ValueError(f"These tables do not belong together: {both}. {_LIST_THEM}")


def _series(file: File) -> str:
    """The name without its numbers, so ``part-01-3fa9.csv`` equals ``part-02-77c0.csv``."""
    return re.sub(r"[a-f]*\d[\da-f]*", "0", file.path.name.lower())
