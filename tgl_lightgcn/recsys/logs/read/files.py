"""Files as one table: a log, a table of items or of users, or a list of ids."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..ids import cleaned
from ..reading import ROLES, SAMPLE_ROWS, Reading, Table, sample_of
from ..values import warn
from .columns import IDS, WrongTable, bare_name, candidates, listed, meaning
from .database import Database, literal, scratch_database
from .formats import FORMATS, EmptyFile, Source, errors_of, open_source, open_text
from .paths import File, Room, StrPath, as_list, find_files

_HELD_OUT = re.compile(r"(?<![a-z])(test|valid|hold_?out|(val|dev|eval)(?![a-z]))")
_LIST_THEM = "Give the path of the one that is the log, or a list of those to join."


class _Part(NamedTuple):
    """One file of a log."""

    file: File
    source: Source
    chosen: dict[str, str]  # a name that the source lacks is that of a partition folder

    def goes_with(self, wider: "_Part") -> bool:
        """A log may gain a column. But ratings differ from tags, and views from purchases."""
        roles, others, said = self._traits()
        wider_roles, wider_others, wider_said = wider._traits()
        alike = roles == wider_roles and others <= wider_others and said == wider_said
        return alike or _series(self.file) == _series(wider.file)

    def _traits(self) -> tuple[set[str], set[str], str | None]:
        """The roles, the other columns, and what the name says if that is "no purchases"."""
        roles = {role: self.chosen[role] for role in self.chosen.keys() & {*ROLES} - {"event"}}
        others = {bare_name(name) for name in self.source.columns if name not in roles.values()}
        said = meaning(self.file.path.name.lower())
        return {*roles}, others, said if said != "purchase" and "event" not in self.chosen else None


def read_log(paths: list[Path], reading: Reading) -> Table | None:
    """The rows of every log among ``paths``. None if all are empty and the log may be so."""
    if reading.format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {reading.format!r}.")
    with scratch_database() as db:
        if not (parts := _logs_among(db, paths, reading)):
            return None
        widest = _widest(parts := _of_one_log(parts, reading))
        with errors_of(widest.file, reading.encoding):
            sample = sample_of(_as_text(db, widest.source, f"LIMIT {SAMPLE_ROWS}"))
        parts = [
            _Part(file, source, reading.choose(source.columns, sample, [*file.partitions()]))
            for file, source, _ in parts
        ]
        names = {key: name for part in parts[::-1] for key, name in part.chosen.items()}
        types = {key: _common_type(parts, key) for key in names}
        definitions = ", ".join(f'"{key}" {kind}' for key, kind in types.items())
        db.connection.execute(f"CREATE TABLE log ({definitions})")
        left_out = sum((Counter(part.source.skipped) for part in parts), Counter[str]())
        sizes = []
        for part in parts:
            with errors_of(part.file, reading.encoding):
                sizes.append(_insert(db, part))
        findings = {"format": "lists"} if reading.format == "lists" else {}
        cells = {}
        for key, kind in types.items():
            column = f'"{key}"'
            values = None
            if kind != "VARCHAR":
                values = db.connection.sql(f"SELECT {column} FROM log").df()[key]
            elif key in ("rating", "weight") or (key == "time" and not reading.time_format):
                values = db.numbers(column)
            if key == "time" and values is None:
                values, findings["time"] = db.dates(reading.time_format)
            cells[key] = db.categories(column) if values is None else values
    others = [x for part in parts for x in part.source.columns if x not in part.chosen.values()]
    return Table(pd.DataFrame(cells, copy=False), names, others, left_out, sizes, findings)


def read_table(path: StrPath, role: str = "item") -> pd.DataFrame:
    """Every column of a table of items or of users as text, with None where it is empty."""
    paths, reading = as_list(path), Reading()
    room = Room(paths)
    with scratch_database() as db:
        file, *others = find_files(paths, db.folder, room)
        if others:
            raise ValueError(f"{path} holds several files. Name the one with the {role}s.")
        with errors_of(file, reading.encoding):
            frame = _as_text(db, open_source(db, file, room, reading, role))
    return frame.dropna(how="all", ignore_index=True)


def read_ids(path: StrPath, role: str = "item") -> pd.DataFrame:
    """As :func:`read_table`, but the file may also have just one id on each line.

    The ids' column is named ``role``.
    """
    file = File(Path(path).expanduser(), str(path), True)
    if file.path.suffix.lower() not in (".parquet", ".pq", ".zip"):
        room = Room([file.path])
        with errors_of(file, "utf-8"), open_text(file.path, "utf-8") as text:
            content = text.read(room.left + 1)
            room.take(len(content))
        lines = [*filter(None, map(cleaned, content.split("\n")))]
        # A table's first line has a separator, unless it has one column.
        if not re.search(r"[,;\t|{\[]", "".join(lines[:1])):
            ids = [x[1:-1].replace('""', '"') if x[0] == x[-1] == '"' else x for x in lines]
            return pd.DataFrame({role: ids[1:] if candidates(ids[:1], role) else ids}, dtype=object)
    frame = read_table(path, role)
    columns = list(frame.columns)
    if len(found := candidates(columns, role) or candidates(columns, role, "id")) != 1:
        raise ValueError(
            f"{path}: Found no single {role} column among {listed(columns)}. Call it {role!r}, or "
            "put one id on each line."
        )
    return frame.rename(columns={found[0]: role}).dropna(subset=role)


def _as_text(db: Database, source: Source, limit: str = "") -> pd.DataFrame:
    fields = ", ".join(f"nullif(trim(({field})::VARCHAR), '')" for _, field in source.fields)
    rows = db.connection.execute(f"SELECT {fields} FROM {source.table} {limit}").fetchall()
    return pd.DataFrame(rows, columns=source.columns, dtype=object)


def _common_type(parts: list[_Part], key: str) -> str:
    kinds = {part.source.types.get(part.chosen.get(key, ""), "VARCHAR") for part in parts}
    return kinds.pop() if len(kinds) == 1 else "VARCHAR"


def _insert(db: Database, part: _Part) -> int:
    """Add a file's rows to the table ``log``, and give their number."""
    file, source, chosen = part
    fields = {name: literal(text) for name, text in file.partitions().items()} | dict(source.fields)
    picked = ", ".join(f'{fields[name]} AS "{key}"' for key, name in chosen.items())
    # Where files were concatenated, the header comes again, perhaps after a byte order mark.
    forms = ("{}", " {}", "{} ", "\ufeff{}", '\ufeff"{}"')
    is_header = " AND ".join(
        f'"{role}" IN ({", ".join(literal(form.format(chosen[role])) for form in forms)})'
        for role in IDS
    )
    rows = f"(SELECT {picked} FROM {source.table})"
    where = "" if source.types else f"WHERE ({is_header}) IS NOT TRUE"
    return db.change(f"INSERT INTO log BY NAME FROM {rows} {where}")


