"""A scratch DuckDB database, and its columns as NumPy arrays."""

import tempfile
from collections.abc import Iterator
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

    def numbers(self, column: str) -> Any:
        """A column as floats if each cell is a number or is empty, and else as text."""
        number = f"try_cast({column} AS DOUBLE)"
        (values,) = self.select(f"coalesce({number}, if({column} IS NULL, 'NaN', 'inf')::DOUBLE)")
        return self.categories(column) if (values == float("inf")).any() else values


@contextmanager
def scratch_database() -> Iterator[Database]:
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={**_OFFLINE, "temp_directory": folder}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        yield Database(connection, Path(folder))
