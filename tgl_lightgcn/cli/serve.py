"""The commands that query a saved model."""

from argparse import Namespace
from importlib import import_module
from typing import Any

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
    lists = {str(file): _tables().read_table(file) for file in options.lists or ()}
    table = recommender.compare(test, options.k, lists=lists, exclude_seen=unseen).to_dict("index")
    show(options, table, metrics_text("test", table))


def recommend(options: Namespace) -> None:
    needed = {"popular": "user", "ignore": "items"}.get(options.unknown)
    if needed and getattr(options, needed) is None:
        raise ValueError(f"--unknown {options.unknown} needs --{needed}.")
    how = {**_lists(options), "exclude_seen": not options.include_seen, "unknown": options.unknown}
    recommender = _open(options)
    ask = recommender.recommend_for if options.items else recommender.recommend
    emit(options, ask(options.items or options.user, options.k, **how))


def similar(options: Namespace) -> None:
    lists = _lists(options)
    if options.item:
        emit(options, _open(options).similar_items(options.item, options.k, **lists))
    elif any(ids is not None for ids in lists.values()):
        raise ValueError("--allow and --deny need --item.")
    else:
        emit(options, _open(options).similar_users(options.user, options.k))


def explain(options: Namespace) -> None:
    emit(options, _open(options).explain(options.user, options.item))


def export(options: Namespace) -> None:
    emit(options, _open(options).embeddings(options.of).reset_index())


def listed_ids(options: Namespace, name: str, role: str) -> list[str] | None:
    """The ids after ``--NAME`` and in each ``--NAME-file``, or None if there is neither."""
    ids, files = getattr(options, name), getattr(options, f"{name}_file")
    if files is None:
        return ids
    sources.refuse_overwriting(files, options.out)
    return [*(ids or []), *(one for file in files for one in _tables().read_ids(file, role))]


def _lists(options: Namespace) -> dict[str, Any]:
    return {name: listed_ids(options, name, "item") for name in ("allow", "deny")}


def _tables() -> Any:
    return import_module("..logs.tables", __package__)  # only on use, since it loads DuckDB


def _open(options: Namespace) -> Recommender:
    sources.refuse_overwriting(options.model_file, getattr(options, "out", None))
    return Recommender.load(options.model_file, options.device)
