"""The graphs that the benchmarks run on."""

import os
from argparse import ArgumentParser
from functools import cache
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from tgl_lightgcn.datasets import AmazonBook, Gowalla, Synthetic, Yelp2018

RATES = ("user", "rates", "item")
PUBLISHED = {"gowalla": Gowalla, "yelp2018": Yelp2018, "amazon-book": AmazonBook}
SYNTHETIC = {  # users, items, and edges of which a fifth are test edges
    "tiny": (240, 180, 3600),
    "gowalla-size": (29_858, 40_981, 1_012_660),
    "amazon-size": (52_643, 91_599, 2_975_912),
    "2-million": (40_000, 10_000, 2_500_000),
    "20-million": (400_000, 100_000, 25_000_000),
}
MOVIES = "ml-latest-small"


def add_folders(parser: ArgumentParser, out: str) -> None:
    parser.add_argument(
        "--root",
        type=Path,
        default=os.environ.get("TGL_LIGHTGCN_DATA") or "data",
        help="holds gowalla/ and so on (default: TGL_LIGHTGCN_DATA, or else data)",
    )
    parser.add_argument("--out", type=Path, default=Path("runs", out), help="for the results")


@cache
def load(name: str, root: Path | str) -> HeteroData:
    if name in PUBLISHED:
        return PUBLISHED[name](Path(root, name))[0]
    if name == MOVIES:
        return _ratings(Path(root, name, "ratings.csv"))
    return Synthetic(*SYNTHETIC[name])[0]


def _ratings(path: Path) -> HeteroData:
    """Every rating is a training edge, however low."""
    if not path.exists():
        raise SystemExit(f"There is no {path}. Unpack GroupLens's {MOVIES}.zip there.")
    frame, data, ends = pd.read_csv(path), HeteroData(), []
    for kind, column in (("user", "userId"), ("item", "movieId")):
        numbers, ids = pd.factorize(frame[column])
        data[kind].num_nodes = len(ids)
        ends.append(torch.from_numpy(numbers))
    data[RATES].edge_index = torch.stack(ends)
    return data


def sizes(data: HeteroData) -> tuple[int, int]:
    return data["user"].num_nodes, data["item"].num_nodes


def both_ways(data: HeteroData) -> Tensor:
    """The training edges as PyG's LightGCN takes them: one set of nodes, users first."""
    one_way = data[RATES].edge_index + torch.tensor([[0], [sizes(data)[0]]])
    return torch.cat([one_way, one_way.flip(0)], 1)
