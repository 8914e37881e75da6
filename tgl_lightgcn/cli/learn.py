"""The commands that read interactions: inspect, train and tune."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist

from .. import baselines, training
from ..logs.interactions import Interactions
from ..ranking import MostPopular, evaluate
from ..ranking.evaluation import measure
from ..recommender import Recommender
from ..training import Config, Trainer
from ..training.history import Record
from ..training.initialization import validation_split
from ..training.resources import training_bytes
from ..training.sharding import choose_device
from . import sources
from .output import facts_text, metrics_text, note, show

Metrics = dict[str, float]


def inspect(options: Namespace) -> None:
    log, _ = sources.load(options)
    needed = training_bytes(Config.preset("fast"), sum(log._edges.num_nodes), len(log))
    facts = {**sources.describe(options, log), "train_mb": -(-needed // 10**6)}
    show(options, facts, facts_text(facts))


def train(options: Namespace) -> None:
    config = _config(options)
    _check_training(options)
    with _process_group(config) as (first, group):
        options.quiet |= not first
        log, test = sources.load(options)
        result = sources.describe(options, log)
        note(options, facts_text(result))
        if options.hold_out:
            by, at = (
                (options.hold_out, None)
                if options.hold_out in ("random", "last")
                else ("time", options.hold_out)
            )
            log, test = log.split(by, at=at, seed=config.seed, time_format=options.time_format)
        history, metrics = _fit(options, config, log, test, first, group)
    if not first:
        return
    if options.plot:
        training.plot_history(history, options.plot)
    result |= {"epochs": history[-1]["epoch"], "out": options.out and str(options.out)}
    part, scores = _comparison(options.model, config, log, test, history, metrics)
    lines = [metrics_text(part, scores)] if scores else []
    lines += [f"Saved {options.out}" if options.out else "Not saved: there is no --out."]
    show(options, {**result, part: scores}, "\n".join(lines))


def tune(options: Namespace) -> None:
    if find_spec("optuna") is None:
        raise ValueError("tune needs Optuna. Install the extra 'tune'.")
    import optuna  # noqa: PLC0415

    def line(trial: Record) -> str:
        flags = " ".join(f"--set {name}={value}" for name, value in trial["settings"].items())
        return f"validation NDCG@20 {trial['val_ndcg@20']:.4f} with {flags}"

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config, data = _config(options), sources.load(options)[0].to_hetero_data()
    trials = training.tune(data, config, options.seconds, lambda trial: note(options, line(trial)))
    show(options, trials, f"Best of {len(trials)} trials: {line(trials[0])}")


def _config(options: Namespace) -> Config:
    flags = {name: getattr(options, name) for name in ("epochs", "seed", "device")}
    changes = dict(options.set) | {
        name: value for name, value in flags.items() if value is not None
    }
    if reserved := changes.keys() & {"name", "dataset"}:
        raise ValueError(f"There is no setting {reserved.pop()!r}. See --preset and --dataset.")
    dataset = options.dataset if options.dataset in sources.PUBLISHED else None
    return Config.preset(options.preset, dataset, **changes)


def _check_training(options: Namespace) -> None:
    if options.model not in ("lightgcn", *baselines.MODELS):
        raise ValueError(f"--model must be lightgcn or one of {', '.join(baselines.MODELS)}.")
    if options.out and options.model != "lightgcn":
        raise ValueError("--out saves LightGCN only. Leave it out to compare a baseline.")
    if options.hold_out and options.file is None:
        raise ValueError("--hold-out needs a FILE: a data set has its own test pairs.")
    if options.time_format and options.hold_out in (None, "random"):
        raise ValueError("--time-format needs --hold-out last, or a date.")
    sources.refuse_overwriting(options.file, options.out, options.plot)


def _fit(
    options: Namespace, config: Config, log: Interactions, test: Any, first: bool, group: Any
) -> tuple[list[Record], Metrics | None]:
    """Train, save, and score on the test pairs if there are any."""
    how = {"checkpoint": options.checkpoint, "progress": not options.quiet}
    if options.model == "lightgcn":
        recommender = Recommender.fit(log, config, **how)
        if options.out and first:
            recommender.save(options.out)
        return recommender.history, None if test is None else recommender.evaluate(
            test, group=group
        )
    data = log.to_hetero_data(test)
    trainer = Trainer(data, config, baselines.build(options.model, data, config))
    return trainer.fit(**how), None if test is None else evaluate(trainer.model, data)


def _comparison(
    name: str,
    config: Config,
    log: Interactions,
    test: Any,
    history: list[Record],
    metrics: Metrics | None,
) -> tuple[str, dict[str, Metrics]]:
    """The model beside most-popular, on the test pairs or else at its best validation."""
    train_edges, held = log._edges, None
    if metrics is not None:
        part, held = "test", test._edges
        known = torch.bincount(train_edges.pairs[0], minlength=train_edges.num_nodes[0]) > 0
        held = held.where(known[held.pairs[0]]) if name == "lightgcn" else held
    elif validated := [record for record in history if "val_ndcg@20" in record]:
        best = max(validated, key=lambda record: record["val_ndcg@20"])
        metrics = {key[4:]: value for key, value in best.items() if key.startswith("val_")}
        part, (train_edges, held) = "validation", validation_split(config, train_edges)
    if metrics is None or held is None:
        return "validation", {}
    popular = measure(
        MostPopular(held.num_nodes), train_edges, train_edges.graph(), held, [20], None
    )
    label = f"{name} + filter" if config.filter_weight and part == "test" else name
    return part, {label: metrics, "most popular": popular}


@contextmanager
def _process_group(config: Config) -> Iterator[tuple[bool, Any]]:
    """Join the processes that torchrun started, if any. Yields whether this is the first."""
    device = choose_device(config.device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield True, None
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield dist.get_rank() == 0, dist.group.WORLD
    finally:
        dist.destroy_process_group()
