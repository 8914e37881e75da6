"""How a log is read: the options, the columns that they choose, and the table that results."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from ..._checks import check_count
from .read.columns import (
    IDS,
    WrongTable,
    bare_name,
    candidates,
    kind_of,
    listed,
    meaning,
)
from .times import CLOCK

ROLES = (*IDS, "rating", "time", "weight", "event")  # those that the user can name
# The roles of the columns that tell which rows are likes, in the order in which they do.
RULES = ("split", "flag", "event", "state", "label", "quantity", "amount", "rating")
HEAD = 200  # the lines in which the header must stand, and the rows that show what a column holds
_NOT_REMEMBERED = ("core", "format")


class Table(NamedTuple):
    """Rows as they were read."""

    frame: pd.DataFrame  # its columns have the keys of `names`
    names: dict[str, Any]  # the result of Reading.choose
    others: list[Any]  # the columns that were not chosen, and perhaps the chosen ones too
    findings: Mapping[str, Any] = {}  # what reading the files has shown of how they are written
    from_files: bool = False
    lacking: Sequence[Any] = ()  # the names of the columns that some of its files do not have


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
        options = {name: value for name, value in arguments.items() if name in cls._fields}
        for name in ("target", "missing", "columns"):
            if (given := options[name]) is not None:
                options[name] = [*map(str, given if is_list_like(given) else [given])]
        check_count(arguments["core"], "core")
        return cls(**options)

    @property
    def continues(self) -> bool:
        """Whether the log continues an earlier one. Then it may have no rows."""
        return self.first_columns is not None

    def earlier(self, finding: str) -> Any:
        """What was inferred from the log that this one continues, or None."""
        return (self.first_findings or {}).get(finding)

    def earlier_column(self, role: str) -> str:
        """The bare name of that log's column for ``role``, which is empty if it had none."""
        return bare_name((self.first_columns or {}).get(role, ""))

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
        name = getattr(self, role, None)
        as_before = name is None and candidates(columns, role, self.earlier_column(role))
        return as_before or candidates(columns, role, name)

    def choose(self, head: pd.DataFrame, extra: Sequence[str] = ()) -> dict[str, Any]:
        """The columns to read: each role's, and under other keys any that may tell of likes.

        ``head`` has a table's first rows. One of ``extra`` is taken only if it lacks that role.
        """

        def mostly(test: Callable[[str], object]) -> list[Any]:
            return [x for x, own in words.items() if sum(map(bool, map(test, own))) > len(own) / 2]

        columns = list(head)
        texts = head.select_dtypes(exclude="number")
        words = {name: {*map(kind_of, own.dropna())} for name, own in texts.items()}
        clocks = mostly(re.compile(CLOCK).fullmatch)
        needs = {"user": 0, "item": 0, "rating": self.min_rating, "event": self.target}
        chosen: dict[str, Any] = {}
        for role in ROLES:
            name = getattr(self, role)
            is_needed = needs.get(role) is not None or name not in (None, "")
            free = [x for x in columns if name is not None or x not in (*clocks, *chosen.values())]
            found = self.candidates(free, role) or self.candidates(extra, role)
            how = f"The columns are {listed(columns)}. Name it with {role}= (--{role}-column)."
            if self.every_row and role in RULES and not is_needed:
                continue
            if len(found) == 1:
                chosen[role] = found[0]
            elif found and (is_needed or role == "rating"):
                raise ValueError(f"Each of {listed(found)} could be the {role} column. {how}")
            elif is_needed:
                raise WrongTable(f"Found no {role} column called {name or role!r}. {how}")
        if chosen["user"] == chosen["item"]:
            raise ValueError(f"The column {chosen['user']!r} cannot be both the user and the item.")
        alike = "time", "timeofday", bare_name(chosen.get("time")).replace("date", "time")
        for name in clocks:
            if "time" in chosen and bare_name(name) in alike:
                chosen["clock"] = name
        taken = [name for role, name in chosen.items() if role != "weight"]
        telling = mostly(meaning)
        for role in RULES[:-1]:
            telling += [x for x in (*extra, *columns) if self.candidates([x], role)]
        others = {f"other {bare_name(name)}": name for name in telling if name not in taken}
        return chosen if self.every_row else chosen | others


def frame_table(frame: pd.DataFrame, reading: Reading) -> Table:
    """The chosen columns of a DataFrame."""
    if frame.columns.empty:
        frame = pd.DataFrame(columns=list({*(reading.first_columns or {}).values()} or IDS))
    names = reading.choose(frame.head(HEAD))
    cells = frame[[*names.values()]].set_axis([*names], axis=1).reset_index(drop=True)
    return Table(cells, names, list(frame))
