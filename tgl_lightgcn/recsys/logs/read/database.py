"""A scratch DuckDB database, and its columns as NumPy arrays."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pandas as pd

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_HASH = "hash"


class Database(NamedTuple):
    """A connection, and a folder for files that go away with it."""

    connection: Any
    folder: Path

    def create_log(self, columns: Iterable[str]) -> None:
        """A table of text. Its column ``spare`` lets a file add rows that have only defaults."""
        fields = "".join(f'"{name}" VARCHAR, ' for name in columns)
        self.connection.execute(f"CREATE TABLE log ({fields} spare BOOLEAN)")

    def set_default(self, column: str, text: str | None) -> None:
        """Give ``text`` to the rows that are inserted without this column."""
        value = duckdb.ConstantExpression(text)
        self.connection.execute(f'ALTER TABLE log ALTER "{column}" SET DEFAULT {value}')

    def select(self, what: str, table: str = "log", *values: Any) -> list[Any]:
        query = self.connection.execute(f"SELECT {what} FROM {table}", values)
        return list(query.fetchnumpy().values())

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

    def numbers(self, column: str, rows: Any = None) -> Any:
        """A column as floats, or None unless each cell is a number or is empty."""
        # In a date such as 010224, the leading zero matters.
        number = f"if({column} >= '00' AND {column} < '0:', NULL, try_cast({column} AS DOUBLE))"
        return self.floats(number, column, rows=rows)

    def floats(self, expression: str, column: str, *values: Any, rows: Any = None) -> Any:
        """An SQL expression of ``column``, or None if it is NULL for a filled cell of ``rows``."""
        field = f"coalesce({expression}, if({column} IS NULL, 'NaN', 'inf')::DOUBLE)"
        if np.isinf(self.select(field, "(FROM log LIMIT 2048)", *values)[0]).sum() > 200:
            return None  # a quick answer, as a failed cast is slow
        (found,) = self.select(field, "log", *values)
        found = found if rows is None else found[rows]
        return None if np.isinf(found).any() else found


@contextmanager
def scratch_database() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield Database(connection, Path(folder))
