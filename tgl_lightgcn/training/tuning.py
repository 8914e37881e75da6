"""A small search for settings, on validation edges."""

import copy
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from time import monotonic
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from .._checks import POSITIVE
from ..config import Config, adjust
from ..datasets.edges import Edges, train_edges
from ..presets import Settings
from .models import Maker, accepted_settings, class_of, default_config, with_temperature
from .objective import has_own_loss
from .protocols import Loss
from .records import Record
from .trainer import Trainer

# Each setting's bounds. Between two floats above 0, the scale is logarithmic.
_SPACES = {
    "bpr": {"lr": (3e-4, 5e-2), "l2": (1e-6, 1e-1), "num_layers": (1, 4)},
    "softmax": {
        "lr": (2e-3, 5e-2),
        "l2": (1e-4, 3e-1),
        "num_layers": (1, 4),
        "temperature": (0.05, 0.5),
        "negative_power": (0.0, 1.2),
    },
}


def tune(
    data: Data | HeteroData | Edges,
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
        config: What to start from; by default what :class:`Trainer` would take.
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

    POSITIVE.check(seconds, "seconds")
    edges = train_edges(data, options.get("edge_type"))
    config = with_temperature(config or default_config(edges), edges)
    config = adjust(config, validation=config.validation or 0.1, refit=False)
    is_built_in = loss is None and not has_own_loss(class_of(model) or model)
    space = dict(_SPACES[config.loss if is_built_in else "bpr"])
    if model is not None and not (class_of(model) and "num_layers" in accepted_settings(model)):
        del space["num_layers"]
    deadline = monotonic() + seconds
    metric = f"val_{config.metric}"
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=config.seed),
    )
    trials: list[Record] = []

    def score(settings: Settings) -> float:
        def keep_to_budget(_: Record) -> None:
            if monotonic() >= deadline:
                trainer.stop()

        own_model, own_loss = copy.deepcopy((model, loss))
        trainer = Trainer(data, adjust(config, **settings), own_model, loss=own_loss, **options)
        with suppress(FloatingPointError):
            trainer.fit(callback=keep_to_budget, progress=False)
        trainer._setup.reset_edge_weights()  # they are the data's, and the next trial needs them
        run = trainer._progress
        if run.best_epoch:
            trials.append({"settings": settings, "epoch": run.best_epoch, metric: run.best_score})
            if callback is not None:
                callback(trials[-1])
        return max(0.0, run.best_score)

    score({name: getattr(config, name) for name in space})
    while monotonic() < deadline:
        trial = study.ask()
        settings = {name: _suggest(trial, name, *bounds) for name, bounds in space.items()}
        depth = settings.get("num_layers", config.num_layers)
        if isinstance(config.alpha, tuple) and depth != config.num_layers:
            settings["alpha"] = None  # the given weights are for the given depth
        study.tell(trial, score(settings))
    if not trials:
        raise ValueError("No trial was validated: give more time, or data with more items a user.")
    return sorted(trials, key=itemgetter(metric), reverse=True)


def _suggest(trial: Any, name: str, low: float, high: float) -> object:
    if isinstance(low, int):
        return trial.suggest_int(name, low, high)
    return float(f"{trial.suggest_float(name, low, high, log=low > 0):.2g}")
