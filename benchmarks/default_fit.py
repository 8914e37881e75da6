"""``Recommender.fit`` with no settings: what it costs on the published data sets."""

from argparse import Namespace
from functools import partial
from itertools import cycle
from typing import Any

import pandas as pd

from tgl_lightgcn import Interactions, Recommender

from .data import load
from .timing import added_memory, apart, race, timed

_NDCG = "ndcg@20"


def default_fit(options: Namespace) -> dict[str, Any]:
    """On the first data set: time, memory, test metrics, and one list beside plain LightGCN's."""
    return apart(_on_data_set, options.datasets[0], options.root, options.rounds, options.burst)


def large_default(options: Namespace) -> dict[str, Any]:
    """The whole default fit on 2 and on 20 million synthetic rows, 50 for each user."""
    names = ("tiny",) if options.quick else ("2-million", "20-million")
    found = {name: apart(_on_synthetic, name) for name in names}
    small, large = (found[name]["seconds"] for name in (names[0], names[-1]))
    return found | {"times as long": round(large / small, 1)}


def _on_data_set(name: str, root: str, rounds: int, burst: float) -> dict[str, Any]:
    data, found = load(name, root), {}
    with added_memory(found):
        found["seconds"], whole = timed(partial(Recommender.fit, data, progress=False))
    metrics = whole.evaluate(Interactions.from_hetero_data(data, test=True))
    log = Interactions.from_hetero_data(data)
    plain = Recommender.from_embeddings(whole.embeddings("user"), whole.embeddings(), log)
    users = cycle(pd.Series(whole.user_ids).sample(200, random_state=0))
    calls = {
        "default": lambda: whole.recommend(next(users)),
        "plain": lambda: plain.recommend(next(users)),
    }
    found |= {key: round(metrics[key], 4) for key in ("recall@20", _NDCG)}
    return {**found, "epochs": whole.history[-1]["epoch"], "list ms": race(calls, rounds, burst)}


def _on_synthetic(name: str) -> dict[str, Any]:
    log, found = Interactions.from_hetero_data(load(name, "")), {}
    load.cache_clear()
    Recommender.fit(load("tiny", ""), progress=False)  # loads the kernels
    with added_memory(found):
        found["seconds"], recommender = timed(partial(Recommender.fit, log))
    history, metrics = recommender.history, recommender.compare()[_NDCG].round(4).to_dict()
    training = round(sum(record["seconds"] for record in history))
    return {**found, "epochs": len(history), "of training": training, "validation": metrics}
