"""The commands and their arguments. Imports nothing heavy."""

import argparse
import json
import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

PROGRAM = "tgl-lightgcn"
ROLES = ("user", "item", "rating", "time", "weight")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)  # a later flag must not break a script

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=PROGRAM, description="From a log of who used what to recommendations.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, of_model: bool = True) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary)
        if of_model:
            sub.add_argument(
                "model_file", metavar="MODEL", type=Path, help="a file from train --out"
            )
        if name != "inspect":
            sub.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA where present)")
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        return sub

    train = command("train", "train a model; with no FILE or --dataset, on synthetic data", False)
    _add_data(train)
    _add_settings(train)
    train.add_argument("--out", metavar="MODEL", type=_output(), help="where to save the model")
    train.add_argument(
        "--model", default="lightgcn", help="or a baseline, such as mf, ngcf or mult-vae"
    )
    train.add_argument(
        "--hold-out", metavar="HOW", help="keep a test part of FILE: random, last or a date"
    )
    train.add_argument("--time-format", help="the strptime format of the time column")
    train.add_argument("--checkpoint", metavar="DIR", type=Path, help="save to, and resume from")
    train.add_argument("--plot", metavar="PNG", type=_plot, help="draw the learning curve")

    evaluate = command("evaluate", "score a model on the held-out pairs in FILE or a data set")
    _add_data(evaluate)
    evaluate.add_argument(
        "-k", type=_count, nargs="+", default=[20], help="list lengths (default: 20)"
    )

    recommend = command("recommend", "the best unseen items")
    whom = recommend.add_mutually_exclusive_group(required=True)
    whom.add_argument("--user", metavar="ID", nargs="+", action="extend", help="for known users")
    whom.add_argument(
        "--items", metavar="ID", nargs="+", action="extend", help="for someone new with these"
    )
    whom.add_argument("--all", action="store_true", help="for every user")
    recommend.add_argument(
        "--allow", metavar="ID", nargs="+", action="extend", help="only these items"
    )
    recommend.add_argument(
        "--deny", metavar="ID", nargs="+", action="extend", help="never these items"
    )
    recommend.add_argument(
        "--unknown", choices=("error", "popular"), default="error", help="for an unknown user"
    )

    similar = command("similar", "the nearest items or users")
    kind = similar.add_mutually_exclusive_group(required=True)
    for role in ("item", "user"):
        kind.add_argument(f"--{role}", metavar="ID", nargs="+", action="extend")

    explain = command("explain", "what each of a user's items adds to a score")
    for role in ("user", "item"):
        explain.add_argument(f"--{role}", metavar="ID", required=True)

    export = command("export", "the final embeddings with their ids")
    export.add_argument("--of", choices=("item", "user"), default="item")
    for sub in (recommend, similar):
        sub.add_argument("-k", type=_count, default=10, help="the length of a list (default: 10)")
    for sub in (recommend, similar, explain, export):
        table = _output(".csv", ".parquet")
        sub.add_argument("--out", metavar="FILE", type=table, help="write a .csv or .parquet file")

    _add_data(command("inspect", "how a file is read: columns, counts and rows left out", False))

    tune = command("tune", "search for settings on validation data", False)
    _add_data(tune)
    _add_settings(tune)
    tune.add_argument("--seconds", type=_count, default=600, help="the time budget (default: 600)")
    return parser


def _add_data(parser: Any) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file", metavar="FILE", nargs="?", type=Path, help="CSV, Parquet, JSON Lines ..."
    )
    source.add_argument(
        "--dataset", type=str.lower, choices=("gowalla", "yelp2018", "amazon-book", "synthetic")
    )
    parser.add_argument(
        "--root", metavar="DIR", type=Path, help="the data set's folder (default: data/NAME)"
    )
    group = parser.add_argument_group("reading FILE")
    for role in ROLES:
        group.add_argument(f"--{role}-column", metavar="NAME")
    group.add_argument("--min-rating", metavar="R", type=float, help="leave out lower ratings")
    group.add_argument(
        "--count-repeats", action="store_true", default=None, help="repeats add weight"
    )
    group.add_argument(
        "--core", metavar="K", type=_count, help="keep users and items with K partners"
    )
    group.add_argument("--format", choices=("csv", "parquet", "jsonl", "lists"))
    group.add_argument(
        "--columns", metavar="A,B", type=lambda text: text.split(","), help="if there is no header"
    )
    group.add_argument("--encoding", help="(default: utf-8)")


def _add_settings(parser: Any) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument(
        "--preset", choices=("paper", "fast", "best"), default="fast", help="(default: fast)"
    )
    group.add_argument("--epochs", type=_count)
    group.add_argument("--seed", type=int)
    group.add_argument(
        "--set",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="any field of Config",
    )
    group.add_argument("--quiet", action="store_true", help="show no progress")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 on, not {text!r}")
    return int(text)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value.lower().replace("none", "null"))
    except ValueError:
        return name, value


def _output(*suffixes: str) -> Callable[[str], Path]:
    def check(text: str) -> Path:
        path = Path(text)
        if suffixes and path.suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        if path.is_dir():
            raise argparse.ArgumentTypeError(f"{text} is a folder; name a file in it")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise argparse.ArgumentTypeError(f"the folder {path.parent} is missing or read-only")
        return path

    return check


def _plot(text: str) -> Path:
    if find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib; install the extra 'plot'")
    return _output(".png", ".svg", ".pdf")(text)
