"""A run's state between two epochs, as one file, with its history beside it."""

import json
import math
import warnings
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import _storage
from ..config import Config, adjust, origin_of, restore
from ..datasets.edges import Edges
from ..datasets.side_data import SideData
from ..presets import EARLIER
from .fingerprint import fingerprint
from .optimizer import State
from .records import Progress, write_history
from .sharding import Shard

_GROUPS = ("model", "optimizer", "best", "start")
_NAMED = 3  # the most differences that a warning lists
_SPARSE_PARTS = ("#indices", "#values", "#shape")
# The parts of an identity that must match. An older format lacks some, which are then empty.
_REQUIRED = "data", "validation edges", "side data", "model", "loss", "optimizer", "scheduler"


def identity(
    train: Edges,
    held: Edges | None,
    side: SideData,
    weights: str,
    start: State,
    given: dict[str, Any],
) -> dict[str, Any]:
    """Hashes and names of the data, and of the model, loss, optimizer and scheduler ``given``.

    ``weights`` describes those of the side data, and ``start`` has the first tensors of the user's
    model and loss. A checkpoint compares all this on resume.
    """
    tensors = {f"{kind}.x": x for kind, x in side.x_dict.items()}
    digests = [data_digest(edges) for edges in side.edges.values()]
    side_digest = f"{weights} {digests} {_storage.digest(_packed(tensors))}"
    return {
        "data": data_digest(train),
        "validation edges": "" if held is None else data_digest(held),
        "side data": side_digest if side.num_nodes else "",
        **{name: "" if value is None else _name_of(value) for name, value in given.items()},
        "parts": fingerprint(**given),
        "first weights": _storage.digest(_packed(start)),
    }


def data_digest(edges: Edges) -> str:
    """A hash of the edges."""
    tensors = {json.dumps(edges.num_nodes): edges.pairs.int()}
    optional = {"weight": edges.weight, "time": edges.time}
    return _storage.digest(tensors | {name: t for name, t in optional.items() if t is not None})


