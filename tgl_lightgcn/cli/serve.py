"""The commands that open a saved model."""

from argparse import Namespace

from ..recommender import Recommender
from . import sources
from .output import emit, metrics_text, show


def evaluate(options: Namespace) -> None:
    if options.file is None and options.dataset is None:
        raise ValueError("Give a FILE of held-out pairs, or --dataset.")
    recommender = _open(options)
    log, test = sources.load(options)
    metrics = recommender.evaluate(log if test is None else test, options.k)
    show(options, metrics, metrics_text("test", {"model": metrics}))


def recommend(options: Namespace) -> None:
    if options.unknown != "error" and options.user is None:
        raise ValueError("--unknown needs --user.")
    recommender, lists = _open(options), {"allow": options.allow, "deny": options.deny}
    if options.items:
        emit(options, recommender.recommend_for(options.items, options.k, **lists))
    else:
        emit(
            options,
            recommender.recommend(options.user, options.k, unknown=options.unknown, **lists),
        )


def similar(options: Namespace) -> None:
    recommender = _open(options)
    nearest = recommender.similar_items if options.item else recommender.similar_users
    emit(options, nearest(options.item or options.user, options.k))


def explain(options: Namespace) -> None:
    emit(options, _open(options).explain(options.user, options.item))


def export(options: Namespace) -> None:
    emit(options, _open(options).embeddings(options.of).reset_index())


def _open(options: Namespace) -> Recommender:
    sources.refuse_overwriting(options.model_file, getattr(options, "out", None))
    return Recommender.load(options.model_file, options.device)
