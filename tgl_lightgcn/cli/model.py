"""The commands on a saved model: queries, changes and the server."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tgl_lightgcn as tgl

from .._storage import editing, identity
from . import data
from .output import emit, metrics_text, show
from .parser import (
    DEVICE,
    QUIET,
    Flag,
    choice,
    command,
    flag,
    many,
    one_of,
    switch,
    whole,
    writable,
)


def _ids_or_file(name: str, help: str) -> tuple[Flag, Flag]:
    from_file = "likewise, from a table or a file of one id a line"
    files = flag(f"--{name}-file", "FILE", from_file, type=Path, action="append")
    return many(f"--{name}", help), files


def _new_rows(parser: Any) -> None:
    words = "new rows, read as the first log was"
    files = parser.add_argument("file", metavar="FILE", nargs="+", type=Path, help=words)
    files.required = False  # with nargs="*", argparse would refuse a FILE that follows a flag


def _share_or_never(text: str) -> float | None:
    if text != "never" and not 0 <= float(text) <= 1:
        raise ArgumentTypeError(f"must be from 0 to 1, or 'never', not {text}")
    return None if text == "never" else float(text)


_MODEL = flag("model_file", "MODEL", "a file from train --out", type=Path), DEVICE
_TO_TABLE = flag("--out", "FILE", "write a .csv or .parquet", type=writable(".csv", ".parquet"))
_TO_MODEL = flag("--out", "MODEL", "save here, and not over MODEL", type=writable())
_INCLUDE_SEEN = switch("--include-seen", "rank a user's own items too")
_OR_TRENDING = choice("--unknown", "the answer to an unknown --item", "error", "trending")
_LISTS = (
    flag("-k", None, "the length of a list (default: 10)", type=whole(1), default=10),
    *_ids_or_file("allow", "only these items"),
    *_ids_or_file("deny", "never these items"),
    many("--tags", "only items with one of these tags", "TAG"),
    flag("--max-per-tag", "N", "at most this many items with the same tag", type=whole(1)),
    _TO_TABLE,
)


@command(
    *_MODEL,
    *data.DATA,
    flag("-k", None, "list lengths (default: 20)", type=whole(1), nargs="+", default=[20]),
    _INCLUDE_SEEN,
    switch("--compare", "beside simple baselines"),
    many("--lists", "and other tools' tables of user, item, and rank or score", "FILE", type=Path),
)
def evaluate(options: Namespace) -> None:
    """Score a model on the held-out pairs in FILE or in a data set."""
    if not (options.file or options.dataset):
        raise ValueError("Give a FILE of held-out pairs, or --dataset.")
    recommender = _open(options)
    log, test = data.load(options)
    test, unseen = log if test is None else test, not options.include_seen
    if not (options.compare or options.lists):
        metrics = recommender.evaluate(test, options.k, exclude_seen=unseen)
        show(options, metrics, metrics_text("test", {"model": metrics}))
        return
    lists = {str(file): data.read_table(file) for file in options.lists or ()}
    table = recommender.compare(test, options.k, lists=lists, exclude_seen=unseen).to_dict("index")
    show(options, table, metrics_text("test", table))


@command(
    *_MODEL,
    one_of(
        many("--user", "for known users"),
        many("--items", "for someone new with these, oldest first"),
        switch("--all", "for every user"),
        required=True,
    ),
    _INCLUDE_SEEN,
    *_ids_or_file("session", "the items in the user's cart now, oldest first"),
    choice("--unknown", "the answer to an unknown id", "error", "trending", "popular", "ignore"),
    *_LISTS,
)
def recommend(options: Namespace) -> None:
    """List the best unseen items."""
    needed = {"popular": "user", "ignore": "items"}.get(options.unknown)
    if needed and getattr(options, needed) is None:
        raise ValueError(f"--unknown {options.unknown} needs --{needed}.")
    how = {**_rules(options), "exclude_seen": not options.include_seen}
    if (session := data.given_ids(options, "session", "item", per_user=True)) is not None:
        if options.items:
            raise ValueError("--session needs --user or --all. Add the cart to --items.")
        how["session"] = session
    recommender = _open(options)
    ask = recommender.recommend_for if options.items else recommender.recommend
    _emit(options, recommender, ask(options.items or options.user, options.k, **how))


@command(
    *_MODEL, many("--item", "the items to find others for", required=True), _OR_TRENDING, *_LISTS
)
def related(options: Namespace) -> None:
    """List what goes with each item."""
    recommender = _open(options)
    table = recommender.related_items(options.item, options.k, **_rules(options))
    _emit(options, recommender, table)


@command(
    *_MODEL,
    _OR_TRENDING,
    one_of(
        *(many(f"--{x}", f"the {x}s to find others for") for x in ("item", "user")), required=True
    ),
    *_LISTS,
)
def similar(options: Namespace) -> None:
    """List the items or users with the nearest embeddings."""
    rules = _rules(options)
    filtered = any(rule is not None for name, rule in rules.items() if name != "unknown")
    if options.user and (filtered or options.unknown != "error"):
        raise ValueError("--allow, --deny, --tags, --max-per-tag and --unknown need --item.")
    recommender = _open(options)
    if options.item:
        _emit(options, recommender, recommender.similar_items(options.item, options.k, **rules))
    else:
        emit(options, recommender.similar_users(options.user, options.k))


@command(*_MODEL, *(flag(x, "ID", None, required=True) for x in ("--user", "--item")), _TO_TABLE)
def explain(options: Namespace) -> None:
    """Show what each of a user's items, and each other term, adds to a score."""
    recommender = _open(options)
    _emit(options, recommender, recommender.explain(options.user, options.item))


