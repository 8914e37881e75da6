"""One file of any format as a table in SQL. One call of DuckDB reads each format."""

import glob
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import IO, NamedTuple

import duckdb
import fsspec

from ..reading import Reading
from .columns import IDS, RESHAPE, WrongTable, bare_name
from .database import Database, literal
from .header import Layout, log_layout, table_layout
from .paths import File, Room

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
_PIECE = 1 << 20  # characters that are read at once
_LONGEST_ROW = 16 * 10**6
_TOO_LONG = f"A row is longer than {_LONGEST_ROW // 10**6} MB, which is the limit."
_CSV = (
    "header = false, skip = 0, comment = '', new_line = '\\n', null_padding = true, "
    f"max_line_size = {_LONGEST_ROW}, buffer_size = {2 * _LONGEST_ROW}"
)
# The Parquet types that need no detour through text, which would cost time and memory.
_DIRECT = re.compile(r"U?(TINY|SMALL|BIG)?INT(EGER)?|DOUBLE|FLOAT|DATE|TIMESTAMP.*")


class Source(NamedTuple):
    """A file's rows."""

    fields: list[tuple[str, str]]  # each column's name, and its SQL
    table: str  # the SQL after FROM
    skipped: Mapping[str, int] = {}  # lines that are not rows, by reason
    types: Mapping[str, str] = {}  # of the columns that are not text

    @property
    def columns(self) -> list[str]:
        return [name for name, _ in self.fields]


class EmptyFile(WrongTable):
    """The file has no rows and no header."""


def open_source(
    db: Database, file: File, room: Room, reading: Reading, role: str | None = None
) -> Source:
    """A log or, with a ``role``, a table of items or of users."""
    suffixes = [suffix.lower() for suffix in Path(file.name).suffixes[-2:]]
    compressed = fsspec.utils.infer_compression(file.path.name) and suffixes[-1] != ".zip"
    last = "".join(suffixes[: -1 if compressed else None][-1:])
    # pandas and Spark put Parquet's own compression last, as in log.parquet.gzip.
    parquet = "parquet" in map(_BY_SUFFIX.get, suffixes) and last != ".txt"
    format = reading.format or _BY_SUFFIX.get(last, "parquet" if parquet else None)
    if last in _UNREAD:
        raise WrongTable(_UNREAD[last])
    if last in (".zst", ".zstd") and not parquet:
        raise ValueError("Unpack this file first, as `zstd -d FILE` does.")
    if reading.columns is not None and format not in (None, "csv"):
        raise ValueError(f"columns names the fields of a CSV file, and cannot apply to {format}.")
    if file.path.stat().st_size == 0:
        raise EmptyFile("The file is empty.")
    if format == "parquet":
        return _parquet(db, file.path, room)
    # Wrong bytes are no error yet, because the file may not be data.
    with open_text(file.path, reading.encoding, errors="replace") as text:
        start = text.read(_PIECE).removeprefix("\ufeff")
    if "\0" in start[:8]:
        raise UnicodeError if format or file.requested else WrongTable("It is not text.")
    if re.fullmatch(r'[\s\[\]"]*', start) and len(start) < _PIECE:  # as pandas saves an empty frame
        raise EmptyFile("The file is empty.")
    is_json = format == "jsonl" or (format is None and re.match(r'\s*(\[\s*)?{\s*"', start))
    head = start.split("\n")[:_HEAD]
    layout = Layout("", [])
    if not is_json:
        if not any(map(str.strip, head)):
            raise WrongTable(f"Its first {_HEAD} lines are empty. Remove them.")
        lists = (format or reading.earlier("format")) == "lists"
        layout = table_layout(head, role) if role else log_layout(file, head, reading, lists)

    # DuckDB reads UTF-8 with one kind of line end.
    copy = Path(tempfile.mkdtemp(dir=db.folder), "rows")
    marks: set[str] = set()
    with (
        open_text(file.path, reading.encoding) as text,
        copy.open("w", encoding="utf-8", newline="\n") as out,
    ):
        list(islice(text, layout.first_row))
        while piece := text.read(_PIECE):
            room.take(len(piece))
            out.write(piece)
            marks.update(mark for mark in '"\\' if mark in piece)
        out.write("\n")
    if is_json:
        return _json(db, literal(copy), reading)
    if layout.columns is None:
        return _lists(db, literal(copy), head[layout.first_row :], reading)
    *above, header = head[: layout.first_row] or [""]
    titles = sum(bool(re.search(r"\w", line)) for line in above)
    fields = [(name, f"c{n}") for n, name in enumerate(layout.columns)]
    return Source(fields, _csv(literal(copy), layout, header, marks), {"above the header": titles})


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
            f"{file.name}: The file is not {encoding} text. Save it as UTF-8, or name a log's "
            "encoding with encoding= (--encoding), such as cp1252 or utf-16."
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
        raise ValueError(f"{file.name}: {_cause(str(error))} Correct the file.") from error


def _cause(message: str) -> str:
    """What DuckDB's message says about the file."""
    if re.search("Maximum line size|maximum_object_size|max_line_size=\\d+\\)", message):
        return _TOO_LONG
    if "when sniffing" in message:
        return "A row has more fields than the header, or a quote that does not close."
    message = re.split(r"\n\s*Possible|\n\n", message)[0]
    message = re.sub(r' in file "[^"]*"', "", message)  # which is a temporary copy
    message = re.sub(r"Error on Line: (\d+)", r"Error in data row \1.", message)
    return " ".join(line[:200] for line in message.splitlines()[:2] + message.splitlines()[2:][-1:])


