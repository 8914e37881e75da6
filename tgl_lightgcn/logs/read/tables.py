"""Tables that are no logs, such as items with their titles or a list of ids, read as logs are."""

from pathlib import Path

import pandas as pd

from ..ids import encode
from .columns import Roles, WrongTable, candidates
from .database import scratch_database
from .formats import Spelling, naming, open_source, open_text
from .paths import File, StrPath, as_list, find_files


def read_table(path: StrPath, role: str = "item", encoding: str = "utf-8") -> pd.DataFrame:
    """Every column as text, with None where it is empty. The ids' column is renamed ``role``."""
    roles = Roles({role: None}, (role,))
    with scratch_database() as db:
        file, *others = find_files(as_list(path), db.folder)
        if others:
            raise ValueError(f"{path} holds several files. Name the one with the {role}s.")
        with naming(file, encoding):
            source = open_source(db, file, roles, Spelling(encoding=encoding))
            ids = source.columns.index(roles.choose(source.columns)[role])
            picks = {role if n == ids else f"c{n}": n for n in range(len(source.columns))}
            fields = ", ".join(f'"{name}" VARCHAR' for name in picks)
            db.connection.execute(f"CREATE TABLE log ({fields})")
            source.insert(picks)
        rows = db.connection.execute("FROM log").fetchall()
    names = [role if n == ids else name for n, name in enumerate(source.columns)]
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    positions, vocabulary = encode(frame[role])
    frame = frame[positions >= 0].reset_index(drop=True)
    frame[role] = pd.Series(vocabulary.ids[positions[positions >= 0]], dtype=object)
    return frame


def read_ids(path: StrPath, role: str = "item", encoding: str = "utf-8") -> list[str]:
    """The ids in a table's column for ``role``, or else one id on each line."""
    file = File(Path(path).expanduser(), str(path), True)
    if file.path.suffix.lower() not in (".parquet", ".pq", ".zip"):
        with naming(file, encoding), open_text(file.path, encoding) as text:
            lines = [line.strip() for line in text if line.strip()]
        # A table's first line has a separator, unless it has one column.
        if not any(mark in "".join(lines[:1]) for mark in ",;\t|{["):
            ids = [x[1:-1].replace('""', '"') if x[0] == x[-1] == '"' else x for x in lines]
            return ids[1:] if candidates(ids[:1], role) else ids
    try:
        return read_table(path, role, encoding)[role].tolist()
    except WrongTable as error:
        raise ValueError(f"{error} Or put one id on each line.") from error