@command(*_MODEL, many("--user", "(default: every user)"), _TO_TABLE)
def seen(options: Namespace) -> None:
    """List the items that users have, and that their lists leave out."""
    recommender = _open(options)
    _emit(options, recommender, recommender.seen(options.user))


@command(*_MODEL, choice("--of", "(default: item)", "item", "user"), _TO_TABLE)
def export(options: Namespace) -> None:
    """Write the final embeddings with their ids."""
    emit(options, _open(options).embeddings(options.of).reset_index())


@command(
    *_MODEL,
    _new_rows,
    data.ITEMS_FILE,
    data.READING,
    one_of(
        flag("--epochs", None, "train on all pairs for this many", type=whole(0)),
        flag(
            "--refit-after",
            "SHARE",
            "fit again once this share of the pairs is new, or 'never' (default: 0.03)",
            type=_share_or_never,
            default=0.03,
        ),
    ),
    switch("--again", "count rows that were counted before"),
    QUIET,
    _TO_MODEL,
)
def update(options: Namespace) -> None:
    """Add new rows or items to a model."""
    if not (options.file or options.items_file):
        raise ValueError("Give a FILE of new rows, or --items-file.")
    if not options.file and options.epochs is not None:
        raise ValueError("--epochs needs a FILE.")
    for source in (options.file, options.items_file):
        data.refuse_overwriting(source, options.out)
    with _changing(options) as recommender:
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
        how = {name: getattr(options, name) for name in ("epochs", "refit_after", "again")}
        recommender.update(last, **how, progress=not options.quiet)


@command(
    *_MODEL,
    *_ids_or_file("user", "the users to remove"),
    *_ids_or_file("item", "the items to remove"),
    choice("--unknown", "for an unknown id", "error", "ignore"),
    _TO_MODEL,
)
def forget(options: Namespace) -> None:
    """Remove users or items from a model."""
    users, items = (data.given_ids(options, role, role) for role in ("user", "item"))
    with _changing(options) as recommender:
        recommender.forget(users, items, unknown=options.unknown)


@command(*_MODEL, *_ids_or_file("item", "the items to block"), _TO_MODEL)
def block(options: Namespace) -> None:
    """Keep items out of every list. With no item, show the block list."""
    if (items := data.given_ids(options, "item", "item")) is None:
        blocked = _open(options).blocked
        show(options, blocked, "\n".join(map(str, blocked)) or "No item is blocked.")
        return
    with _changing(options) as recommender:
        recommender.block(items)


@command(*_MODEL, one_of(*_ids_or_file("item", "the items to unblock"), required=True), _TO_MODEL)
def unblock(options: Namespace) -> None:
    """Take items off the block list."""
    with _changing(options) as recommender:
        recommender.unblock(data.given_ids(options, "item", "item"))


@command(
    *_MODEL,
    switch("--writable", "let requests block and unblock items, which changes MODEL"),
    flag("--host", None, "(default: 127.0.0.1, this machine only)", default="127.0.0.1"),
    flag("--port", None, "0 is any free one (default: 8000)", type=whole(0, 65_535), default=8000),
)
def serve(options: Namespace) -> None:
    """Answer requests over HTTP."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ValueError("serve needs FastAPI and uvicorn. Install the extra 'serve'.")
    from . import server  # noqa: PLC0415

    server.run(options)


def _open(options: Namespace) -> "tgl.Recommender":
    data.refuse_overwriting(options.model_file, getattr(options, "out", None))
    return tgl.Recommender.load(options.model_file, options.device)


def _rules(options: Namespace) -> dict[str, Any]:
    lists = {x: data.given_ids(options, x, "item", per_user=True) for x in ("allow", "deny")}
    return lists | {name: getattr(options, name) for name in ("tags", "max_per_tag", "unknown")}


def _emit(options: Namespace, recommender: "tgl.Recommender", table: Any) -> None:
    """Print or write a table of items, with their titles if the model has any."""
    if titles := recommender.titles:
        table["title"] = [titles.get(item, "") for item in table["item"].tolist()]
    emit(options, table)


@contextmanager
def _changing(options: Namespace) -> "Iterator[tgl.Recommender]":
    """Load the model, let the block change it, save it, and print what changed."""
    source, out = options.model_file, options.out or options.model_file
    with editing(out):
        opened, recommender = identity(source), tgl.Recommender.load(source, options.device)
        before = _sizes(recommender)
        yield recommender
        # Another program may have replaced the file without taking the lock.
        if out.exists() and out.samefile(source) and identity(source) != opened:
            raise OSError(f"{source} was replaced meanwhile, so nothing is saved. Run this again.")
        recommender.save(out)
    sizes = _sizes(recommender)
    shown = {name: n for name, n in sizes.items() if n or before[name]}
    changes = ", ".join(f"{n:,} {name} ({n - before[name]:+,})" for name, n in shown.items())
    show(options, {"out": str(out), **sizes}, f"Saved {out}: {changes}")


def _sizes(recommender: "tgl.Recommender") -> dict[str, int]:
    users, items = recommender.snapshot.num_nodes
    pairs = len(recommender.snapshot.history.pairs().item)
    return {"users": users, "items": items, "pairs": pairs, "blocked": len(recommender.blocked)}
