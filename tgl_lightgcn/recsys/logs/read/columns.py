"""The usual names of columns, and the usual words in them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from unicodedata import normalize

IDS = ("user", "item")
RESHAPE = (
    "A log has a row for each user and item. For Interactions.from_frame, reshape a matrix with "
    "`pd.read_csv(path, index_col=0).stack().rename_axis(['user', 'item']).reset_index("
    "name='rating').query('rating > 0')`, and lines of baskets with `pd.read_table(path, "
    "header=None)[0].str.split(',').explode().rename_axis('user').reset_index(name='item')`."
)

_USERS = "(user|customer|member|client|visitor|reviewer|account|listener|reader)"
_ITEMS = "(item|movie|product|book|article|song|track|business|game|video|content)"
_EVENTS = "(event|action|behaviou?r|interaction|activity)"
_DEEDS = "(invoice|order|purchase|transaction|event|review|rating)"
# For each role, patterns of bare names from the surest to the least sure. A new name goes in the
# last pattern, where it cannot change the choice in a file that reads today.
_USUAL = {
    "user": [
        f"{_USERS}id|uid",
        f"{_USERS}|username",
        "(buyer|shopper|subscriber|student|learner|player|viewer|person|profile|cust|steam)id"
        "|customer(number|no|code)",
    ],
    "item": [
        f"{_ITEMS}id|iid",
        f"{_ITEMS}|asin|isbn|sku",
        "(artist|album|anime|film|show|recipe|course|app|news|post|venue|poi|place|paper|sku)id"
        "|parentasin|(stock|product|item)code|productsku|ean|upc|gtin|artist",
    ],
    "rating": ["ratings?|bookrating|stars", "score|overall", "(star|user)rating|reviewscore"],
    "time": [
        "timestamp|datetime|unixreviewtime",
        "date|createdat|ts",
        "time",
        f"{_DEEDS}(time|timestamp|datetime)|unixtime|tdat",
        f"{_DEEDS}date",
        "(watched|played|viewed|clicked|rated|purchased|ordered|listened|occurred|paid|bought)at",
    ],
    "event": [f"{_EVENTS}type|(event|action)name", _EVENTS, "type"],
    # The columns below are never named by the user. They only tell which rows are likes.
    "label": [
        "(is|has|was)?(label|target|y|relevant|relevance|feedback|response|positive|click(ed)?"
        "|liked?|purchased?|bought|buy|converted|conversion|recommend(ed)?|votedup|thumbsup|watched"
        "|read|booked|booking|interacted|interaction)"
    ],
    "split": ["(is|in)?train(ing)?"],
    "flag": ["(is|was)?(return(ed)?|(refund|cancel)(l?ed)?(at)?|disliked?|test)(flag)?"],
    "quantity": ["(order|item|lineitem)?(quantity|qty|units)|clicks|plays|playcount|purchases"],
    "amount": ["(total|transaction)?amount"],
    "state": [".*(status|state)|(transaction|order|record|row)type|kind|split|(sub|eval|data)?set"],
}
TEST = r"^(test(ing)?|val(id(ation)?)?|dev|eval|hold.?out)(set)?(?![a-z])"
UNDONE = (
    r"(?<!not )(?<!no )\b(cancel|refund|return(s|ed)?\b|revers(al|ed)|void|fail|declin|reject"
    r"|charge.?back|fraud|abandon|unavailable|incomplete|impression|skip|dislike|remove)"
    r"|\b(not |un)(paid|deliver|purchas|bought|click)"
)
# What a kind of event or a state means. The first pattern that is found in it decides.
_MEANINGS = {
    "test": TEST,
    "train": r"^train(ing)?( ?set)?$",
    "undone": UNDONE,
    "interest": r"view|click|cart\b|basket|wish|\b(pv|fav\w*|like|play|watch|visit|search|share"
    r"|check ?out|browse|collect)(ed|d)?\b",
    "purchase": r"\b(buy|bought|purchas|order|transaction|sales?\b|sold|paid|deliver|shipped"
    r"|complete|booked|booking|conversion|rent(al|ed)?\b)",
}


class WrongTable(ValueError):
    """A table lacks a needed column. Among many files, such a table may be skipped."""


def candidates(columns: Sequence[Any], role: str, name: Any = None) -> list[Any]:
    """The columns that could be ``role``: those called ``name``, or else by a usual name."""
    if name not in (None, "") and name in columns:
        return [column for column in columns if column == name]
    tiers = _USUAL.get(role, []) if name is None else [bare_name(name) or "(?!)"]
    matches = ([x for x in columns if re.fullmatch(tier, bare_name(x))] for tier in tiers)
    return next(filter(None, matches), [])


def usual_roles(name: Any) -> set[str]:
    """The roles for which a column's name is a usual one."""
    return {role for role in _USUAL if candidates([name], role)}


def kind_of(cell: Any) -> str:
    """A cell as a word. ``" Buy."`` is ``"buy"``, and ``4.0`` is ``"4"``."""
    text = normalize("NFKC", str(cell)).strip().strip(".").casefold()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def meaning(kind: str) -> str | None:
    """One of test, train, undone, interest and purchase, if ``kind`` has a usual word."""
    words = kind[:100].replace("_", " ")
    return next((name for name, usual in _MEANINGS.items() if re.search(usual, words)), None)


def listed(names: Sequence[Any]) -> str:
    return ", ".join(repr(name)[:40] for name in names[:30]) + ", ..." * (len(names) > 30)


@lru_cache(1024, typed=True)
def bare_name(name: Any) -> str:
    """A name without its case, its spacing, and the type that RecBole appends to it."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", str(name)).casefold()
