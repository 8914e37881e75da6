"""LightGCN with and without side data, on real logs: the mean and spread over several seeds.

Each folder of ``ROOT/side`` has ``train.csv.gz`` (``user``, ``item`` and perhaps ``event``, whose
target is ``buy``) and ``test.csv.gz``. It may have ``friends.csv.gz`` (``user``, ``friend``),
``items.csv.gz`` (``item``, ``tags``), or ``vectors.npy``, whose row n belongs to item n.
"""

import warnings
from argparse import ArgumentParser
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Interactions, Trainer, evaluate

from . import results
from .data import add_folders


def load(folder: Path) -> HeteroData:
    train, test = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    events = {"event": "event", "target": "buy"} if "event" in train else {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some test items have no training edge
        data = Interactions.from_frame(train, **events).to_hetero_data(
            Interactions.from_frame(test)
        )
    users, items = (pd.Index(data[kind].ids) for kind in ("user", "item"))

    def add_edges(edge_type: tuple[str, str, str], sources: Any, targets: Any) -> None:
        index = torch.from_numpy(np.stack([sources, targets]))
        data[edge_type].edge_index = index[:, (index >= 0).all(0)]

    if (path := folder / "friends.csv.gz").exists():
        ends = pd.read_csv(path)
        add_edges(("user", "friend", "user"), *(users.get_indexer(ends[name]) for name in ends))
    if (path := folder / "items.csv.gz").exists():
        tags = pd.read_csv(path, index_col="item")["tags"].dropna().str.split("|").explode()
        tags = tags[tags.duplicated(keep=False)]  # a tag of one item joins nothing
        codes, names = pd.factorize(tags)
        data["tag"].num_nodes = len(names)
        add_edges(("item", "tags", "tag"), items.get_indexer(tags.index), codes)
    if (path := folder / "vectors.npy").exists():
        data["item"].x = torch.from_numpy(np.load(path)[items]).float()
    return data


def compare(data: HeteroData, preset: str, seeds: list[int]) -> dict[str, Any]:
    """Test NDCG@20. The first seed's run chooses the weights, and the others use them."""
    found: dict[str, Any] = {}
    for name, side in (("without", []), ("with", "all")):
        scores = []
        for seed in seeds:
            config = Config.preset(preset, seed=seed, split_seed=0)
            trainer = Trainer(data, config, side=side)
            trainer.fit(progress=False)
            scores.append(evaluate(trainer.model, data)["ndcg@20"])
            side = trainer.side_weights
        found[name] = {"mean": round(mean(scores), 4), "spread": round(stdev(scores), 4)}
    return found | {"weights": {str(source): weight for source, weight in side.items()}}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.side", description=__doc__)
    add_folders(parser, "side")
    parser.add_argument("--logs", nargs="+", help="folders' names; by default all")
    parser.add_argument("--preset", default="auto")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    root, path = options.root / "side", options.out / "results.json"
    results.record(path, "machine", results.machine())
    for name in options.logs or sorted(part.parent.name for part in root.glob("*/train.csv.gz")):
        results.record(path, name, compare(load(root / name), options.preset, options.seeds))


if __name__ == "__main__":
    main()
