"""A training run that also weighs the terms beside LightGCN's, and compares the whole."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data import Edges
from ..logs.vocabulary import Vocabulary
from ..nn import Blend
from ..nn.calling import final_embeddings
from ..ranking.models import evaluating
from ..serving import History, Ranker, Snapshot, Terms
from ..terms import DEFAULT_WEIGHTS, choose_weights, item_tables, merged_table
from ..training import Config, Trainer
from ..training.history import Record
from ..training.models import popularity_weight
from .comparison import Comparison, compare_model, compare_ranker

_COMPARED_USERS = 4096  # enough to tell the models apart


class Run(Trainer):
    """Does both while the validation edges are still unseen, and checkpoints the results."""

    @property
    def comparison(self) -> Comparison | None:
        """The best epoch's model beside the baselines, on the validation edges if there are any."""
        return self._progress.chosen.get("comparison")

    def terms(self, history: History) -> Terms | None:
        """The terms of the finished run, on all its pairs."""
        config, num_items = self.config, self._all.num_nodes[1]
        history = history if config.use_times else replace(history, time=None)
        chosen: dict[str, Any] = {}
        if config.scoring == "cosine":
            chosen = {"norm_power": 1, "embedding_popularity": popularity_weight(config)}
        if not config.neighbours:
            return Terms(chosen=chosen).with_bias(history, num_items) if chosen else None
        chosen |= self._progress.chosen.get("terms", DEFAULT_WEIGHTS)
        return self._weighed(item_tables(history, num_items, config.neighbours), history, chosen)

    def fit(self, *arguments: Any, **options: Any) -> list[Record]:
        return super().fit(*arguments, after_validation=self._choose, **options)

    def _choose(self, *_: Edges) -> Record:
        self._validated()
        return self.chosen

    def _validated(self) -> None:
        assert self._held is not None
        train, held = self._train, _of_some_users(self._held)
        # A filter is left out: it does not learn, and it is slow to score.
        model = self.model.model if isinstance(self.model, Blend) else self.model
        history, chosen = _history(train), self._progress.chosen
        if not self.config.neighbours:
            chosen["comparison"] = compare_model(model, train, history, held)
            return
        with evaluating(model):
            final = final_embeddings(model, train.graph()).float().cpu().numpy()
        users, items = np.split(final, train.num_nodes[:1])
        tables = item_tables(history, len(items), self.config.neighbours)
        chosen["terms"] = choose_weights(users, items, tables, history, _history(self._held))
        terms = self._weighed(tables, history, chosen["terms"])
        ids = (Vocabulary(range(count)) for count in train.num_nodes)
        ranker = Ranker(Snapshot(next(ids), next(ids), users, items, history, terms=terms))
        chosen["comparison"] = compare_ranker(ranker, train, held)

    def _weighed(self, tables: dict[str, Any], history: History, chosen: dict[str, Any]) -> Terms:
        table = merged_table(tables, chosen["tables"], history, self.config.neighbours)
        return Terms(*table, chosen=chosen).with_bias(history, len(table[0]))


def fit_and_compare(
    model: torch.nn.Module,
    config: Config,
    train: Edges,
    test: Edges | None,
    exclude_seen: bool,
    **options: Any,
) -> tuple[list[Record], Comparison]:
    """Train a model that cannot be served. Gives its history, and its metrics beside others'."""
    run = Run(train, config, model)
    records = run.fit(**options)
    if test is None:
        return records, run.comparison or {}
    device, history = next(model.parameters()).device, _history(train)
    return records, compare_model(
        run.model, train.to(device), history, test.to(device), exclude_seen
    )


def _history(edges: Edges) -> History:
    """For edges that are distinct and in order."""
    pairs, _, (num_users, _), time = edges.to(torch.device("cpu"))
    rowptr = np.searchsorted(pairs[0].numpy(), np.arange(num_users + 1)).astype(np.int64)
    return History(rowptr, pairs[1].int().numpy(), None, None if time is None else time.numpy())


def _of_some_users(held: Edges) -> Edges:
    users = held.pairs[0].unique()
    return held.where(torch.isin(held.pairs[0], users[:: -(-len(users) // _COMPARED_USERS)]))
