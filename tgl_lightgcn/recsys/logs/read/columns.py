"""Which column holds the user, the item, the rating and the time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

IDS = ("user", "item")


def _names(words: str, ending: str = "") -> set[str]:
    return {word + ending for word in words.split()}


_USERS = "user customer member client visitor reviewer account listener reader"
_ITEMS = "item movie product book article song track business game video content"
_MORE_USERS = "buyer shopper subscriber student learner player viewer person profile cust"
_MORE_ITEMS = "artist album anime film show recipe course app news post venue poi place paper sku"
# For each role, the usual names from the surest to the least sure, in lower case and run together.
# A new name goes in the last set, where it cannot change the choice in a file that reads today.
_USUAL = {
    "user": [
        _names(_USERS, "id") | {"uid"},
        _names(_USERS) | {"username"},
        _names(_MORE_USERS, "id") | _names("steamid customernumber customerno customercode"),
    ],
    "item": [
        _names(_ITEMS, "id") | {"iid"},
        _names(_ITEMS) | _names("asin isbn sku"),
        _names(_MORE_ITEMS, "id")
        | _names("parentasin stockcode productcode itemcode productsku ean upc gtin artist"),
    ],
    "rating": [
        _names("rating ratings bookrating stars"),
        _names("score overall"),
        _names("starrating userrating reviewscore"),
    ],
    "time": [
        _names("timestamp datetime unixreviewtime"),
        _names("date createdat ts"),
        {"time"},
        _names("invoice order purchase transaction event review rating", "date")
        | _names("event order purchase review unix", "time")
        | _names("eventtimestamp tdat"),
    ],
    "weight": [],
    "event": [
        _names("event action behavior behaviour interaction activity", "type")
        | _names("eventname actionname"),
        _names("event action behavior behaviour interaction activity"),
        {"type"},
    ],
}


class WrongTable(ValueError):
    """A table lacks a needed column. Among many files, such a table may be skipped."""


class Roles(NamedTuple):
    """The columns that are wanted of a table."""

    named: dict[str, Any]  # each role's column as the user named it, or None
    needed: tuple[str, ...] = IDS
    first: Mapping[str, Any] | None = None  # the columns of the log that this one continues

    @property
    def ids(self) -> list[str]:
        return [role for role in IDS if role in self.needed]

    @property
    def may_be_empty(self) -> bool:
        """Whether the log may have no rows, as an update of an earlier log may."""
        return self.first is not None

    def candidates(self, columns: Sequence[Any], role: str) -> list[Any]:
        name, first = self.named[role], (self.first or {}).get(role)
        as_before = name is None and first is not None and candidates(columns, role, first)
        return as_before or candidates(columns, role, name)

    def choose(self, columns: Sequence[Any], extra: Sequence[str] = ()) -> dict[str, Any]:
        """Each role's column, or else one of ``extra``. An optional role may go without."""
        chosen = {}
        for role, name in self.named.items():
            found = self.candidates(columns, role) or self.candidates(extra, role)
            how = f"The columns are {listed(columns)}. Name it with {role}= (--{role}-column)."
            if len(found) == 1:
                chosen[role] = found[0]
            elif name in (None, "") and role not in self.needed:
                continue
            elif found:
                raise ValueError(f"Each of {listed(found)} could be the {role} column. {how}")
            else:
                called = "" if name is None else f" called {name!r}"
                raise WrongTable(f"Found no {role} column{called}. {how}")
        if len({chosen[role] for role in self.ids}) < len(self.ids):
            raise ValueError(f"The column {chosen['user']!r} cannot be both the user and the item.")
        return chosen


def candidates(columns: Sequence[Any], role: str, name: Any = None) -> list[Any]:
    """The columns that could be ``role``: those called ``name``, or else by a usual name."""
    if name not in (None, "") and name in columns:
        return [column for column in columns if column == name]
    tiers = _USUAL[role] if name is None else [{bare_name(name)} - {""}]
    names = [(column, bare_name(column)) for column in columns]
    matches = ([column for column, name in names if name in tier] for tier in tiers)
    return next(filter(None, matches), [])


def listed(names: Sequence[Any]) -> str:
    return ", ".join(repr(name)[:40] for name in names[:30]) + ", ..." * (len(names) > 30)


def bare_name(name: Any) -> str:
    """A name without its case, its spacing, and the type that RecBole appends to it."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", str(name)).casefold()
