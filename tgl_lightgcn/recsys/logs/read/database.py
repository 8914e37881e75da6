"""A scratch DuckDB database with the table ``log``, and that table's columns as arrays."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..values import NO_NUMBER

LONGEST_ROW = 16 * 10**6
TOO_LONG = "A row is longer than 16 MB, which is the limit."
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_HASH = "hash"
_ORDERS = {"dm": "day first", "md": "month first"}  # by a format's first two fields
# A date that shows its order: it has a day above 12, a month's name, or the year first.
_CLEAR = r"^(\d\d?\D)?(1[3-9]|[23]\d)\D|^(\d\d?\W)?[A-Za-z]{3}.*\d|^[12]\d{3}"
_SAME_IN_DUCKDB = re.compile(r"(?!%Y.%d)(?=.*%Y)(?=.*%d)(%[YmdbBaHIMSfpz]|[-+ /.,:]|T|Z|UTC|GMT)*")


def literal(text: object) -> str:
    """``text`` as SQL."""
    return "'" + str(text).replace("'", "''") + "'"


class Database(NamedTuple):
    """A connection, and a folder for files that go away with it."""

    connection: Any
    folder: Path

    def select(self, what: str, table: str = "log") -> list[Any]:
        return list(self.connection.execute(f"SELECT {what} FROM {table}").fetchnumpy().values())

    def column(self, key: str, kind: str, time_format: str | None) -> tuple[Any, str | None]:
        """A column of this ``kind`` in its most compact form, and any order of day and month."""
        name = f'"{key}"'
        if kind != "VARCHAR":
            return self.connection.sql(f"SELECT {name} FROM log").df()[key], None
        # In a date such as 010224, the leading zero matters.
        number = f"if({name} >= '00' AND {name} < '0:', NULL, try_cast({name} AS DOUBLE))"
        is_number = key in ("rating", "weight") or (key == "time" and not time_format)
        if is_number and (values := self._floats(number, name)) is not None:
            return values, None
        return (key == "time" and self._dates(time_format)) or (self._categories(name), None)

    def _categories(self, column: str) -> Any:
        """A column of text, without a Python string for each row."""
        # Matching rows to texts by their hashes is several times as fast as a cast to an ENUM.
        distinct = f"(SELECT DISTINCT {column} AS text FROM log) WHERE text IS NOT NULL"
        text = f"if(strlen(text) > {LONGEST_ROW}, error('{TOO_LONG}'), text)"
        texts, keys = self.select(f"{text}, {_HASH}(text)", distinct)
        known = pd.Index(keys)
        if not known.is_unique:
            return self.select(f"coalesce({column}, '')")[0]
        codes = known.get_indexer(self.select(f"{_HASH}({column})")[0])
        return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object), validate=False)

    def _dates(self, time_format: str | None) -> tuple[Any, str | None] | None:
        """The column ``time`` as datetime64 and its order of day and month, if it is regular.

        This saves a Python string for each row. Otherwise ``parse_times`` settles the matter or
        names the cause.
        """
        first = self.select("time[:100]", f"log WHERE regexp_matches(time, '{_CLEAR}') LIMIT 1")[0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            form = time_format or guess_datetime_format("".join(first)) or ""
        # One program writes a fraction of a second only where there is one, and Z for +00:00.
        forms = [form.replace(".%f", ""), re.sub("%S(.%f)?", "%S.%f", form)]
        text = "replace(time, 'Z', '+00')" if "%z" in form else "time"
        parsed = f"epoch_us(try_strptime({text}, {forms}))"
        parsed = f"nullif(greatest({parsed}, -5e16), -5e16)"  # 1/2/24 is not in the year 24
        if not _SAME_IN_DUCKDB.fullmatch(form) or (times := self._floats(parsed, "time")) is None:
            return None
        return times.astype("datetime64[us]"), None if time_format else _ORDERS.get(form[1:5:3])

    def _floats(self, expression: str, column: str) -> Any:
        """An SQL expression of ``column``, or None if it is NULL for a cell that has a value."""
        has_value = f"NOT regexp_full_match(trim({column}), {literal(NO_NUMBER)})"
        field = f"coalesce({expression}, if({has_value}, 'inf', 'NaN')::DOUBLE)"
        for table in ("(FROM log LIMIT 2048)", "log"):  # a few rows first, as a failed cast is slow
            if np.isinf(found := self.select(field, table)[0]).any():
                return None
        return found


@contextmanager
def scratch_database() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        yield Database(connection, Path(folder))
