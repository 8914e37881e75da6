"""Checks of plain arguments. Those of tensors and graphs are in ``graph/checks.py``."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

MAX_NODES = 2**31 - 1  # kernels hold node indices in 32 bits


class Rule(NamedTuple):
    """The values that an argument or a setting may take, in words and as a test."""

    words: str
    allows: Callable[[Any], object]

    def check(self, value: Any, name: str) -> Any:
        """``value``, if it is allowed."""
        if not self.allows(value):
            raise ValueError(f"{name} must be {self.words}, not {value!r}.")
        return value

    def __repr__(self) -> str:
        return self.words


POSITIVE = Rule("a number above 0 and below 1e30", lambda v: 0 < v < 1e30)
NOT_NEGATIVE = Rule("a number from 0 on", lambda v: 0 <= v < math.inf)
SHARE = Rule("from 0 to below 1", lambda v: 0 <= v < 1)
WEIGHT = Rule("from 0 to 1", lambda v: 0 <= v <= 1)
FINITE = Rule("a finite number", lambda v: abs(v) < 3.4e38)  # in float32


def one_of(*choices: object) -> Rule:
    return Rule(f"one of {', '.join(map(repr, choices))}", lambda value: value in choices)


def check_type(value: object, name: str, kind: Any, words: str, remedy: str = "") -> None:
    """Require an instance of ``kind``, which ``words`` describe."""
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {words}, not a {type(value).__name__}. {remedy}".strip())


def check_count(value: Any, name: str, least: int = 0, most: float = MAX_NODES) -> int:
    """``value`` as an int, if it is a whole number from ``least`` to ``most``."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    count = operator.index(value)
    if count < least:
        raise ValueError(f"{name} must be at least {least}, not {count}.")
    if count > most:
        raise ValueError(f"{name} is {count:,}, and at most {most:,} is supported.")
    return count
