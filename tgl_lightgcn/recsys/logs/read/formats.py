"""One file of any format as a table in SQL. One call of DuckDB reads each format."""

import glob
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import IO

import duckdb
import fsspec

from ..reading import HEAD, Reading
from .columns import IDS, RESHAPE, WrongTable, bare_name
from .database import LONGEST_ROW, TOO_LONG, Database, literal
from .header import Layout, log_layout, table_layout
from .paths import File, check_ratio

Source = tuple[str, list[str]]  # a query, and the names of its columns

FORMATS = ("csv", "parquet", "jsonl", "lists")
_PACKED = r"(\.(gz|bz2|xz|lzma|zst))?$"
_BY_NAME = {
    rf"\.[ct]sv{_PACKED}": "csv",
    rf"\.(jsonl?|ndjson){_PACKED}": "jsonl",
    r"\.(parquet|pq)(\.(?!txt)\w+)?$": "parquet",  # or log.parquet.gzip, as pandas has it
}
_PIECE = 1 << 16  # characters that are copied at once; larger pieces take fresh memory each time
_ALL_ELSE = bytes(range(256)).translate(None, b'"\n')
_CSV = (
    "header = false, skip = 0, comment = '', new_line = '\\n', null_padding = true, "
    f"max_line_size = {LONGEST_ROW}"
)
# DuckDB drops the rest of a file whose last quote never closes. This last line makes it an error.
_END = 'end-of"file'
# The value of any of some keys. Where two disagree it is a list, which no role accepts.
_ONE_OF = (
    "if(least({0} NULL) <> greatest({0} NULL), "
    "to_json([least({0} NULL), greatest({0} NULL)])::VARCHAR, coalesce({0} NULL))"
)
# What DuckDB's messages mean, and what in them is of no use to a user.
_MESSAGES = {
    r"(?s).*(Maximum line size|a full read|maximum_object_size).*": TOO_LONG,
    r"(?s).*when sniffing.*": "A row has more fields than the header, or a quote does not close.",
    r"(?s)Original Line.*unterminated quote.*": "A quote does not close at the end of its field.",
    r'(?s)^Invalid Input Error: |(\n\s*Possible|\n\n).*| in file "[^"]*"'
    r"|(?<=Original Line: [^\n]{80})[^\n]+": "",
    r"\s+": " ",
}


class EmptyFile(WrongTable):
    """The file has no rows and no header."""


def open_source(db: Database, file: File, reading: Reading, role: str | None = None) -> Source:
    """A log or, with a ``role``, a table of items or of users."""
    name = file.path.name.lower()
    format = reading.format or next(
        (x for end, x in _BY_NAME.items() if re.search(end, name)), None
    )
    if re.search(rf"\.(xlsx?|ods|tar|tgz|zip|7z|rar){_PACKED}", name):
        raise WrongTable("It is not read as it is. Unpack an archive, and save a workbook as CSV.")
    if name.endswith(".zst") and not fsspec.utils.infer_compression(name) and format != "parquet":
        raise ValueError("Unpack this file first, as `zstd -d FILE` does.")
    if file.path.stat().st_size == 0:
        raise EmptyFile("The file is empty.")
    if format == "parquet":
        query = f"FROM read_parquet({literal(glob.escape(str(file.path)))}, hive_partitioning = 0)"
        check_ratio(db.select("4 * count(*)", f"({query})")[0][0], file.path)  # as lines of text
        return query, db.connection.sql(query).columns
    # Wrong bytes are no error yet, because the file may not be data.
    with open_text(file.path, reading.encoding, errors="replace") as text:
        start = text.read(1_000_000).removeprefix("\ufeff")
    if "\0" in start[:8]:
        raise UnicodeError if format or file.requested else WrongTable("It is not text.")
    if re.fullmatch(r'[\s\[\]"]*', start):  # pandas saves an empty frame as [] or as ""
        raise EmptyFile("The file is empty.")
    if format == "jsonl" or (format is None and re.match(r'\s*(\[\s*)?{\s*"', start)):
        return _json(db, _copy(db, file, reading, [])[0], reading)
    head = start.split("\n")[:HEAD]
    lists = (format or reading.earlier("format")) == "lists"
    layout = table_layout(head, role) if role else log_layout(name, head, reading, lists)
    above = head[: layout.first_row]
    rows = head[layout.first_row :]
    if not layout.columns:
        return _lists(_copy(db, file, reading, above)[0], rows, reading)
    end = _END + layout.separator * (len(layout.columns) - 1)
    return _csv(*_copy(db, file, reading, above, end), layout, "".join(above[-1:]))


def open_text(path: Path, encoding: str, **options: str) -> IO[str]:
    """The decompressed text, without a byte order mark."""
    encoding = "utf-8-sig" if bare_name(encoding) == "utf8" else encoding
    compression = fsspec.utils.infer_compression(path.name)
    return fsspec.filesystem("file").open(
        str(path), "rt", compression=compression, encoding=encoding, **options
    )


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
        cause = str(error)
        for pattern, words in _MESSAGES.items():
            cause = re.sub(pattern, words, cause)
        raise ValueError(f"{file.name}: {cause[:400]} Correct the file.") from error


