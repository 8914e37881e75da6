"""The commands that ask a saved model, and the one that serves it."""

from argparse import Namespace
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tgl_lightgcn as tgl

from . import data
from .output import emit, metrics_text, show
from .parser import (
    MODEL,
    Command,
    Flag,
    choice,
    command,
    flag,
    ids_or_file,
    many,
    one_of,
    switch,
    whole,
    writable,
)

if TYPE_CHECKING:
    import pandas as pd

_EXPLAINED_ROWS = 10
Ask = Callable[["tgl.Recommender", Namespace], "pd.DataFrame"]

_TO_TABLE = flag("--out", "FILE", "write a .csv or .parquet", type=writable(".csv", ".parquet"))
_INCLUDE_SEEN = switch("--include-seen", "rank a user's own items too")
_OR_TRENDING = choice("--unknown", "the answer to an unknown --item", "error", "trending")
_LISTS = (
    flag("-k", None, "the length of a list (default: 10)", type=whole(1), default=10),
    *ids_or_file("allow", "only these items"),
    *ids_or_file("deny", "never these items"),
    many("--tags", "only items with one of these tags", "TAG"),
    flag("--max-per-tag", "N", "at most this many items with the same tag", type=whole(1)),
)


def _query(*flags: Flag) -> Callable[[Ask], Command]:
    """Declare a command that loads MODEL, asks it for a table, and prints or writes that."""

    def declare(ask: Ask) -> Command:
        @command(*MODEL, *flags, _TO_TABLE)
        @wraps(ask)
        def run(options: Namespace) -> None:
            data.refuse_overwriting(options.model_file, options.out)
            recommender = tgl.Recommender.load(options.model_file, options.device)
            table = ask(recommender, options)
            if "item" in table and options.command != "export":  # whose columns are the vector
                table = recommender.with_titles(table)
            emit(options, table)

        return run

    return declare


@_query(
    one_of(
        many("--user", "for known users"),
        many("--items", "for someone new with these, oldest first"),
        switch("--all", "for every user"),
        required=True,
    ),
    _INCLUDE_SEEN,
    *ids_or_file("session", "the items in the user's cart now, oldest first"),
    choice("--unknown", "the answer to an unknown id", "error", "trending", "popular", "ignore"),
    *_LISTS,
)
def recommend(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """List the best unseen items."""
    rules = _rules(options)
    rules["exclude_seen"] = not options.include_seen
    session = data.given_ids(options, "session", "item", per_user=True)
    if not options.items:
        return recommender.recommend(options.user, options.k, session=session, **rules)
    if session is not None:
        raise ValueError("--session needs --user or --all. Add the cart to --items.")
    return recommender.recommend_for(options.items, options.k, **rules)


@_query(many("--item", "the items to find others for", required=True), _OR_TRENDING, *_LISTS)
def related(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """List what goes with each item."""
    return recommender.related_items(options.item, options.k, **_rules(options))


@_query(
    one_of(
        many("--item", "the items to find others for"),
        many("--user", "the users to find others for"),
        required=True,
    ),
    _OR_TRENDING,
    *_LISTS,
)
def similar(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """List the items or users with the nearest embeddings."""
    rules = _rules(options)
    if options.item:
        return recommender.similar_items(options.item, options.k, **rules)
    if rules.pop("unknown") != "error" or any(rule is not None for rule in rules.values()):
        raise ValueError("--allow, --deny, --tags, --max-per-tag and --unknown need --item.")
    return recommender.similar_users(options.user, options.k)


@_query(flag("--user", "ID", required=True), flag("--item", "ID", required=True))
def explain(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """Show the largest parts of a score. With --json or --out, give them all."""
    table = recommender.explain(options.user, options.item)
    rest = table["contribution"].sort_values(key=abs).iloc[:-_EXPLAINED_ROWS]
    if len(rest) > 1 and not (options.json or options.out):
        table = table.drop(rest.index)
        table.loc[-1] = {"contribution": rest.sum(), "term": f"the other {len(rest):,}"}
    return table


@_query(many("--user", "(default: every user)"))
def seen(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """List the items that users have, and that their lists leave out."""
    return recommender.seen(options.user)


@_query(choice("--of", "(default: item)", "item", "user"))
def export(recommender: "tgl.Recommender", options: Namespace) -> "pd.DataFrame":
    """Write the final embeddings with their ids. Blocked items are left out."""
    return recommender.embeddings(options.of).reset_index()


@command(
    *MODEL,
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
    recommender = tgl.Recommender.load(options.model_file, options.device)
    log, test = data.load(options)
    test = log if test is None else test
    unseen = not options.include_seen
    if options.compare or options.lists:
        lists = {str(file): data.read_table(file) for file in options.lists or ()}
        table = recommender.compare(test, options.k, lists=lists, exclude_seen=unseen).to_dict(
            "index"
        )
        show(options, table, metrics_text("test", table))
    else:
        metrics = recommender.evaluate(test, options.k, exclude_seen=unseen)
        show(options, metrics, metrics_text("test", {"model": metrics}))


@command(
    *MODEL,
    switch("--writable", "let requests block and unblock items, which changes MODEL"),
    flag("--host", None, "(default: 127.0.0.1, this machine only)", default="127.0.0.1"),
    flag("--port", None, "0 is any free one (default: 8000)", type=whole(0), default=8000),
)
def serve(options: Namespace) -> None:
    """Answer requests over HTTP."""
    from . import server  # noqa: PLC0415

    server.run(options)


def _rules(options: Namespace) -> dict[str, Any]:
    lists = {x: data.given_ids(options, x, "item", per_user=True) for x in ("allow", "deny")}
    return lists | {name: getattr(options, name) for name in ("tags", "max_per_tag", "unknown")}
