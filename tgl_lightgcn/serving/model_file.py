"""A snapshot on disk. ``docs/formats.md`` describes the file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _storage
from .._storage import StrPath
from ..logs.vocabulary import given
from .arrays import Array
from .catalogue import Catalogue
from .history import History
from .layers import Layers
from .snapshot import Snapshot
from .terms import Terms

Arrays = dict[str, Array]
Content = dict[str, Any]
_PARTS = {"history": History, "layers": Layers, "terms": Terms, "catalogue": Catalogue}


def write(path: StrPath, snapshot: Snapshot) -> None:
    """Each array is a tensor under its attribute's name, and all else is JSON."""
    arrays = {"user_vectors": snapshot.user_vectors, "item_vectors": snapshot.item_vectors}
    content = {
        "user_ids": snapshot.users.ids.tolist(),
        "item_ids": snapshot.items.ids.tolist(),
        "config": snapshot.config,
        "reading": snapshot.reading,
        "counted_logs": snapshot.counted_logs,
        "untrained_pairs": snapshot.untrained_pairs,
        "validation": snapshot.validation,
    }
    for name in _PARTS:
        if (part := getattr(snapshot, name)) is not None:
            fields = {key: value for key, value in vars(part).items() if value is not None}
            tensors = {key for key, value in fields.items() if isinstance(value, np.ndarray)}
            arrays |= {f"{name}.{key}": fields[key] for key in tensors}
            content[name] = {key: value for key, value in fields.items() if key not in tensors}
    _storage.save(path, "recommender", arrays, content)


def read(path: StrPath, from_version_1: Callable[[Arrays, Content], Snapshot]) -> Snapshot:
    """The checked snapshot in a file. Version 1 holds no final embeddings, so it needs help."""
    arrays, content = _storage.load(path, "recommender", "numpy")
    parse = from_version_1 if content["format_version"] == 1 else _from_version_2
    try:
        return parse(arrays, content).checked()
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} does not hold a consistent model ({error}). Save it again."
        ) from error


def _from_version_2(arrays: Arrays, content: Content) -> Snapshot:
    def part(name: str) -> Any:
        prefix = f"{name}."
        own = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
        return _PARTS[name](**content[name], **own)

    users, items = (given(content[key], len(content[key]), key) for key in ("user_ids", "item_ids"))
    return Snapshot(
        users,
        items,
        arrays["user_vectors"],
        arrays["item_vectors"],
        part("history"),
        part("layers") if "layers" in content else None,
        part("terms") if "terms" in content else None,
        part("catalogue") if "catalogue" in content else None,
        content["config"],
        content["reading"],
        tuple(content["counted_logs"]),
        content["untrained_pairs"],
        content["validation"],
    )