def _copy(
    db: Database, file: File, reading: Reading, above: list[str], end: str = ""
) -> tuple[str, set[str]]:
    """Copy the text below the lines ``above`` as DuckDB needs it: UTF-8, with one line end.

    The line ``end`` comes last. It also stands in for the lines above, which shows DuckDB a row's
    width and keeps the lines' numbers. Gives the copy's path as SQL, and which of these
    the text holds: a ``quote``, an ``escape`` before one, and a line that leaves one ``open``.
    """
    copy = Path(tempfile.mkdtemp(dir=db.folder), "rows")
    marks: set[str] = set()
    with open_text(file.path, reading.encoding) as text, copy.open("wb") as out:
        text.read(len("\n".join([*above, ""])))
        out.write(f"{end}\n".encode() * (len(above) or 1))
        while piece := text.read(_PIECE) + text.readline(_PIECE):
            out.write(data := piece.encode())
            check_ratio(out.tell(), file.path)
            if b'"' in data:
                marks.add("escape" if b"\\" in data and b'\\"' in data else "quote")
                if b'"' in data.translate(None, _ALL_ELSE).replace(b'""', b""):
                    marks.add("open")
        out.write(f"\n{end}\n".encode())
    return literal(copy), marks


def _csv(path: str, marks: set[str], layout: Layout, header: str) -> Source:
    separator, names, _ = layout
    columns = {f"c{n}": "VARCHAR" for n in range(len(names))}
    options = f"columns = {columns}, auto_detect = false, quote = '\"', escape = '\"'"
    # Many programs write tabs and never quote, and some write a quote as \". DuckDB can tell from
    # the whole file, and is asked only where the file leaves that open.
    may_be_bare = marks and separator == "\t" and '"' not in header
    if may_be_bare or "escape" in marks:
        options = "names = ['c0'], all_varchar = true, sample_size = -1"
        options += "" if may_be_bare else ", quote = '\"'"
    # Fields that span lines take one thread, and the whole default buffer to notice a long row.
    threads = "parallel = false" if marks - {"quote"} else "buffer_size = 32000000"
    query = (
        f"FROM read_csv({path}, {_CSV}, sep = {literal(separator)}, {threads}, "
        f"{options}) WHERE c0 IS DISTINCT FROM '{_END}' AND c0 IS DISTINCT FROM '```'"
    )
    if may_be_bare:  # two unrelated quotes may enclose whole rows
        query += (
            " AND if(contains(COLUMNS(*), chr(10)) AND len(regexp_extract_all(COLUMNS(*), "
            f"'[^\\t\\n]\\t')) >= {len(names) - 1}, "
            "error('A quote runs on into the next rows: ' || left(COLUMNS(*), 40)), true)"
        )
    return query, names


def _json(db: Database, path: str, reading: Reading) -> Source:
    # As JSON, a value is never taken for a date or a float, which would respell an id.
    objects = f"read_json_objects({path}, format = 'auto', maximum_object_size = {LONGEST_ROW})"
    keys = sorted(db.select("DISTINCT unnest(json_keys(json))", objects)[0])
    if not keys:
        raise WrongTable("The file holds no JSON objects.")
    # Keys that differ only in spelling are one column, unless the user has named one of them.
    cells: dict[str, str] = {}
    first: dict[str, str] = {}
    for n, key in enumerate(keys, 1):
        name = key if key in reading else first.setdefault(bare_name(key), key)
        cells[name] = cells.get(name, "") + f"cells[{n}], "
    pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)
    rows = f"SELECT json_extract_string(json, [{pointers}]) AS cells FROM {objects}"
    return f"SELECT {', '.join(map(_ONE_OF.format, cells.values()))} FROM ({rows})", [*cells]


def _lists(path: str, lines: list[str], reading: Reading) -> Source:
    if re.search(r"\d,\s|(^|\s)\d+,\d|[^\W\d],", "\n".join(lines)):
        raise ValueError(f"Its lines have commas, and lists have spaces or tabs. {RESHAPE}")
    rows = [*filter(None, map(str.split, lines))]
    is_table = len({*map(len, rows)}) == 1 and len({row[0] for row in rows}) < len(rows)
    if is_table and rows[0][2:] and reading.check_ids:
        raise ValueError(
            "Its lines have one length and repeat their users, as in a table. For a table, give "
            "columns= (--columns user,item,...) and no format. If they are lists, give "
            f"check_ids=False (--no-check-ids). {RESHAPE}"
        )
    # In `1: 5 6` and `1:5 6` the colon ends the user. In `user:1 item:5` it is part of each id.
    return (
        "SELECT ids[1], unnest(if(len(ids) = 1, [NULL], ids[2:])) FROM (SELECT regexp_extract_all("
        r"regexp_replace(line, '^(\s*[^\s:]+)\s*:(\s|[^:\d][^:]*$)|^(\s*[^\s:]*\d)\s*:([^:]*)$', "
        rf"'\1\3 \2\4'), '[^\s\pZ]+') AS ids FROM read_csv({path}, {_CSV}, sep = chr(31), "
        "quote = '', columns = {line: 'VARCHAR'}, auto_detect = false))"
    ), [*IDS]
