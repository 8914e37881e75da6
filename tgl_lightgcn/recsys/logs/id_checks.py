"""Refuse ids that were damaged, or that are no ids. ``check_ids=False`` accepts them all."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np

from .ids import NO_ID_WORDS, Vocabulary
from .read.columns import listed

_OVERRULE = "If these are the true ids, read the log with check_ids=False (--no-check-ids)."
_EXPONENT = re.compile(r"\d([.,]\d+[eE]\+?|[eE]\+)\d+")
_JSON = re.compile(r"""(?s)(?=.*[]}]$)(\[\s*(["'{]|-?\d+[],\s]|\w+, )|{\s*(["'}]|\w+=)|\[])""")
# As `N1 N2 N3`, `a|b|c` or `a,b`. Other ids of two parts may be titles, or keys of two columns.
_LIST = re.compile(r"([^\s\d]*\d\S*\s+){2}[^\s\d]*\d|([^,;|^]+[,;|^]){2}|[^,]+,\S")
_SAMPLE = 1000


def check_ids(ids: Vocabulary, column: Any, dtype: Any, one_per_user: bool = False) -> None:
    """Check the ids of a ``column`` whose cells had this ``dtype``."""
    texts = [one for one in ids.ids.tolist() if type(one) is str]
    # Most ids are letters and digits, and need no closer look.
    odd = [text for text in texts if text.isalpha() or not text.isalnum()]
    sample = [str(one)[:200] for one in ids.ids[:: len(ids) // _SAMPLE + 1]]
    lists = [*filter(_LIST.match, sample)]
    words = " ".join(sample).replace(",", " ").split()
    are_baskets = one_per_user and len({*words}) <= len(sample) < len(words) / 2
    are_lists = are_baskets or str(column).endswith("_seq") or len(lists) > len(sample) / 4
    doubts = {
        "are lists or objects. Give each id a row of its own, as DataFrame.explode does, and save "
        "a DataFrame as JSON with orient='records'.": (
            lists + sample if are_lists else [*filter(_JSON.match, odd)]
        ),
        "were saved as rounded numbers, which may have merged some. Export them as text.": (
            [*filter(_EXPONENT.fullmatch, odd)] or _rounded(sample, dtype)
        ),
        "look like two spellings of one id. Spell them alike.": _look_alikes(odd),
        "are there without their leading zeros too. Export the ids as text.": [
            x for x in texts if x[0] == "0" and len(x) > 4 and x.lstrip("0") in ids.position
        ],
    }
    for doubt, examples in doubts.items():
        if examples:
            raise ValueError(
                f"Ids such as {listed(examples[:2])} in the column {column!r} {doubt} {_OVERRULE}"
            )


def check_guests(users: Vocabulary, degrees: Any) -> None:
    """Refuse an id that looks like the one of all who did not sign in."""
    second, most = np.sort(np.append(degrees, 0))[-2:]
    user = str(users.ids[degrees.argmax()])
    if second and most > 5 * max(second, 6) and re.fullmatch(f"0+|9{{5,}}|{NO_ID_WORDS}", user):
        raise ValueError(
            f"The user {user!r} has {most / degrees.sum():.0%} of the pairs. If it stands for no "
            f"user, name it with missing= (--missing). {_OVERRULE}"
        )


def check_zeros(known: Vocabulary, ids: Vocabulary) -> None:
    """Refuse ``ids`` that are new only because leading zeros were lost, here or in ``known``."""
    new = map(str, ids.ids[known.find(ids.ids) < 0])
    numbers = {text.lstrip("0"): text for text in new if text.isdigit()}
    for text in known.position if numbers else ():
        if other := numbers.get(text.lstrip("0")):
            raise ValueError(
                f"The id {other!r} is new, and {text!r} is known. If leading zeros were lost, keep "
                f"the ids as text, as Interactions.read does. {_OVERRULE}"
            )


def _rounded(sample: list[str], dtype: Any) -> list[str]:
    """The long numbers, if they were floats, or if too many look rounded for it to be chance."""
    exact = 2**24 if dtype == "float32" else 2**53
    long = [text for text in sample if text.isdecimal() and int(text) >= exact]
    # A spreadsheet keeps 15 digits, and a float keeps 53 bits.
    fit = long[4:] and all(text.endswith("000") or float(text) == int(text) for text in long)
    return long if dtype.kind == "f" or fit else []


def _look_alikes(texts: list[str]) -> list[str]:
    """Two ids that differ only in letter case, in the width of letters or in a full stop."""
    spellings: dict[str, str] = {}
    for text in texts:
        key = normalize("NFKC", text).casefold().removesuffix(".")
        other = spellings.setdefault(key, text)
        # In a short code or a key such as fQxA, case counts.
        if other != text and not re.search(r"^..?\n|[a-z][A-Z]", f"{text}\n{other}"):
            return [other, text]
    return []
