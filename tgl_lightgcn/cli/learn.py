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
from ..data import Edges
from ..datasets import PUBLISHED
from ..logs.interactions import Interactions
from ..logs.read.tables import read_table
from ..ranking.models import Embeds, implements
from ..recommender import Recommender
from ..recommender.comparison import Comparison
from ..recommender.defaults import default_preset, fitted_to
from ..recommender.run import fit_and_compare
from ..recommender.verdict import defeat
from ..training import Config
from ..training.history import Record
from ..training.presets import METHODS
from ..training.resources import training_bytes
from ..training.sharding import choose_device
from . import sources
from .output import facts_text, metrics_text, note, show

_NOT_FOR_AUTO = {"loss", "filter_weight"}  # settings that "auto" cannot take


def inspect(options: Namespace) -> None:
    log, _ = sources.load(options)
    needed = training_bytes(Config.preset("auto"), sum(log.rows.num_nodes), len(log))
    facts = {**sources.describe(options, log), "train_mb": -(-needed // 10**6)}
    show(options, facts, facts_text(facts))


def train(options: Namespace) -> None:
    _check_training(options)
    config = _config(options, options.preset or _default_preset(options))
    name = options.model or config.model
    with _process_group(config) as (first, group):
        options.quiet |= not first
        log, test = sources.load(options)
        result = sources.describe(options, log)
        note(options, facts_text(result))
        if how := options.hold_out:
            by, at = (how, None) if how in ("random", "last") else ("time", how)
            log, test = log.split(by, at=at, seed=config.seed, keep_repeats=options.keep_repeats)
        if "use_times" not in dict(options.set):
            config = fitted_to(log, config)
        history, comparison, terms = _fit(options, name, config, log, test, first, group)
    if not first:
        return
    if options.plot:
        training.plot_history(history, options.plot)
    part = "validation" if test is None else "test"
    label = f"{name} + filter" if config.filter_weight and test is not None else name
    scores = {label if row == "model" else row: metrics for row, metrics in comparison.items()}
    lines = [metrics_text(part, scores), defeat(comparison)] if scores else []
    lines += [facts_text({"terms": terms})] if terms else []
    lines += [f"Saved {options.out}" if options.out else "Not saved: there is no --out."]
    result |= {"epochs": history[-1]["epoch"], "out": options.out and str(options.out)}
    show(options, {**result, "terms": terms, part: scores}, "\n".join(filter(None, lines)))


def tune(options: Namespace) -> None:
    if find_spec("optuna") is None:
        raise ValueError("tune needs Optuna. Install the extra 'tune'.")
    import optuna  # noqa: PLC0415

    preset = options.preset or "fast"

    def line(trial: Record) -> str:
        flags = " ".join(f"--set {name}={value}" for name, value in trial["settings"].items())
        return f"validation NDCG@20 {trial['val_ndcg@20']:.4f} with --preset {preset} {flags}"

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config, data = _config(options, preset), sources.load(options)[0].to_hetero_data()
    trials = training.tune(data, config, options.seconds, lambda trial: note(options, line(trial)))
    show(options, trials, f"Best of {len(trials)} trials: {line(trials[0])}")


def _default_preset(options: Namespace) -> str:
    if options.model in METHODS:
        return options.model
    if _NOT_FOR_AUTO & dict(options.set).keys():
        return "fast"
    return default_preset(options.model not in (None, "lightgcn"), options.checkpoint)


def _config(options: Namespace, preset: str) -> Config:
    flags = {name: getattr(options, name) for name in ("epochs", "seed", "device")}
    changes = dict(options.set) | {
        name: value for name, value in flags.items() if value is not None
    }
    if reserved := changes.keys() & {"name", "dataset"}:
        raise ValueError(f"There is no setting {reserved.pop()!r}. See --preset and --dataset.")
    dataset = options.dataset if options.dataset in PUBLISHED else None
    return Config.preset(preset, dataset, **changes)


def _check_training(options: Namespace) -> None:
    if options.model not in (None, "lightgcn", *baselines.MODELS):
        raise ValueError(f"--model must be lightgcn or one of {', '.join(baselines.MODELS)}.")
    if options.hold_out and options.file is None:
        raise ValueError("--hold-out needs a FILE: a data set has its own test pairs.")
    if options.keep_repeats and options.hold_out in (None, "random"):
        raise ValueError("--keep-repeats needs --hold-out last, or a date.")
    for source in (options.file, options.items_file):
        sources.refuse_overwriting(source, options.out, options.plot)


def edges_of(log: Interactions) -> Edges:
    return Edges.from_pairs(log.rows.to_pairs(), len(log.item_ids))


def _fit(
    options: Namespace,
    name: str,
    config: Config,
    log: Interactions,
    test: Interactions | None,
    first: bool,
    group: Any,
) -> tuple[list[Record], Comparison, dict[str, Any]]:
    """Train and save. Gives the history, the model beside the baselines, and its terms."""
    how = {"checkpoint": options.checkpoint, "progress": not options.quiet}
    model: Any = None if name == "lightgcn" else baselines.build(name, edges_of(log), config)
    unseen = not options.keep_repeats
    servable = model is None or implements(model, Embeds)
    if not servable:
        if options.out:
            raise ValueError(f"{name} has no vectors to serve. Leave out --out to compare it.")
        held = None if test is None else edges_of(test)
        return *fit_and_compare(model, config, edges_of(log), held, unseen, **how), {}
    items = options.items_file and read_table(options.items_file)
    recommender = Recommender.fit(log, config, model=model, items=items, **how)
    if options.out and first:
        recommender.save(options.out)
    comparison = recommender._comparison(test, 20, {}, unseen, group)
    return recommender.history, comparison or {}, recommender.terms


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
