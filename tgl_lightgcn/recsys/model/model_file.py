"""A snapshot on disk, as ``docs/formats.md`` describes it.

A part of the model is stored under the names of its fields, so to rename one is a new version.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import _storage
from ..._storage import StrPath
from ..logs.ids import Vocabulary, checked_ids
from ..logs.pairs import Array, Pairs
from .arrays import check
from .catalogue import Catalogue
from .history import TARGET, History
from .layers import Layers
from .rules import Rules
from .snapshot import Snapshot
from .terms import Bias, Embedding, Friends, ItemTable, OwnHistory, Term, terms_of_settings

Arrays = dict[str, Array]
Content = dict[str, Any]
TERMS: dict[str, type[Term]] = {
    "embedding": Embedding,
    "item_table": ItemTable,
    "own_history": OwnHistory,
    "friends": Friends,
    "bias": Bias,
}
_KINDS = {cls: kind for kind, cls in TERMS.items()}
_PLAIN = (
    "config",
    "reading",
    "counted_logs",
    "untrained_pairs",
    "validation",
    "user_weight",
    "chosen",
)
_HISTORY = "count_repeats", "event_weights", "full_weight", "gifts"
_IDS = "user_ids", "item_ids", "blocked_ids", "disliking_user_ids", "disliked_item_ids"
_SCORES = "terms", "session_terms"


def write(path: StrPath, model: Snapshot) -> None:
    """Write a snapshot, unless it would not load again."""
    history = model.checked().history
    rules = model.rules
    arrays = {"user_vectors": model.user_vectors, "item_vectors": model.item_vectors}
    content = {key: getattr(model, key) for key in _PLAIN}
    content["history"] = {key: getattr(history, key) for key in _HISTORY}
    content["events"] = [name for name in history.events if name != TARGET]
    content["tables"] = list(model.tables)
    ids = model.users, model.items, rules.blocked, rules.users, rules.items
    content |= {key: known.ids.tolist() for key, known in zip(_IDS, ids, strict=True)}
    matrices = {"history": history.targets, "friends": model.friends, "disliked": rules.disliked}
    matrices |= {f"events.{n}": history.events[name] for n, name in enumerate(content["events"])}
    matrices |= {f"tables.{name}": table for name, table in model.tables.items()}
    for name, pairs in matrices.items():
        if pairs is not None:
            split(pairs, name, arrays)
    for name in ("layers", "catalogue"):
        if part := getattr(model, name):
            content[name] = split(part, name, arrays)
    for name in _SCORES:  # a graph filter follows from the config, and is not stored
        terms = [term for term in getattr(model, name) if type(term) in _KINDS]
        content[name] = [split(term, f"{name}.{n}", arrays) for n, term in enumerate(terms)]
    _storage.save(path, "recommender", arrays, content)


def read(path: StrPath, from_version_1: Callable[[Arrays, Content], Snapshot]) -> Snapshot:
    """The checked snapshot in a file. Version 1 holds no final embeddings, so it needs torch."""
    arrays, content = _storage.load(path, "recommender", "numpy")
    parse = (from_version_1, _from_version_2, _from_version_3)[content["format_version"] - 1]
    try:
        return parse(arrays, content).checked()
    except Exception as error:  # any part may be missing, or of another type or shape
        raise ValueError(
            f"{path} does not hold a consistent model ({error}). Save it again."
        ) from error


def read_ids(content: Content) -> list[Vocabulary]:
    """The users, the items, and the three lists of the rules, which older versions lack."""
    lists = {key: content.get(key, ()) for key in _IDS}
    return [checked_ids(ids, len(ids), key) for key, ids in lists.items()]


def split(part: Any, name: str = "", arrays: Arrays | None = None) -> Content:
    """The fields of a dataclass that suit JSON. Its arrays are added to any ``arrays``."""
    settings: Content = {"kind": _KINDS[type(part)]} if isinstance(part, Term) else {}
    for key in part.__dataclass_fields__:
        if isinstance(value := getattr(part, key), np.ndarray):
            (arrays or {})[f"{name}.{key}"] = value
        elif value is not None:
            settings[key] = value
    return settings


def join(stored: Content, cls: Any = None) -> Any:
    """The reverse of :func:`split`, or None if nothing is stored. A term names its own class."""
    cls = cls or TERMS[stored["kind"]]
    keys = stored.keys() & cls.__dataclass_fields__
    return cls(**{key: stored[key] for key in keys}) if keys else None


def _from_version_3(arrays: Arrays, content: Content) -> Snapshot:
    parts: dict[str, Arrays] = defaultdict(dict)
    for path, array in arrays.items():
        name, _, key = path.rpartition(".")
        parts[name][key] = array

    def terms(name: str) -> list[Term]:
        return [join(term | parts[f"{name}.{n}"]) for n, term in enumerate(content[name])]

    users, items, blocked, raters, rated = read_ids(content)
    events = {e: Pairs(**parts[f"events.{n}"]) for n, e in enumerate(content["events"])}
    return Snapshot(
        users,
        items,
        arrays["user_vectors"],
        arrays["item_vectors"],
        History({TARGET: Pairs(**parts["history"]), **events}, len(items), **content["history"]),
        join(content.get("layers", {}) | parts["layers"], Layers),
        terms("terms"),
        terms("session_terms"),
        tables={name: Pairs(**parts[f"tables.{name}"]) for name in content["tables"]},
        friends=join(parts["friends"], Pairs),
        catalogue=join(content.get("catalogue", {}) | parts["catalogue"], Catalogue),
        rules=Rules(blocked, raters, rated, join(parts["disliked"], Pairs) or Rules.disliked),
        **{key: content[key] for key in _PLAIN if key in content},
    )


def _from_version_2(arrays: Arrays, content: Content) -> Snapshot:
    """Version 2 has one item table, whose rows are padded with zeros, and one bias."""
    chosen = content.get("terms", {}).get("chosen", {})
    history = {"count_repeats": (content["reading"] or {}).get("count_repeats", False)}
    content |= dict.fromkeys(("events", "tables", *_SCORES), ())
    model = _from_version_3(arrays, content | {"history": history, "chosen": chosen})
    if "terms.neighbours" in arrays:
        count = len(model.items)
        neighbours = arrays["terms.neighbours"]
        similarity = arrays["terms.similarity"]
        check("terms.similarity", similarity, np.float32, count, neighbours.shape[1])
        if (neighbours.view(np.uint32) >= count).any():
            raise ValueError("terms.neighbours holds a position that is out of range")
        cells = similarity.nonzero()
        entries = cells[0], neighbours[cells], (count, count), similarity[cells]
        model.tables["items"] = Pairs.from_rows(*entries, count_repeats=True)
    *terms, last = terms_of_settings(chosen, bool(model.tables))
    if isinstance(last, Bias):
        last = replace(last, values=arrays["terms.bias"])
    return replace(model, terms=[*terms, last])
