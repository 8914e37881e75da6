"""The flags that name input files, and the command that shows how a log is read."""

from argparse import BooleanOptionalAction, Namespace
from math import ceil
from pathlib import Path
from typing import Any

import tgl_lightgcn as tgl

from .. import datasets
from ..datasets import PUBLISHED
from ..recsys.logs.read.columns import candidates
from ..recsys.logs.read.paths import Paths, as_list, on_disk
from .output import facts_text, show
from .parser import command, flag, one_of, section, switch, whole

_ROLES = ("user", "item", "rating", "time", "weight", "event")
_OPTIONS = (
    "target missing min_rating every_row check_ids count_repeats core format columns encoding "
    "time_format"
)
# For each argument of Interactions.read, the name of its flag.
_FLAGS = {role: f"{role}_column" for role in _ROLES} | {name: name for name in _OPTIONS.split()}

READING = section(
    "reading FILE",
    *(flag(f"--{role}-column", "NAME") for role in _ROLES),
    flag("--target", "EVENT", "a kind of event to predict; may be repeated", action="append"),
    flag("--missing", "ID", "an id that stands for no id; may be repeated", action="append"),
    flag("--min-rating", "R", "lower ratings are dislikes (default: half the scale)", type=float),
    switch("--every-row", "every row is a like, whatever its rating or event", default=None),
    flag("--check-ids", None, "refuse damaged ids (the default)", action=BooleanOptionalAction),
    switch("--count-repeats", "repeats add weight", default=None),
    flag("--core", "K", "keep users and items with K partners", type=whole(1)),
    flag("--format", choices=("csv", "parquet", "jsonl", "lists")),
    flag("--columns", "A,B", "if there is no header", type=lambda text: text.split(",")),
    flag("--encoding", None, "(default: utf-8)"),
    flag("--time-format", None, "the strptime format of the time column"),
)
_FILES = "CSV, Parquet, JSON Lines ...; many files, a folder or a zip are one log"
DATA = (
    one_of(
        flag("file", "FILE", _FILES, nargs="*", type=Path, default=[]),
        flag("--dataset", type=str.lower, choices=(*PUBLISHED, "synthetic")),
    ),
    flag("--root", "DIR", "the data set's folder (default: data/NAME)", type=Path),
    READING,
)
ITEMS_FILE = flag("--items-file", "FILE", "items with a title, tags or a vector", type=Path)


@command(*DATA)
def inspect(options: Namespace) -> None:
    """Show how a file is read: the columns used and unused, counts and rows left out."""
    from ..training.memory import training_bytes  # noqa: PLC0415

    log, _ = load(options)
    needed = training_bytes(tgl.Config.preset("auto"), log.rows.num_nodes, len(log))
    facts = {**describe(options, log), "train_mb": ceil(needed / 1e6)}
    show(options, facts, facts_text(facts) + " at least")


def reading_options(options: Namespace) -> dict[str, Any]:
    """The arguments of ``Interactions.read`` that the flags give."""
    values = {name: getattr(options, flag) for name, flag in _FLAGS.items()}
    return {name: value for name, value in values.items() if value is not None}


def load(options: Namespace) -> "tuple[tgl.Interactions, tgl.Interactions | None]":
    """The log in the files, or a data set's training and test parts."""
    if options.root is not None and options.dataset not in PUBLISHED:
        raise ValueError(f"--root needs --dataset {' or '.join(PUBLISHED)}.")
    reading = reading_options(options)
    if options.file:
        return tgl.Interactions.read(options.file, **reading), None
    if reading:
        raise ValueError(f"--{_FLAGS[next(iter(reading))].replace('_', '-')} needs a FILE.")
    if options.dataset in PUBLISHED:
        root = options.root or Path("data", options.dataset)
        data = getattr(datasets, PUBLISHED[options.dataset])(root)[0]
    else:
        data = datasets.Synthetic()[0]
    convert = tgl.Interactions.from_hetero_data
    return convert(data), convert(data, test=True)


def describe(options: Namespace, log: "tgl.Interactions") -> dict[str, object]:
    data = " ".join(map(str, options.file or [options.dataset or "synthetic"]))
    return {"data": data, **log.facts()}


def read_table(path: Path | None, role: str = "item") -> Any:
    """The table in a flag's file, or None if the flag was not given."""
    if path is None:
        return None
    from ..recsys.logs.read import files  # noqa: PLC0415

    return files.read_table(path, role)


def given_ids(options: Namespace, name: str, role: str, per_user: bool = False) -> Any:
    """The ids after ``--NAME`` and in each ``--NAME-file``, or None if there is neither.

    With ``per_user``, files give a table, which may have a user column too.
    """
    ids, paths = getattr(options, name), getattr(options, f"{name}_file")
    if paths is None:
        return ids
    import pandas as pd  # noqa: PLC0415

    from ..recsys.logs.read.files import read_ids  # noqa: PLC0415

    refuse_overwriting(paths, options.out)
    tables = [pd.DataFrame({role: ids})] if ids else []
    tables += [read_ids(path, role) for path in paths]
    if per_user and len({str(candidates(list(table), "user")) for table in tables}) > 1:
        raise ValueError(
            "Give items for each user, under one name for users, or for all users, but not both."
        )
    return pd.concat(tables) if per_user else pd.concat(tables)[role].tolist()


def refuse_overwriting(inputs: Paths | None, *outputs: Path | None) -> None:
    """Stop before a result replaces a file that it is made from."""
    for output in (path for path in outputs if path and path.exists()):
        if any(output.samefile(file) for path in as_list(inputs or []) for file in on_disk(path)):
            raise ValueError(f"{output} is also the input. Choose another name.")
