"""``Recommender.fit`` with no settings: what it costs on the published data sets."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import pandas as pd

from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.serving.terms import Embedding

from .data import load
from .timing import added_memory, apart, race, timed

_NDCG = "ndcg@20"


def default_fit(options: Namespace) -> dict[str, Any]:
    """On the first data set: time, memory, test metrics, and one list beside plain LightGCN's."""
    return apart(_on_data_set, options.datasets[0], options.root, options.rounds, options.burst)


def default_tenfold(options: Namespace) -> dict[str, Any]:
    """One epoch and all the rest of the fit, at Gowalla's size and at ten times that."""
    names = ("tiny",) if options.quick else ("gowalla-size", "gowalla-x10")
    return {name: apart(_one_epoch, name) for name in names}


def _on_data_set(name: str, root: str, rounds: int, burst: float) -> dict[str, Any]:
    data, found = load(name, root), {}
    with added_memory(found):
        found["seconds"], whole = timed(partial(Recommender.fit, data, progress=False))
    metrics = whole.evaluate(Interactions.from_hetero_data(data, test=True))
    plain = Recommender(replace(whole.snapshot, terms=(Embedding(),)))
    users = cycle(pd.Series(whole.user_ids).sample(200, random_state=0))
    calls = {
        "default": lambda: whole.recommend(next(users)),
        "plain": lambda: plain.recommend(next(users)),
    }
    found |= {key: round(metrics[key], 4) for key in ("recall@20", _NDCG)}
    return {**found, "epochs": whole.history[-1]["epoch"], "list ms": race(calls, rounds, burst)}


def _one_epoch(name: str) -> dict[str, Any]:
    data, config, found = load(name, ""), Config.preset("auto", epochs=1), {}
    with added_memory(found):
        found["seconds"] = timed(partial(Recommender.fit, data, config, progress=False))[0]
    return found
