"""A file's column of dates, kept as compressed text and parsed by DuckDB where it is regular.

Ten million distinct Python strings would cost more than all the rest of a log.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..times import CALENDAR, Times, seconds
from ..values import Floats
from .database import Database, scratch_database

_SAME_IN_DUCKDB = re.compile(r"(%[YmdbBaHIMSfpz]|[^\w%]|T|Z|UTC|GMT)*")


class PackedTimes(Times):
    """``cells`` are the bytes of a Parquet file."""

    def _parsed_cells(self) -> pd.Series:
        with self._opened() as db:
            return self._counted(pd.Series(db.categories("time")))

    @contextmanager
    def _opened(self) -> Iterator[Database]:
        with scratch_database() as db:
            (path := db.folder / "times.parquet").write_bytes(self.cells)
            db.connection.read_parquet(str(path)).create_view("log")
            yield db

    def _parse(self, time_format: str | None) -> Floats:
        with self._opened() as db:
            if not time_format and (values := db.numbers("time", self.rows)) is not None:
                rows = None if self.rows is None else np.flatnonzero(self.rows)
                return seconds(pd.Series(values, rows, copy=False), self.name, None)
            forms = [time_format] if time_format else _likely_formats(db)
            readings = [self._strptime(db, form) for form in forms if _is_plain(form)]
            # With two readings or none, pandas settles it or names the cause.
            if len(found := [x for x in readings if x is not None]) == 1:
                (times,) = found
                if not ((times < CALENDAR[0]) | (times > CALENDAR[1])).any():
                    return times
        return super()._parse(time_format)

    def _strptime(self, db: Database, form: str) -> Floats | None:
        # One program writes a fraction of a second only where there is one, and Z for +00:00.
        forms = [form, form.replace(".%f", "") if "%f" in form else form.replace("%S", "%S.%f")]
        text = "replace(time, 'Z', '+00')" if "%z" in form else "time"
        return db.floats(f"epoch_us(try_strptime({text}, $1)) / 1e6", "time", forms, rows=self.rows)


def pack_times(db: Database, name: Any, time_format: str | None) -> PackedTimes:
    path = db.folder / "times.parquet"
    # Trying to make a dictionary of distinct times would double the cost.
    target = str(path).replace("'", "''")
    db.connection.execute(f"COPY (SELECT time FROM log) TO '{target}' (DICTIONARY_SIZE_LIMIT 0)")
    return PackedTimes(name, path.read_bytes(), time_format)


def _likely_formats(db: Database) -> list[str]:
    """The first time's format and, unless its year leads, that with day and month swapped."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        first = db.select("time", "log WHERE time IS NOT NULL LIMIT 1")[0]
        form = (guess_datetime_format(first[0]) if len(first) else None) or ""
    swapped = re.sub("%[dm]", lambda field: "%m" if field[0] == "%d" else "%d", form)
    if form.startswith("%Y"):
        return [] if form.startswith("%d", 3) else [form]
    return [form, swapped] if "%m" in form else [form]


def _is_plain(form: str) -> bool:
    return "%Y" in form and "%d" in form and bool(_SAME_IN_DUCKDB.fullmatch(form))
