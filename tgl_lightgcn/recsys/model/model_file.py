"""A snapshot on disk. Every key of the file is written out here, and in ``docs/formats.md``."""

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
_MATRIX = "rowptr", "item", "weight", "time"  # the tensors of a sparse matrix
# Each kind of term: its class, and the file's keys for the arguments of that class, in order.
TERMS: dict[str, tuple[type[Term], str]] = {
    "embedding": (Embedding, "weights norm_power"),
    "item_table": (ItemTable, "weights table events decays length_power"),
    "own_history": (OwnHistory, "weights event half_lives"),
    "friends": (Friends, "weights"),
    "bias": (Bias, "weights signals values"),
}


def write(path: StrPath, snapshot: Snapshot) -> None:
    history, rules = snapshot.history, snapshot.rules
    others = [name for name in history.events if name != TARGET]
    arrays = {"user_vectors": snapshot.user_vectors, "item_vectors": snapshot.item_vectors}
    matrices = {"history": history.events[TARGET], "friends": snapshot.friends}
    matrices["disliked"] = rules.disliked
    matrices |= {f"events.{n}": history.events[name] for n, name in enumerate(others)}
    matrices |= {f"tables.{name}": table for name, table in snapshot.tables.items()}
    for name, pairs in matrices.items():
        if pairs is not None:
            parts = zip(_MATRIX, (pairs.rowptr, pairs.item, pairs.weight, pairs.time), strict=True)
            arrays |= {f"{name}.{key}": part for key, part in parts if part is not None}
    content = {
        "user_ids": snapshot.users.ids.tolist(),
        "item_ids": snapshot.items.ids.tolist(),
        "history": {
            "count_repeats": history.count_repeats,
            "event_weights": history.event_weights,
            "full_weight": history.full_weight,
        },
        "events": others,
        "tables": list(snapshot.tables),
        "terms": _write_terms("terms", snapshot.terms, arrays),
        "session_terms": _write_terms("session_terms", snapshot.session_terms, arrays),
        "user_weight": snapshot.user_weight,
        "chosen": snapshot.chosen,
        "blocked_ids": rules.blocked.ids.tolist(),
        "disliking_user_ids": rules.users.ids.tolist(),
        "disliked_item_ids": rules.items.ids.tolist(),
        "config": snapshot.config,
        "reading": snapshot.reading,
        "counted_logs": snapshot.counted_logs,
        "untrained_pairs": snapshot.untrained_pairs,
        "validation": snapshot.validation,
    }
    if (layers := snapshot.layers) is not None:
        content["layers"] = {"exponent": layers.exponent}
        arrays |= {"layers.table": layers.table, "layers.alpha": layers.alpha}
        arrays["layers.messages"] = layers.messages
    if (catalogue := snapshot.catalogue) is not None:
        content["catalogue"] = {"titles": catalogue.titles, "tags": catalogue.tags}
        arrays |= {"catalogue.vectors": catalogue.vectors, "catalogue.placed": catalogue.placed}
    _storage.save(path, "recommender", arrays, content)


def read(path: StrPath, from_version_1: Callable[[Arrays, Content], Snapshot]) -> Snapshot:
    """The checked snapshot in a file. Version 1 holds no final embeddings, so it needs torch."""
    arrays, content = _storage.load(path, "recommender", "numpy")
    parse = (from_version_1, _from_version_2, _from_version_3)[content["format_version"] - 1]
    try:
        return parse(arrays, content).checked()
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} does not hold a consistent model ({error}). Save it again."
        ) from error


def read_ids(content: Content, key: str) -> Vocabulary:
    return checked_ids(content[key], len(content[key]), key)


def split_term(term: Term) -> tuple[Content, Arrays]:
    """A term's kind and settings, fit for JSON, and its arrays."""
    kind = next(kind for kind, (cls, _) in TERMS.items() if type(term) is cls)
    values = zip(TERMS[kind][1].split(), vars(term).values(), strict=True)
    stored = {"kind": kind, **dict(values)}
    arrays = {key: value for key, value in stored.items() if isinstance(value, np.ndarray)}
    return {key: value for key, value in stored.items() if key not in arrays}, arrays


def make_term(stored: Content) -> Term:
    """The term of these settings and arrays. Its arrays may be absent until it is refreshed."""
    cls, keys = TERMS[stored["kind"]]
    values = (stored[key] for key in keys.split() if key in stored)
    return cls(*(tuple(value) if isinstance(value, list) else value for value in values))


