"""The arguments of train and tune."""

from pathlib import Path
from typing import Any

from ..training.presets import PRESETS
from .argument_types import count, output, plot, setting
from .data_arguments import add_data
from .serve_arguments import add_items_file


def add_train(train: Any) -> None:
    add_data(train)
    _add_settings(train, "auto, or the recipe of --model")
    train.add_argument("--out", metavar="MODEL", type=output(), help="where to save the model")
    train.add_argument("--model", help="lightgcn (the default), xsimgcl, ngcf, mf ...")
    train.add_argument(
        "--hold-out", metavar="HOW", help="keep a test part of FILE: random, last or a date"
    )
    add_items_file(train)
    train.add_argument("--keep-repeats", action="store_true", help="test on items bought again too")
    train.add_argument("--checkpoint", metavar="DIR", type=Path, help="save to, and resume from")
    train.add_argument("--plot", metavar="PNG", type=plot, help="draw the learning curve")


def add_tune(tune: Any) -> None:
    add_data(tune)
    _add_settings(tune, "fast")
    tune.add_argument("--seconds", type=count, default=600, help="the time budget (default: 600)")


def _add_settings(parser: Any, default_preset: str) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--preset", choices=PRESETS, help=f"(default: {default_preset})")
    group.add_argument("--epochs", type=count)
    group.add_argument("--seed", type=int)
    group.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=setting,
        action="append",
        default=[],
        help="any field of Config",
    )
    group.add_argument("--quiet", action="store_true", help="show no progress")
