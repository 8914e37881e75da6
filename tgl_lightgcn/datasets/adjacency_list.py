"""The ``user item item ...`` files of the benchmark data sets, and their lists of original ids."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def parse_edges(path: Path, num_users: int, num_items: int) -> Tensor:
    """``[2, edges]`` from lines of whole numbers that count from 0."""
    users, counts, items = [], [], []
    for place, fields in _lines(path):
        user, *seen = _numbers(fields, place)
        limits = ("user", user, num_users), ("item", max(seen or [0]), num_items)
        for kind, largest, count in limits:
            if largest >= count:
                raise ValueError(f"{place}: {kind} {largest} is not among the {count} {kind}s.")
        users.append(user)
        counts.append(len(seen))
        items.append(np.array(seen, np.int64))
    if not users:
        raise ValueError(f"{path} is empty. Delete it to download it again.")
    return torch.from_numpy(np.stack([np.repeat(users, counts), np.concatenate(items)]))


def parse_ids(path: Path) -> list[str]:
    """The original ids, in the order of their numbers, from ``org_id remap_id`` lines."""
    ids: dict[int, str] = {}
    for place, fields in _lines(path):
        if not ids and [field.lower() for field in fields] == ["org_id", "remap_id"]:
            continue
        if len(fields) != 2:
            raise ValueError(f"{place}: expected 'org_id remap_id', found {len(fields)} fields.")
        (number,) = _numbers(fields[1:], place)
        if number in ids:
            raise ValueError(f"{place}: the number {number} is given a second time.")
        ids[number] = fields[0]
    if missing := set(range(len(ids))) - set(ids):
        raise ValueError(f"{path}: no line has the number {min(missing)}.")
    return [ids[number] for number in range(len(ids))]


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from error
    for number, line_text in enumerate(text.split("\n"), 1):
        if fields := line_text.split():
            yield f"{path}, line {number}", fields


def _numbers(fields: list[str], place: str) -> list[int]:
    joined = "".join(fields)
    if not (joined.isascii() and joined.isdigit()):
        wrong = next(field for field in fields if not (field.isascii() and field.isdigit()))
        raise ValueError(f"{place}: {wrong[:40]!r} is not a whole number from 0 on.")
    return list(map(int, fields))
