"""Snapshots of random values, and their scores by a dense formula."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tgl_lightgcn import Config, Interactions
from tgl_lightgcn.logs.vocabulary import Vocabulary
from tgl_lightgcn.recommender.fitting import settings
from tgl_lightgcn.serving import History, Layers, Snapshot, Terms
from tgl_lightgcn.serving.catalogue import Catalogue

CHOSEN = {
    "decay": 0.7,
    "norm_power": 1,
    "length_power": 0.5,
}


def log_of(*rows, columns=("user", "item"), **options):
    return Interactions.from_frame(pd.DataFrame(rows, columns=list(columns)), **options)


def random_snapshot(users=30, items=40, parts=("table", "bias"), chosen=CHOSEN, seed=0):
    """Users are ``user-N`` and items ``item-N``. The last item has no history."""
    random, width = np.random.default_rng(seed), 6

    def values(*shape):
        return random.standard_normal(shape, np.float32)

    seen = random.random((users, items)) < 6 / items
    seen[:, 0], seen[:, -1] = True, False
    item = seen.nonzero()[1].astype(np.int32)
    times = random.integers(0, 5, len(item)).astype(float)
    history = History(np.append(0, seen.sum(1).cumsum()), item, abs(values(len(item))) + 0.1, times)
    table = [None, None]
    if "table" in parts:
        used = np.arange(8) < random.integers(0, 9, (items, 1))
        targets = random.integers(0, items, (items, 8), np.int32)
        table = [targets * used, values(items, 8) * used]
    return Snapshot(
        Vocabulary(f"user-{n}" for n in range(users)),
        Vocabulary(f"item-{n}" for n in range(items)),
        values(users, width),
        values(items, width),
        history,
        Layers(values(users + items, width), np.full(4, 0.25, "f4"), values(1, items, width), 0.5),
        Terms(*table, values(items) if "bias" in parts else None, chosen) if parts else None,
        replace(Catalogue.blank(items), titles=[f"Title of {n}." for n in range(items)]),
        settings(Config.preset("fast", embedding_dim=width, epochs=1, validation=0.0)),
        {"count_repeats": False},
    ).checked()


def dense_row(snapshot, vector, items, times):
    """One user's scores in float64, by loops."""
    vector, terms = np.asarray(vector, float), snapshot.terms
    scores = snapshot.item_vectors @ vector
    if terms is None:
        return scores
    get = terms.chosen.get
    scores /= np.linalg.norm(vector) ** get("norm_power", 0)
    for j, time in zip(items, times, strict=True) if terms.neighbours is not None else ():
        h = (1 + sum(other > time for other in times)) ** -get("decay", 0)
        for i, value in zip(terms.neighbours[j], terms.similarity[j], strict=True):
            scores[i] += 1 / len(items) ** get("length_power", 0) * h * value
    return scores if terms.bias is None else scores + terms.bias


def dense_scores(snapshot):
    """``[users, items]``, and a mask of the seen pairs."""
    history, rows = snapshot.history, []
    seen = np.zeros(snapshot.num_nodes, bool)
    for user, vector in enumerate(snapshot.user_vectors):
        span = slice(history.rowptr[user], history.rowptr[user + 1])
        rows.append(dense_row(snapshot, vector, history.item[span], history.time[span]))
        seen[user, history.item[span]] = True
    return np.array(rows), seen


def all_scores(rec):
    """A frame of users by items."""
    lists = rec.recommend(k=10**6, exclude_seen=False)
    return lists.pivot(index="user", columns="item", values="score").loc[rec.user_ids, rec.item_ids]
