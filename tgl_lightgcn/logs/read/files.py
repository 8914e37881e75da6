"""Files as one table with a column for each role. Ids stay text."""

import re
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..filters import Table
from .columns import IDS, Roles, WrongTable, listed, plain
from .database import Database, scratch_database
from .formats import FORMATS, EmptyFile, Source, Spelling, naming, open_source
from .packed_times import pack_times
from .paths import File, find_files


class _Part(NamedTuple):
    file: File
    source: Source
    chosen: dict[str, str]

    def other_columns(self) -> set[str]:
        return {plain(name) for name in self.source.columns if name not in self.roles().values()}

    def roles(self) -> dict[str, str]:
        return {role: name for role, name in self.chosen.items() if role != "event"}


def read_files(paths: list[Path], roles: Roles, spelling: Spelling) -> Table:
    """The rows of every file in ``paths`` that is a log, with columns matched by name."""
    if spelling.format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {spelling.format!r}.")
    with scratch_database() as db:
        parts = _logs_among(db, find_files(paths, db.folder), roles, spelling)
        _require_alike(parts)
        columns = {role: name for part in parts[::-1] for role, name in part.chosen.items()}
        fields = ", ".join(f'"{role}" VARCHAR' for role in columns)
        db.connection.execute(f"CREATE TABLE log ({fields})")
        skipped = Counter[str]()
        for file, source, chosen in parts:
            with naming(file, spelling.encoding):
                source.insert({role: source.columns.index(name) for role, name in chosen.items()})
            skipped += source.skipped
        times = pack_times(db, columns["time"], spelling.time_format) if "time" in columns else None
        read = {
            "user": db.categories,
            "item": db.categories,
            "rating": db.numbers,
            "weight": db.numbers,
            "event": db.categories,
        }
        cells = {role: read[role](f'"{role}"') for role in columns if role in read}
    frame = pd.DataFrame(cells, copy=False)
    headers = np.logical_and(*(_is_header(frame[role], role, parts) for role in IDS))
    header = [name for part in parts for name in part.source.columns]
    return Table(frame, times, columns, header, skipped, headers)


def _logs_among(db: Database, files: list[File], roles: Roles, spelling: Spelling) -> list[_Part]:
    parts: list[_Part] = []
    others: dict[File, WrongTable] = {}
    for file in files:
        try:
            with naming(file, spelling.encoding):
                source = open_source(db, file, roles, spelling)
                parts.append(_Part(file, source, roles.choose(source.columns)))
        except WrongTable as error:
            if len(files) == 1 or (file.requested and not isinstance(error, EmptyFile)):
                raise
            if not isinstance(error, EmptyFile):
                others[file] = error
    series = {_series(part.file) for part in parts}
    for file, reason in others.items():
        if _series(file) in series:  # one of the daily files, say, and no table of another kind
            raise reason
    names = ", ".join(file.name for file in others or files)
    if not parts:
        first = next(iter(others.values()), "All are empty.")
        raise ValueError(f"None of {names} is a log. {first}")
    if others:
        warnings.warn(f"Not read, for want of a log's columns: {names}.", stacklevel=4)
    return parts


def _require_alike(parts: list[_Part]) -> None:
    """A shop's exports may gain a column. Ratings beside tags are two tables, not one log."""
    widest = max(parts, key=lambda part: len(part.source.columns))
    for part in parts:
        alike = part.roles().keys() == widest.roles().keys()
        alike = alike and part.other_columns() <= widest.other_columns()
        if alike or _series(part.file) == _series(widest.file):
            continue
        tables = "; ".join(
            f"{one.file.name} has {listed(one.source.columns)}" for one in (widest, part)
        )
        if not all(one.file.requested for one in parts):
            raise ValueError(
                f"These tables do not belong together: {tables}. Give the path of the one that is "
                "the log, or a list of those to join."
            )
        warnings.warn(f"Tables with different columns are read as one: {tables}.", stacklevel=4)
        return


def _series(file: File) -> str:
    """The name without what numbers it: ``part-00001-3fa9.csv`` is as ``part-00002-77c0.csv``."""
    return re.sub(r"[a-f]*\d[\da-f]*", "0", file.path.name.lower())


def _is_header(ids: pd.Series, role: str, parts: list[_Part]) -> pd.Series:
    """The rows that have their column's name for an id, as where files were concatenated."""
    names = {part.chosen[role] for part in parts}
    return ids.isin(
        [form.format(name) for name in names for form in ("{}", "\ufeff{}", '\ufeff"{}"')]
    )
