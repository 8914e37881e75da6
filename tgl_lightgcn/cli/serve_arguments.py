"""The arguments of the commands that open a saved model."""

from pathlib import Path
from typing import Any

from .argument_types import count, output, port, share, whole
from .data_arguments import add_data, add_reading


def add_evaluate(parser: Any) -> None:
    add_data(parser)
    parser.add_argument(
        "-k", type=count, nargs="+", default=[20], help="list lengths (default: 20)"
    )
    _add_include_seen(parser)
    parser.add_argument("--compare", action="store_true", help="beside simple baselines")
    parser.add_argument(
        "--lists",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        help="and beside other tools' lists: tables of user, item, and rank or score",
    )


def add_recommend(parser: Any) -> None:
    whom = parser.add_mutually_exclusive_group(required=True)
    _add_ids(whom, "--user", "for known users")
    _add_ids(whom, "--items", "for someone new with these, oldest first")
    whom.add_argument("--all", action="store_true", help="for every user")
    _add_include_seen(parser)
    parser.add_argument(
        "--unknown",
        choices=("error", "popular", "ignore"),
        default="error",
        help="popular: for an unknown --user; ignore: pass over unknown --items",
    )
    _add_lists(parser)


def add_similar(parser: Any) -> None:
    kind = parser.add_mutually_exclusive_group(required=True)
    for role in ("item", "user"):
        _add_ids(kind, f"--{role}", f"the {role}s to find others for")
    _add_lists(parser)


def add_explain(parser: Any) -> None:
    for role in ("user", "item"):
        parser.add_argument(f"--{role}", metavar="ID", required=True)
    _add_table(parser)


def add_export(parser: Any) -> None:
    parser.add_argument("--of", choices=("item", "user"), default="item")
    _add_table(parser)


def add_update(parser: Any) -> None:
    files = parser.add_argument(
        "file", metavar="FILE", nargs="+", type=Path, help="new rows, read as the first log was"
    )
    files.required = False  # with nargs="*", argparse would refuse a FILE that follows a flag
    add_items_file(parser)
    add_reading(parser)
    training = parser.add_mutually_exclusive_group()
    training.add_argument("--epochs", type=whole, help="train on all pairs for this many")
    training.add_argument(
        "--refit-after",
        metavar="SHARE",
        type=share,
        default=0.03,
        help="fit again once this share of the pairs is new, or 'never' (default: 0.03)",
    )
    parser.add_argument("--again", action="store_true", help="count rows that were counted before")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    _add_saving(parser)


def add_forget(parser: Any) -> None:
    for role in ("user", "item"):
        _add_ids_or_file(parser, role, f"the {role}s to remove")
    parser.add_argument(
        "--unknown", choices=("error", "ignore"), default="error", help="for an unknown id"
    )
    _add_saving(parser)


def add_serve(parser: Any) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="(default: 127.0.0.1, this machine only)"
    )
    parser.add_argument("--port", type=port, default=8000, help="0 is any free one (default: 8000)")


def add_items_file(parser: Any) -> None:
    parser.add_argument(
        "--items-file",
        metavar="FILE",
        type=Path,
        help="a table of items with a title, tags or a vector; adds those that nobody has used",
    )


def _add_lists(parser: Any) -> None:
    parser.add_argument("-k", type=count, default=10, help="the length of a list (default: 10)")
    _add_ids_or_file(parser, "allow", "only these items")
    _add_ids_or_file(parser, "deny", "never these items")
    _add_table(parser)


def _add_ids(parser: Any, flag: str, words: str) -> None:
    parser.add_argument(flag, metavar="ID", nargs="+", action="extend", help=words)


def _add_ids_or_file(parser: Any, name: str, words: str) -> None:
    _add_ids(parser, f"--{name}", words)
    parser.add_argument(
        f"--{name}-file",
        metavar="FILE",
        type=Path,
        action="append",
        help="likewise, from a table or a file of one id a line",
    )


def _add_include_seen(parser: Any) -> None:
    parser.add_argument("--include-seen", action="store_true", help="rank a user's own items too")


def _add_table(parser: Any) -> None:
    table = output(".csv", ".parquet")
    parser.add_argument("--out", metavar="FILE", type=table, help="write a .csv or .parquet file")


def _add_saving(parser: Any) -> None:
    parser.add_argument("--out", metavar="MODEL", type=output(), help="save here, not over MODEL")
