"""One file of any format: its columns first, and then its rows as text in the table ``log``."""

import glob
import re
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb
import fsspec
import numpy as np
import pandas as pd

from ..values import warn
from .columns import IDS, Roles, WrongTable, bare_name
from .database import Database
from .delimited import Opener, Picks, insert_delimited
from .layout import TextLayout, find_layout
from .paths import File

FORMATS = ("csv", "parquet", "jsonl", "lists")
_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_UNREAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Workbooks are not read. Save the sheet as CSV."),
    **dict.fromkeys((".tar", ".tgz", ".zip", ".7z", ".rar"), "Unpack this archive first."),
}
_HEAD = 200  # lines in which the header must stand


class FileOptions(NamedTuple):
    """What the user said about how the files are written."""

    format: str | None = None
    columns: list[str] | None = None
    encoding: str = "utf-8"
    time_format: str | None = None


class Source(NamedTuple):
    columns: list[str]
    insert: Callable[[Picks], None]
    skipped: Counter[str]  # lines that are not rows, by reason
    types: Mapping[str, str] = {}  # Parquet's, by column
    fetch: Any = None  # gives a typed column, by its position, as a Series


class EmptyFile(WrongTable):
    """The file has no rows and no header."""


def open_source(db: Database, file: File, roles: Roles, options: FileOptions) -> Source:
    """Read no more of ``file`` than it takes to know its columns."""
    suffixes = [suffix.lower() for suffix in Path(file.name).suffixes[-2:]]
    compressed = fsspec.utils.infer_compression(file.path.name) and suffixes[-1] != ".zip"
    last = "".join(suffixes[: -1 if compressed else None][-1:])
    if last in _UNREAD:
        raise WrongTable(_UNREAD[last])
    # pandas and Spark put Parquet's own compression last, as in log.parquet.gzip.
    parquet = "parquet" in map(_BY_SUFFIX.get, suffixes) and last != ".txt"
    format = options.format or _BY_SUFFIX.get(last, "parquet" if parquet else None)
    if options.columns is not None and format not in (None, "csv"):
        raise ValueError(f"columns names the fields of a CSV file, and cannot apply to {format}.")
    if file.path.stat().st_size == 0:
        raise EmptyFile("The file is empty.")
    if format == "parquet":
        return _parquet(db, file.path)
    opened = partial(open_text, file.path, options.encoding)
    # Wrong bytes are no error yet, because the file may not be data.
    with opened(errors="replace") as text:
        head = [text.readline().removeprefix("\ufeff"), *islice(text, _HEAD)]
    if "\0" in (start := "".join(head).lstrip()):
        raise UnicodeError if format or file.requested else WrongTable("It is not text.")
    if re.fullmatch(r'[\s\[\]"]*', start):  # pandas saves an empty frame as [] or as ""
        raise EmptyFile("The file is empty.")
    if format == "jsonl" or (format is None and re.match(r'(\[\s*)?{\s*"', start)):
        return _json(db, opened, roles)
    layout = find_layout(file, head, roles, options.columns, format == "lists")
    above = head[: max(0, layout.first_row - 1)]
    skipped = Counter({"above the header": sum(bool(re.search(r"\w", line)) for line in above)})
    if layout.columns is None:
        return Source([*IDS], partial(_insert_lists, db, opened, layout, head, skipped), skipped)
    return Source(layout.columns, partial(insert_delimited, db, opened, layout), skipped)


def open_text(path: Path, encoding: str, **options: str) -> IO[str]:
    """The decompressed text, without a byte order mark."""
    encoding = "utf-8-sig" if bare_name(encoding) == "utf8" else encoding
    compression = fsspec.utils.infer_compression(path.name)
    disk = fsspec.filesystem("file")
    return disk.open(str(path), "rt", compression=compression, encoding=encoding, **options)


