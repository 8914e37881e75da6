"""Which rows are likes. A row is one unless something in it says otherwise."""

import re
from collections import Counter
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from .ids import Positions
from .read.columns import TEST, UNDONE, bare_name, kind_of, listed, meaning, usual_roles
from .reading import RULES, Reading, Table
from .values import NO, YES, Floats, Mask, filled_texts, numbers, only, spread

_MOST_KINDS = 32  # a column with more values than this does not hold kinds of event
_ALWAYS_USED = ("user", "item", "time", "clock", "weight")
_BY_NAME_ALONE = {"split", "flag", "quantity", "amount"}
_SCALE_TOPS = (1, 5, 10, 100, np.inf)  # 1 is that of thumbs up and down
_BINARY = f"{YES}|{NO}"
# For each rule but those of events and ratings: the words that make a row no like, and the reason.
_NO_LIKE = {
    "split": (f"{TEST}|({NO})$", "is not train"),
    "flag": (f"(?!({NO})$).", "is set"),
    "state": (f".*({UNDONE})", ""),
    "label": (f"(?!({YES})$)", "is not 1"),
    "quantity": (r"[-\u2212(]|.*-$|[0,]+$", "is 0 or less"),
    "amount": (r"\W*[-\u2212(]|.*-$", "is negative"),
}
_NAME_THE_TARGET = "Say which rows are likes with event={!r} and target= (--event-column, --target)"
_NAME_THE_RATING = "Give the lowest that is a like with rating={!r} and min_rating= (--min-rating)"


