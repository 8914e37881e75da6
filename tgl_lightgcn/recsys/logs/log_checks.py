"""Checks of what was read, whatever the format. Each names the cause and the remedy."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from .ids import Vocabulary
from .read.columns import IDS, bare_name, listed
from .rows import Rows
from .values import distinct, spread, warn

MOST_KINDS = 32  # a column with more values than this does not hold kinds of event
_EVENT_WORD = re.compile("view|click|cart|buy|purchase|order")
_TIME_NAME = re.compile(r"(?i:timestamp|(\b|_)(date|time|datetime|day|dt|ts|at)$)|(Date|Time|At)$")
_NULL = re.compile(
    r"\W*(?i:null|none|nil|nan|nat|n/?a|undefined|unknown|not set|blank|empty|guest|anonymous)\W*"
    r"|[#(<>)]*([-=_.?]+|0{8}-[-0]+)[#(<>)]*"  # a dash, a ruled line or the nil UUID
    r"|#[A-Z/0]+[!?]"  # a spreadsheet's error
    r"|\[object \w+]"  # a JavaScript object as text
)
_ROUNDED = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
_JSON = re.compile(r"""[\[{]\s*["'{]|\[-?\d+,|\{\w+=|..$""")
_SAMPLE = 1000


def check_ids(vocabulary: Vocabulary, column: Any, missing_is_named: bool) -> None:
    """Refuse ids that are lists or objects, and warn of others that do not look like ids."""
    # Most ids are letters and digits with a digit last, and need no closer look.
    ids = vocabulary.ids.tolist()
    texts = [x for x in ids if type(x) is str and not (x.isalnum() and x[-1].isdigit())]
    sample = [str(one) for one in vocabulary.ids[:: max(1, len(vocabulary) // _SAMPLE)]]
    closed = [one for one in texts if one[0] in "[{" and one[-1] in "]}"]
    mostly_closed = len(closed) > len(vocabulary) / 2
    nested = [x for x in closed if _JSON.match(x) or (mostly_closed and re.search(r"[,\s]", x))]
    if nested or str(column).endswith((":token_seq", ":float_seq")):
        raise ValueError(
            f"The column {column!r} holds lists or objects: {listed((nested or sample)[:1])}. Give "
            "each id a row of its own, as DataFrame.explode does, and save a DataFrame as JSON "
            "with orient='records'."
        )
    # If all have two parts, they are more likely keys of two columns.
    least = 3 if {*map(_count_parts, sample)} == {2} else 2
    several = [one for one in sample if _count_parts(one) >= least]
    # A spreadsheet keeps 15 digits of a number, and a float keeps 53 bits.
    long = [one for one in sample if one.isdecimal() and 15 < len(one) < 40 and int(one) >= 2**53]
    rounded = long if all(x.endswith("000") or float(x) == int(x) for x in long) else []
    nulls = [*filter(_NULL.fullmatch, texts)]
    if [one for one in map(str, vocabulary.ids[:2]) if one[0] == "-"] == ["-1"]:
        nulls.append("-1")  # the only negative id, as ids are sorted as text
    doubts = {
        "have spaces around them, which are kept.": [x for x in texts if x != x.strip()],
        "differ only in letter case or Unicode form. If they are one, spell them alike.": (
            _look_alikes(texts)
        ),
        "may each be a list. If so, give each id a row of its own.": (
            several * (len(several) > len(sample) / 10)
            or [one for one in closed if mostly_closed and one[0] == "["]
        ),
        "were saved as rounded numbers, which may have merged some. Export them as text.": (
            [x for x in texts if _ROUNDED.fullmatch(x)] or rounded
        ),
        "may stand for no id. Name those that do with missing= (--missing).": (
            [] if missing_is_named else nulls
        ),
    }
    for doubt, examples in doubts.items():
        if examples:
            warn(f"Ids such as {listed(examples[:2])} in the column {column!r} {doubt}")


def check_degrees(rows: Rows, columns: dict[str, Any]) -> None:
    """Warn of counts that point to a list in a cell, a placeholder or the wrong column."""
    pairs = rows.to_pairs()
    wordy = [one for one in rows.items.ids[:_SAMPLE] if str(one).count(" ") > 1]
    if len(pairs.item) == len(pairs) > 2 and len(wordy) > len(rows.items.ids[:_SAMPLE]) / 2:
        warn(
            f"Each user has just one item, such as {listed(wordy[:1])}. If that is a list, give "
            "each id a row of its own."
        )
    item_degrees = np.bincount(pairs.item[:: max(1, len(pairs.item) >> 22)])  # of a sample
    sides = ("user", rows.users, pairs.degrees()), ("item", rows.items, item_degrees)
    for role, ids, degrees in sides:
        second, most = np.partition(np.append(degrees, [0, 0]), -2)[-2:]
        if most >= 30 and most > 5 * second:
            warn(
                f"The {role} {str(ids.ids[degrees.argmax()])!r} has {most / degrees.sum():.0%} of "
                f"the pairs. If it stands for no {role}, name it with missing= (--missing). If "
                f"{columns[role]!r} is the wrong column, give {role}= (--{role}-column)."
            )


def check_unused_times(header: list[Any]) -> None:
    if names := [name for name in dict.fromkeys(header) if _TIME_NAME.search(str(name))]:
        warn(
            f"No times are used, but {listed(names)} may hold them. Name the column with time= "
            "(--time-column), or give an empty name for none."
        )


def check_unnamed_events(kinds: list[str], name: Any) -> None:
    # A column called "type" may just as well describe the item.
    likely = bare_name(name) != "type" or any(map(_EVENT_WORD.search, kinds))
    if 1 < len(kinds) <= MOST_KINDS and likely:
        warn(
            f"The column {name!r} has the kinds of event {listed(kinds)}, and all count the same. "
            f"Say which to predict with event={name!r} and target= (--event-column, --target)."
        )


def check_unused_ratings(ratings: pd.Series, name: Any) -> None:
    """No filter needs these ratings, so one that is not a number may pass."""
    if not pd.api.types.is_numeric_dtype(ratings):
        codes, texts = distinct(ratings)
        ratings = spread(pd.to_numeric(texts.str.replace(",", "."), errors="coerce"), codes)
    if count := int((ratings <= 0).sum()):
        warn(
            f"{count:,} rows have 0 or less in the column {name!r}, and count as likes, as every "
            "row does. Choose which count with min_rating= (--min-rating)."
        )


def check_test_part(train: Rows, test: Rows) -> None:
    """Check a split that was made elsewhere."""
    known = test.renumber(train.users, train.items)
    if len(known.user) < len(test.user) / 2:
        warn(
            f"{1 - len(known.user) / len(test.user):.0%} of the test rows have a user or an item "
            "that the training log lacks. Check that both spell their ids alike."
        )
    elif repeats := train.to_pairs().search(known.to_pairs())[1].sum():
        warn(f"{repeats:,} test pairs are training pairs too, and count as seen.")


def check_continues(columns: dict[str, Any], reading: dict[str, Any], earlier: Any) -> None:
    """Warn if a log's ``columns`` and ``reading`` do not fit an ``earlier`` log's reading."""
    first = earlier.get("first_columns", {})
    for role in IDS:
        guessed = columns.get(role, role) if role not in reading else role
        if role in first and bare_name(guessed) not in (role, bare_name(first[role])):
            warn(
                f"The model's {role}s are from the column {first[role]!r}, and this log's from "
                f"{guessed!r}. If that is right, name it with {role}= (--{role}-column)."
            )
    if "event" in first and "event" not in columns:
        warn(
            f"The model has kinds of event, from the column {first['event']!r}. This log was "
            "read without target=, so each of its rows counts as a target."
        )


def _look_alikes(texts: list[str]) -> list[str]:
    """Two ids that are spellings of one text, if there are any."""
    spellings: dict[str, str] = {}
    for text in texts:
        if text.isalpha() or not text.isalnum():  # in a key such as 4fQx, case counts
            other = spellings.setdefault(unicodedata.normalize("NFKC", text).casefold(), text)
            if other != text:
                return [other, text]
    return []


def _count_parts(text: str) -> int:
    """How many ids a text such as ``N1 N2`` or ``a|b|c`` may hold. A title counts as one."""
    parts = re.split(r"[\s,;|^]+", text.strip())
    if all(re.search(r"\d", part) for part in parts):
        return len(parts)
    return marks + 1 if (marks := max(map(text.count, ",;|^"))) > 1 else 1
