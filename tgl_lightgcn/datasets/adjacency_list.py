"""The ``user item item ...`` files of the benchmark data sets, and their lists of original ids."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import filterfalse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


def parse_edges(path: Path, num_users: int, num_items: int) -> Tensor:
    """``[2, edges]`` from lines of whole numbers that count from 0."""
    users = []
    items = []
    for place, fields in _lines(path):
        user, *seen = _numbers(fields, place)
        if user >= num_users or max(seen, default=0) >= num_items:
            raise ValueError(
                f"{place}: users must be below {num_users}, and items below {num_items}."
            )
        users += [user] * len(seen)
        items += seen
    return torch.from_numpy(np.array([users, items], np.int64))


def parse_ids(path: Path) -> list[str]:
    """The original ids, in the order of their numbers, from ``org_id remap_id`` lines."""
    ids: dict[int, str] = {}
    for place, fields in _lines(path):
        if b" ".join(fields).lower() == b"org_id remap_id":
            continue
        if len(fields) != 2:
            raise ValueError(f"{place}: expected 'org_id remap_id', found {len(fields)} fields.")
        (number,) = _numbers(fields[1:], place)
        if number in ids:
            raise ValueError(f"{place}: the number {number} is given a second time.")
        ids[number] = fields[0].decode()
    if missing := range(len(ids)) - ids.keys():
        raise ValueError(f"{path}: no line has the number {min(missing)}.")
    return [ids[number] for number in range(len(ids))]


def _lines(path: Path) -> Iterator[tuple[str, list[bytes]]]:
    """The place and the fields of each line that has any."""
    for number, line in enumerate(path.read_bytes().removeprefix(BOM_UTF8).splitlines(), 1):
        if fields := line.split():
            yield f"{path}, line {number}", fields


def _numbers(fields: list[bytes], place: str) -> list[int]:
    for wrong in filterfalse(bytes.isdigit, fields):
        raise ValueError(f"{place}: {wrong[:40]!r} is not a whole number from 0 on.")
    return list(map(int, fields))
