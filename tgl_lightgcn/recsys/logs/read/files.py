"""Files as one table: a log with a column for each role, a table of items, or a list of ids."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..filters import Table
from ..ids import encode
from ..times import Times
from ..values import warn
from .columns import IDS, Roles, WrongTable, bare_name, candidates, listed
from .database import Database, scratch_database
from .formats import FORMATS, EmptyFile, FileOptions, Source, errors_of, open_source, open_text
from .packed_times import pack_times
from .paths import File, StrPath, as_list, find_files

# The Parquet types that need no detour through text, which would cost time and memory.
_NUMBERS = r"U?(TINY|SMALL|BIG)?INT(EGER)?|DOUBLE"
_DIRECT = {"time": f"{_NUMBERS}|DATE|TIMESTAMP.*"} | dict.fromkeys(IDS, f"{_NUMBERS}|FLOAT")
_HELD_OUT = re.compile(r"(?<![a-z])(test|valid|hold_?out|(val|dev|eval)(?![a-z]))")


class _Part(NamedTuple):
    file: File
    source: Source
    chosen: dict[str, str]  # a name that the source lacks is that of a partition folder

    def roles(self) -> set[str]:
        return self.chosen.keys() - {"event"}

    def describe(self) -> str:
        return f"{self.file.name} has {listed(self.source.columns)}"

    def other_columns(self) -> set[str]:
        used = {bare_name(self.chosen[role]) for role in self.roles()}
        return {*map(bare_name, self.source.columns)} - used


def read_log(paths: list[Path], roles: Roles, options: FileOptions) -> Table | None:
    """The rows of every log among ``paths``. None if all are empty and the log may be so."""
    if options.format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {options.format!r}.")
    with scratch_database() as db:
        files = find_files(paths, db.folder, roles.may_be_empty)
        if not (parts := _logs_among(db, files, roles, options)):
            return None
        _check_alike(parts)
        columns = {role: name for part in parts[::-1] for role, name in part.chosen.items()}
        cells = _cells(db, parts, list(columns), options)
        times: Times | None = None
        if "time" in columns:
            if (values := cells.pop("time")) is None:
                times = pack_times(db, columns["time"], options.time_format)
            else:
                times = Times(columns["time"], pd.Series(values, copy=False), options.time_format)
    frame = pd.DataFrame(cells, copy=False)
    repeats = np.logical_and(*(_is_header(frame[role], role, parts) for role in IDS))
    header = [name for part in parts for name in (*part.source.columns, *part.file.partitions())]
    skipped = sum((part.source.skipped for part in parts), Counter[str]())
    return Table(frame, times, columns, header, skipped, repeats, ids_as_text=True)


def read_table(path: StrPath, role: str = "item", encoding: str = "utf-8") -> pd.DataFrame:
    """Every column as text, with None where it is empty. The ids' column is renamed ``role``."""
    roles = Roles({role: None}, (role,))
    with scratch_database() as db:
        file, *others = find_files(as_list(path), db.folder)
        if others:
            raise ValueError(f"{path} holds several files. Name the one with the {role}s.")
        with errors_of(file, encoding):
            source = open_source(db, file, roles, FileOptions(encoding=encoding))
            ids = source.columns.index(roles.choose(source.columns)[role])
            picks = {role if n == ids else f"c{n}": n for n in range(len(source.columns))}
            db.create_log(picks)
            source.insert(picks)
        rows = db.connection.execute("SELECT * EXCLUDE spare FROM log").fetchall()
    names = [role if n == ids else name for n, name in enumerate(source.columns)]
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    positions, vocabulary = encode(frame[role])
    frame = frame[positions >= 0].reset_index(drop=True)
    frame[role] = pd.Series(vocabulary.ids[positions[positions >= 0]], dtype=object)
    return frame


def read_ids(path: StrPath, role: str = "item", encoding: str = "utf-8") -> pd.DataFrame:
    """As :func:`read_table`, but the file may also have just one id on each line."""
    file = File(Path(path).expanduser(), str(path), True)
    if file.path.suffix.lower() not in (".parquet", ".pq", ".zip"):
        with errors_of(file, encoding), open_text(file.path, encoding) as text:
            lines = [line.strip() for line in text if line.strip()]
        # A table's first line has a separator, unless it has one column.
        if not any(mark in "".join(lines[:1]) for mark in ",;\t|{["):
            ids = [x[1:-1].replace('""', '"') if x[0] == x[-1] == '"' else x for x in lines]
            return pd.DataFrame({role: ids[1:] if candidates(ids[:1], role) else ids}, dtype=object)
    try:
        return read_table(path, role, encoding)
    except WrongTable as error:
        raise ValueError(f"{error} Or put one id on each line.") from error