@contextmanager
def errors_of(file: File, encoding: str) -> Iterator[None]:
    """Turn any error in reading ``file`` into one line that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{file.name}: The file is not {encoding} text. Name its encoding with encoding= "
            "(--encoding), such as cp1252 or utf-16."
        ) from error
    except WrongTable as error:
        raise type(error)(f"{file.name}: {error}") from error
    except (ValueError, LookupError) as error:
        raise ValueError(f"{file.name}: {error}") from error
    except (EOFError, LZMAError, OSError, zlib.error) as error:
        if getattr(error, "errno", None):  # the system's error, and no decompressor's
            raise
        raise ValueError(
            f"{file.name}: The compressed file is damaged ({error}). Copy it again."
        ) from error
    except duckdb.Error as error:
        cause = " ".join(re.split(r"\n\s*Possible|\n\n", str(error))[0].split())
        cause = re.sub(r' in file "[^"]*"', "", cause)  # which is a temporary copy
        raise ValueError(f"{file.name}: {cause[:400]} Correct the file there.") from error


def _parquet(db: Database, path: Path) -> Source:
    pattern, rows = glob.escape(str(path)), "read_parquet($1, hive_partitioning = false)"
    table = db.connection.read_parquet(pattern, hive_partitioning=False)
    names, types = table.columns, [str(kind) for kind in table.types]

    def field(n: int) -> str:
        zoned = types[n] == "TIMESTAMP WITH TIME ZONE"
        return f"make_timestamp(epoch_us(#{n + 1}))" if zoned else f"#{n + 1}"

    def text(role: str, n: int) -> str:
        value = field(n)
        if role in IDS and types[n].startswith(("DOUBLE", "FLOAT", "DECIMAL")):
            whole = f"{value} % 1 = 0 AND abs({value}) < 1e38"
            fraction = f"if(isnan({value}), NULL, {value}::VARCHAR)"
            value = f"if({whole}, {value}::HUGEINT::VARCHAR, {fraction})"
        return f'({value})::VARCHAR AS "{role}"'

    def insert(picks: Picks) -> None:
        fields = ", ".join(text(role, n) for role, n in picks.items()) or "true AS spare"
        db.connection.execute(f"INSERT INTO log BY NAME SELECT {fields} FROM {rows}", [pattern])

    def fetch(n: int) -> Any:
        (values,) = db.select(field(n), rows, pattern)
        if np.ma.isMaskedArray(values) and values.dtype.kind in "iu":  # as floats, ids would merge
            values = pd.arrays.IntegerArray(values.data, np.ma.getmaskarray(values))
        return pd.Series(values, copy=False)

    return Source(names, insert, Counter(), dict(zip(names, types, strict=True)), fetch)


def _json(db: Database, opened: Opener, roles: Roles) -> Source:
    copy = Path(tempfile.mkdtemp(dir=db.folder), "objects")
    with opened() as text, copy.open("w", encoding="utf-8", newline="\n") as file:
        shutil.copyfileobj(text, file)
    # As JSON, a value is never taken for a date or a float, which would respell an id.
    objects = "read_json_objects($1, format = 'auto')"
    spellings: dict[str, list[str]] = {}
    for key in sorted(db.select("DISTINCT unnest(json_keys(json))", objects, str(copy))[0]):
        # A key that the user named stands apart from its other spellings.
        name = f" {key}" if key in roles.named.values() else bare_name(key)
        spellings.setdefault(name, []).append(key)
    if not (groups := list(spellings.values())):
        raise WrongTable("The file holds no JSON objects.")

    def insert(picks: Picks) -> None:
        keys = [key for n in picks.values() for key in groups[n]]
        pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        fields = []
        for role, n in picks.items():
            cells = ", ".join(f"cells[{keys.index(key) + 1}]" for key in groups[n])
            clash = f"error('An object has two keys for the {role} that differ only in spelling.')"
            value = f"if(least({cells}) <> greatest({cells}), {clash}, coalesce({cells}))"
            fields.append(f'{value} AS "{role}"')
        db.connection.execute(
            f"INSERT INTO log BY NAME SELECT {', '.join(fields)} "
            f"FROM (SELECT json_extract_string(json, $2) AS cells FROM {objects})",
            [str(copy), pointers],
        )

    return Source([keys[0] for keys in groups], insert, Counter())


def _insert_lists(
    db: Database,
    opened: Opener,
    layout: TextLayout,
    head: list[str],
    skipped: Counter[str],
    picks: Picks,
) -> None:
    rows = [line for line in head[layout.first_row :] if line.strip()]
    # In `1: 5 6` the colon ends the user. In `user:1 item:5` it is part of each id.
    users = {line.partition(":")[0] for line in rows}
    marked = len(users) == len(rows) and all(re.fullmatch(r"\s*[^\s:]+\s*:[^:]*", x) for x in rows)
    marked = marked or all(line.split()[0].endswith(":") for line in rows)
    if any(re.search(r"\d,\s|(^|\s)\d+,\d", line) for line in rows):
        raise ValueError("Its lines have commas, and lists are separated by spaces or tabs.")
    split = [line.split() for line in rows]
    widths, ends = {len(fields) for fields in split}, {fields[-1] for fields in split}
    if len(rows) > 2 and not marked and (widths in ({3}, {4}, {5}) or len(ends) == 1):
        warn(
            "The lines are read as 'user item item ...', but all have one length or one last "
            "field. If they are a table, give columns= (--columns user,item,...) and no format."
        )
    pairs = db.folder / "pairs"
    with opened() as text, pairs.open("w", encoding="utf-8", newline="\n") as file:
        for line in islice(text, layout.first_row, None):
            fields = (re.sub(r":(\s|(?=[^:]*$))", " ", line, count=1) if marked else line).split()
            skipped["user with no item"] += len(fields) == 1
            file.writelines(f"{fields[0]} {item}\n" for item in fields[1:])
    picked = ", ".join(f'c{n} AS "{role}"' for role, n in picks.items())
    db.connection.execute(
        f"INSERT INTO log BY NAME SELECT {picked} FROM read_csv($1, sep = ' ', quote = '', "
        "auto_detect = false, header = false, columns = {c0: 'VARCHAR', c1: 'VARCHAR'})",
        [str(pairs)],
    )
