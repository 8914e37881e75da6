"""The check of an argument that counts something."""

import operator
from typing import Any

MAX_NODES = 2**31 - 1  # kernels hold node indices in 32 bits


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
