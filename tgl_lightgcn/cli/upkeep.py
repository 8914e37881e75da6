"""The commands that change a saved model: update and forget."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from ..recommender import Recommender
from . import sources
from .output import show
from .serve import listed_ids, tables
from .watching import identity


def update(options: Namespace) -> None:
    if not (options.file or options.items_file):
        raise ValueError("Give a FILE of new rows, or --items-file.")
    if not options.file and options.epochs is not None:
        raise ValueError("--epochs needs a FILE.")
    for source in (options.file, options.items_file):
        sources.refuse_overwriting(source, options.out)
    with _changing(options) as recommender:
        if options.items_file:
            recommender.add_items(tables().read_table(options.items_file))
        if options.file:
            _add_rows(recommender, options)


def forget(options: Namespace) -> None:
    users, items = (listed_ids(options, role, role) for role in ("user", "item"))
    with _changing(options) as recommender:
        recommender.forget(users, items, unknown=options.unknown)


def _add_rows(recommender: Recommender, options: Namespace) -> None:
    reading = recommender.reading
    # Each file by itself, so that one that was counted before is noticed among others.
    groups = [[file] for file in options.file] if reading.get("count_repeats") else [options.file]
    *first, last = (
        sources.read(Namespace(**{**vars(options), "file": files}), reading) for files in groups
    )
    for log in first:
        recommender.update(log, refit_after=None, again=options.again)
    how = {name: getattr(options, name) for name in ("epochs", "refit_after", "again")}
    recommender.update(last, **how, progress=not options.quiet)


@contextmanager
def _changing(options: Namespace) -> Iterator[Recommender]:
    """Open the model, and then save it and tell what changed."""
    source, out = options.model_file, options.out or options.model_file
    opened, recommender = identity(source), Recommender.load(source, options.device)
    before = _sizes(recommender)
    yield recommender
    if out.exists() and out.samefile(source) and identity(source) != opened:
        raise OSError(f"{source} was replaced meanwhile, so nothing is saved. Run this again.")
    recommender.save(out)
    sizes = _sizes(recommender)
    changes = ", ".join(f"{n:,} {name} ({n - before[name]:+,})" for name, n in sizes.items())
    show(options, {"out": str(out), **sizes}, f"Saved {out}: {changes}")


def _sizes(recommender: Recommender) -> dict[str, int]:
    snapshot = recommender._ranker.snapshot
    users, items = snapshot.num_nodes
    return {"users": users, "items": items, "pairs": len(snapshot.history.item)}