def _write_terms(name: str, terms: tuple[Term, ...], arrays: Arrays) -> list[Content]:
    """The terms' settings. Their arrays are added to ``arrays``."""
    parts = [split_term(term) for term in terms]
    arrays |= {f"{name}.{n}.{key}": a for n, (_, own) in enumerate(parts) for key, a in own.items()}
    return [settings for settings, _ in parts]


def _read_terms(name: str, arrays: Arrays, content: Content) -> tuple[Term, ...]:
    def arrays_of(prefix: str) -> Arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    stored = (term | arrays_of(f"{name}.{n}.") for n, term in enumerate(content[name]))
    return tuple(map(make_term, stored))


def _read_pairs(name: str, arrays: Arrays) -> Pairs:
    weight, time = arrays.get(f"{name}.weight"), arrays.get(f"{name}.time")
    return Pairs(arrays[f"{name}.rowptr"], arrays[f"{name}.item"], weight, time)


def _read_common(arrays: Arrays, content: Content) -> Snapshot:
    """The parts that versions 2 and 3 store alike."""
    layers = catalogue = None
    if "layers" in content:
        parts = arrays["layers.table"], arrays["layers.alpha"], arrays["layers.messages"]
        layers = Layers(*parts, content["layers"]["exponent"])
    if "catalogue" in content:
        texts = content["catalogue"]["titles"], content["catalogue"]["tags"]
        catalogue = Catalogue(*texts, arrays["catalogue.vectors"], arrays["catalogue.placed"])
    items = read_ids(content, "item_ids")
    count_repeats = (content["reading"] or {}).get("count_repeats", False)
    return Snapshot(
        read_ids(content, "user_ids"),
        items,
        arrays["user_vectors"],
        arrays["item_vectors"],
        History({TARGET: _read_pairs("history", arrays)}, len(items), count_repeats),
        layers,
        catalogue=catalogue,
        config=content["config"],
        reading=content["reading"],
        counted_logs=tuple(content["counted_logs"]),
        untrained_pairs=content["untrained_pairs"],
        validation=content["validation"],
    )


def _from_version_3(arrays: Arrays, content: Content) -> Snapshot:
    snapshot, stored = _read_common(arrays, content), content["history"]
    events = {name: _read_pairs(f"events.{n}", arrays) for n, name in enumerate(content["events"])}
    settings = stored["count_repeats"], stored["event_weights"], stored["full_weight"]
    keys = "blocked_ids", "disliking_user_ids", "disliked_item_ids"
    blocked, users, items = (read_ids(content, key) for key in keys)
    return replace(
        snapshot,
        history=History(snapshot.history.events | events, len(snapshot.items), *settings),
        terms=_read_terms("terms", arrays, content),
        session_terms=_read_terms("session_terms", arrays, content),
        user_weight=content["user_weight"],
        tables={name: _read_pairs(f"tables.{name}", arrays) for name in content["tables"]},
        friends=_read_pairs("friends", arrays) if "friends.item" in arrays else None,
        rules=Rules(blocked, users, items, _read_pairs("disliked", arrays)),
        chosen=content["chosen"],
    )


def _from_version_2(arrays: Arrays, content: Content) -> Snapshot:
    """Version 2 has one item table, whose rows are padded with zeros, and one bias."""
    snapshot, chosen = _read_common(arrays, content), content.get("terms", {}).get("chosen", {})
    count, tables = len(snapshot.items), {}
    if "terms.neighbours" in arrays:
        neighbours, similarity = arrays["terms.neighbours"], arrays["terms.similarity"]
        check("terms.similarity", similarity, np.float32, count, neighbours.shape[1])
        if not 0 <= neighbours.min(initial=0) <= neighbours.max(initial=0) < count:
            raise ValueError("terms.neighbours holds a position that is out of range")
        cells = similarity.nonzero()
        entries = cells[0], neighbours[cells], (count, count), similarity[cells]
        tables["items"] = Pairs.from_rows(*entries, count_repeats=True)
    terms = terms_of_settings(chosen, bool(tables))
    if isinstance(terms[-1], Bias):
        terms = (*terms[:-1], replace(terms[-1], values=arrays["terms.bias"]))
    return replace(snapshot, terms=terms, tables=tables, chosen=chosen)
