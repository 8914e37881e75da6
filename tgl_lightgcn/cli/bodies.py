"""The JSON bodies that the server takes.

pydantic describes every wrong value, which takes a gigabyte for a megabyte of them. So each list
and object here stops at its first.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, WrapValidator, model_validator

MAX_K = 1000
MAX_IDS = 1000
MAX_PAIRS = 10_000


def _short(value: Any) -> Any:
    if isinstance(value, dict) and len(value) > MAX_IDS:
        raise ValueError(f"an object has at most {MAX_IDS} entries")
    return value


def _entry_by_entry(value: Any, validate: Callable[[Any], Any]) -> Any:
    if not isinstance(value, dict):
        return validate(value)
    return {key: validate({key: part})[key] for key, part in _short(value).items()}


Value = TypeVar("Value")
Object = Annotated[dict[str, Value], WrapValidator(_entry_by_entry)]
Id = str | int
IdList = Annotated[
    list[Id],
    Field(fail_fast=True),
    BeforeValidator(lambda ids: ids if isinstance(ids, list) else [ids]),
]
Asked = Annotated[IdList, Field(min_length=1, max_length=MAX_IDS)]
Cart = Annotated[IdList, Field(max_length=MAX_IDS)] | Object[float]


class Body(BaseModel, extra="forbid", strict=True):  # a misspelt `deny` must not pass
    _check_length = model_validator(mode="before")(_short)


class Users(Body):
    users: Asked


class Items(Body):
    items: Asked


class Lists(Body):
    k: int = Field(10, ge=1, le=MAX_K)
    allow: IdList | None = None
    deny: IdList | None = None
    tags: IdList | None = None
    max_per_tag: int | None = Field(None, ge=1)


class Recommend(Lists, Users):
    allow: IdList | Object[IdList] | None = None  # type: ignore[assignment]
    deny: IdList | Object[IdList] | None = None  # type: ignore[assignment]
    # In this order, {"7": 2} is an item and its weight, as in Python, and not a user and an item.
    session: Cart | Object[Cart] | None = Field(None, union_mode="left_to_right")
    exclude_seen: bool = True
    unknown: Literal["error", "popular", "trending"] = "error"


class RecommendFor(Lists):
    items: Cart
    exclude_seen: bool = True
    unknown: Literal["error", "ignore", "trending"] = "error"


class ForItems(Lists, Items):
    unknown: Literal["error", "trending"] = "error"


class Pair(Body):
    user: Id
    item: Id


class Score(Body):
    pairs: list[Pair] = Field(min_length=1, max_length=MAX_PAIRS, fail_fast=True)
    unknown: Literal["error", "ignore"] = "error"
