"""Refuse ids that were damaged, or that are no ids. ``check_ids=False`` accepts them all."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np

from .ids import NO_ID_WORDS, Vocabulary
from .read.columns import listed
from .rows import Rows

AS_THEY_ARE = "If these are the true ids, read the log with check_ids=False (--no-check-ids)."
_EXPLODE = "Give each id a row of its own, as DataFrame.explode does."
_EXPONENT = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
_JSON = re.compile(r"""\[\s*(["'{]|-?\d+[],\s]|]).*(?<=])|{\s*(["']|\w+=|}).*(?<=})""", re.DOTALL)
_PLACEHOLDER = re.compile(f"0+|-?9+|{NO_ID_WORDS}")
_SAMPLE = 1000


def check_ids(ids: Vocabulary, column: Any, dtype: Any) -> None:
    """Check the ids of one ``column``, whose cells had this ``dtype``."""
    # Most ids are letters and digits, and need no closer look.
    texts = [one for one in ids.ids.tolist() if type(one) is str]
    odd = [text for text in texts if text.isalpha() or not text.isalnum()]
    sample = [str(one) for one in ids.ids[:: max(1, len(ids) // _SAMPLE)]]
    nested = sample if str(column).endswith("_seq") else [*filter(_JSON.fullmatch, odd)]
    padded = [text for text in texts if text[0] == "0" and len(text) > 4]
    doubts = {
        f"are lists or objects. {_EXPLODE} Save a DataFrame as JSON with orient='records'.": nested,
        f"look like lists. {_EXPLODE}": _lists(sample),
        "were saved as rounded numbers, which may have merged some. Export them as text.": (
            [*filter(_EXPONENT.fullmatch, odd)] or _rounded(sample, dtype)
        ),
        "look like two spellings of one id. Spell them alike.": _look_alikes(odd),
        "look like one id with and without its leading zeros. Export the ids as text.": [
            text for x in padded if x.lstrip("0") in ids.position for text in (x, x.lstrip("0"))
        ],
    }
    for doubt, examples in doubts.items():
        if examples:
            raise ValueError(
                f"Ids such as {listed(examples[:2])} in the column {column!r} {doubt} {AS_THEY_ARE}"
            )


def check_degrees(rows: Rows) -> None:
    """Refuse counts that show a basket in a cell, or one id for all who did not sign in."""
    degrees = rows.to_pairs().degrees()
    items = [str(one) for one in rows.items.ids[:_SAMPLE]]
    words = re.findall(r"[^\s,;|]+", " ".join(items))
    if degrees.max() == 1 and len({*words}) <= len(items) < len(words) / 2:
        raise ValueError(
            f"Each user has one item, and those look like lists: {listed(items[:2])}. {_EXPLODE} "
            f"{AS_THEY_ARE}"
        )
    second, most = np.partition(np.append(degrees, 0), -2)[-2:]
    user = str(rows.users.ids[degrees.argmax()])
    if most > 5 * max(second, 6) and second and _PLACEHOLDER.fullmatch(user):
        raise ValueError(
            f"The user {user!r} has {most / degrees.sum():.0%} of the pairs. If it stands for no "
            f"user, name it with missing= (--missing). {AS_THEY_ARE}"
        )


def check_zeros(known: Vocabulary, ids: Vocabulary) -> None:
    """Refuse ``ids`` that are new only because leading zeros were lost, here or in ``known``."""
    new = map(str, ids.ids[known.find(ids.ids) < 0])
    numbers = {text.lstrip("0"): text for text in new if text.isdigit()}
    for text in known.position if numbers else ():
        if other := numbers.get(text.lstrip("0")):
            raise ValueError(
                f"The id {other!r} is new, and {text!r} is known. If leading zeros were lost, keep "
                f"the ids as text, as Interactions.read does. {AS_THEY_ARE}"
            )


def _lists(sample: list[str]) -> list[str]:
    """The ids such as ``N1 N2`` or ``a|b|c``, if there are many."""
    counts = [_count_parts(text) for text in sample]
    least = 3 if {*counts} == {2} else 2  # if all have two parts, they are keys of two columns
    several = [text for text, count in zip(sample, counts, strict=True) if count >= least]
    return several if len(several) > len(sample) / 3 else []


def _count_parts(text: str) -> int:
    """How many ids a text may hold. A title counts as one."""
    parts = re.split(r"[\s,;|^]+", text)
    if all(re.search(r"\d", part) for part in parts):
        return len(parts)
    return marks + 1 if (marks := max(map(text.count, ",;|^"))) > 1 else 1


def _rounded(sample: list[str], dtype: Any) -> list[str]:
    """The long numbers, if they were floats, or if too many look rounded for it to be chance."""
    exact = 2**24 if str(dtype).lower() == "float32" else 2**53
    long = [text for text in sample if text.isdecimal() and len(text) < 40 and int(text) >= exact]
    beyond = "".join(text[15:] for text in long)  # a spreadsheet keeps 15 digits
    as_floats = len(long) >= 20 and all(float(text) == int(text) for text in long)
    return long * (dtype.kind == "f" or as_floats or (len(beyond) >= 8 and {*beyond} == {"0"}))


def _look_alikes(texts: list[str]) -> list[str]:
    """Two ids that differ only in letter case, in the width of letters or in a full stop."""
    # In keys such as fQxA, case counts.
    if (
        sum(bool(re.search("[a-z][A-Z]", text)) for text in texts[:_SAMPLE])
        > len(texts[:_SAMPLE]) / 4
    ):
        return []
    spellings: dict[str, str] = {}
    for text in texts:
        key = normalize("NFKC", text).casefold().removesuffix(".")
        if (other := spellings.setdefault(key, text)) != text and len(key) > 2:
            return [other, text]
    return []
