"""A run's state between two epochs, as one file, with its history beside it."""

import inspect
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .. import _storage
from ..config import Config, restore
from ..datasets.edges import Edges
from .optimizer import State
from .records import Progress
from .sharding import Shard
from .side import SideSetup, describe
from .validation import Validation

_SPARSE_PARTS = ("#indices", "#values", "#shape")
# The parts of an identity that must match. An older format lacks some, which are then empty.
_REQUIRED = "data", "validation edges", "side data", "model", "loss", "optimizer", "scheduler"


def identity(
    train: Edges,
    validation: Validation,
    setup: SideSetup,
    start: State,
    given: Mapping[str, object],
) -> dict[str, Any]:
    """Hashes and names of the data, and of the model, loss, optimizer and scheduler ``given``.

    ``start`` has the first tensors of the user's model and loss. A checkpoint compares all this on
    resume.
    """
    held = validation.held if validation.is_given else None
    side = setup.data
    tensors = {f"{kind}.x": x for kind, x in side.x_dict.items()}
    digests = [data_digest(edges) for edges in side.edges.values()]
    side_digest = f"{describe(setup.weights)} {digests} {_storage.digest(_packed(tensors))}"
    return {
        "data": data_digest(train),
        "validation edges": "" if held is None else data_digest(held),
        "side data": side_digest if side.num_nodes else "",
        **{name: "" if value is None else _name_of(value) for name, value in given.items()},
        "parts": dict(_settings(given)),
        "first weights": _storage.digest(_packed(start)),
    }


def data_digest(edges: Edges) -> str:
    """A hash of the edges."""
    tensors = {json.dumps(edges.num_nodes): edges.pairs.int()}
    optional = {"weight": edges.weight, "time": edges.time}
    return _storage.digest(tensors | {name: t for name, t in optional.items() if t is not None})


class Checkpoint:
    """The file in ``folder`` for the run with these settings and this :func:`identity`."""

    def __init__(self, folder: Path, config: Config, run: dict[str, Any], shard: Shard) -> None:
        self._path = folder / "checkpoint.safetensors"
        self._config = config
        self._identity = run
        self._shard = shard
        folder.mkdir(parents=True, exist_ok=True)

    def save(self, progress: Progress, states: dict[str, State]) -> None:
        """Write whole tables, so that any number of processes can resume. Each must call this."""
        tensors = {
            f"{group}/{name}": value
            for group, state in states.items()
            for name, value in self._shard.collect(state).items()
        }
        content = {"config": asdict(self._config), "progress": asdict(progress)} | self._identity
        if self._shard.rank == 0:
            _storage.save(self._path, "checkpoint", _packed(tensors), content)
            self._write_history(progress)

    def load(self, parameters: Mapping[str, Tensor]) -> tuple[Progress, dict[str, State]] | None:
        """What was saved for a model of these ``parameters``, cut to this shard's columns."""
        if not self._path.exists():
            return None
        tensors, content = _storage.load(self._path, "checkpoint")
        progress = Progress(**content["progress"])
        self._require_settings(restore(content["config"]), progress)
        self._require_identity(content)
        states: dict[str, State] = defaultdict(dict)
        for key, value in _unpacked(tensors):
            group, name = key.split("/", 1)
            states[group] |= self._shard.cut({name: value})
        for name, value in parameters.items():
            if getattr(states["model"].get(name), "shape", None) != value.shape:
                raise self._refusal(f"another shape of {name}")
        self._warn_of_other_start(content.get("first weights"))
        if self._shard.rank == 0:
            self._write_history(progress)
        return progress, states

    def _require_settings(self, saved: Config, progress: Progress) -> None:
        config = self._config
        free = {"device"}
        if progress.phase == "train":  # a longer run may then begin as the shorter one did
            if (config.patience or math.inf) >= (saved.patience or math.inf):
                free.add("patience")
            validates = config.validation or self._identity["validation edges"]
            depends_on_end = config.lr_decay or (validates and config.eval_every > 1)
            if not depends_on_end and progress.epoch <= config.epochs:
                free.add("epochs")
        if differences := _differences(saved, config, free):
            resuming = f"Config({_differences(saved, Config(), {'device'})})"
            raise self._refusal(differences, f"To resume it, pass {resuming}")

    def _require_identity(self, saved: dict[str, Any]) -> None:
        own = self._identity
        if saved["format_version"] == 1:  # it has a user's model as its repr and a digest
            saved["model"] = saved["model"].rpartition(" ")[0].partition("(")[0]
        for name in _REQUIRED:
            if saved.get(name, "") != own[name]:
                raise self._refusal(f"other {name}")
        for path, text in saved.get("parts", {}).items():
            if own["parts"].get(path, text) != text:
                raise self._refusal(f"{path}={text}")

    def _warn_of_other_start(self, first: str | None) -> None:
        """This is no error: an unseeded script starts elsewhere each time, and must resume."""
        if first not in (None, self._identity["first weights"]):
            warnings.warn(
                f"The run in {self._path} began from other weights or buffers than those given, as "
                "happens without a seed. It resumes from its own. To start anew, use another "
                "folder.",
                stacklevel=5,
            )
            self._identity["first weights"] = first

    def _refusal(self, difference: str, remedy: str = "Use the same to resume it") -> ValueError:
        return ValueError(
            f"{self._path} belongs to another run, with {difference}. {remedy}, or else use "
            "another folder."
        )

    def _write_history(self, progress: Progress) -> None:
        with _storage.replacing(self._path.with_name("history.jsonl")) as part:
            part.write_text("".join(json.dumps(record) + "\n" for record in progress.history))


def _differences(config: Config, other: Config, free: set[str]) -> str:
    """The settings in which ``config`` differs from ``other``, as the arguments of a call."""
    settings = asdict(config).items()
    return ", ".join(f"{k}={v!r}" for k, v in settings if k not in free and v != getattr(other, k))


def _settings(given: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """The numbers and words that a ``partial`` binds, or that a module keeps of its arguments."""
    for root, value in given.items():
        found = {f"{root}.{name}": own for name, own in getattr(value, "keywords", {}).items()}
        for path, part in value.named_modules(prefix=root) if isinstance(value, Module) else ():
            for name in inspect.signature(type(part)).parameters:
                found[f"{path}.{name}"] = vars(part).get(name)
        yield from ((k, repr(v)) for k, v in found.items() if isinstance(v, (int, float, str)))


def _name_of(value: object) -> str:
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
