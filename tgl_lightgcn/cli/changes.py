"""The commands that change a saved model."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tgl_lightgcn as tgl

from . import data
from .output import show
from .parser import (
    MODEL,
    QUIET,
    choice,
    command,
    flag,
    ids_or_file,
    one_of,
    switch,
    whole,
    writable,
)
from .shared_file import changing, try_saving

_CHANGED = *MODEL, flag("--out", "MODEL", "save here, and not over MODEL", type=writable())


def _new_rows(parser: ArgumentParser) -> None:
    words = "new rows, read as the first log was"
    files = parser.add_argument("file", metavar="FILE", nargs="+", type=Path, help=words)
    files.required = False  # with nargs="*", argparse would refuse a FILE that follows a flag


def share(text: str) -> float | None:
    """argparse shows this name in its error."""
    return None if text == "never" else float(text)


@command(
    *_CHANGED,
    _new_rows,
    data.ITEMS_FILE,
    data.READING,
    one_of(
        flag("--epochs", None, "train on all pairs for this many", type=whole(0)),
        flag(
            "--refit-after",
            "SHARE",
            "fit again once this share of the pairs is new, or 'never' (default: 0.03)",
            type=share,
            default=0.03,
        ),
    ),
    switch("--again", "count rows that were counted before"),
    QUIET,
)
def update(options: Namespace) -> None:
    """Add new rows or items to a model."""
    if not options.file and (options.epochs is not None or not options.items_file):
        raise ValueError("Give a FILE of new rows, or else --items-file without --epochs.")
    data.refuse_overwriting(options.file, options.out)
    try_saving(options.out or options.model_file)
    with _reporting(options) as recommender:
        if options.items_file:
            recommender.add_items(data.read_table(options.items_file))
        if not options.file:
            return
        reading = {"first_columns": {}, **recommender.reading, **data.reading_options(options)}
        # Where repeats count, each file is added alone, so that one counted before is noticed.
        groups = options.file if recommender.reading.get("count_repeats") else [options.file]
        *first, last = (tgl.Interactions.read(files, **reading) for files in groups)
        for log in first:
            recommender.update(log, refit_after=None, again=options.again)
        recommender.update(
            last,
            epochs=options.epochs,
            refit_after=options.refit_after,
            again=options.again,
            progress=not options.quiet,
        )


@command(
    *_CHANGED,
    *ids_or_file("user", "the users to remove"),
    *ids_or_file("item", "the items to remove"),
    choice("--unknown", "for an unknown id", "error", "ignore"),
)
def forget(options: Namespace) -> None:
    """Remove users or items from a model."""
    users = data.given_ids(options, "user", "user")
    items = data.given_ids(options, "item", "item")
    with _reporting(options) as recommender:
        recommender.forget(users, items, unknown=options.unknown)


@command(*_CHANGED, *ids_or_file("item", "the items to block"))
def block(options: Namespace) -> None:
    """Keep items out of every list. With no item, show the block list."""
    if (items := data.given_ids(options, "item", "item")) is None:
        blocked = tgl.Recommender.load(options.model_file).blocked
        lines = (str(item).replace("\n", r"\n") for item in blocked)
        show(options, blocked, "\n".join(lines) or "No item is blocked.")
        return
    with _reporting(options) as recommender:
        recommender.block(items)


@command(*_CHANGED, one_of(*ids_or_file("item", "the items to unblock"), required=True))
def unblock(options: Namespace) -> None:
    """Take items off the block list."""
    with _reporting(options) as recommender:
        recommender.unblock(data.given_ids(options, "item", "item"))


@contextmanager
def _reporting(options: Namespace) -> "Iterator[tgl.Recommender]":
    """Let the block change the model, save it, and print what changed."""
    out = options.out or options.model_file
    with changing(options.model_file, out, options.device) as recommender:
        before = _sizes(recommender)
        yield recommender
    sizes = _sizes(recommender)
    changes = (
        f"{n:,} {name} ({n - before[name]:+,})" for name, n in sizes.items() if n or before[name]
    )
    show(options, {"out": str(out), **sizes}, f"Saved {out}: {', '.join(changes)}")


def _sizes(recommender: "tgl.Recommender") -> dict[str, int]:
    users, items = recommender.snapshot.num_nodes
    pairs = len(recommender.snapshot.history.pairs().item)
    return {"users": users, "items": items, "pairs": pairs, "blocked": len(recommender.blocked)}
