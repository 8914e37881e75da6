"""A training run that also settles the terms beside LightGCN's."""

from dataclasses import replace

import numpy as np
import torch

from ..data import Edges
from ..ranking.models import evaluating, final_embeddings, graph_arguments
from ..serving import History, Terms
from ..terms import choose_weights, default_weights, merged_table
from ..training import Trainer


class TermTrainer(Trainer):
    """Weighs the terms while the validation edges are still unseen, and checkpoints the choice."""

    def terms(self, history: History) -> Terms | None:
        """The terms of the finished run, on all its pairs."""
        config, num_items = self.config, self._all.num_nodes[1]
        terms = Terms()
        if config.scoring == "cosine":
            popularity = round(config.temperature * config.negative_power, 9)
            terms = Terms(chosen={"norm_power": 1, "embedding_popularity": popularity})
        if config.neighbours:
            chosen = terms.chosen | (self._progress.chosen or default_weights())
            table = merged_table(history, num_items, config.neighbours, chosen["tables"])
            terms = Terms(*table, chosen=chosen)
        return terms.with_bias(history, num_items) if terms.chosen else None

    def _validated(self) -> None:
        if not self.config.neighbours or self._held is None:
            return
        model, train = self.model, self._train
        with evaluating(model):
            arguments = graph_arguments(model, train, train.graph())
            final = final_embeddings(model, arguments, train.num_nodes).float().cpu().numpy()
        users, items = np.split(final, train.num_nodes[:1])
        histories = _history(train), _history(self._held)
        self._progress.chosen = choose_weights(users, items, *histories, self.config.neighbours)


def _history(edges: Edges) -> History:
    """For edges that are distinct and in order."""
    pairs, _, (num_users, _), time = edges.to(torch.device("cpu"))
    rowptr = np.searchsorted(pairs[0].numpy(), np.arange(num_users + 1)).astype(np.int64)
    history = History(rowptr, pairs[1].int().numpy())
    return history if time is None else replace(history, time=time.numpy())
