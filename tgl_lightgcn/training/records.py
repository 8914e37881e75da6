"""The record of a run: one dict for each epoch."""

import logging
import sys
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


def report(line: str, shown: bool) -> None:
    """Show a line of progress, or else log it."""
    if shown:
        print(line, file=sys.stderr, flush=True)
    else:
        logging.getLogger(__name__).debug(line)


def to_plain(value: Any) -> Any:
    """A tensor or a NumPy value that a callback logged, as JSON can hold it."""
    return value.tolist() if hasattr(value, "tolist") else value


def plot_history(history: Sequence[Record], path: StrPath) -> None:
    """Draw the loss and any Recall and NDCG against the epoch. Needs the extra ``plot``.

    Args:
        history: What ``Trainer.fit`` returns.
        path: The picture to write; its suffix names the format.
    """
    import pandas as pd  # noqa: PLC0415
    from matplotlib.figure import Figure  # noqa: PLC0415

    if not history:
        raise ValueError("The history is empty. Train for an epoch first.")
    table = pd.DataFrame(history).set_index(["phase", "epoch"]).filter(regex="^loss$|recall@|ndcg@")
    figure = Figure(figsize=(4 * table.shape[1], 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, table.shape[1], squeeze=False)[0], table, strict=True):
        table[name].dropna().unstack("phase").plot(ax=axes, title=name, marker=".", grid=True)
    with replacing(path) as part:
        figure.savefig(part, format=Path(path).suffix[1:] or "png", dpi=120)
