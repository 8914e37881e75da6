"""The default fit on real logs, beside tuned peers.

A log is a folder with ``train.csv.gz``, ``test.csv.gz`` and the peers' test figures in
``peers.json``. Its side data is a column ``event`` with the target ``buy``, ``friends.csv.gz``,
``items.csv.gz``, or ``vectors.npy`` with a row for each of the items 0, 1, ...
"""

import json
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd

from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.datasets import Synthetic


def logs(options: Namespace) -> dict[str, Any]:
    """Each log of ``--logs``: NDCG@20, time and file size. ``side/`` uses side data."""
    root = options.root
    found = sorted(path for name in options.logs for path in root.glob(f"{name}/peers.json"))
    if not found:
        raise SystemExit(f"There are no such logs in {root}. Set TGL_LIGHTGCN_DATA.")
    rows = {}
    for path in found:
        row = {"default": _fit(path.parent, False)}
        if path.parents[1].name == "side":  # its peer is the same fit without the side data
            row["with side data"] = _fit(path.parent, True)
            row["ratio"] = row["with side data"]["ndcg"] / row["default"]["ndcg"]
        else:
            row["peers"] = {name: own["ndcg"] for name, own in json.loads(path.read_text()).items()}
            row["ratio"] = row["default"]["ndcg"] / max(row["peers"].values())
        print(path.parent.name, json.dumps(row), flush=True)
        rows[path.parent.name] = row
    return {**rows, "to the best peer": geometric_mean(row["ratio"] for row in rows.values())}


def _fit(folder: Path, with_side_data: bool) -> dict[str, float]:
    train, test = (_read(folder / f"{part}.csv.gz") for part in ("train", "test"))
    targets = train[train.event == "buy"].drop(columns="event") if "event" in train else train
    log = Interactions.from_frame(targets)
    side = _side_data(folder) if with_side_data else {}
    if with_side_data and "event" in train:
        log = Interactions.from_frame(train, event="event", target="buy")
    warm_up = Config.preset("auto", epochs=1)  # loads the compiled kernels
    Recommender.fit(Synthetic(300, 200)[0], warm_up, progress=False)
    start, processor = time.perf_counter(), time.process_time()
    whole = Recommender.fit(log, progress=False, **side)
    seconds, processor = time.perf_counter() - start, time.process_time() - processor
    alone = Recommender.from_embeddings(whole.embeddings("user"), whole.embeddings(), log)
    held = Interactions.from_frame(test[test.user.isin(targets.user)][["user", "item"]])
    with tempfile.TemporaryDirectory() as scratch:
        whole.save(path := Path(scratch, "model"))
        megabytes = path.stat().st_size / 1e6
    return {
        "ndcg": round(whole.evaluate(held)["ndcg@20"], 4),
        "LightGCN alone": round(alone.evaluate(held)["ndcg@20"], 4),
        "validation": round(whole.compare().loc["model", "ndcg@20"], 4),
        "seconds": round(seconds, 1),
        "CPU seconds": round(processor, 1),
        "MB": round(megabytes, 1),
    }


def _side_data(folder: Path) -> dict[str, Any]:
    paths = {name: folder / f"{name}.csv.gz" for name in ("friends", "items")}
    side = {name: _read(path) for name, path in paths.items() if path.exists()}
    if (path := folder / "vectors.npy").exists():
        side["items"] = pd.DataFrame({"vector": [*np.load(path).astype("f4")]}).rename_axis("item")
    return side


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=dict.fromkeys(("user", "item", "friend"), str))