class Checkpoint:
    """The file in ``folder`` for the run with these settings and this :func:`identity`.

    After :meth:`load`, ``config`` has the settings to go on with.
    """

    def __init__(self, folder: Path, config: Config, run: dict[str, Any]) -> None:
        self._path, self._history = folder / "checkpoint.safetensors", folder / "history.jsonl"
        self.config, self._identity, self._shard = config, run, Shard(config.embedding_dim)
        folder.mkdir(parents=True, exist_ok=True)

    def save(self, progress: Progress, states: dict[str, State]) -> None:
        """Write whole tables, so that any number of processes can resume. Each must call this."""
        tensors = {
            f"{group}/{name}": value
            for group, state in states.items()
            for name, value in self._shard.collect(state).items()
        }
        content = {"config": asdict(self.config), "progress": asdict(progress)} | self._identity
        if self._shard.rank == 0:
            _storage.save(self._path, "checkpoint", _packed(tensors), content)
            write_history(progress.history, self._history)

    def load(self, parameters: State) -> tuple[Progress, dict[str, State]] | None:
        """What was saved for a model of these ``parameters``, cut to this shard's columns."""
        if not self._path.exists():
            return None
        tensors, content = _storage.load(self._path, "checkpoint")
        states: dict[str, State] = {group: {} for group in _GROUPS}
        for key, value in _unpacked(tensors):
            group, name = key.split("/", 1)
            states[group][name] = value
        progress, saved = Progress(**content["progress"]), restore(content["config"])
        given = self.config
        fitting = (c for c in _versions_of(given) if not self._other_settings(c, saved, progress))
        self.config = next(fitting, given)
        if differences := self._other_settings(self.config, saved, progress):
            raise self._refusal(differences)
        if content["format_version"] == 1:  # it has a user's model as its repr and a digest
            content["model"] = content["model"].rpartition(" ")[0].partition("(")[0]
        if names := [name for name in _REQUIRED if content.get(name, "") != self._identity[name]]:
            raise self._refusal([f"other {name}" for name in names])
        self._shard = Shard(self.config.embedding_dim)
        states = {group: self._shard.cut(state) for group, state in states.items()}
        shapes = {name: value.shape for name, value in states["model"].items()}
        if self.config != given:  # the model is then built again, with that version's shapes
            self._warn("began with an earlier version of its preset, and resumes with that")
        elif names := [k for k, value in parameters.items() if shapes.get(k) != value.shape]:
            raise self._refusal([f"another shape of {name}" for name in names[:_NAMED]])
        self._compare_details(content)
        if self._shard.rank == 0:
            write_history(progress.history, self._history)
        return progress, states

    def _compare_details(self, saved: dict[str, Any]) -> None:
        """Warn of differences that may be harmless, such as a start time or an unseeded start."""
        own = self._identity
        # Format 2 hashed tensors in another way, and wrote such a hash in angle brackets.
        parts = (part for part in saved.get("parts", {}).items() if not part[1].startswith("<"))
        changed = [f"{path}={text}" for path, text in parts if own["parts"].get(path, text) != text]
        if changed:
            self._warn(f"had {', '.join(changed[:_NAMED])}, and resumes with the present values")
        if (first := saved.get("first weights", own["first weights"])) != own["first weights"]:
            self._warn(
                "began from other weights or buffers than those given, as happens without a seed. "
                "It resumes from its own"
            )
            own["first weights"] = first

    def _other_settings(self, config: Config, saved: Config, progress: Progress) -> list[str]:
        ours, theirs = asdict(config), asdict(saved)
        free = {"device"}
        if progress.phase == "train":  # a longer run may then begin as the shorter one did
            if (config.patience or math.inf) >= (saved.patience or math.inf):
                free.add("patience")
            validates = ours["validation"] or self._identity["validation edges"]
            depends_on_end = ours["lr_decay"] or (validates and ours["eval_every"] > 1)
            if not depends_on_end and progress.epoch <= ours["epochs"]:
                free.add("epochs")
        return [f"{k}={theirs[k]!r}" for k in ours if k not in free and ours[k] != theirs[k]]

    def _refusal(self, differences: list[str]) -> ValueError:
        return ValueError(
            f"{self._path} belongs to another run, with {', '.join(differences)}. "
            "Use that run's data and settings, or another folder."
        )

    def _warn(self, what: str) -> None:
        warnings.warn(
            f"The run in {self._path} {what}. To start anew, use another folder.", stacklevel=5
        )


def _versions_of(config: Config) -> list[Config]:
    """``config``, and what the same call would have given in earlier releases."""
    preset, dataset, given, _ = origin_of(config)
    earlier = EARLIER.get((preset or "", dataset), [])
    kept = ({name: value for name, value in old.items() if name not in given} for old in earlier)
    return [config, *(adjust(config, **settings) for settings in kept)]


def _name_of(value: Any) -> str:
    if isinstance(cls := getattr(value, "func", None), type):  # a partial of a class
        return cls.__name__
    return getattr(value, "__name__", type(value).__name__)


def _packed(tensors: State) -> State:
    """``tensors`` with each sparse one as three dense ones."""
    packed = {}
    for name, value in tensors.items():
        if value.layout == torch.strided:
            packed[name] = value
        else:
            entries = value.to_sparse_coo().coalesce()
            parts = entries.indices(), entries.values(), torch.tensor(value.shape)
            packed |= {name + end: part for end, part in zip(_SPARSE_PARTS, parts, strict=True)}
    return packed


def _unpacked(tensors: State) -> Iterator[tuple[str, Tensor]]:
    for key, value in tensors.items():
        if not key.endswith(_SPARSE_PARTS):
            yield key, value
        elif (name := key.removesuffix("#shape")) != key:
            index, values = (tensors[name + end] for end in _SPARSE_PARTS[:2])
            shape = value.tolist()
            yield name, torch.sparse_coo_tensor(index, values, shape, check_invariants=True)
