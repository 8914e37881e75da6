"""The record of a run: one dict for each epoch."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._storage import StrPath, replacing

Record = dict[str, Any]


@dataclass
class Progress:
    """How far a run has come. Every random draw follows from the seed and the epoch."""

    phase: str = "train"  # then "refit"
    epoch: int = 0  # completed in this phase
    best_epoch: int = 0
    best_score: float = -1.0
    stopped: bool = False  # whether a callback has ended this phase
    side_weights: list[float] = field(default_factory=list)  # those that were chosen
    history: list[Record] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)  # what after_validation returned


def to_plain(value: Any) -> Any:
    """A tensor or a NumPy value that a callback logged, as JSON can hold it."""
    return value.tolist() if hasattr(value, "tolist") else value


def write_history(history: Sequence[Record], path: StrPath) -> None:
    """Write the records as JSON Lines."""
    with replacing(path) as part:
        part.write_text("".join(json.dumps(record) + "\n" for record in history), "utf-8")


def plot_history(history: Sequence[Record], path: StrPath) -> None:
    """Draw the loss and any Recall and NDCG against the epoch. Needs the extra ``plot``.

    Args:
        history: What ``Trainer.fit`` returns.
        path: The picture to write; its suffix names the format.
    """
    from matplotlib.figure import Figure  # noqa: PLC0415

    if not history:
        raise ValueError("The history is empty. Train for an epoch first.")
    keys = dict.fromkeys(key for record in history for key in record)
    names = ["loss", *(key for key in keys if "recall@" in key or "ndcg@" in key)]
    figure = Figure(figsize=(4 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for phase in ("train", "refit"):
            points = [(r["epoch"], r[name]) for r in history if name in r and r["phase"] == phase]
            if points:
                axes.plot(*zip(*points, strict=True), marker="." * (len(points) < 40), label=phase)
        axes.set(xlabel="epoch", title=name)
        axes.grid(alpha=0.3)
        if len(axes.lines) > 1:
            axes.legend()
    with replacing(path) as part:
        figure.savefig(part, format=Path(path).suffix[1:] or "png", dpi=120)
