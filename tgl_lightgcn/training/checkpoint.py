"""A run's state between two epochs, as one file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from .. import _storage
from ..data import Edges
from .config import Config
from .history import Record
from .sharding import Shard

State = dict[str, Tensor]
_SHARDED = ("embedding.weight", "embedding.weight.exp_avg", "embedding.weight.exp_avg_sq")


@dataclass
class Progress:
    """How far a run has come. Every random draw follows from the seed and the epoch."""

    phase: str = "train"  # then "refit"
    epoch: int = 0  # completed in this phase
    best_epoch: int = 0
    best_score: float = -1.0
    history: list[Record] = field(default_factory=list)


class Checkpoint:
    """The file in ``folder`` for a run of this model on these edges with these settings."""

    def __init__(
        self, folder: Path, config: Config, identity: dict[str, str], shard: Shard
    ) -> None:
        self._path, self._shard = folder / "checkpoint.safetensors", shard
        self._config, self._identity = config, identity
        folder.mkdir(parents=True, exist_ok=True)
        if shard.rank == 0:
            for left_by_a_killed_run in [*folder.glob(".part-*"), *folder.glob(".tmp??????")]:
                left_by_a_killed_run.unlink()

    def save(self, progress: Progress, states: dict[str, State]) -> None:
        """Write whole tables, so that any number of processes can resume. Each must call this."""
        tensors = {
            f"{group}/{name}": self._shard.collect(value) if name in _SHARDED else value
            for group, state in states.items()
            for name, value in state.items()
        }
        content = {"config": asdict(self._config), **self._identity, "progress": asdict(progress)}
        if self._shard.rank == 0:
            _storage.save(self._path, "checkpoint", tensors, content)

    def load(self) -> tuple[Progress, dict[str, State]] | None:
        """What was saved, cut to this shard's columns, or None if nothing was."""
        if not self._path.exists():
            return None
        tensors, content = _storage.load(self._path, "checkpoint")
        progress = Progress(**content["progress"])
        if differences := self._differences(content, progress):
            raise ValueError(
                f"{self._path} belongs to another run, with {', '.join(differences)}. "
                "Use that run's data and settings, or another folder."
            )
        states: dict[str, State] = {"model": {}, "optimizer": {}, "best": {}}
        for key, value in tensors.items():
            group, name = key.split("/", 1)
            cut = name in _SHARDED and self._shard.count > 1
            states[group][name] = value[:, self._shard.columns].clone() if cut else value
        return progress, states

    def _differences(self, content: dict[str, Any], progress: Progress) -> list[str]:
        ours, theirs = asdict(self._config), asdict(Config(**content["config"]))
        free = {"device"}
        # With no schedule and no choice of epoch, a longer run begins as a shorter one did.
        if not (ours["lr_decay"] or ours["validation"]) and progress.epoch <= ours["epochs"]:
            free.add("epochs")
        settings = [f"{k}={theirs[k]!r}" for k in ours if k not in free and ours[k] != theirs[k]]
        return settings or [f"other {k}" for k, v in self._identity.items() if content[k] != v]


def data_digest(edges: Edges) -> str:
    """A fingerprint of the training edges."""
    tensors = {json.dumps(edges.num_nodes): edges.pairs.int()}
    return _storage.digest(tensors | ({} if edges.weight is None else {"weight": edges.weight}))
