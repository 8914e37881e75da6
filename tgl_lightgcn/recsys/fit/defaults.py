"""The settings of a fit that names none."""

from pathlib import Path
from typing import Any

from ... import _storage
from ..._storage import StrPath
from ...config import Config, adjust
from ..logs.interactions import Interactions


def _saved_run(checkpoint: StrPath | None) -> dict[str, Any] | None:
    """The content of the checkpoint in this folder, if there is one."""
    path = None if checkpoint is None else Path(checkpoint, "checkpoint.safetensors")
    return _storage.load(path, "checkpoint")[1] if path is not None and path.exists() else None


def default_preset(has_model: bool, checkpoint: StrPath | None) -> str:
    """``"auto"``; or ``"fast"`` for a user's model, and to resume a run that began with it."""
    if (run := _saved_run(checkpoint)) is not None:
        saved = run["config"]
        return "auto" if saved.get("scoring") == "cosine" or saved.get("neighbours") else "fast"
    return "fast" if has_model else "auto"


def splits_rows(config: Config, checkpoint: StrPath | None) -> bool:
    """Whether the fit holds out rows itself. Otherwise ``Trainer`` holds out edges.

    It does the latter for a plain LightGCN, and to resume a run that release 0.2 began.
    """
    run = _saved_run(checkpoint)
    is_older = run and not run.get("validation edges") and run["config"]["sample_by"] != "weight"
    return (config.use_times or config.neighbours > 0) and not is_older


def config_for(log: Interactions, config: Config) -> Config:
    """``config``, without times for a log whose test part is a random sample and not its future."""
    return adjust(config, use_times=False) if log.split_by == "random" else config
