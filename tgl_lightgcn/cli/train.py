"""The commands that train a model on a log: train and tune."""

import json
import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import tgl_lightgcn as tgl

from ..config import Config
from ..datasets import PUBLISHED
from ..presets import METHODS, PRESETS
from .data import DATA, ITEMS_FILE, describe, load, read_table, refuse_overwriting
from .output import facts_text, metrics_text, show, tell
from .parser import DEVICE, QUIET, Flag, command, flag, section, switch, whole, writable
from .shared_file import block_list, locked, try_saving

_NOT_FOR_AUTO = {"loss", "filter_weight"}  # settings that the preset "auto" cannot take


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name, value


def _settings(default_preset: str) -> Flag:
    return section(
        "settings",
        flag("--preset", None, f"(default: {default_preset})", choices=PRESETS),
        flag("--epochs", type=whole(1)),
        flag("--seed", type=int),
        flag(
            "--set",
            "NAME=VALUE",
            "any field of Config, or a setting of --model",
            type=_parse_setting,
            action="append",
            default=[],
        ),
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
    flag("--plot", "PNG", "draw the learning curve", type=writable(".png", ".svg", ".pdf")),
)
def train(options: Namespace) -> None:
    """Train a model. With no FILE or --dataset, use synthetic data."""
    from .. import baselines, training  # noqa: PLC0415
    from ..recsys.model.summary import describe_terms  # noqa: PLC0415

    if options.plot:
        import matplotlib  # noqa: F401, PLC0415  (if it is missing, say so before the fit)
    split = _split_options(options)
    refuse_overwriting(options.file, options.out)
    settings = dict(options.set)
    preset = options.preset or _default_preset(options.model, settings)
    name = options.model or (PRESETS[preset] | settings).get("model", "lightgcn")
    own = {} if name == "lightgcn" else baselines.settings_of(name)
    own = {key: settings.pop(key) for key in own if key in settings}
    config = _config(options, preset, settings)
    with _process_group(config) as (first, group):
        quiet = options.quiet or not first
        out = options.out if first else None
        if out:
            block_list(out)  # fails now if it cannot be read
            try_saving(out)
        log, test = load(options)
        result = describe(options, log)
        tell(facts_text(result), quiet)
        if options.hold_out:
            log, test = log.split(**split, seed=config.seed, keep_repeats=options.keep_repeats)
        model = None
        if name != "lightgcn":
            model = baselines.build(name, log.to_hetero_data(), config, **own)
        recommender = tgl.Recommender.fit(
            log,
            config,
            model=model,
            items=read_table(options.items_file),
            friends=read_table(options.friends_file, "user"),
            seconds=options.seconds,
            checkpoint=options.checkpoint,
            progress=not quiet,
        )
        if out:
            # Items may have been blocked during the fit. The copy keeps them out of the scores.
            with locked(out):
                copy(recommender).block(block_list(out)).save(out)
        scores = {}
        if test is not None or recommender.snapshot.validation:
            table = recommender.compare(test, exclude_seen=not options.keep_repeats, group=group)
            scores = table.to_dict("index")
    if not first:
        return
    if options.plot:
        training.plot_history(recommender.history, options.plot)
    part = "validation" if test is None else "test"
    lines = [metrics_text(part, scores)] if scores else []
    lines += describe_terms(recommender.terms)
    lines.append(f"Saved {out}" if out else "Not saved: there is no --out.")
    result |= {
        "epochs": recommender.history[-1]["epoch"],
        "out": out and str(out),
        "terms": recommender.terms,
        part: scores,
    }
    show(options, result, "\n".join(lines))


@command(
    *DATA,
    _settings("fast"),
    flag("--seconds", None, "the time budget (default: 600)", type=whole(1), default=600),
)
def tune(options: Namespace) -> None:
    """Search for settings on validation data."""
    import optuna  # noqa: PLC0415

    from .. import training  # noqa: PLC0415

    preset = options.preset or "fast"

    def line(trial: dict[str, Any]) -> str:
        flags = " ".join(f"--set {name}={value}" for name, value in trial["settings"].items())
        score = trial[f"val_{config.metric}"]
        return f"validation {config.metric} {score:.4f} with --preset {preset} {flags}"

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    config = _config(options, preset, dict(options.set))
    data = load(options)[0].to_hetero_data()
    trials = training.tune(
        data, config, options.seconds, lambda trial: tell(line(trial), options.quiet)
    )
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
        return {"by": how}
    start = {"fraction": float(how[:-1]) / 100} if how.endswith("%") else {"at": how}
    return {"by": "time", **start, "until": options.until}


def _default_preset(model: str | None, settings: dict[str, Any]) -> str:
    if model in METHODS:
        return model
    return "auto" if model in (None, "lightgcn") and _NOT_FOR_AUTO.isdisjoint(settings) else "fast"


def _config(options: Namespace, preset: str, settings: dict[str, Any]) -> Config:
    flags = {name: getattr(options, name) for name in ("epochs", "seed", "device")}
    changes = settings | {name: x for name, x in flags.items() if x is not None}
    if reserved := changes.keys() & {"name", "dataset"}:
        raise ValueError(f"There is no setting {reserved.pop()!r}. See --preset and --dataset.")
    dataset = options.dataset if options.dataset in PUBLISHED else None
    return Config.preset(preset, dataset, **changes)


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
