"""The commands that train a model on a log: train and tune."""

import json
import logging
import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tgl_lightgcn as tgl

from .._storage import editing
from ..config import Config
from ..datasets import PUBLISHED
from ..presets import METHODS, PRESETS
from .data import DATA, ITEMS_FILE, describe, load, read_table, refuse_overwriting
from .output import facts_text, metrics_text, show
from .parser import DEVICE, QUIET, Flag, command, flag, section, switch, whole, writable

logger = logging.getLogger(__name__)

_NOT_FOR_AUTO = {"loss", "filter_weight"}  # settings that the preset "auto" cannot take


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name, value


def _plot_file(text: str) -> Path:
    if find_spec("matplotlib") is None:
        raise ArgumentTypeError("needs matplotlib; install the extra 'plot'")
    return writable(".png", ".svg", ".pdf")(text)


def _settings(default_preset: str) -> Flag:
    any_setting = "any field of Config, or a setting of --model"
    return section(
        "settings",
        flag("--preset", None, f"(default: {default_preset})", choices=PRESETS),
        flag("--epochs", None, None, type=whole(1)),
        flag("--seed", None, None, type=int),
        flag("--set", "NAME=VALUE", any_setting, type=_parse_setting, action="append", default=[]),
        DEVICE,
        QUIET,
    )


@command(
    *DATA,
    _settings("auto, or the recipe of --model"),
    flag("--out", "MODEL", "where to save the model", type=writable()),
    flag("--model", None, "lightgcn (the default), xsimgcl, ngcf, mf ..."),
    flag("--hold-out", "HOW", "test on a part of FILE: random, last, a date, or the latest N%%"),
    flag("--until", "DATE", "with --hold-out by time, leave out all from this date on"),
    switch("--keep-repeats", "test on items bought again too"),
    ITEMS_FILE,
    flag("--friends-file", "FILE", "a table with the columns user and friend", type=Path),
    flag("--seconds", None, "train the best model that fits this time", type=whole(1)),
    flag("--checkpoint", "DIR", "save to, and resume from", type=Path),
    flag("--plot", "PNG", "draw the learning curve", type=_plot_file),
)
def train(options: Namespace) -> None:
    """Train a model. With no FILE or --dataset, use synthetic data."""
    from .. import baselines, training  # noqa: PLC0415
    from ..recsys.fit.comparison import HeldOut  # noqa: PLC0415
    from ..recsys.fit.defaults import config_for  # noqa: PLC0415
    from ..recsys.fit.devices import DeviceRanker  # noqa: PLC0415
    from ..recsys.model.summary import baseline_warning, describe_terms  # noqa: PLC0415

    if options.model not in (None, *baselines.MODELS):
        raise ValueError(f"--model must be one of {', '.join(baselines.MODELS)}.")
    split = _split_options(options)
    for source in (options.file, options.items_file, options.friends_file):
        refuse_overwriting(source, options.out, options.plot)
    preset = options.preset or _default_preset(options)
    name = options.model or (PRESETS[preset] | dict(options.set)).get("model", "lightgcn")
    own = baselines.settings_of(name) if name != "lightgcn" else {}
    options.model_settings = {key: value for key, value in options.set if key in own}
    options.set = [(key, value) for key, value in options.set if key not in own]
    config = _config(options, preset)
    with _process_group(config) as (first, group):
        options.quiet |= not first
        log, test = load(options)
        result = describe(options, log)
        if first:
            logger.info(facts_text(result))
        if split:
            log, test = log.split(**split, seed=config.seed, keep_repeats=options.keep_repeats)
        if "use_times" not in dict(options.set):
            config = config_for(log, config)
        recommender = _fit(options, name, config, log)
        if options.out and first:
            with editing(options.out):
                recommender.save(options.out)
        snapshot, history, terms = recommender.snapshot, recommender.history, recommender.terms
        comparison = snapshot.validation or {}
        if test is not None:
            ranker = DeviceRanker(snapshot, config.device)
            comparison = HeldOut.of_log(ranker, test, not options.keep_repeats, group).compare()
    if not first:
        return
    if options.plot:
        training.plot_history(history, options.plot)
    part = "validation" if test is None else "test"
    label = f"{name} + filter" if config.filter_weight and test is not None else name
    scores = {label if row == "model" else row: metrics for row, metrics in comparison.items()}
    lines = [metrics_text(part, scores), baseline_warning(comparison)] if scores else []
    lines += describe_terms(terms)
    lines += [f"Saved {options.out}" if options.out else "Not saved: there is no --out."]
    result |= {"epochs": history[-1]["epoch"], "out": options.out and str(options.out)}
    show(options, {**result, "terms": terms, part: scores}, "\n".join(filter(None, lines)))


