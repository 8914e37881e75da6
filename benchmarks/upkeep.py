"""What an update costs, and how close many of them stay to a fresh fit."""

import copy
import statistics
import warnings
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tgl_lightgcn import Config, Interactions, Recommender

from .data import load
from .timing import timed

_DAY, _DAYS = 86_400, 30
_NEW_ID = 10**12


def small_update(options: Namespace) -> dict[str, Any]:
    """Seconds to add ten rows with a new user and a new item, beside a fit of a single epoch."""
    data = load(options.datasets[0], options.root)
    config = Config.preset("fast", epochs=1, validation=0.0, device=options.device)
    Recommender.fit(load("tiny", options.root), config, progress=False)  # loads the kernels
    fit, recommender = timed(lambda: Recommender.fit(data, config, progress=False))
    random, seconds = np.random.default_rng(0), []
    for turn in range(3 * options.rounds):
        ids = {"user": recommender.user_ids, "item": recommender.item_ids}
        rows = {role: random.choice(known, 9).tolist() for role, known in ids.items()}
        rows["user"].insert(0, _NEW_ID + turn)
        rows["item"].append(_NEW_ID + turn)
        log = Interactions.from_frame(pd.DataFrame(rows))
        seconds.append(timed(partial(recommender.update, log))[0])
    return {"fit of one epoch": fit, "update": statistics.median(seconds)}


def daily_updates(options: Namespace) -> dict[str, Any]:
    """NDCG@20 on retail-time when its last 30 trading days come as updates, and in a fresh fit."""
    folder = Path(options.root, "logs", "retail-time")
    train, test = (pd.read_csv(folder / f"{part}.csv.gz", dtype=str) for part in ("train", "test"))
    train["time"] = train.time.astype(int)
    day = train.time // _DAY
    days = np.unique(day)[-_DAYS:]
    config = Config.preset("fast", epochs=2, validation=0.0) if options.quick else None

    def fit(rows: pd.DataFrame) -> Recommender:
        return Recommender.fit(Interactions.from_frame(rows), config, progress=False)

    def ndcg(recommender: Recommender) -> float:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Left out of the evaluation")
            return round(recommender.evaluate(Interactions.from_frame(test))["ndcg@20"], 4)

    seconds, fresh = timed(lambda: fit(train))
    found, first = (
        {"fresh fit": {"ndcg@20": ndcg(fresh), "seconds": seconds}},
        fit(train[day < days[0]]),
    )
    for name, how in (("updates", {}), ("updates that never refit", {"refit_after": None})):
        recommender, seconds, refits = copy.copy(first), 0.0, []
        for number, today in enumerate(days, 1):
            log = Interactions.from_frame(train[day == today])
            seconds += timed(partial(recommender.update, log, progress=False, **how))[0]
            refits += [number] if recommender.history else []
        found[name] = {"ndcg@20": ndcg(recommender), "seconds": round(seconds, 1), "refits": refits}
    return found
