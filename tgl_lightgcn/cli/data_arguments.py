"""The arguments that name a log and say how to read it."""

from argparse import Action, Namespace
from pathlib import Path
from typing import Any

from ..datasets import PUBLISHED
from .argument_types import count

ROLES = ("user", "item", "rating", "time", "weight")


class _FilesOrNone(Action):
    def __call__(self, parser: Any, namespace: Namespace, values: Any, *_: Any, **__: Any) -> None:
        setattr(namespace, self.dest, list(values) or None)


def add_data(parser: Any) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "file",
        metavar="FILE",
        nargs="*",
        type=Path,
        default=(),
        action=_FilesOrNone,
        help="CSV, Parquet, JSON Lines ...; many files, a folder or a zip are one log",
    )
    source.add_argument("--dataset", type=str.lower, choices=(*PUBLISHED, "synthetic"))
    parser.add_argument(
        "--root", metavar="DIR", type=Path, help="the data set's folder (default: data/NAME)"
    )
    add_reading(parser)


def add_reading(parser: Any) -> None:
    """The flags that are the options of ``Interactions.read``."""
    group = parser.add_argument_group("reading FILE")
    for role in ROLES:
        group.add_argument(f"--{role}-column", metavar="NAME")
    group.add_argument("--min-rating", metavar="R", type=float, help="leave out lower ratings")
    group.add_argument(
        "--count-repeats", action="store_true", default=None, help="repeats add weight"
    )
    group.add_argument(
        "--core", metavar="K", type=count, help="keep users and items with K partners"
    )
    group.add_argument("--format", choices=("csv", "parquet", "jsonl", "lists"))
    group.add_argument(
        "--columns", metavar="A,B", type=lambda text: text.split(","), help="if there is no header"
    )
    group.add_argument("--encoding", help="(default: utf-8)")
    group.add_argument("--time-format", help="the strptime format of the time column")
