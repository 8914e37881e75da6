"""A fit: hold out rows, train LightGCN, weigh the other terms, and finish on all the rows."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ... import _storage
from ..._storage import StrPath
from ...config import Config, adjust, restore
from ...datasets.edges import Edges
from ...training import Trainer
from ...training.records import Record
from ...training.sharding import Shard, choose_device
from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..model.catalogue import Catalogue
from ..model.history import TARGET, History
from ..model.model_file import join, split
from ..model.new_items import add_items, place_items
from ..model.snapshot import Comparison, Snapshot
from ..model.summary import better_baseline
from ..model.terms import OwnHistory, terms_of_settings
from . import choosing, evidence, holdout, tables
from .comparison import HeldOut, baselines
from .devices import TorchDevice
from .pair_edges import edges_of
from .torch_models import bare_model, config_of_model, model_of, with_model
from .work import Work

_UPDATE_RATE = 0.25  # of the first learning rate: enough to place new nodes and keep the old
_COMPARED_USERS = 4096  # enough to tell the models apart
_KEPT_LONE_ITEMS = 256
_GIFT_SHARE = 0.75  # of the users; an item that fewer got last may be a true hit, and sets trends
_TIE_WEIGHT = 1e-4  # of the embedding, beside a baseline that validation found better
# Of a budget of seconds. The tables are built twice.
_TABLES_SHARE = 0.2
_CHOOSING_SHARE = 0.15


def splits_rows(config: Config) -> bool:
    """Whether the fit holds out rows itself. For a plain LightGCN, ``Trainer`` holds out edges."""
    return config.use_times or config.neighbours > 0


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
    known.history.check_weights()
    if old := known.catalogue:
        texts = np.array([bool(a or b) for a, b in zip(old.titles, old.tags, strict=True)])
        kept = texts | old.vectors.any(1) | old.placed
        content = Vocabulary(known.items.ids[kept]), old.subset(kept)
    known = replace(known, layers=None, catalogue=None, terms=(), session_terms=(), tables={})
    if not isinstance(model, torch.nn.Module):  # one that is built already has all the ids
        known = known.subset(*known.history.used_nodes())
        known = _without_lone_items(known) if config.neighbours else known
    run = _Run(known, config, seconds)
    if content is not None and config.neighbours:
        rows = known.items.find(content[0].ids)
        given = Catalogue.blank(len(known.items)).overlaid(
            rows[rows >= 0], content[1].subset(rows >= 0)
        )
        run.content = tables.content_tables(given, known.history.popularity, run.work())
    snapshot, records, model = run.fit(model, checkpoint, callback, progress)
    snapshot = snapshot.subset(*snapshot.history.used_nodes())
    if (late := time.monotonic() - run.deadline) > 0.2 * seconds:
        message = f"The fit took {late:.1f} s more than seconds={seconds:g}. This log needs more."
        warnings.warn(message, stacklevel=3)
    return snapshot if content is None else add_items(snapshot, *content), records, model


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
    np.copyto(new.user_vectors, old.user_vectors, where=graph.degrees()[:, None] == 0)
    unused = tables.item_degrees(graph, len(old.items)) == 0
    new.item_vectors[unused] = old.item_vectors[unused]
    return place_items(replace(new, terms=old.terms, chosen=old.chosen)), records


class _Run:
    """One fit. It gives ``Trainer`` the edges, and acts between its validation and its refit."""

    def __init__(self, known: Snapshot, config: Config, seconds: float) -> None:
        self.known = known
        self.config = config
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self.reserved = 0.0  # the seconds that the steps after training will need
        self.content: tables.Tables = {}
        self.split: holdout.Holdout | None = None
        self.shard = Shard(config.embedding_dim)
        if self.shard.count > 1 and seconds < math.inf:
            raise ValueError("seconds cannot apply in a process group. Set epochs instead.")
        history = replace(known.history, event_weights={}, full_weight=None)
        if history.has_times:
            history = replace(history, gifts=holdout.gifts(known.history, _GIFT_SHARE))
        if not config.use_times:
            timeless = {e: replace(p, time=None) for e, p in known.history.distinct.items()}
            history = replace(history, events=timeless)
        self.history = history  # to learn from

    def fit(
        self, model: Any, checkpoint: StrPath | None, callback: Any, progress: bool
    ) -> tuple[Snapshot, list[Record], Any]:
        config = self.config
        if splits_rows(config) and not _was_validated_by_trainer(checkpoint):
            self._weigh_and_split()
        if not config.neighbours and (self.known.friends or len(self.history.events) > 1):
            warnings.warn("Only the preset 'auto' learns from events and friends.", stacklevel=4)
        graph = self.history.graph
        mask = None
        if self.split and not (trained := self.split.train.graph.search(graph)[1]).all():
            # A held-out row of a pair must not show in that pair's weight or time.
            graph = self.split.train.graph.merge(graph.where(~trained))
            mask = torch.from_numpy(~trained)
        trainer = Trainer(
            edges_of(graph, len(self.known.items)).narrow(), config, model, validation=mask
        )
        del graph
        if self.seconds < math.inf and config.neighbours:
            start, _ = time.monotonic(), self._validation_tables  # their time must be known
            self.reserved = 1.2 * (time.monotonic() - start) + _CHOOSING_SHARE * self.seconds

        def after_epoch(record: Record) -> None:
            if callback is not None:
                callback(record)
            self._keep_to_budget(trainer, record)

        def after_validation(train: Edges, held: Edges) -> Record:
            split = self.split or holdout.Holdout(holdout.RANDOM, *map(_history_of, (train, held)))
            past = replace(self.known, history=split.train, device=TorchDevice("cpu"))
            has_layers = config.neighbours > 0 and model is None
            return self._choose(
                with_model(past, bare_model(trainer.model, config), trainer.config, has_layers),
                split,
            )

        records = trainer.fit(
            checkpoint, callback=after_epoch, progress=progress, after_validation=after_validation
        )
        trained, chosen = bare_model(trainer.model, config), trainer.chosen
        config = adjust(trainer.config, refit=config.refit)  # a budget may have turned it off
        trainer = None  # its optimiser is not needed beside the tables
        own = config if model is None else config_of_model(config, trained)
        history = replace(self.history, events=self.known.history.events)  # with any unused times
        done = replace(
            self.known, history=history, validation=chosen.get("comparison"), untrained_pairs=0
        )
        done = with_model(done, trained, own or config, with_layers=own is not None)
        done = self._with_terms(done, chosen) if config.neighbours else done
        return done, records, None if model is None else trained

    def work(self, rough: bool = False) -> Work:
        """This process's share of the next tables."""
        shard = self.shard
        device = choose_device(self.config.device if shard.count > 1 else "cpu")

        def total(array: Array) -> Array:
            return shard.sum(torch.as_tensor(array, device=device)).cpu().numpy()

        deadline = time.monotonic() + _TABLES_SHARE * self.seconds
        return Work(shard.rank, shard.count, total, deadline, rough)

    def _weigh_and_split(self) -> None:
        """Hold out rows to validate on, and decide how much each row counts in the graph."""
        config, history = self.config, self.history
        split = None
        if config.neighbours:
            history = replace(history, full_weight=evidence.full_weight(history.pairs()))
        if config.validation:
            seed = config.seed if config.split_seed is None else config.split_seed
            split = holdout.hold_out(history, config.validation, config.validation_users, seed)
            split = split if split.new_pairs().item.size else None
        weights = evidence.event_weights(history, split)
        self.history = replace(history, event_weights=weights)
        self.split = split and split._replace(train=replace(split.train, event_weights=weights))

    def _keep_to_budget(self, trainer: Trainer, record: Record) -> None:
        """Stop the phase unless there is time for one more epoch and all that follows it."""
        epochs = 1.5
        if record["phase"] == "train" and trainer.config.refit:
            epochs += self.config.refit_epochs or record["epoch"] + 1
        left = (self.deadline - time.monotonic() - self.reserved) / record["seconds"]
        if left < epochs:
            trainer.stop()
        if left < 0.5:  # the embeddings still propagate over all the rows
            trainer.config = adjust(trainer.config, refit=False)

    def _choose(self, past: Snapshot, rows: holdout.Holdout) -> Record:
        """Weigh the terms and compare the whole, while ``past`` has not seen the held-out rows.

        A graph filter is left out: it does not learn, and it is slow to score.
        """
        if not self.config.neighbours:
            return {"comparison": self._compare(past, rows)}
        self.split = rows
        mixed, apart = self._validation_tables
        del self._validation_tables
        seconds = _CHOOSING_SHARE * self.seconds
        self.reserved = max(0, self.reserved - seconds)
        past = replace(past, tables=apart)
        with threadpool_limits(1, "blas"):  # NumPy's idle threads would spin beside the kernels'
            past = choosing.choose_terms(past, rows, mixed, self.config.neighbours, 0.7 * seconds)
            comparison = self._compare(past, rows)
            if name := comparison and better_baseline(comparison):
                past = _as_baseline(past, name)
                comparison = self._compare(past, rows)
        chosen = {"terms": past.chosen, "comparison": comparison}
        for key, terms in (("score", past.terms), ("session", past.session_terms)):
            chosen[key] = [split(term, key, {}) for term in terms]
        return chosen

    def _compare(self, past: Snapshot, rows: holdout.Holdout) -> Comparison | None:
        held = rows.new_pairs()
        users, items = (
            rows.train.used_nodes()
        )  # an item that only the held-out rows have is unknown
        asked = np.flatnonzero(users * held.degrees())
        if not len(asked):
            return None
        most = _COMPARED_USERS // (1 if self.seconds == math.inf else 8)
        held = held.where(np.isin(held.users(), asked[:: math.ceil(len(asked) / most)]))
        return HeldOut(past, held, past.items, items).compare()

    def _with_terms(self, snapshot: Snapshot, chosen: Record) -> Snapshot:
        """Add the item tables of all the rows, with the terms that validation chose."""
        summary = snapshot.chosen | chosen.get("terms", {"tables": choosing.DEFAULT_TABLES})
        terms, session = (
            [join(None, t, k, {}) for t in chosen.get(k, ())] for k in ("score", "session")
        )
        mixed, apart = self._tables(self.history, bool(session), self.work())
        degrees = tables.item_degrees(self.history.graph, len(snapshot.items))
        apart["items"] = tables.merged_table(
            mixed, summary["tables"], degrees, self.config.neighbours
        )
        return replace(
            snapshot,
            terms=terms or terms_of_settings(summary, True),
            session_terms=session,
            user_weight=summary.get("user_weight", Snapshot.user_weight),
            tables=apart,
            chosen=summary,
        ).refresh()

    @cached_property
    def _validation_tables(self) -> tuple[tables.Tables, dict[str, Pairs]]:
        kind, history, _ = self.split or (holdout.RANDOM, self.history, None)
        return self._tables(history, kind != holdout.RANDOM, self.work(rough=True))

    def _tables(
        self, history: History, for_sessions: bool, work: Work
    ) -> tuple[tables.Tables, dict[str, Pairs]]:
        """The tables that are mixed into one, and those that are kept apart."""
        sizes = history.num_items, self.config.neighbours, work
        graph = history.graph if history.full_weight else replace(history.graph, weight=None)
        mixed = tables.item_tables(graph, *sizes) | self.content
        rows = self.history.targets
        if (
            for_sessions
            and history.has_times
            and len(rows.item) >= 2 * len(holdout.visits(rows)[0])
        ):
            # A typical visit has several rows.
            return mixed, {
                "baskets": tables.basket_table(holdout.visits(history.targets)[0], *sizes)
            }
        return mixed, {}