class Likes:
    """Sorts rows into likes, evidence and dislikes. Every other row is counted, with its reason.

    Attributes:
        liked: A mask of the likes.
        events: A mask of the evidence, for each kind.
        low: A mask of the dislikes.
        rating: Each row's rating, if ratings are used. It is NaN for all but likes and dislikes.
        columns: The columns that are used, by role. A role's second column has a + after it.
        findings: What was inferred from the rows, and must hold for a log that continues them.
    """

    def __init__(self, table: Table, reading: Reading, user: Positions, item: Positions) -> None:
        self._table = table
        self._reading = reading
        self._ids = user, item
        # An empty row is not worth a report.
        self.liked = (user >= 0) | (item >= 0)
        self.liked[~self.liked] = table.frame[~self.liked].iloc[:, 2:].notna().any(axis=1)
        self.events: dict[str, Mask] = {}
        self.low = np.zeros_like(self.liked)
        self.rating: Floats | None = None
        self.left_out = Counter[str]()
        self.columns = {key: name for key, name in table.names.items() if key in _ALWAYS_USED}
        self.findings = dict(table.findings)

    def leave_out(self, reason: str, rows: Mask) -> Mask:
        """Count these rows, of those that were still likes, and give the mask of those."""
        dropped = self.liked & rows
        self.left_out[reason] += int(np.count_nonzero(dropped))
        self.liked &= ~dropped
        return dropped

    def numbers(self, role: str) -> Floats:
        """The role's column, with NaN for the rows that are no likes. Those may hold anything."""
        return numbers(only(self._table.frame[role], self.liked), self._table.names[role])

    def apply_rules(self) -> None:
        """Let each column that tells of likes have its say, in the order of ``RULES``."""
        found = []
        for key, name in self._table.names.items():
            if key not in (*_ALWAYS_USED, "rating"):
                codes, texts = filled_texts(self._table.frame[key])
                words = texts.map(kind_of)
                if role := self._role_of(key, name, codes, {*words} - {""}):
                    found.append((role, name, codes, words))
        for column in sorted(found, key=lambda column: RULES.index(column[0])):
            self._apply(*column)
        if "rating" in self._table.names:
            self._apply_ratings(self._table.names["rating"])

    def _role_of(self, key: str, name: Any, codes: Positions, kinds: set[str]) -> str | None:
        """The rule that fits a column, if any does."""
        reading = self._reading
        usual = usual_roles(name)
        if key == "event" and (reading.event or reading.target):
            return key
        for role in RULES:
            if role in usual & _BY_NAME_ALONE or reading.earlier_column(role) == bare_name(name):
                return role
        if "label" in usual and any(re.fullmatch(_BINARY, kind) for kind in kinds):
            # By naming one label, the user has chosen among them.
            return None if "label" in usual_roles(reading.event or reading.rating) else "label"
        meanings = {*map(meaning, kinds)} if len(kinds) <= _MOST_KINDS else set()
        if {"train", "test"} <= meanings:
            return "split"
        if (
            reading.event == ""
            or not meanings
            or self._describes_ids(name, codes, None in meanings)
        ):
            return None
        # A column called "type" may just as well hold films and series.
        is_named = "event" in usual and (
            bare_name(name) != "type" or meanings & {"interest", "undone"}
        )
        if is_named or {"interest", "purchase"} <= meanings:
            return "event"
        if meanings == {None} and len(kinds) > 1 and bare_name(name).startswith("orderstat"):
            self._refuse(name, kinds, "none of which is a usual word")
        return "state" if "undone" in meanings else None

    def _apply(self, role: str, name: Any, codes: Positions, words: pd.Series) -> None:
        def rows_of(some: list[str]) -> Mask:
            return spread(words.isin(some), codes, "" in some) & self.liked

        kinds = sorted({*words} - {""})
        if role == "event" and role in self.columns:
            role = "state"  # one column has the targets, and another can only undo a row
        if role in ("label", "event") and name in self._table.lacking:
            self._refuse(name, kinds, "and some of the files lack it", "Add {!r} to them")
        if role == "label" and role in self.columns:
            self._refuse(name, kinds, f"and {self.columns[role]!r} may be the label too")
        if role == "label" and not all(re.fullmatch(_BINARY, kind) for kind in kinds):
            self._refuse(name, kinds, "which are no labels of 0 and 1", _NAME_THE_RATING)
        self.columns[role + "+" * (role in self.columns)] = name
        if role == "event":
            self.findings["target"] = target = self._target(name, kinds)
            others = [kind for kind in kinds if kind not in target]
            self.leave_out("no event", rows_of([""]))
        else:
            pattern, reason = _NO_LIKE[role]
            others = [kind for kind in ("", *kinds) if re.match(pattern, kind.replace("_", " "))]
            rows = rows_of(others)
            # Books are returned to a library, and a bank writes purchases as negative.
            is_most = rows.sum() > 0.75 * self.liked.sum() and not self._reading.continues
            if is_most and role not in ("split", "label"):
                remedy = _NAME_THE_RATING if role in ("quantity", "amount") else _NAME_THE_TARGET
                self._refuse(name, kinds, "and most rows would be no likes", remedy)
            if reason:
                self.leave_out(f"{name} {reason}", rows)
                return
        for kind in others:
            rows = rows_of([kind])
            if meaning(kind) in ("train", "test"):  # as evidence, one would leak into the other
                self.leave_out(f"{name} is {kind}", rows)
            else:
                self.events[kind] = self.events.get(kind, False) | rows
                self.liked &= ~rows

    def _target(self, name: Any, kinds: list[str]) -> list[str]:
        """The kinds of event to predict."""
        if len(kinds) > _MOST_KINDS:
            self._refuse(name, kinds, "too many to be kinds of event", "Name another with event=")
        if target := [*map(kind_of, self._reading.target or self._reading.earlier("target") or ())]:
            if (absent := {*target} - {*kinds}) and not self._reading.continues:
                self._refuse(name, kinds, f"and no row has the event {listed(sorted(absent))}")
            return target
        done = [kind for kind in kinds if meaning(kind) != "undone"]
        purchases = [kind for kind in kinds if meaning(kind) == "purchase"]
        if done[1:] and not purchases:
            self._refuse(name, kinds, "none of which is a purchase")
        return purchases or done

    def _apply_ratings(self, name: Any) -> None:
        least = self._reading.min_rating
        column = self._table.frame["rating"]
        is_text = least is None and column.dtype.kind == "O"
        if is_text and not filled_texts(column)[1].str.match(rf"(?i)\W?\d|(?:{_BINARY})$").any():
            return  # such as a film's PG-13
        ratings = self.numbers("rating")
        if least is not None:
            self.leave_out("no rating", np.isnan(ratings))
        elif (least := self._reading.earlier("min_rating") or self._half(ratings, name)) is None:
            return
        self.rating = ratings
        self.columns["rating"] = name
        self.findings["min_rating"] = float(least)
        self.low = self.leave_out(f"rating below {least:g}", ratings < least)

    def _half(self, ratings: Floats, name: Any) -> float | None:
        """Half of the scale's top, or None if there are no ratings, or only the items' averages."""
        sample = pd.Series(ratings[:: len(ratings) // 1_000_000 + 1])
        shares = sample.value_counts(normalize=True).sort_index()
        values = shares.index
        if shares.empty or self._describes_ids(name, ratings, (values % 0.5).any()):
            return None
        top = next(top for top in _SCALE_TOPS if values[-1] <= top)
        low = shares[values < top / 2].sum()
        is_thumbs = values.isin((-1, 0, 1)).all()
        # Zero may be the lowest rating, but where it is more common than those it is "not rated".
        may_be_unrated = values[0] < 0 or shares.get(0, 0) > low / 2
        is_off_scale = top == 1 or values[-1] < 0.7 * top or shares[values > top / 2].sum() < 0.1
        if low and not is_thumbs and (may_be_unrated or is_off_scale):
            problem = "which are not plainly ratings from 1 to 5, 10 or 100"
            self._refuse(name, {*values[:6], values[-1]}, problem, _NAME_THE_RATING)
        return top / 2

    def _describes_ids(self, name: Any, values: Any, is_likely: bool) -> bool:
        """Whether each item, or each user, has one value in all of its several rows.

        A day's log is too short to show that, so the first log's answer is remembered.
        """
        column = pd.Series(values)
        counts = (column.groupby(ids).nunique() for ids in self._ids)
        found = is_likely and any(own.max() == 1 and len(column) >= 2 * len(own) for own in counts)
        if found and column.nunique() > 1:
            self.findings.setdefault("about_ids", []).append(str(name))
        return found or str(name) in (self._reading.earlier("about_ids") or ())

    def _refuse(
        self, name: Any, values: Any, problem: str, remedy: str = _NAME_THE_TARGET
    ) -> NoReturn:
        raise ValueError(
            f"The column {name!r} has {listed(sorted(values))}, {problem}. {remedy.format(name)}, "
            "or count every row as a like with every_row=True (--every-row)."
        )
