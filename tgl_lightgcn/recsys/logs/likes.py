"""Which rows are likes. A row is one unless something in it says otherwise."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from .ids import Positions
from .read.columns import bare_name, kind_of, listed, meaning, usual_roles
from .reading import RULES, Reading, Table
from .values import NO, NO_NUMBER, YES, Floats, Mask, factorize, numbers, used_positions

MOST_KINDS = 32  # a column with more values than this does not hold kinds of event
_SCALE_TOPS = (5, 10, 100)
_MOST = 0.75  # a rule that would take more of the rows than this has misunderstood its column
_NAME_THE_TARGET = "Say which to predict with event={name!r} and target= (--event-column, --target)"
_NAME_THE_RATING = (
    "Give the lowest that is a like with rating={name!r} and min_rating= (--min-rating)"
)
_FILTER = "Filter the rows yourself"
# For the rules that only leave rows out: the values that do, and how the reason says so.
_NO_LIKE: dict[str, tuple[Callable[[str], object], str]] = {
    "split": (lambda kind: meaning(kind) == "test", "is not train"),
    "flag": (lambda kind: kind and not NO.fullmatch(kind), "is set"),
    "label": (lambda kind: not YES.fullmatch(kind), "is not 1"),
    "quantity": (re.compile(r"[-\u2212(]|.*-$|[0,]+$").match, "is 0 or less"),
    "amount": (re.compile(r"\W*[-\u2212(]|.*-$").match, "is negative"),
}


class Words:
    """A column as words, which are found once for each distinct value."""

    def __init__(self, column: pd.Series, name: Any, rows: Mask) -> None:
        self.name = name
        self.codes, values = factorize(column)
        texts = (str(value).strip() for value in values)
        # The last one is for the empty cells, whose code is -1.
        self._kinds = [*("" if re.fullmatch(NO_NUMBER, x) else kind_of(x) for x in texts), ""]
        used = used_positions(len(self._kinds), [self.codes[rows]])
        self.kinds = sorted({*np.array(self._kinds, object)[used]} - {""})  # those of `rows`

    def rows(self, test: Callable[[str], object]) -> Mask:
        """The rows whose word passes the test."""
        return np.array([bool(test(kind)) for kind in self._kinds])[self.codes]


class Likes:
    """Sorts rows into likes, evidence and dislikes. Every other row is counted, with its reason.

    Attributes:
        liked: A mask of the likes.
        events: A mask of the evidence, for each kind.
        low: A mask of the dislikes.
        rating: Each row's rating, if ratings are used. It is NaN for all but likes and dislikes.
        columns: The columns that are used, by role. A role's second column has a 2 after it.
        findings: What was inferred from the rows, and must hold for a log that continues them.
    """

    def __init__(self, table: Table, reading: Reading, user: Positions, item: Positions) -> None:
        self._table = table
        self._reading = reading
        self._ids = user, item
        self.liked = np.ones(len(user), bool)
        self.events: dict[str, Mask] = {}
        self.low = ~self.liked
        self.rating: Floats | None = None
        self.left_out = Counter(table.left_out)
        self.columns = {key: name for key, name in table.names.items() if not _may_tell(key)}
        self.findings = dict(table.findings)

    def leave_out(self, reason: str, rows: Mask) -> Mask:
        """Count these rows, of those that were still likes, and give the mask of those."""
        dropped = self.liked & rows
        self.left_out[reason] += int(np.count_nonzero(dropped))
        self.liked &= ~dropped
        return dropped

    def numbers(self, role: str) -> Floats:
        """The role's column, with NaN for the rows that are no likes. Those may hold anything."""
        return numbers(self._table.frame[role].where(self.liked), self._table.names[role])

    def apply_rules(self) -> None:
        """Let each column that tells of likes have its say."""
        frame, names, reading = self._table.frame, self._table.names, self._reading
        told: dict[str | None, list[Words]] = {role: [] for role in (*RULES, None)}
        for key in filter(_may_tell, names):
            if key != "rating":
                words = Words(frame[key], names[key], self.liked)
                role = self._role_of(words, key == "event")
                # One column has the targets. Another can only say that a row was undone.
                told["state" if role == "event" and told[role] else role].append(words)
        if "label" in usual_roles(reading.event or reading.rating):
            told["label"] = []  # the user has chosen among them
        rivals = [x for x in told["label"] if len(x.kinds) > 1 and "train" not in bare_name(x.name)]
        if rivals[1:]:
            problem = f"and {listed([x.name for x in rivals[1:]])} may be the label too"
            self._refuse(rivals[0].name, rivals[0].kinds, problem, _NAME_THE_TARGET)
        for role in RULES:
            for n, words in enumerate(told[role]):
                self.columns[f"{role} {n + 1}" if n else role] = words.name
                self._apply(role, words)
        if "rating" in names:
            self._apply_ratings(names["rating"])

    def _role_of(self, words: Words, is_event_column: bool) -> str | None:
        """The rule that fits a column, if any does."""
        reading, name, kinds = self._reading, words.name, words.kinds
        if is_event_column and reading.target is not None:
            return "event"
        if role := reading.earlier_role(name):
            return role
        usual = usual_roles(name)
        if "label" in usual and kinds and all(YES.fullmatch(x) or NO.fullmatch(x) for x in kinds):
            return "label"
        if role := next((role for role in ("flag", "quantity", "amount") if role in usual), None):
            return role
        is_named = is_event_column and bool(reading.event)
        if not kinds or (len(kinds) > MOST_KINDS and not is_named):
            return None
        meanings = {*map(meaning, kinds)}
        if {"train", "test"} <= meanings or meanings == {"train"}:
            return "split"
        if "label" in usual and kinds[1:] and all(map(str.isdecimal, kinds)):
            self._refuse(name, kinds, "which are no labels of 0 and 1", _NAME_THE_RATING)
        is_sure = is_named or ("event" in usual and bare_name(name) != "type")
        if reading.event == "" or (
            None in meanings and not is_sure and self._describes_ids(words.codes)
        ):
            return None
        has_steps = "interest" in meanings and ("purchase" in meanings or "event" in usual)
        if is_sure or has_steps or ({"undone", "purchase"} <= meanings and "state" not in usual):
            return "event"
        if meanings == {None} and kinds[1:] and re.match("order|payment", bare_name(name)):
            self._refuse(name, kinds, "none of which is a usual word", _NAME_THE_TARGET)
        return "state" if "undone" in meanings else None

    def _apply(self, role: str, words: Words) -> None:
        name, kinds = words.name, words.kinds
        if role == "split" and None in map(meaning, kinds):
            self._refuse(name, kinds, "and not all of them are train or test", _FILTER)
        if role in _NO_LIKE:
            test, reason = _NO_LIKE[role]
            rows = words.rows(test)
            if role not in ("split", "label") and self._is_most(rows):
                self._refuse(name, kinds, f"and it {reason} in most rows", _FILTER)
            self.leave_out(f"{name} {reason}", rows)
            return
        others = [kind for kind in kinds if meaning(kind) == "undone"]
        if role == "event":
            self.findings["target"] = target = self._target(words)
            others = [kind for kind in kinds if kind not in target]
            if others or self._reading.continues:
                self.leave_out("no event", words.rows("".__eq__))
        elif self._is_most(words.rows(others.__contains__)):  # as books are returned to a library
            self._refuse(name, kinds, "and most rows would be no likes", _NAME_THE_TARGET)
        for kind in others:
            rows = words.rows(kind.__eq__) & self.liked
            if meaning(kind) in (
                "train",
                "test",
            ):  # as evidence, one part would leak into the other
                self.leave_out(f"{name} is {kind}", rows)
            else:
                self.events[kind] = self.events.get(kind, False) | rows
                self.liked &= ~rows

    def _target(self, words: Words) -> list[str]:
        """The kinds of event to predict."""
        reading, name, kinds = self._reading, words.name, words.kinds
        if len(kinds) > MOST_KINDS:
            raise ValueError(
                f"The column {name!r} has {len(kinds):,} values, too many to be kinds of event "
                "such as 'view' and 'buy'. Name the column of the kinds with event= (--event-column)."
            )
        if target := reading.target or reading.earlier("target"):
            target = [*map(kind_of, target)]
            if (absent := sorted({*target} - {*kinds})) and not reading.continues:
                raise ValueError(
                    f"No row has the event {listed(absent)}. The column {name!r} has "
                    f"{listed(kinds)}. Name one of these with target= (--target)."
                )
            return target
        done = [kind for kind in kinds if meaning(kind) != "undone"]
        purchases = [kind for kind in kinds if meaning(kind) == "purchase"]
        if done[1:] and not purchases:
            self._refuse(name, kinds, "none of which is a purchase", _NAME_THE_TARGET)
        return purchases or done

    def _apply_ratings(self, name: Any) -> None:
        reading, column = self._reading, self._table.frame["rating"]
        least = reading.min_rating
        if least is None and not pd.api.types.is_numeric_dtype(column):
            kinds = Words(column, name, self.liked).kinds
            if not any(re.match(r"\W?\d", x) or YES.fullmatch(x) or NO.fullmatch(x) for x in kinds):
                return  # such as a film's PG-13
        ratings = self.numbers("rating")
        if least is not None:
            self.leave_out("no rating", np.isnan(ratings))
        elif (least := self._half_of_the_scale(ratings, name)) is None:
            return
        self.rating = ratings
        self.columns["rating"] = name
        self.findings["min_rating"] = float(least)
        self.low = self.leave_out(f"rating below {least:g}", ratings < least)

    def _half_of_the_scale(self, ratings: Floats, name: Any) -> float | None:
        """The lowest rating that is a like, or None if the column holds no ratings of users."""
        earlier = self._reading.earlier("min_rating")
        rated = ratings[~np.isnan(ratings)]
        if not rated.size:
            return earlier
        lowest, highest = rated.min(), rated.max()
        sample = rated[:: max(1, len(rated) // 100_000)]
        usual_highest = np.quantile(sample, 0.98, method="higher")
        if earlier is None and (sample % 0.5).any() and self._describes_ids(ratings):
            return None  # the items' average ratings
        if earlier is None and lowest >= -1 and highest == 1 and not (sample % 1).any():
            return 1  # thumbs
        top = 2 * earlier if earlier else next((x for x in _SCALE_TOPS if usual_highest <= x), None)
        if top is None:
            return None  # counts
        low = sample < top / 2
        problem = None
        if highest > top:
            problem = f"and some lie above the scale's top of {top:g}"
        elif earlier is None and low.any():
            if lowest < 0 or (sample == 0).sum() > low.sum() / 2:
                problem = "of which 0 or less may stand for a dislike or for no rating"
            elif highest < 0.7 * top or low.mean() > _MOST:
                problem = f"which may not be ratings out of {top}"
        if problem:
            values = [f"{value:g}" for value in np.unique([*sample, lowest, highest])]
            self._refuse(name, values[:6] + values[6:][-3:], problem, _NAME_THE_RATING)
        return top / 2

    def _describes_ids(self, values: Any) -> bool:
        """Whether each item, or each user, has one value in all of its several rows."""
        values = pd.Series(values[self.liked])
        groups = (values.groupby(ids[self.liked]).nunique() for ids in self._ids)
        return any(counts.max() == 1 and len(values) >= 2 * len(counts) for counts in groups)

    def _is_most(self, rows: Mask) -> bool:
        return not self._reading.continues and (rows & self.liked).sum() > _MOST * self.liked.sum()

    def _refuse(self, name: Any, values: list[str], problem: str, remedy: str) -> NoReturn:
        raise ValueError(
            f"The column {name!r} has {listed(values)}, {problem}. {remedy.format(name=name)}, or "
            "count every row as a like with every_row=True (--every-row)."
        )


def _may_tell(key: str) -> bool:
    """Whether the column under this key of a table counts as used only if a rule fits it."""
    return key in RULES or key.startswith("other ")
