"""The commands and their arguments. Imports nothing heavy."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from .argument_types import count, output
from .data_arguments import add_data
from .learn_arguments import add_train, add_tune

PROGRAM = "tgl-lightgcn"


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

    summary = "train a model; with no FILE or --dataset, on synthetic data"
    add_train(command("train", summary, False))

    evaluate = command("evaluate", "score a model on the held-out pairs in FILE or a data set")
    add_data(evaluate)
    evaluate.add_argument(
        "-k", type=count, nargs="+", default=[20], help="list lengths (default: 20)"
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
        sub.add_argument("-k", type=count, default=10, help="the length of a list (default: 10)")
    for sub in (recommend, similar, explain, export):
        table = output(".csv", ".parquet")
        sub.add_argument("--out", metavar="FILE", type=table, help="write a .csv or .parquet file")

    add_data(command("inspect", "how a file is read: columns, counts and rows left out", False))

    add_tune(command("tune", "search for settings on validation data", False))
    return parser
