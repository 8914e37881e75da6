"""``Recommender.fit`` with no settings: its accuracy on real logs, and what it costs."""

import json
import os
import warnings
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import pandas as pd

from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.serving.terms import Embedding

from .data import load
from .timing import added_memory, apart, race, timed

_NDCG = "ndcg@20"


def logs(options: Namespace) -> dict[str, Any]:
    """Each folder of ``logs/``: the default fit, its LightGCN alone, "fast", and tuned peers.

    A folder has ``train.csv.gz``, ``test.csv.gz``, and the peers' test figures in ``peers.json``.
    """
    root = Path(os.environ.get("TGL_LIGHTGCN_DATA", options.root), "logs")
    folders = sorted(path.parent for path in root.glob("*/peers.json"))
    if not folders:
        raise SystemExit(f"There are no logs in {root}. Set TGL_LIGHTGCN_DATA.")
    for config in (None, Config.preset("fast")):  # fills the compile cache
        Recommender.fit(load("tiny", ""), config, progress=False)
    rows = {}
    for folder in folders:
        rows[folder.name] = _log(folder)
        print(folder.name, json.dumps(rows[folder.name]), flush=True)
    return {
        **rows,
        "to the best peer": geometric_mean(row["auto"] / row["peer"] for row in rows.values()),
        "seconds": {
            name: sum(row["seconds"][name] for row in rows.values()) for name in ("auto", "fast")
        },
    }


def default_fit(options: Namespace) -> dict[str, Any]:
    """On the first data set: time, memory, test metrics, and one list beside plain LightGCN's."""
    return apart(_on_data_set, options.datasets[0], options.root, options.rounds, options.burst)


def default_tenfold(options: Namespace) -> dict[str, Any]:
    """One epoch and all the rest of the fit, at Gowalla's size and at ten times that."""
    names = ("tiny",) if options.quick else ("gowalla-size", "gowalla-x10")
    return {name: apart(_one_epoch, name) for name in names}


def _log(folder: Path) -> dict[str, Any]:
    train, test = (Interactions.read(folder / f"{part}.csv.gz") for part in ("train", "test"))
    peers = json.loads((folder / "peers.json").read_text())
    best = max(peers, key=lambda name: peers[name]["ndcg"])
    seconds, models = {}, {}
    for name, config in (("auto", None), ("fast", Config.preset("fast"))):
        seconds[name], models[name] = timed(partial(Recommender.fit, train, config, progress=False))
    vectors = map(models["auto"].embeddings, ("user", "item"))
    models["LightGCN alone"] = Recommender.from_embeddings(*vectors, train)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out of the evaluation")
        found = {name: round(model.evaluate(test)[_NDCG], 4) for name, model in models.items()}
    epochs = sum(record["phase"] == "train" for record in models["auto"].history)
    found |= {"ALS": peers["als"]["ndcg"], "peer": peers[best]["ndcg"], "best peer": best}
    return {**found, "epochs": epochs, "seconds": seconds}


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
