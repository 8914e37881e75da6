"""The interactions that the arguments name."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from .. import datasets
from ..datasets import PUBLISHED
from ..logs.interactions import Interactions
from ..logs.read.paths import Paths, as_list, on_disk
from .data_arguments import ROLES

_OPTIONS = ("min_rating", "count_repeats", "core", "format", "columns", "encoding", "time_format")
_FLAGS = {**{role: f"{role}_column" for role in ROLES}, **{name: name for name in _OPTIONS}}


def read(options: Namespace, following: dict[str, Any] | None = None) -> Interactions:
    """The files as one log, read by the flags and else as a model's log was: ``following``."""
    return Interactions.read(options.file, **{**(following or {}), **_reading(options)})


def load(options: Namespace) -> tuple[Interactions, Interactions | None]:
    """The files' interactions, or a data set's training and test interactions."""
    if options.root is not None and options.dataset not in PUBLISHED:
        raise ValueError(f"--root needs --dataset {' or '.join(PUBLISHED)}.")
    if options.file is not None:
        return read(options), None
    if reading := _reading(options):
        raise ValueError(f"--{_FLAGS[next(iter(reading))].replace('_', '-')} needs a FILE.")
    if options.dataset in PUBLISHED:
        root = options.root or Path("data", options.dataset)
        data = getattr(datasets, PUBLISHED[options.dataset])(root)[0]
    else:
        data = datasets.Synthetic()[0]
    return Interactions.from_hetero_data(data), Interactions.from_hetero_data(data, test=True)


def describe(options: Namespace, log: Interactions) -> dict[str, object]:
    """What was read."""
    return {
        "data": " ".join(map(str, options.file or [options.dataset or "synthetic"])),
        "columns": log.columns,
        "users": len(log.user_ids),
        "items": len(log.item_ids),
        "pairs": len(log),
        "left_out": log.left_out,
    }


def refuse_overwriting(sources: Paths | None, *outputs: Path | None) -> None:
    """Stop before a result takes the place of a file that it is made from."""
    for output in (path for path in outputs if path and path.exists()):
        if any(
            map(
                output.samefile, (file for path in as_list(sources or []) for file in on_disk(path))
            )
        ):
            raise ValueError(f"{output} is also the input. Choose another name.")


def _reading(options: Namespace) -> dict[str, Any]:
    values = {name: getattr(options, flag, None) for name, flag in _FLAGS.items()}
    return {name: value for name, value in values.items() if value is not None}
