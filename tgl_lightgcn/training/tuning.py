"""A small search for settings, on validation edges."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from time import monotonic
from typing import Any

from torch_geometric.data import HeteroData

from ..config import Config
from ..data import Edges
from .history import Record
from .initialization import training_edges
from .resources import with_temperature
from .trainer import Trainer

# (low, high, whether the scale is logarithmic)
_SPACES = {
    "bpr": {"lr": (3e-4, 5e-2, True), "l2": (1e-6, 1e-1, True), "num_layers": (1, 4, False)},
    "softmax": {
        "lr": (2e-3, 5e-2, True),
        "l2": (1e-4, 3e-1, True),
        "num_layers": (1, 4, False),
        "temperature": (0.05, 0.5, True),
        "negative_power": (0.0, 1.2, False),
    },
}


class _OutOfTime(Exception):
    pass


def tune(
    data: HeteroData | Edges,
    config: Config | None = None,
    seconds: float = 600,
    callback: Callable[[Record], object] | None = None,
) -> list[Record]:
    """Search for the settings with the best validation NDCG@20. Needs the extra ``tune``.

    The first trial is ``config`` itself. The search ends with the epoch in which time runs out.

    Args:
        data: As :class:`Trainer` takes it. Its test edges are not read.
        config: What to start from; by default the preset ``"fast"``.
        seconds: The time budget.
        callback: Called with each trial's record.

    Returns:
        Each trial's ``settings``, best ``epoch`` and ``val_ndcg@20``, best first.
    """
    import optuna  # noqa: PLC0415

    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be above 0, not {seconds}.")
    config = with_temperature(config or Config.preset("fast"), training_edges(data))
    config = replace(config, validation=config.validation or 0.1, refit=False)
    deadline, space = monotonic() + seconds, _SPACES.get(config.loss, _SPACES["bpr"])
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=config.seed),
    )
    settings = {name: asdict(config)[name] for name in space}
    trials: list[Record] = []
    trial = None
    while True:
        best = _best_epoch(Trainer(data, replace(config, **settings)), deadline)
        if trial is not None:
            study.tell(trial, best["val_ndcg@20"] if best else 0.0)
        if best:
            trials.append({"settings": settings, **{k: best[k] for k in ("epoch", "val_ndcg@20")}})
            if callback is not None:
                callback(trials[-1])
        if monotonic() >= deadline:
            break
        trial = study.ask()
        settings = {name: _suggest(trial, name, *bounds) for name, bounds in space.items()}
        if isinstance(config.alpha, tuple) and settings["num_layers"] != config.num_layers:
            settings["alpha"] = None  # the given weights are for the given depth
    if not trials:
        raise ValueError("No trial was validated: give more time, or data with more items a user.")
    return sorted(trials, key=lambda record: -record["val_ndcg@20"])


def _suggest(trial: Any, name: str, low: float, high: float, log: bool) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high)
    return float(f"{trial.suggest_float(name, low, high, log=log):.2g}")


def _best_epoch(trainer: Trainer, deadline: float) -> Record | None:
    validated = []

    def note(record: Record) -> None:
        if "val_ndcg@20" in record:
            validated.append(record)
        if monotonic() >= deadline:
            raise _OutOfTime

    with contextlib.suppress(_OutOfTime, FloatingPointError):
        trainer.fit(callback=note, progress=False)
    return max(validated, key=lambda record: record["val_ndcg@20"], default=None)
