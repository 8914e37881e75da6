"""A run's state between two epochs, as one file, with its history beside it."""

import json
import math
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch.nn import Module

from .. import _storage
from ..config import Config, adjust, origin_of, restore
from ..data import Edges
from ..presets import EARLIER
from .fingerprint import fingerprint
from .history import Progress, write_history
from .optimizer import State
from .sharding import Shard
from .weights import named_parameters

_SHARDED = ("embedding.weight", "embedding.weight.exp_avg", "embedding.weight.exp_avg_sq")
_GROUPS = ("model", "optimizer", "best", "start")
_NAMED = 3  # the most differences that an error lists


class Identity:
    """What makes a run the run that it is, beside its config.

    ``model`` and ``loss`` are the user's own, or None, and ``start`` has their first weights.
    """

    def __init__(
        self, train: Edges, held: Edges | None, model: Module | None, loss: object, start: State
    ) -> None:
        learned = {name for name, p in named_parameters(model, loss).items() if p.requires_grad}
        self._model = model
        self.content: dict[str, Any] = {
            "data": data_digest(train),
            "validation edges": "" if held is None else data_digest(held),
            "model": "" if model is None else type(model).__name__,
            "loss": "" if loss is None else getattr(loss, "__name__", type(loss).__name__),
            "parts": fingerprint("model", model) | fingerprint("loss", loss),
            "start": _storage.digest({k: v for k, v in start.items() if k in learned}),
            "buffers": _storage.digest({k: v for k, v in start.items() if k not in learned}),
        }

    def differences(self, saved: dict[str, Any]) -> list[str]:
        """What the ``saved`` run had otherwise."""
        own = self.content
        if saved["format_version"] == 1:
            # It knew a user's model by its repr and a digest, and had no loss= or validation=.
            same = saved["model"].rpartition(" ")[0] == (repr(self._model) if own["model"] else "")
            model = own["model"] if same else "another"
            saved = {"data": saved["data"], "validation edges": "", "model": model, "loss": ""}
        names = ["data", "validation edges", "model", "loss"]
        others = [f"other {name}" for name in names if saved[name] != own[name]]
        # A part that only one has may come from a library's upgrade. The user's would show in code.
        parts = saved.get("parts", {}).items()
        changed = [f"{path}={text}" for path, text in parts if own["parts"].get(path, text) != text]
        # Only a script that is seeded tells changed buffers from random ones.
        if saved.get("start") == own["start"] and saved["buffers"] != own["buffers"]:
            changed = changed or ["other buffers or frozen parameters"]
        return others or changed[:_NAMED]


class Checkpoint:
    """The file in ``folder`` for a run of this model on these edges with these settings.

    After :meth:`load`, ``config`` has the settings to go on with.
    """

    def __init__(self, folder: Path, config: Config, identity: Identity, shard: Shard) -> None:
        self._path, self._history = folder / "checkpoint.safetensors", folder / "history.jsonl"
        self.config, self._identity, self._shard = config, identity, shard
        folder.mkdir(parents=True, exist_ok=True)

    def save(self, progress: Progress, states: dict[str, State]) -> None:
        """Write whole tables, so that any number of processes can resume. Each must call this."""
        tensors = {
            f"{group}/{name}": self._shard.collect(value) if name in _SHARDED else value
            for group, state in states.items()
            for name, value in state.items()
        }
        content = {"config": asdict(self.config), "progress": asdict(progress)}
        if self._shard.rank == 0:
            _storage.save(self._path, "checkpoint", tensors, content | self._identity.content)
            write_history(progress.history, self._history)

    def load(self) -> tuple[Progress, dict[str, State]] | None:
        """What was saved, cut to this shard's columns, or None if nothing was."""
        if not self._path.exists():
            return None
        tensors, content = _storage.load(self._path, "checkpoint")
        progress, saved = Progress(**content["progress"]), restore(content["config"])
        given = self.config
        fitting = (c for c in _versions_of(given) if not self._other_settings(c, saved, progress))
        self.config = next(fitting, given)
        settings = self._other_settings(self.config, saved, progress)
        if differences := settings or self._identity.differences(content):
            raise ValueError(
                f"{self._path} belongs to another run, with {', '.join(differences)}. "
                "Use that run's data and settings, or another folder."
            )
        if self.config != given:
            warnings.warn(
                f"The run in {self._path} began with an earlier version of its preset, and resumes "
                "with that. To train with the present one, use another folder.",
                stacklevel=4,
            )
        start: dict[str, Any] = {k: content[k] for k in ("start", "buffers") if k in content}
        if not start.items() <= self._identity.content.items():
            warnings.warn(
                f"The run in {self._path} began from other weights than those given, as happens "
                "without a seed. It resumes from its own. To train these, use another folder.",
                stacklevel=4,
            )
            self._identity.content.update(start)
        states: dict[str, State] = {group: {} for group in _GROUPS}
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            cut = name in _SHARDED and self._shard.count > 1
            states[group][name] = value[:, self._shard.columns].clone() if cut else value
        if self._shard.rank == 0:
            write_history(progress.history, self._history)
        return progress, states

    def _other_settings(self, config: Config, saved: Config, progress: Progress) -> list[str]:
        ours, theirs = asdict(config), asdict(saved)
        free = {"device"}
        if progress.phase == "train":  # a longer run may then begin as the shorter one did
            if (config.patience or math.inf) >= (saved.patience or math.inf):
                free.add("patience")
            validates = ours["validation"] or self._identity.content["validation edges"]
            depends_on_end = ours["lr_decay"] or (validates and ours["eval_every"] > 1)
            if not depends_on_end and progress.epoch <= ours["epochs"]:
                free.add("epochs")
        return [f"{k}={theirs[k]!r}" for k in ours if k not in free and ours[k] != theirs[k]]


def _versions_of(config: Config) -> list[Config]:
    """``config``, and what the same call would have given in earlier releases."""
    preset, dataset, given, _ = origin_of(config)
    earlier = EARLIER.get((preset or "", dataset), [])
    kept = ({name: value for name, value in old.items() if name not in given} for old in earlier)
    return [config, *(adjust(config, **settings) for settings in kept)]


def data_digest(edges: Edges) -> str:
    """A fingerprint of the edges."""
    tensors = {json.dumps(edges.num_nodes): edges.pairs.int()}
    optional = {"weight": edges.weight, "time": edges.time}
    return _storage.digest(tensors | {name: t for name, t in optional.items() if t is not None})
