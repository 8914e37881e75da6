"""The interactions that the arguments name."""

from argparse import Namespace
from pathlib import Path

from ..datasets import AmazonBook, Gowalla, Synthetic, Yelp2018
from ..logs.interactions import Interactions
from .data_arguments import ROLES

PUBLISHED = {"gowalla": Gowalla, "yelp2018": Yelp2018, "amazon-book": AmazonBook}
_READING = ("min_rating", "count_repeats", "core", "format", "columns", "encoding")


def load(options: Namespace) -> tuple[Interactions, Interactions | None]:
    """A file's interactions, or a data set's training and test interactions."""
    flags = {**{role: f"{role}_column" for role in ROLES}, **{name: name for name in _READING}}
    reading = {name: getattr(options, flag) for name, flag in flags.items()}
    reading = {name: value for name, value in reading.items() if value is not None}
    if options.root is not None and options.dataset not in PUBLISHED:
        raise ValueError(f"--root needs --dataset {' or '.join(PUBLISHED)}.")
    if options.file is not None:
        return Interactions.read(options.file, **reading), None
    if reading:
        raise ValueError(f"--{flags[next(iter(reading))].replace('_', '-')} needs a FILE.")
    if options.dataset in PUBLISHED:
        data = PUBLISHED[options.dataset](options.root or Path("data", options.dataset))[0]
    else:
        data = Synthetic()[0]
    return Interactions.from_hetero_data(data), Interactions.from_hetero_data(data, test=True)


def describe(options: Namespace, log: Interactions) -> dict[str, object]:
    """What was read."""
    return {
        "data": str(options.file or options.dataset or "synthetic"),
        "columns": log.columns,
        "users": len(log.user_ids),
        "items": len(log.item_ids),
        "pairs": len(log),
        "left_out": log.left_out,
    }


def refuse_overwriting(source: Path | None, *outputs: Path | None) -> None:
    """Stop before a result takes the place of the file that it is made from."""
    for output in outputs:
        if source and output and source.exists() and output.exists() and output.samefile(source):
            raise ValueError(f"{output} is also the input. Choose another name.")