def _logs_among(db: Database, paths: list[Path], reading: Reading) -> list[_Part]:
    room = Room(paths)
    files = find_files(paths, db.folder, room, reading.continues)
    parts: list[_Part] = []
    others: dict[File, WrongTable] = {}
    for file in files:
        try:
            with errors_of(file, reading.encoding):
                source = open_source(db, file, room, reading)
                chosen = reading.choose(source.columns, {}, [*file.partitions()])
            parts.append(_Part(file, source, chosen))
        except EmptyFile:
            if len(files) == 1 and not reading.continues:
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
    if not parts and (others or not reading.continues):
        cause = next(iter(others.values()), "All are empty.")
        raise ValueError(f"None of {names} is a log. {cause}")
    if others:
        warn(f"Skipped, as they are no logs: {names}.")
    return parts


def _of_one_log(parts: list[_Part], reading: Reading) -> list[_Part]:
    """The parts without any test part. Files that the user did not list must be alike."""
    if all(part.file.requested for part in parts):
        return parts
    folders = [Path(part.file.name).absolute().parts for part in parts]
    shared = {*folders[0]}.intersection(*folders)
    names = ["/".join(name for name in path if name not in shared) for path in folders]
    training = [name for name in names if "train" in name.lower()]
    twins = {name.replace("train", "test") for name in training}
    held_out = [name for name in names if name in twins or _HELD_OUT.search(name.lower())]
    if 0 < len(held_out) < len(parts) and not reading.every_row:
        if {*names} - {*held_out, *training}:
            raise ValueError(f"{listed(held_out)} may be a test part of the others. {_LIST_THEM}")
        warn(f"Skipped, as they are not for training: {listed(held_out)}.")
        parts = [part for part, name in zip(parts, names, strict=True) if name not in held_out]
    widest = _widest(parts)
    for part in parts:
        if not part.goes_with(widest):
            both = "; ".join(
                f"{x.file.name} has {listed(x.source.columns)}" for x in (widest, part)
            )
            raise ValueError(f"These tables do not belong together: {both}. {_LIST_THEM}")
    return parts


def _widest(parts: list[_Part]) -> _Part:
    return max(parts, key=lambda part: (len(part.source.columns), part.file.path.stat().st_size))


def _series(file: File) -> str:
    """The name without its numbers, so ``part-01-3fa9.csv`` equals ``part-02-77c0.csv``."""
    return re.sub(r"[a-f]*\d[\da-f]*", "0", file.path.name.lower())
