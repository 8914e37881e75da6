"""A fit: hold out rows, train LightGCN, weigh the other terms, and finish on all the rows."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ... import _storage
from ..._storage import StrPath
from ...config import Config, adjust, restore
from ...datasets.edges import Edges
from ...nn.blend import Ranked
from ...training import Trainer
from ...training.records import Record
from ...training.sharding import choose_device
from ..logs.ids import Vocabulary
from ..logs.pairs import Pairs
from ..model.arrays import without
from ..model.catalogue import Catalogue
from ..model.new_items import add_items, place_items
from ..model.snapshot import Snapshot
from . import tables
from .devices import TorchDevice
from .evidence import to_learn_from
from .holdout import RANDOM, Holdout
from .pair_edges import edges_of
from .term_search import TermSearch
from .torch_models import config_of_model, model_of, with_model

_UPDATE_RATE = 0.25  # of the first learning rate: enough to place new nodes and keep the old
_KEPT_LONE_ITEMS = 256


def fit(
    known: Snapshot,
    config: Config,
    model: Any = None,
    content: tuple[Vocabulary, Catalogue] | None = None,
    seconds: float = math.inf,
    checkpoint: StrPath | None = None,
    callback: Callable[[Record], object] | None = None,
    progress: bool = True,
) -> tuple[Snapshot, list[Record], Any]:
    """Train from the start on the history of ``known``, and keep its rules and friends.

    Ids with no rows are dropped, except for items that have ``content``, by default that of
    ``known``. The last result is the user's ``model``, which is built if it is a class.
    """
    start = time.monotonic()
    known.history.check_weights()
    if old := known.catalogue:
        kept = (
            old.placed
            | old.vectors.any(1)
            | np.array([*map(any, zip(old.titles, old.tags, strict=True))])
        )
        content = Vocabulary(known.items.ids[kept]), old.subset(kept)
    known = replace(
        known, layers=None, catalogue=None, terms=(), session_terms=(), tables={}, untrained_pairs=0
    )
    if not isinstance(model, torch.nn.Module):  # one that is built already has all the ids
        known = known.subset(*known.history.used_nodes())
        known = _without_lone_items(known) if config.neighbours else known
    history, rows = to_learn_from(known.history, config, _was_validated_by_trainer(checkpoint))
    lacks_events = len(history.events) > 1 and not history.event_weights
    if lacks_events or (known.friends and not config.neighbours):
        warnings.warn(
            f"These settings do not learn from the {'events' if lacks_events else 'friends'}. "
            "The preset 'auto' does, with its item tables.",
            stacklevel=3,
        )
    search = TermSearch(replace(known, history=history), rows, content, config, seconds)
    records, trained, config, chosen = _train(search, rows, model, checkpoint, callback, progress)
    own = config if model is None else config_of_model(config, trained)
    history = replace(history, events=known.history.events)  # with any unused times
    done = replace(known, history=history, validation=chosen.get("comparison"))
    done = search.finish(with_model(done, trained, own or config, own is not None), chosen)
    done = done.subset(*history.used_nodes())
    if (took := time.monotonic() - start) > 1.2 * seconds:
        message = f"The fit took {took:.1f} s, more than seconds={seconds:g}. This log needs more."
        warnings.warn(message, stacklevel=3)
    return add_items(done, *content) if content else done, records, model and trained


def train_on(
    old: Snapshot, epochs: int, device: str | None, progress: bool
) -> tuple[Snapshot, list[Record]]:
    """Train the present model further, on all its pairs. The other terms keep their weights."""
    config = restore(old.config or {}, device=device)
    model = model_of(old).to(choose_device(device))
    graph = old.history.graph
    records = []
    if epochs:
        lr = config.lr * _UPDATE_RATE
        brief = adjust(
            config, epochs=epochs, lr=lr, validation=0, patience=None, eval_every=1, refit=False
        )
        edges = edges_of(graph if config.use_times else replace(graph, time=None), len(old.items))
        records = Trainer(edges, brief, model).fit(progress=progress)
        old = replace(old, untrained_pairs=0)
    new = with_model(old, model, config, with_layers=True)
    # The graph says nothing of nodes without edges.
    users, items = old.history.with_targets(graph).used_nodes()
    new.user_vectors[~users] = old.user_vectors[~users]
    new.item_vectors[~items] = old.item_vectors[~items]
    return place_items(replace(new, terms=old.terms, chosen=old.chosen)), records


def _train(
    search: TermSearch,
    rows: Holdout | None,
    model: Any,
    checkpoint: StrPath | None,
    callback: Callable[[Record], object] | None,
    progress: bool,
) -> tuple[list[Record], torch.nn.Module, Config, Record]:
    """Train on the whole graph, and validate on the edges that ``rows.train`` lacks.

    This gives the records, the model, its settings, and what ``search`` chose before the refit. The
    trainer ends here, because its optimiser is not needed beside the tables.
    """
    config = search.config
    history = search.known.history
    graph = history.graph
    mask = None
    if rows and (is_held := ~rows.train.graph.search(graph)[1]).any():
        # A held-out row of a pair must not show in that pair's weight or time.
        graph = rows.train.graph.merge(graph.where(is_held))
        mask = torch.from_numpy(is_held)
    trainer = Trainer(edges_of(graph, history.num_items).narrow(), config, model, validation=mask)
    del graph
    search.reserve_time()

    def after_epoch(record: Record) -> None:
        """Stop the phase unless there is time for one more epoch and all that follows it."""
        if callback is not None:
            callback(record)
        epochs = 1.5
        if record["phase"] == "train" and trainer.config.refit:
            epochs += config.refit_epochs or record["epoch"] + 1
        left = (search.training_ends - time.monotonic()) / record["seconds"]
        if left < epochs:
            trainer.stop()
        if left < 0.5:  # the embeddings still propagate over all the rows
            trainer.config = adjust(trainer.config, refit=False)

    def after_validation(_: Edges, held: Edges) -> Record:
        if rows is None:  # Trainer chose the edges
            user, item = held.pairs.numpy(force=True)
            pairs = Pairs.from_rows(user, item, search.known.num_nodes)
            train = history.map(lambda own: without(own, pairs))
            search.rows = Holdout(RANDOM, train, history.with_targets(pairs))
        past = replace(search.known, history=search.rows.train, device=TorchDevice("cpu"))
        has_layers = config.neighbours > 0 and model is None
        return search.choose(with_model(past, trainer.model, trainer.config, has_layers))

    records = trainer.fit(
        checkpoint, callback=after_epoch, progress=progress, after_validation=after_validation
    )
    used = adjust(trainer.config, refit=config.refit)  # a budget may have turned it off
    trained = trainer.model.model if type(trainer.model) is Ranked else trainer.model
    return records, trained, used, trainer.chosen


def _was_validated_by_trainer(checkpoint: StrPath | None) -> bool:
    """Whether the folder holds a run from before the fit held out rows. It resumes as it began."""
    if checkpoint is None or not (path := Path(checkpoint, "checkpoint.safetensors")).exists():
        return False
    run = _storage.load(path, "checkpoint")[1]
    return not run.get("validation edges") and run["config"]["sample_by"] != "weight"


def _without_lone_items(known: Snapshot) -> Snapshot:
    """Drop most of the items that only one user has, if they are thousands, as a crawler's are."""
    pairs = known.history.pairs()
    counts = np.bincount(np.concatenate([own.item for own in known.history.distinct.values()]))
    lone = pairs.where(counts[pairs.item] == 1)
    lone = lone.where((lone.degrees() > tables.LONGEST_HISTORY)[lone.users()])
    dropped = np.setdiff1d(lone.item, tables.latest_pairs(lone, _KEPT_LONE_ITEMS).item)
    if len(dropped):
        warnings.warn(
            f"{len(dropped):,} items are left out, because each has only one user, who has "
            f"thousands of such items. One is {str(known.users.ids[lone.degrees().argmax()])!r}.",
            stacklevel=4,
        )
    return known.subset(np.ones(len(pairs), bool), ~np.isin(np.arange(len(counts)), dropped))