@command(
    *DATA,
    _settings("fast"),
    flag("--seconds", None, "the time budget (default: 600)", type=whole(1), default=600),
)
def tune(options: Namespace) -> None:
    """Search for settings on validation data."""
    if find_spec("optuna") is None:
        raise ValueError("tune needs Optuna. Install the extra 'tune'.")
    import optuna  # noqa: PLC0415

    from .. import training  # noqa: PLC0415

    preset = options.preset or "fast"

    def line(trial: dict[str, Any]) -> str:
        flags = " ".join(f"--set {name}={value}" for name, value in trial["settings"].items())
        score = trial[f"val_{config.metric}"]
        return f"validation {config.metric} {score:.4f} with --preset {preset} {flags}"

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config, data = _config(options, preset), load(options)[0].to_hetero_data()
    trials = training.tune(data, config, options.seconds, lambda trial: logger.info(line(trial)))
    show(options, trials, f"Best of {len(trials)} trials: {line(trials[0])}")


def _split_options(options: Namespace) -> dict[str, Any]:
    """The arguments of ``Interactions.split`` that ``--hold-out`` and ``--until`` give."""
    how = options.hold_out
    if how and not options.file:
        raise ValueError("--hold-out needs a FILE: a data set has its own test pairs.")
    if options.keep_repeats and how in (None, "random"):
        raise ValueError("--keep-repeats needs --hold-out last, a date or a percentage.")
    if how in (None, "random", "last"):
        if options.until:
            raise ValueError("--until needs --hold-out with a date or a percentage.")
        return {"by": how} if how else {}
    start = {"fraction": float(how[:-1]) / 100} if how.endswith("%") else {"at": how}
    return {"by": "time", **start, "until": options.until}


def _default_preset(options: Namespace) -> str:
    from ..recsys.fit.defaults import default_preset  # noqa: PLC0415

    if options.model in METHODS:
        return options.model
    if _NOT_FOR_AUTO & dict(options.set).keys():
        return "fast"
    return default_preset(options.model not in (None, "lightgcn"), options.checkpoint)


def _config(options: Namespace, preset: str) -> Config:
    flags = {name: getattr(options, name) for name in ("epochs", "seed", "device")}
    changes = dict(options.set) | {name: x for name, x in flags.items() if x is not None}
    if reserved := changes.keys() & {"name", "dataset"}:
        raise ValueError(f"There is no setting {reserved.pop()!r}. See --preset and --dataset.")
    dataset = options.dataset if options.dataset in PUBLISHED else None
    return Config.preset(preset, dataset, **changes)


def _fit(
    options: Namespace, name: str, config: Config, log: "tgl.Interactions"
) -> "tgl.Recommender":
    from .. import baselines  # noqa: PLC0415
    from ..recsys.fit.pair_edges import edges_of  # noqa: PLC0415

    model = None
    if name != "lightgcn":
        edges = edges_of(log.rows.to_pairs(), len(log.rows.items))
        model = baselines.build(name, edges, config, **options.model_settings)
    items, friends = read_table(options.items_file), read_table(options.friends_file, "user")
    how = {"seconds": options.seconds, "checkpoint": options.checkpoint}
    how["progress"] = not options.quiet
    return tgl.Recommender.fit(log, config, model=model, items=items, friends=friends, **how)


@contextmanager
def _process_group(config: Config) -> Iterator[tuple[bool, Any]]:
    """Join the processes that torchrun started, if any. Yields whether this is the first."""
    import torch  # noqa: PLC0415
    import torch.distributed as dist  # noqa: PLC0415

    from ..training.sharding import choose_device  # noqa: PLC0415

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
