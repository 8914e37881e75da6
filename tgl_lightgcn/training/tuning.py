"""A small search for settings, on validation edges."""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import torch
from torch_geometric.data import HeteroData

from ..config import Config, adjust
from ..datasets.edges import Edges, train_edges
from .models import Maker, accepted_settings, class_of, with_temperature
from .objective import has_own_loss
from .protocols import Loss
from .records import Record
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


def tune(
    data: HeteroData | Edges,
    config: Config | None = None,
    seconds: float = 600,
    callback: Callable[[Record], object] | None = None,
    *,
    model: torch.nn.Module | Maker | None = None,
    loss: Loss | None = None,
    **options: Any,
) -> list[Record]:
    """Search for the settings with the best validation ``config.metric``. Needs the extra ``tune``.

    The first trial is ``config`` itself. The search ends with the epoch in which time runs out.

    Args:
        data: As :class:`Trainer` takes it. Its test edges are not read.
        config: What to start from; by default the preset ``"fast"``.
        seconds: The time budget.
        callback: Called with each trial's record.
        model: As :class:`Trainer` takes it. Each trial trains a copy of a model that is already
            built, whose depth is then not searched.
        loss: Likewise. The settings of the built-in losses are then not searched.
        **options: Further arguments of :class:`Trainer`, such as ``side``.

    Returns:
        Each trial's ``settings``, best ``epoch`` and score, such as ``val_ndcg@20``, best first.
    """
    import optuna  # noqa: PLC0415

    if not 0 < seconds < math.inf:
        raise ValueError(f"seconds must be above 0, not {seconds}.")
    edges = train_edges(data, options.get("edge_type"))
    config = with_temperature(config or Config.preset("fast"), edges)
    config = adjust(config, validation=config.validation or 0.1, refit=False)
    is_built_in = loss is None and not has_own_loss(class_of(model) or model)
    space = dict(_SPACES[config.loss if is_built_in else "bpr"])
    if model is not None and not (class_of(model) and "num_layers" in accepted_settings(model)):
        del space["num_layers"]
    deadline, metric = monotonic() + seconds, f"val_{config.metric}"
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=config.seed),
    )
    settings = {name: getattr(config, name) for name in space}
    trials: list[Record] = []
    trial = None
    while True:
        parts: Any = copy.deepcopy({"model": model, "loss": loss})
        trainer = Trainer(data, adjust(config, **settings), **parts, **options)
        best = _best_epoch(trainer, metric, deadline)
        if trial is not None:
            study.tell(trial, best[metric] if best else 0.0)
        if best:
            trials.append({"settings": settings, "epoch": best["epoch"], metric: best[metric]})
            if callback is not None:
                callback(trials[-1])
        if monotonic() >= deadline:
            break
        trial = study.ask()
        settings = {name: _suggest(trial, name, *bounds) for name, bounds in space.items()}
        depth = settings.get("num_layers", config.num_layers)
        if isinstance(config.alpha, tuple) and depth != config.num_layers:
            settings["alpha"] = None  # the given weights are for the given depth
    if not trials:
        raise ValueError("No trial was validated: give more time, or data with more items a user.")
    return sorted(trials, key=lambda record: -record[metric])


def _suggest(trial: Any, name: str, low: float, high: float, log: bool) -> float:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high)
    return float(f"{trial.suggest_float(name, low, high, log=log):.2g}")


def _best_epoch(trainer: Trainer, metric: str, deadline: float) -> Record | None:
    validated = []

    def note(record: Record) -> None:
        if metric in record:
            validated.append(record)
        if monotonic() >= deadline:
            trainer.stop()

    with suppress(FloatingPointError):
        trainer.fit(callback=note, progress=False)
    return max(validated, key=lambda record: record[metric], default=None)
