"""Which column holds the user, the item, the rating and the time."""

import re
from collections.abc import Sequence
from typing import Any

Named = dict[str, Any]  # role -> the column that the user named, or None

_USERS = "user customer member client visitor reviewer account listener reader".split()  # noqa: SIM905
_ITEMS = "item movie product book article song track business game video content".split()  # noqa: SIM905
# For each role, the usual names from the surest to the least sure, in lower case and run together.
_USUAL = {
    "user": [{f"{word}id" for word in _USERS} | {"uid"}, {*_USERS, "username"}],
    "item": [{f"{word}id" for word in _ITEMS} | {"iid"}, {*_ITEMS, "asin", "isbn", "sku"}],
    "rating": [{"rating", "ratings", "bookrating", "stars"}, {"score", "overall"}],
    "time": [{"timestamp", "datetime", "unixreviewtime"}, {"date", "createdat", "ts"}, {"time"}],
    "weight": [],
}


def candidates(columns: Sequence[Any], role: str, name: Any) -> list[Any]:
    """The columns that could be ``role``: those called ``name``, or else by a usual name."""
    if name is not None and name in columns:
        return [column for column in columns if column == name]
    tiers = _USUAL[role] if name is None else [{_plain(name)} - {""}]
    matches = ([column for column in columns if _plain(column) in tier] for tier in tiers)
    return next(filter(None, matches), [])


def choose(columns: Sequence[Any], named: Named, needed: set[str]) -> dict[str, Any]:
    """Each role's column. A role that is neither named nor ``needed`` may go without."""
    chosen = {}
    for role, name in named.items():
        found = candidates(columns, role, name)
        if len(found) == 1:
            chosen[role] = found[0]
        elif name is not None or role in needed:
            if found:
                problem = f"Each of {listed(found)} could be the {role} column"
            else:
                problem = f"Found no {role} column" + ("" if name is None else f" called {name!r}")
            raise ValueError(f"{problem}. The columns are {listed(columns)}. {mend(role)}")
    if chosen["user"] == chosen["item"]:
        raise ValueError(f"The column {chosen['user']!r} cannot be both the user and the item.")
    return chosen


def listed(columns: Sequence[Any]) -> str:
    return ", ".join(repr(column)[:40] for column in columns[:30])


def mend(role: str) -> str:
    return f"Name it with {role}= (--{role}-column)."


def _plain(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()