def _as_baseline(model: Snapshot, name: str) -> Snapshot:
    """``model`` with the score of a baseline. Sessions keep theirs, and so do repeats."""
    repeats = [term for term in model.terms if isinstance(term, OwnHistory) and not term.event]
    return replace(
        model,
        terms=[replace(model.terms[0], weights=[_TIE_WEIGHT]), *baselines(model)[name], *repeats],
        session_terms=model.session_terms or model.terms,
        chosen=model.chosen | {"baseline": name},
    ).refresh()


def _was_validated_by_trainer(checkpoint: StrPath | None) -> bool:
    """Whether the folder holds a run from before the fit held out rows. It resumes as it began."""
    if checkpoint is None or not (path := Path(checkpoint, "checkpoint.safetensors")).exists():
        return False
    run = _storage.load(path, "checkpoint")[1]
    return not run.get("validation edges") and run["config"]["sample_by"] != "weight"


def _history_of(edges: Edges) -> History:
    times = None if edges.time is None else edges.time.numpy(force=True)
    weights = None if edges.weight is None else edges.weight.numpy(force=True)
    pairs = Pairs.from_rows(*edges.pairs.numpy(force=True), edges.num_nodes, weights, times)
    return History({TARGET: pairs}, edges.num_nodes[1])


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
