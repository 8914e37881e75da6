"""A file of interactions as a DataFrame with one column for each role. Ids stay text."""

import errno
import glob
import re
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb
import fsspec
import pandas as pd

from .columns import Named, choose
from .layout import Layout, find_layout

FORMATS = ("csv", "parquet", "jsonl", "lists")
_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_HEAD = 200  # lines in which the header must stand
# The user of a last row that we add: DuckDB drops all that follows an open quote, without a word.
_END = "\x03end-of-file\x03"
_HASH = "hash"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Table(NamedTuple):
    """The rows, the column that each role came from, and counts of lines that were no rows."""

    frame: pd.DataFrame
    columns: dict[str, Any]
    skipped: Counter[str]


def read_table(
    path: Path,
    named: Named,
    needed: set[str],
    format: str | None,
    columns: list[str] | None,
    encoding: str,
) -> Table:
    """Read ``path``. The arguments are those of :meth:`Interactions.read`."""
    if not path.is_file():
        raise FileNotFoundError(errno.ENOENT, "No such file", str(path))
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r}.")
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    if {".xlsx", ".xls", ".ods"} & {*suffixes[-1:]}:
        raise ValueError("Workbooks are not read. Save the sheet as CSV.")
    format = format or next((_BY_SUFFIX[s] for s in suffixes if s in _BY_SUFFIX), None)
    if columns is not None and format not in (None, "csv"):
        raise ValueError(f"columns names the fields of a CSV file, and cannot apply to {format}.")
    with tempfile.TemporaryDirectory() as folder:
        try:
            with duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as db:
                db.execute("SET enable_progress_bar = false")
                if format == "parquet":
                    return _fetch(db, db.read_parquet(glob.escape(str(path))), named, needed)
                compression = fsspec.utils.infer_compression(path.name)
                disk = fsspec.filesystem("file")
                with disk.open(str(path), "rt", compression=compression, encoding=encoding) as text:
                    copy = Path(folder) / "rows"
                    return _read_text(db, text, path.name, copy, named, needed, format, columns)
        except UnicodeError as error:
            raise ValueError(
                f"The file is not {encoding} text. Name its encoding with encoding= (--encoding), "
                "such as cp1252 or utf-16."
            ) from error
        except (EOFError, LZMAError, OSError, zipfile.BadZipFile, zlib.error) as error:
            if getattr(error, "errno", None):  # the system's error, and no decompressor's
                raise
            raise ValueError(f"The compressed file is damaged ({error}). Copy it again.") from error
        except duckdb.Error as error:
            cause = re.split(r"\n\s*Possible|\n\n", str(error))[0].replace(
                f"{folder}/rows", path.name
            )
            raise ValueError(f"{' '.join(cause.split())[:400]} Mend the file there.") from error


def _read_text(
    db: Any,
    text: IO[str],
    name: str,
    copy: Path,
    named: Named,
    needed: set[str],
    format: str | None,
    columns: list[str] | None,
) -> Table:
    """DuckDB reads a plain UTF-8 ``copy``, so that every encoding and compression reads alike."""
    head = [text.readline().removeprefix("\ufeff"), *islice(text, _HEAD)]
    if "\0" in "".join(head):
        raise UnicodeError
    rest = iter(lambda: text.read(1 << 22), "")
    if format == "jsonl":
        _write(copy, chain(head, rest))
        # As JSON, a value is never taken for a date or a float, which would respell an id.
        objects = "read_json_objects($1, format = 'auto')"
        keys = db.execute(f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects}", [str(copy)])
        fields = {key: "VARCHAR" for (key,) in sorted(keys.fetchall())}
        if not fields:
            raise ValueError("The file holds no JSON objects.")
        return _fetch(db, db.read_json(str(copy), columns=fields), named, needed)
    layout = Layout(" ", None) if format == "lists" else find_layout(name, head, named, columns)
    if layout.columns is None:
        return _read_lists(chain(head, text), named, needed)
    user = choose(layout.columns, named, needed)["user"]
    end = layout.separator.join(_END if name == user else "" for name in layout.columns)
    # Empty lines stand in for the title and the header, so that line numbers stay true.
    body = chain(["\n" * layout.first_row], head[layout.first_row :], rest)
    quotes = _write(copy, chain(body, ["\n", end, "\n"]))
    rows = db.read_csv(
        str(copy),
        auto_detect=False,
        header=False,
        sep=layout.separator,
        quotechar='"',
        escapechar='"',
        columns={f"c{n}": "VARCHAR" for n in range(len(layout.columns))},
        null_padding=True,
        parallel=not quotes,  # DuckDB cannot pad in parallel where a field may span lines
    )
    table = _fetch(db, rows, named, needed, layout.columns)
    if table.frame["user"].iloc[-1:].tolist() != [_END]:
        row = max(1, len(table.frame))
        raise ValueError(f"A quote opens near data row {row:,} and never closes. Mend it there.")
    table = table._replace(frame=table.frame.iloc[:-1])
    above = head[: max(0, layout.first_row - 1)]
    table.skipped["above the header"] = sum(bool(re.search(r"\w", line)) for line in above)
    again = (table.frame["user"] == table.columns["user"]) & (
        table.frame["item"] == table.columns["item"]
    )
    table.skipped["repeated header"] = int(again.sum())
    return table._replace(frame=table.frame[~again]) if again.any() else table


def _write(path: Path, pieces: Iterable[str]) -> bool:
    """Write the text, and say whether it holds a quotation mark."""
    quotes = False
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for piece in pieces:
            file.write(piece)
            quotes = quotes or '"' in piece
    return quotes


def _fetch(db: Any, rows: Any, named: Named, needed: set[str], names: Any = None) -> Table:
    """Columns of numbers as floats and the others as categories, with no string for each row."""
    names = names or rows.columns
    chosen = choose(names, named, needed)
    picks = (f'#{names.index(name) + 1}::VARCHAR AS "{role}"' for role, name in chosen.items())
    rows.project(", ".join(picks)).create("log")
    columns = {role: _column(db, f'"{role}"', role in ("user", "item")) for role in chosen}
    return Table(pd.DataFrame(columns, copy=False), chosen, Counter())


def _column(db: Any, name: str, is_id: bool) -> Any:
    def select(what: str) -> list[Any]:
        return list(db.execute(f"SELECT {what} FROM log").fetchnumpy().values())

    number, text = f"try_cast({name} AS DOUBLE)", f"coalesce({name}, '')"
    if not is_id and select(f"count({name}) = count({number})")[0].all():
        return select(f"coalesce({number}, 'NaN')")[0]
    # Matching rows to texts by their hashes is several times as fast as a cast to an ENUM.
    texts, keys = select(f"DISTINCT {text}, {_HASH}({text})")
    if not (known := pd.Index(keys)).is_unique:
        return select(text)[0]
    return pd.Categorical.from_codes(known.get_indexer(select(f"{_HASH}({text})")[0]), texts)


def _read_lists(lines: Iterable[str], named: Named, needed: set[str]) -> Table:
    chosen = choose(["user", "item"], named, needed)
    users: list[str] = []
    items: list[str] = []
    skipped = Counter[str]()
    for fields in map(str.split, lines):
        skipped["user with no item"] += len(fields) == 1
        users += fields[:1] * (len(fields) - 1)
        items += fields[1:]
    return Table(pd.DataFrame({"user": users, "item": items}, dtype=object), chosen, skipped)
