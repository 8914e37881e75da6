"""How a log is read: the options, the columns that they choose, and the table that results."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..._counts import check_count
from .read.columns import (
    IDS,
    RESHAPE,
    WrongTable,
    bare_name,
    candidates,
    kind_of,
    listed,
    meaning,
    usual_roles,
)
from .times import CLOCK
from .values import NO_NUMBER

Sample = dict[str, set[str]]  # by each column's bare name

ROLES = (*IDS, "rating", "time", "weight", "event")  # those that the user can name
RULES = ("split", "flag", "event", "state", "label", "quantity", "amount", "rating")  # in order
SAMPLE_ROWS = 200
_NOT_REMEMBERED = ("core", "format")
_CLOCK = re.compile(CLOCK).fullmatch
_NO_DATE = re.compile(rf"{CLOCK}|\D*").fullmatch


class Table(NamedTuple):
    """Rows as they were read."""

    frame: pd.DataFrame  # its columns have the keys of `names`
    names: dict[str, Any]  # the result of Reading.choose
    others: list[Any]  # the columns that were not chosen
    left_out: Counter[str]  # lines that are not rows, by reason
    file_sizes: Sequence[int] = ()  # the number of rows from each file
    findings: Mapping[str, Any] = {}  # what reading the files has shown of how they are written


class Reading(NamedTuple):
    """The options of ``Interactions.read``, which explains them."""

    user: Any = None
    item: Any = None
    rating: Any = None
    time: Any = None
    weight: Any = None
    event: Any = None
    min_rating: float | None = None
    count_repeats: bool = False
    core: int = 1
    target: list[str] | None = None
    missing: list[str] | None = None
    every_row: bool = False
    check_ids: bool = True
    format: str | None = None
    columns: list[str] | None = None
    encoding: str = "utf-8"
    time_format: str | None = None
    first_columns: Mapping[str, str] | None = None
    first_findings: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> "Reading":
        """The options among a call's ``arguments``, checked before a large file is read."""
        options = {name: arguments[name] for name in cls._fields if arguments.get(name) is not None}
        for name in options.keys() & {"target", "missing", "columns"}:
            values = options[name] if is_list_like(options[name]) else [options[name]]
            options[name] = list(map(str, values))
        check_count(arguments["core"], "core")
        return cls(**options)

    @property
    def continues(self) -> bool:
        """Whether the log continues an earlier one. Then it may have no rows."""
        return self.first_columns is not None

    def earlier(self, finding: str) -> Any:
        """What was inferred from the log that this one continues, or None."""
        return (self.first_findings or {}).get(finding)

    def earlier_role(self, name: Any) -> str | None:
        """The role that the column had in the log that this one continues."""
        first = (self.first_columns or {}).items()
        roles = (role.split()[0] for role, old in first if bare_name(old) == bare_name(name))
        return next((role for role in roles if role in RULES), None)

    def for_the_next_log(self, columns: dict[str, Any], findings: dict[str, Any]) -> dict[str, Any]:
        """The options that read another log as this one was read, as JSON."""
        options = {
            name: str(value) if name in ROLES else np.array(value).tolist()
            for name, value in self._asdict().items()
            if value != self._field_defaults[name] and name not in _NOT_REMEMBERED
        }
        first = {role: str(name) for role, name in columns.items()}
        return {**options, "first_columns": first, "first_findings": findings}

    def candidates(self, columns: Sequence[Any], role: str) -> list[Any]:
        name = getattr(self, role)
        first = (self.first_columns or {}).get(role, "")
        as_before = name is None and candidates(columns, role, first)
        return as_before or candidates(columns, role, name)

    def choose(
        self, columns: Sequence[Any], sample: Sample, extra: Sequence[str] = ()
    ) -> dict[str, Any]:
        """The columns to read: each role's, and under other keys any that may tell of likes.

        ``sample`` is of this table or of one like it. One of ``extra`` is taken only if ``columns``
        has nothing for its role.
        """

        def mostly(name: Any, test: Callable[[str], object]) -> bool:
            cells = sample.get(bare_name(name), ())
            return sum(bool(test(cell)) for cell in cells) > len(cells) / 2

        needed = {"user": True, "item": True, "rating": self.min_rating is not None}
        needed["event"] = self.target is not None
        chosen = {}
        for role in ROLES:
            name = getattr(self, role)
            is_needed = needed.get(role) or name not in (None, "")
            if self.every_row and role in RULES and not is_needed:
                continue
            found = self.candidates(columns, role)
            if role == "time" and found and not is_needed:
                found = self.candidates([x for x in columns if not mostly(x, _NO_DATE)], role)
            found = found or self.candidates(extra, role)
            how = f"The columns are {listed(columns)}. Name it with {role}= (--{role}-column)."
            if len(found) == 1:
                chosen[role] = found[0]
            elif found and (is_needed or role == "rating"):
                raise ValueError(f"Each of {listed(found)} could be the {role} column. {how}")
            elif is_needed:
                called = "" if name is None else f" called {name!r}"
                raise WrongTable(f"Found no {role} column{called}. {how} {RESHAPE * (role in IDS)}")
        if chosen["user"] == chosen["item"]:
            raise ValueError(f"The column {chosen['user']!r} cannot be both the user and the item.")
        taken = [name for role, name in chosen.items() if role != "weight"]
        for name in (x for x in (*extra, *columns) if x not in taken):
            is_clock = bare_name(name) in _clock_names(chosen.get("time")) and mostly(name, _CLOCK)
            tells = {*usual_roles(name), self.earlier_role(name)} & {*RULES[:-1]}
            if is_clock and "time" in chosen:
                chosen["clock"] = name
            elif not self.every_row and (tells or mostly(name, meaning)):
                chosen[f"other {bare_name(name)}"] = name
        return chosen


def sample_of(frame: pd.DataFrame) -> Sample:
    """The distinct words in the first rows of each column of text."""
    texts = frame.head(SAMPLE_ROWS).select_dtypes(exclude=["number", "datetime", "datetimetz"])
    return {
        bare_name(name): {kind_of(x) for x in own.dropna() if not re.fullmatch(NO_NUMBER, str(x))}
        for name, own in texts.items()
    }


def frame_table(frame: pd.DataFrame, reading: Reading) -> Table:
    """The chosen columns of a DataFrame."""
    if frame.columns.empty and reading.continues:
        first = dict(zip(IDS, IDS, strict=True)) | dict(reading.first_columns or {})
        frame = pd.DataFrame(columns=[*{*first.values()}])
    names = reading.choose(list(frame.columns), sample_of(frame))
    cells = frame[[*names.values()]].set_axis([*names], axis=1).reset_index(drop=True)
    return Table(cells, names, [x for x in frame.columns if x not in names.values()], Counter())


def _clock_names(date: Any) -> list[str]:
    """The bare names of a column that has the time of day for the column ``date``."""
    return ["time", "timeofday", re.sub("date|day", "time", bare_name(date))]
