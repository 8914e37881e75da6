"""A fit's steps after each phase of training: choose the terms, and then finish the model."""

import math
import time
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from ...config import Config
from ...training.records import Record
from ...training.sharding import Shard, choose_device
from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..model.catalogue import Catalogue
from ..model.history import History
from ..model.model_file import join, split
from ..model.snapshot import Comparison, Snapshot
from ..model.summary import better_baseline
from ..model.terms import terms_of_settings
from . import tables
from .choosing import DEFAULT_TABLES, choose_terms
from .comparison import HeldOut, baselines
from .holdout import RANDOM, Holdout, visits
from .work import Work

_COMPARED_USERS = 4096  # enough to tell the models apart
_TIE_WEIGHT = 1e-4  # of the embedding, beside a baseline that validation found better
# Of a budget of seconds. The tables are built twice.
_TABLES_SHARE = 0.2
_CHOOSING_SHARE = 0.15


class TermSearch:
    """Adds the item tables and the other terms to LightGCN, if ``config.neighbours`` asks for them.

    Attributes:
        rows: What validation holds out. Until that is known, it holds out nothing.
        training_ends: When training must end, to leave time for the steps after it.
    """

    def __init__(
        self,
        known: Snapshot,
        rows: Holdout | None,
        content: tuple[Vocabulary, Catalogue] | None,
        config: Config,
        seconds: float,
    ) -> None:
        self.known = known
        self.config = config
        self._seconds = seconds
        self.rows = rows or Holdout(RANDOM, known.history, known.history)
        self.training_ends = time.monotonic() + seconds
        self._content: tables.Tables = {}
        if self._work().processes > 1 and seconds < math.inf:
            raise ValueError("seconds cannot apply in a process group. Set epochs instead.")
        if content and config.neighbours:
            ids, given = content
            place = known.items.find(ids.ids)
            own = Catalogue.blank(len(known.items)).overlaid(
                place[place >= 0], given.subset(place >= 0)
            )
            self._content = tables.content_tables(own, known.history.popularity, self._work())

    def reserve_time(self) -> None:
        """Under a budget, build the first tables now. Their time foretells that of the last."""
        if self._seconds < math.inf and self.config.neighbours:
            start = time.monotonic()
            _ = self._validation_tables
            self.training_ends -= 1.2 * (time.monotonic() - start) + _CHOOSING_SHARE * self._seconds

    def choose(self, past: Snapshot) -> Record:
        """Weigh the terms and compare the whole, while ``past`` has not seen the held-out rows.

        A checkpoint stores the result. A graph filter is left out, because it does not learn.
        """
        if not self.config.neighbours:
            return {"comparison": self._compare(past)}
        mixed, apart = self._validation_tables
        del self._validation_tables
        seconds = _CHOOSING_SHARE * self._seconds
        self.training_ends += seconds
        past = replace(past, tables=apart)
        with threadpool_limits(1, "blas"):  # NumPy's idle threads would spin beside the kernels'
            past = choose_terms(past, self.rows, mixed, self.config.neighbours, 0.7 * seconds)
            comparison = self._compare(past)
            if name := comparison and better_baseline(comparison):
                past = _as_baseline(past, name)
                comparison = self._compare(past)
        return {
            "terms": past.chosen,
            "comparison": comparison,
            "score": [split(term) for term in past.terms],
            "session": [split(term) for term in past.session_terms],
        }

    def finish(self, model: Snapshot, chosen: Record) -> Snapshot:
        """Add the item tables of all the rows, with any terms that :meth:`choose` gave."""
        if not (width := self.config.neighbours):
            return model
        summary = model.chosen | chosen.get("terms", {"tables": DEFAULT_TABLES})
        terms, session = ([join(t) for t in chosen.get(key, ())] for key in ("score", "session"))
        has_baskets = any(getattr(term, "table", None) == "baskets" for term in session)
        mixed, apart = self._tables(self.known.history, has_baskets, self._work())
        degrees = tables.item_degrees(self.known.history.graph, len(model.items))
        return replace(
            model,
            terms=terms or terms_of_settings(summary, True),
            session_terms=session,
            user_weight=summary.get("user_weight", model.user_weight),
            tables=apart | {"items": tables.merged_table(mixed, summary["tables"], degrees, width)},
            chosen=summary,
        ).refresh()

    def _compare(self, past: Snapshot) -> Comparison | None:
        held = self.rows.new_pairs()
        users, known_items = past.history.used_nodes()
        asked = np.flatnonzero(users * held.degrees())
        if not len(asked):
            return None
        most = _COMPARED_USERS // (1 if self._seconds == math.inf else 8)
        held = held.where(np.isin(held.users(), asked[:: math.ceil(len(asked) / most)]))
        return HeldOut(past, held, past.items, known_items).compare()

    @cached_property
    def _validation_tables(self) -> tuple[tables.Tables, dict[str, Pairs]]:
        rows = self.known.history.targets
        # There are baskets if a typical visit has several rows.
        has_baskets = self.rows.kind != RANDOM and len(rows.item) >= 2 * len(visits(rows)[0])
        return self._tables(self.rows.train, has_baskets, self._work(rough=True))

    def _tables(
        self, history: History, has_baskets: bool, work: Work
    ) -> tuple[tables.Tables, dict[str, Pairs]]:
        """The tables that are mixed into one, and those that are kept apart."""
        sizes = history.num_items, self.config.neighbours, work
        graph = history.graph if history.full_weight else replace(history.graph, weight=None)
        mixed = tables.item_tables(graph, *sizes) | self._content
        if not has_baskets:
            return mixed, {}
        return mixed, {"baskets": tables.basket_table(visits(history.targets)[0], *sizes)}

    def _work(self, rough: bool = False) -> Work:
        """This process's share of the next tables."""
        shard = Shard(self.config.embedding_dim)
        device = choose_device(self.config.device if shard.count > 1 else "cpu")

        def total(array: Array) -> Array:
            return shard.sum(torch.as_tensor(array, device=device)).cpu().numpy()

        deadline = time.monotonic() + _TABLES_SHARE * self._seconds
        return Work(shard.rank, shard.count, total, deadline, rough)


def _as_baseline(model: Snapshot, name: str) -> Snapshot:
    """``model`` with the score of a baseline. Sessions keep theirs, and so do repeats."""
    repeats = [term for term in model.terms if term.name == "own repeats"]
    return replace(
        model,
        terms=[replace(model.terms[0], weights=[_TIE_WEIGHT]), *baselines(model)[name], *repeats],
        session_terms=model.session_terms or model.terms,
        chosen=model.chosen | {"baseline": name},
    ).refresh()
