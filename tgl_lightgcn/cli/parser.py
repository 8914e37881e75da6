"""The commands and their arguments. Imports nothing heavy."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from . import serve_arguments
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
    summary = "score a model on the held-out pairs in FILE or a data set"
    serve_arguments.add_evaluate(command("evaluate", summary))
    serve_arguments.add_recommend(command("recommend", "the best unseen items"))
    serve_arguments.add_similar(command("similar", "the nearest items or users"))
    serve_arguments.add_explain(command("explain", "what each of a user's items adds to a score"))
    serve_arguments.add_export(command("export", "the final embeddings with their ids"))
    serve_arguments.add_update(command("update", "add new rows to a model"))
    serve_arguments.add_forget(command("forget", "remove users or items from a model"))
    serve_arguments.add_serve(command("serve", "answer requests over HTTP"))
    add_data(command("inspect", "how a file is read: columns, counts and rows left out", False))
    add_tune(command("tune", "search for settings on validation data", False))
    return parser
