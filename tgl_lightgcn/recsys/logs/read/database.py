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

from ..times import CALENDAR, ORDERS
from ..values import NO_NUMBER

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_HASH = "hash"
_SAME_IN_DUCKDB = re.compile(r"(?=.*%Y)(?=.*%d)(%[YmdbBaHIMSfpz]|[^\w%]|T|Z|UTC|GMT)*")


def literal(text: object) -> str:
    """``text`` as SQL."""
    return "NULL" if text is None else "'" + str(text).replace("'", "''") + "'"


class Database(NamedTuple):
    """A connection, and a folder for files that go away with it."""

    connection: Any
    folder: Path

    def select(self, what: str, table: str = "log") -> list[Any]:
        return list(self.connection.execute(f"SELECT {what} FROM {table}").fetchnumpy().values())

    def change(self, statement: str) -> int:
        """Run a statement, and give the number of rows that it changed."""
        return self.connection.execute(statement).fetchone()[0]

    def categories(self, column: str) -> Any:
        """A column of text, without a Python string for each row."""
        # Matching rows to texts by their hashes is several times as fast as a cast to an ENUM.
        distinct = f"(SELECT DISTINCT {column} AS text FROM log) WHERE text IS NOT NULL"
        texts, keys = self.select(f"text, {_HASH}(text)", distinct)
        known = pd.Index(np.append(keys, self.select(f"{_HASH}(NULL::VARCHAR)", "range(1)")[0]))
        if not known.is_unique:
            return self.select(f"coalesce({column}, '')")[0]
        codes = known[:-1].get_indexer(self.select(f"{_HASH}({column})")[0])
        return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object), validate=False)

    def numbers(self, column: str) -> Any:
        """A column as floats, or None unless each cell is a number or has no value."""
        # In a date such as 010224, the leading zero matters.
        number = f"if({column} >= '00' AND {column} < '0:', NULL, try_cast({column} AS DOUBLE))"
        return self._floats(number, column)

    def dates(self, time_format: str | None) -> tuple[Any, str | None]:
        """The column ``time`` as datetime64 and its order of day and month, if it is regular.

        This saves a Python string for each row. With two readings or none the result is None, and
        ``parse_times`` settles the matter or names the cause.
        """
        found = []
        for form in filter(
            _SAME_IN_DUCKDB.fullmatch, [time_format] if time_format else self._forms()
        ):
            # One program writes a fraction of a second only where there is one, and Z for +00:00.
            other = form.replace(".%f", "") if "%f" in form else form.replace("%S", "%S.%f")
            text = "replace(time, 'Z', '+00')" if "%z" in form else "time"
            parsed = f"epoch_us(try_strptime({text}, [{literal(form)}, {literal(other)}]))"
            if (times := self._floats(parsed, "time")) is not None:
                order = ORDERS[form[1] == "d"] if re.match("%[dm].%[dm]", form) else None
                found.append((times, order))
        if len(found) != 1 or (found[0][0] < CALENDAR[0] * 1e6).any():  # such as the year 24
            return None, None
        return found[0][0].astype("datetime64[us]"), found[0][1]

    def _forms(self) -> list[str]:
        """The first time's format and, unless its year leads, that with day and month swapped."""
        first = self.select("time", "log WHERE regexp_matches(time, '[0-9]') LIMIT 1")[0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            form = guess_datetime_format("".join(first)[:100]) or ""
        swapped = re.sub("%[dm]", lambda field: "%m" if field[0] == "%d" else "%d", form)
        if form.startswith("%Y"):
            return [] if form.startswith("%d", 3) else [form]
        return [form, swapped] if "%m" in form else [form]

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
        connection.execute("SET enable_progress_bar = false")
        yield Database(connection, Path(folder))