def join_ids(ids: list[str], paths: list[Path], role: str, per_user: bool) -> Any:
    """``ids`` and those in the files as a list or, if the files name users too, as a table."""
    tables = [read_ids(path, role) for path in paths]
    owners = [Roles({"user": None}, ()).choose(list(table.columns)) for table in tables]
    if not (per_user and any(owners)):
        return [*ids, *(one for table in tables for one in table[role])]
    if ids or not all(owners):
        raise ValueError("Give items for each user, or items for all users, but not both.")
    pairs = zip(tables, owners, strict=True)
    return pd.concat(table.assign(user=table[x["user"]])[["user", role]] for table, x in pairs)


def _cells(
    db: Database, parts: list[_Part], roles: list[str], options: FileOptions
) -> dict[str, Any]:
    """Each role's column. Dates in text are None here, and stay in the table ``log``."""
    direct: dict[str, list[pd.Series]] = {}
    for role in roles:
        kind, *more = {part.source.types.get(part.chosen.get(role, ""), "") for part in parts}
        if not more and re.fullmatch(_DIRECT.get(role, _NUMBERS), kind):
            direct[role] = []
    db.create_log(as_text := [role for role in roles if role not in direct])
    for file, source, chosen in parts:
        names = source.columns
        own = {role: names.index(name) for role, name in chosen.items() if name in names}
        with errors_of(file, options.encoding):
            for role, pieces in direct.items():
                pieces.append(source.fetch(own.pop(role)))
            for role in {*as_text} - own.keys():
                db.set_default(role, file.partitions().get(chosen.get(role, "")))
            if as_text:
                source.insert(own)

    def column(role: str) -> Any:
        if role in direct:
            return pd.concat(direct.pop(role), ignore_index=True)
        if role == "time":
            return None if options.time_format else db.numbers("time")
        numbers = db.numbers(role) if role in ("rating", "weight") else None
        return db.categories(f'"{role}"') if numbers is None else numbers

    return {role: column(role) for role in roles}


def _logs_among(db: Database, files: list[File], roles: Roles, options: FileOptions) -> list[_Part]:
    parts: list[_Part] = []
    others: dict[File, WrongTable] = {}
    for file in files:
        try:
            with errors_of(file, options.encoding):
                source = open_source(db, file, roles, options)
                chosen = roles.choose(source.columns, [*file.partitions()])
            parts.append(_Part(file, source, chosen))
        except EmptyFile:
            if len(files) == 1 and not roles.may_be_empty:
                raise
        except WrongTable as error:
            if len(files) == 1 or file.requested:
                raise
            others[file] = error
    series = {_series(part.file) for part in parts}
    for file, reason in others.items():
        if _series(file) in series:  # named like the logs, so it is a broken part of the log
            raise reason
    names = ", ".join(file.name for file in others or files)
    if not parts and (others or not roles.may_be_empty):
        cause = next(iter(others.values()), "All are empty.")
        raise ValueError(f"None of {names} is a log. {cause}")
    if others:
        warn(f"Skipped, as they have no user and item columns: {names}.")
    return parts


def _check_alike(parts: list[_Part]) -> None:
    """Check that the files are one log. A column may be added, but ratings and tags differ."""
    requested = all(part.file.requested for part in parts)
    remedy = "Give the path of the one that is the log, or a list of those to join."
    folders = [Path(part.file.name).absolute().parts for part in parts]
    shared = {*folders[0]}.intersection(*folders)
    names = ["/".join(name for name in path if name not in shared) for path in folders]
    twins = {name.replace("train", "test") for name in names if "train" in name}
    held_out = [name for name in names if name in twins or _HELD_OUT.search(name.lower())]
    if 0 < len(held_out) < len(parts) and not requested:
        warn(f"{listed(held_out)} may be a test part, and is read with the other files. {remedy}")
    widest = max(parts, key=lambda part: len(part.source.columns))
    for part in parts:
        alike = part.roles() == widest.roles() and part.other_columns() <= widest.other_columns()
        if not alike and _series(part.file) != _series(widest.file):
            both = f"{widest.describe()}; {part.describe()}"
            if not requested:
                raise ValueError(f"These tables do not belong together: {both}. {remedy}")
            warn(f"Tables with different columns are read as one: {both}.")
            return


def _series(file: File) -> str:
    """The name without its numbers, so ``part-01-3fa9.csv`` equals ``part-02-77c0.csv``."""
    return re.sub(r"[a-f]*\d[\da-f]*", "0", file.path.name.lower())


def _is_header(ids: pd.Series, role: str, parts: list[_Part]) -> Any:
    """The rows that have their column's name for an id, as where files were concatenated."""
    forms = ("{}", "\ufeff{}", '\ufeff"{}"')
    names = {form.format(part.chosen[role]) for part in parts for form in forms}
    return not pd.api.types.is_numeric_dtype(ids) and ids.isin(names)
