"""The preset of a fit that names none."""

from dataclasses import replace
from pathlib import Path

from .. import _storage
from .._storage import StrPath
from ..config import Config
from ..logs.interactions import Interactions


def default_preset(has_model: bool, checkpoint: StrPath | None) -> str:
    """``"auto"``; or ``"fast"`` for a user's model, and to resume a run that began with it."""
    path = None if checkpoint is None else Path(checkpoint, "checkpoint.safetensors")
    if path is not None and path.exists():
        saved = _storage.load(path, "checkpoint")[1]["config"]
        return "auto" if saved.get("scoring") == "cosine" or saved.get("neighbours") else "fast"
    return "fast" if has_model else "auto"


def fitted_to(log: Interactions, config: Config) -> Config:
    """``config``, without times for a log whose test part is a random sample and not its future."""
    return replace(config, use_times=False) if log._split_by == "random" else config
