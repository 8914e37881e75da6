"""A fit: hold out rows, train LightGCN, weigh the other terms, and finish on all the rows."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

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
from ..model.model_file import make_term, split_term
from ..model.new_items import add_items, place_items
from ..model.snapshot import Snapshot
from ..model.terms import terms_of_settings
from . import choosing, evidence, holdout, tables
from .comparison import HeldOut
from .defaults import splits_rows
from .devices import DeviceRanker
from .pair_edges import edges_of
from .sparse_rows import Table, Work
from .torch_models import bare_model, config_of_model, model_of, stored_settings, with_model

Fitted = tuple[Snapshot, list[Record]]
_UPDATE_RATE = 0.25  # of the first learning rate: enough to place new nodes and keep the old
_NO_VALIDATION: Any = {"validation": 0.0, "patience": None, "eval_every": 1, "refit": False}
_COMPARED_USERS = 4096  # enough to tell the models apart
_KEPT_LONE_ITEMS = 256
_TABLES_SHARE, _CHOOSING_SHARE = 0.2, 0.15  # of a budget of seconds; the tables are built twice


def fit(
    known: Snapshot,
    config: Config,
    model: Any = None,
    content: tuple[Vocabulary, Catalogue] | None = None,
    seconds: float | None = None,
    *,
    checkpoint: StrPath | None = None,
    callback: Callable[[Record], object] | None = None,
    progress: bool = True,
) -> tuple[Snapshot, list[Record], Any]:
    """Train from the start on the history of ``known``, and keep its rules and friends.

    Ids with no rows are dropped, except for items that have ``content``, by default that of
    ``known``. The last result is the user's ``model``, which is built if it is a class.
    """
    if content is None and known.catalogue is not None:
        kept = known.history.used_nodes()[1] | known.catalogue.placed
        content = Vocabulary(known.items.ids[kept]), known.catalogue.subset(kept)
    blank: Any = {"terms": Snapshot.terms, "session_terms": (), "tables": {}, "untrained_pairs": 0}
    known = replace(known, layers=None, catalogue=None, **blank)
    if not isinstance(model, torch.nn.Module):  # one that is built already has all the ids
        known = known.subset(*known.history.used_nodes())
        known = _without_lone_items(known) if config.neighbours else known
    if content is not None:
        rows = known.items.find(content[0].ids)
        given = rows[rows >= 0], content[1].subset(rows >= 0)
        known = replace(known, catalogue=Catalogue.blank(len(known.items)).overlaid(*given))
    run = _Run(known, config, model, seconds or math.inf)
    snapshot, records = run.fit(checkpoint, callback, progress)
    snapshot = snapshot.subset(*snapshot.history.used_nodes())
    snapshot = snapshot if content is None else add_items(snapshot, *content)
    if (late := time.monotonic() - run.deadline) > 0.2 * run.seconds:
        message = f"The fit took {late:.1f} s more than seconds={seconds:g}. This log needs more."
        warnings.warn(message, stacklevel=3)
    return snapshot, records, run.model


def train_on(old: Snapshot, epochs: int, device: str | None, progress: bool) -> Fitted:
    """Train the present model further, on all its pairs. The other terms keep their weights."""
    config, model, records = restore(old.config or {}, device=device), model_of(old, device), []
    if epochs:
        brief = adjust(config, epochs=epochs, lr=config.lr * _UPDATE_RATE, **_NO_VALIDATION)
        graph = old.history.graph if config.use_times else replace(old.history.graph, time=None)
        trainer = Trainer(edges_of(graph, len(old.items)), brief, model)
        old, records = replace(old, untrained_pairs=0), trainer.fit(progress=progress)
    new, graph = with_model(old, model, config, with_layers=True), old.history.graph
    users, items = graph.degrees() == 0, np.bincount(graph.item, minlength=len(old.items)) == 0
    new.user_vectors[users] = old.user_vectors[users]  # the graph says nothing of these nodes
    new.item_vectors[items] = old.item_vectors[items]
    return place_items(replace(new, terms=old.terms, chosen=old.chosen)), records


class _Run:
    """One fit. It gives ``Trainer`` the edges, and acts between its validation and its refit."""

    def __init__(self, known: Snapshot, config: Config, model: Any, seconds: float) -> None:
        self.known, self.config, self.model = known, config, model
        self.seconds, self.deadline = seconds, time.monotonic() + seconds
        self.reserved = 0.0  # the seconds that the steps after training will need
        self.history = replace(known.history, event_weights={}, full_weight=None)  # to learn from
        if self.history.has_times and not config.use_times:
            events = {e: replace(self.history.pairs(e), time=None) for e in self.history.events}
            self.history = replace(self.history, events=events)
        self.split: holdout.Holdout | None = None
        self.shard = Shard(config.embedding_dim)
        if self.shard.count > 1 and seconds < math.inf:
            raise ValueError("seconds cannot apply in a process group. Set epochs instead.")

    def fit(self, checkpoint: StrPath | None, callback: Any, progress: bool) -> Fitted:
        if splits_rows(self.config, checkpoint):
            self._weigh_and_split()
        elif len(self.history.events) > 1 or self.known.friends is not None:
            warnings.warn("Only the preset 'auto' learns from events and friends.", stacklevel=4)
        edges, mask = self._edges()
        self.trainer = trainer = Trainer(edges.narrow(), self.config, self.model, validation=mask)
        del edges, mask
        if self.seconds < math.inf and self.config.neighbours:
            start, _ = time.monotonic(), self._validation_tables  # their time must be known
            self.reserved = 1.2 * (time.monotonic() - start) + _CHOOSING_SHARE * self.seconds

        def after_epoch(record: Record) -> None:
            if callback is not None:
                callback(record)
            self._keep_to_budget(record)

        hooks: Any = {"callback": after_epoch, "after_validation": self._after_validation}
        records = trainer.fit(checkpoint, progress=progress, **hooks)
        model, chosen = trainer.model, trainer.chosen
        config = adjust(trainer.config, refit=self.config.refit)  # a budget may have turned it off
        del self.trainer, trainer  # its optimiser is not needed beside the tables
        self.model = None if self.model is None else bare_model(model, config)
        own = config if self.model is None else config_of_model(config, self.model)
        history = replace(self.history, events=self.known.history.events)  # with any unused times
        done = replace(self.known, history=history, validation=chosen.get("comparison"))
        done = with_model(done, model, own or config, with_layers=own is not None)
        done = replace(done, config=stored_settings(own or config))
        return self._with_terms(done, chosen) if config.neighbours else done, records

    def _weigh_and_split(self) -> None:
        """Hold out rows to validate on, and decide how much each row counts in the graph."""
        config, history, split = self.config, self.history, None
        if config.neighbours:
            history = replace(history, full_weight=evidence.full_weight(history.pairs()))
        if config.validation:
            seed = config.seed if config.split_seed is None else config.split_seed
            split = holdout.hold_out(history, config.validation, config.validation_users, seed)
            split = split if split.new_pairs().item.size else None
        weights = evidence.event_weights(history, split)
        self.history = replace(history, event_weights=weights)
        self.split = split and split._replace(train=replace(split.train, event_weights=weights))

    def _edges(self) -> tuple[Edges, torch.Tensor | None]:
        """The whole graph, and a mask of the edges that the training part lacks."""
        graph, mask = self.history.graph, None
        if self.split is not None:
            train = self.split.train.graph
            place, trained = train.search(graph)
            mask = None if trained.all() else torch.from_numpy(~trained)
            # A held-out row of a pair must not show in that pair's weight or time.
            for name, part in (("weight", train.weights()), ("time", train.time)):
                if (whole := getattr(graph, name)) is not None and part is not None:
                    values = np.where(trained, part.take(place, mode="clip"), whole)
                    graph = replace(graph, **{name: values})
        return edges_of(graph, len(self.known.items)), mask

    def _keep_to_budget(self, record: Record) -> None:
        """Stop the phase unless there is time for one more epoch and all that follows it."""
        config, epochs = self.trainer.config, 1.5
        if record["phase"] == "train" and config.refit:
            epochs += config.refit_epochs or record["epoch"] + 1
        left = self.deadline - time.monotonic() - self.reserved
        if left < epochs * record["seconds"]:
            self.trainer.stop()
        if left < record["seconds"] / 2:  # the embeddings still propagate over all the rows
            self.trainer.config = adjust(config, refit=False)

    def _after_validation(self, train: Edges, held: Edges) -> Record:
        """Weigh the terms and compare the whole, while the model has not seen the held-out rows."""
        config, model = self.trainer.config, self.trainer.model
        if self.split is None:
            kind = holdout.RANDOM if train.time is None else holdout.LAST_VISITS
            self.split = holdout.Holdout(kind, _history_of(train), _history_of(held))
        # With no config, a graph filter is left out: it does not learn, and it is slow to score.
        past = replace(self.known, history=self.split.train, config=None, catalogue=None)
        past = with_model(past, model, config, config.neighbours > 0 and self.model is None)
        if not config.neighbours:
            return {"comparison": self._compare(past, self.split)}
        (mixed, apart), seconds = self._validation_tables, _CHOOSING_SHARE * self.seconds
        del self._validation_tables
        self.reserved = max(0, self.reserved - seconds)
        past = replace(past, tables=apart)
        with threadpool_limits(1, "blas"):  # NumPy's idle threads would spin beside the kernels'
            past = choosing.choose_terms(past, self.split, mixed, config.neighbours, 0.7 * seconds)
            chosen: Record = {"terms": past.chosen, "comparison": self._compare(past, self.split)}
        for key, terms in (("score", past.terms), ("session", past.session_terms)):
            chosen[key] = [split_term(term)[0] for term in terms]
        return chosen

    def _compare(self, past: Snapshot, split: holdout.Holdout) -> Any:
        held, (users, items) = split.new_pairs(), split.train.used_nodes()
        asked = np.flatnonzero(users & (held.degrees() > 0))
        if not len(asked):
            return None
        most = _COMPARED_USERS // (1 if self.seconds == math.inf else 8)
        held = held.where(np.isin(held.users(), asked[:: -(-len(asked) // most)]))
        ranker = DeviceRanker(past, "cpu")
        ranker.unblocked = items  # an item that first comes in the held-out rows is unknown
        return HeldOut(ranker, held, past.items, True).compare()

    def _with_terms(self, snapshot: Snapshot, chosen: Record) -> Snapshot:
        """Add the item tables of all the rows, with the terms that validation chose."""
        summary = {**snapshot.chosen, **chosen.get("terms", {"tables": choosing.DEFAULT_TABLES})}
        terms, session = (tuple(map(make_term, chosen.get(k, ()))) for k in ("score", "session"))
        mixed, apart = self._tables(self.history, bool(session), self._work())
        width = self.config.neighbours
        degrees = tables.item_degrees(self.history.graph, len(snapshot.items))
        apart["items"] = tables.merged_table(mixed, summary["tables"], degrees, width)
        weight = summary.get("user_weight", Snapshot.user_weight)
        snapshot = replace(snapshot, tables=apart, chosen=summary, user_weight=weight)
        terms = terms or terms_of_settings(summary, True)
        return replace(snapshot, terms=terms, session_terms=session).refresh()

    @cached_property
    def _validation_tables(self) -> tuple[dict[str, Table], dict[str, Pairs]]:
        history, is_timed = self.history, False
        if self.split is not None:
            history, is_timed = self.split.train, self.split.kind != holdout.RANDOM
        return self._tables(history, is_timed, self._work()._replace(rough=True))

    def _tables(
        self, history: History, for_sessions: bool, work: Work
    ) -> tuple[dict[str, Table], dict[str, Pairs]]:
        """The tables that are mixed into one, and those that are kept apart."""
        width, count, apart = self.config.neighbours, history.num_items, {}
        graph = history.graph if history.full_weight else replace(history.graph, weight=None)
        mixed = tables.item_tables(graph, count, width, work) | self._content_tables
        if for_sessions and self._has_baskets:
            baskets = holdout.visits(history.events[TARGET])[0]
            apart["baskets"] = tables.basket_table(baskets, count, width, work)
        return mixed, apart

    @cached_property
    def _content_tables(self) -> dict[str, Table]:
        catalogue, popularity = self.known.catalogue, self.history.popularity
        return tables.content_tables(catalogue, popularity, self._work()) if catalogue else {}

    @cached_property
    def _has_baskets(self) -> bool:
        """Whether a typical visit has several rows."""
        rows = self.history.events[TARGET]
        return rows.time is not None and len(rows.item) >= 2 * len(holdout.visits(rows)[0])

    def _work(self) -> Work:
        shard = self.shard
        device = choose_device(self.config.device if shard.count > 1 else "cpu")

        def total(array: Array) -> Array:
            return shard.sum(torch.from_numpy(array).to(device)).cpu().numpy()

        return Work(shard.rank, shard.count, total, time.monotonic() + _TABLES_SHARE * self.seconds)


def _history_of(edges: Edges) -> History:
    user, item = edges.pairs.cpu().numpy()
    weight, when = (x if x is None else x.cpu().numpy() for x in (edges.weight, edges.time))
    pairs = Pairs.from_rows(user, item, edges.num_nodes, weight, when)
    return History({TARGET: pairs}, edges.num_nodes[1])


def _without_lone_items(known: Snapshot) -> Snapshot:
    """Drop most of the items that only one user has, if they are thousands, as a crawler's are."""
    pairs = known.history.pairs()
    events = (rows.item for name, rows in known.history.events.items() if name != TARGET)
    others = sum(np.bincount(items, minlength=len(known.items)) for items in events)
    lone = pairs.where((known.history.popularity + others)[pairs.item] == 1)
    lone = lone.where((lone.degrees() > tables.LONGEST_HISTORY)[lone.users()])
    if not lone.item.size:
        return known
    kept = ~np.isin(np.arange(len(known.items)), lone.item)
    kept[tables.latest_pairs(lone, _KEPT_LONE_ITEMS).item] = True
    warnings.warn(
        f"{(~kept).sum():,} items are left out, because each has only one user, who has thousands "
        f"of such items. One such user is {str(known.users.ids[lone.degrees().argmax()])!r}.",
        stacklevel=4,
    )
    return known.subset(np.ones(len(known.users), bool), kept)