def _csv(path: str, layout: Layout, header: str, marks: set[str]) -> str:
    """The rows of a file that holds these ``marks``: quotation marks and backslashes."""
    width = len(layout.columns or ())
    columns = {f"c{n}": "VARCHAR" for n in range(width)}
    # Many programs write tabs and never quote, and some write a quote as \". DuckDB can tell from
    # the whole file, and is asked only where the file leaves that open.
    may_not_quote = layout.separator == "\t" and '"' not in header
    is_open = '"' in marks and (may_not_quote or "\\" in marks)
    quote = "" if may_not_quote else """quote = '"', """
    table = (
        f"read_csv({path}, {_CSV}, sep = {literal(layout.separator)}, columns = {columns}, {quote}"
        f"""auto_detect = {is_open}, sample_size = -1, parallel = {'"' not in marks})"""
    )
    if not (is_open and may_not_quote):
        return table
    holds_rows = f"regexp_matches(COLUMNS(*), '(?s)\\n') AND len(regexp_extract_all(COLUMNS(*), '[^\\t\\n]\\t')) >= {width - 1}"
    stop = "error('A quote runs on into the next rows: ' || COLUMNS(*)[:40])"
    return f"(FROM {table} WHERE if({holds_rows}, {stop}, true))"


def _parquet(db: Database, path: Path, room: Room) -> Source:
    table = f"read_parquet({literal(glob.escape(str(path)))}, hive_partitioning = false)"
    room.take(db.select("count(*)", table)[0][0] * 4)  # the least that a line of text would take
    relation = db.connection.sql(f"FROM {table}")
    fields, types = [], {}
    for n, (name, kind) in enumerate(zip(relation.columns, map(str, relation.types), strict=True)):
        field = f"#{n + 1}"
        if kind == "TIMESTAMP WITH TIME ZONE":
            field, kind = f"make_timestamp(epoch_us({field}))", "TIMESTAMP"
        if _DIRECT.fullmatch(kind):
            types[name] = kind
        elif kind.startswith("DECIMAL"):
            field = f"regexp_replace({field}::VARCHAR, '\\.0+$', '')"
        else:
            too_long = f"strlen({field}::VARCHAR) > {_LONGEST_ROW}"
            field = f"if({too_long}, error({literal(_TOO_LONG)}), {field}::VARCHAR)"
        fields.append((name, field))
    return Source(fields, table, types=types)


def _json(db: Database, path: str, reading: Reading) -> Source:
    # As JSON, a value is never taken for a date or a float, which would respell an id.
    objects = f"read_json_objects({path}, format = 'auto', maximum_object_size = {_LONGEST_ROW})"
    keys = sorted(db.select("DISTINCT unnest(json_keys(json))", objects)[0])
    if not keys:
        raise WrongTable("The file holds no JSON objects.")
    spellings: dict[str, dict[str, str]] = {}
    for n, key in enumerate(keys):
        # A key that the user named stands apart from its other spellings.
        spellings.setdefault(f" {key}" if key in reading else bare_name(key), {})[key] = (
            f"cells[{n + 1}]"
        )
    fields = []
    for own in spellings.values():
        cells = ", ".join(own.values())
        clash = literal(f"An object has two keys that differ only in spelling: {', '.join(own)}.")
        value = f"if(least({cells}) <> greatest({cells}), error({clash}), coalesce({cells}))"
        fields.append((min(own), value))
    pointers = ", ".join(literal("/" + x.replace("~", "~0").replace("/", "~1")) for x in keys)
    return Source(fields, f"(SELECT json_extract_string(json, [{pointers}]) cells FROM {objects})")


def _lists(db: Database, path: str, head: list[str], reading: Reading) -> Source:
    lines = [line for line in head if line.strip()]
    if any(re.search(r"\d,\s|(^|\s)\d+,\d|[^\W\d],", line) for line in lines):
        raise ValueError(f"Its lines have commas, and lists have spaces or tabs. {RESHAPE}")
    rows = [line.split() for line in lines]
    widths = {*map(len, rows)}
    repeats = len({row[0] for row in rows}) < len(rows) or all(len({*x}) < len(x) for x in rows)
    if rows[2:] and len(widths) == 1 and max(widths) > 2 and repeats and reading.check_ids:
        raise ValueError(
            "Its lines have one length and repeat their values, as in a table. For a table, give "
            "columns= (--columns user,item,...) and no format. If they are lists, give "
            f"check_ids=False (--no-check-ids). {RESHAPE}"
        )
    # In `1: 5 6` the colon ends the user. In `user:1 item:5` it is part of each id.
    users = {line.partition(":")[0] for line in lines}
    marked = len(users) == len(lines) and all(
        re.fullmatch(r"\s*[^\s:]+\s*:[^:]*", x) for x in lines
    )
    marked = marked or all(row[0].endswith(":") for row in rows)
    line = "regexp_replace(line, ':(\\s|([^:]*$))', ' \\2')" if marked else "line"
    lists = (
        f"(SELECT regexp_extract_all({line}, '[^\\s\\pZ]+') ids FROM read_csv({path}, {_CSV}, "
        "sep = chr(31), quote = '', columns = {line: 'VARCHAR'}, auto_detect = false))"
    )
    alone = int(db.select("count(*)", f"{lists} WHERE len(ids) = 1")[0][0])
    table = f"(SELECT ids[1] AS user, unnest(ids[2:]) AS item FROM {lists})"
    return Source([(role, f'"{role}"') for role in IDS], table, {"user with no item": alone})
