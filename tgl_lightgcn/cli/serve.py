"""The commands that query a saved model."""

from argparse import Namespace
from importlib import import_module
from typing import Any

import pandas as pd

from ..recommender import Recommender
from . import sources
from .output import emit, metrics_text, show


def evaluate(options: Namespace) -> None:
    if options.file is None and options.dataset is None:
        raise ValueError("Give a FILE of held-out pairs, or --dataset.")
    recommender = _open(options)
    log, test = sources.load(options)
    test, unseen = log if test is None else test, not options.include_seen
    if not (options.compare or options.lists):
        metrics = recommender.evaluate(test, options.k, exclude_seen=unseen)
        show(options, metrics, metrics_text("test", {"model": metrics}))
        return
    lists = {str(file): tables().read_table(file) for file in options.lists or ()}
    table = recommender.compare(test, options.k, lists=lists, exclude_seen=unseen).to_dict("index")
    show(options, table, metrics_text("test", table))


def recommend(options: Namespace) -> None:
    needed = {"popular": "user", "ignore": "items"}.get(options.unknown)
    if needed and getattr(options, needed) is None:
        raise ValueError(f"--unknown {options.unknown} needs --{needed}.")
    how = {**_lists(options), "exclude_seen": not options.include_seen, "unknown": options.unknown}
    recommender = _open(options)
    ask = recommender.recommend_for if options.items else recommender.recommend
    _emit(options, recommender, ask(options.items or options.user, options.k, **how))


def similar(options: Namespace) -> None:
    lists = _lists(options)
    if options.user and any(ids is not None for ids in lists.values()):
        raise ValueError("--allow and --deny need --item.")
    recommender = _open(options)
    if options.item:
        _emit(options, recommender, recommender.similar_items(options.item, options.k, **lists))
    else:
        emit(options, recommender.similar_users(options.user, options.k))


def explain(options: Namespace) -> None:
    recommender = _open(options)
    _emit(options, recommender, recommender.explain(options.user, options.item))


def export(options: Namespace) -> None:
    emit(options, _open(options).embeddings(options.of).reset_index())


def listed_ids(options: Namespace, name: str, role: str) -> list[str] | None:
    """The ids after ``--NAME`` and in each ``--NAME-file``, or None if there is neither."""
    ids, files = getattr(options, name), getattr(options, f"{name}_file")
    if files is None:
        return ids
    sources.refuse_overwriting(files, options.out)
    return [*(ids or []), *(one for file in files for one in tables().read_ids(file, role))]


def _emit(options: Namespace, recommender: Recommender, table: pd.DataFrame) -> None:
    """A table of items, with their titles if the model has any."""
    if titles := recommender.titles:
        table["title"] = [titles.get(item, "") for item in table["item"].tolist()]
    emit(options, table)


def _lists(options: Namespace) -> dict[str, Any]:
    return {name: listed_ids(options, name, "item") for name in ("allow", "deny")}


def tables() -> Any:
    """The reader of tables, imported only on use since it loads DuckDB."""
    return import_module("..logs.read.tables", __package__)


def _open(options: Namespace) -> Recommender:
    sources.refuse_overwriting(options.model_file, getattr(options, "out", None))
    return Recommender.load(options.model_file, options.device)
