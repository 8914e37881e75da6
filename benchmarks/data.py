"""The graphs that the benchmarks run on."""

from argparse import ArgumentParser
from functools import cache
from pathlib import Path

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
    "gowalla-x10": (298_580, 409_810, 10_126_600),
}


def add_folders(parser: ArgumentParser, out: str) -> None:
    parser.add_argument("--root", type=Path, default=Path("data"), help="holds gowalla/ and so on")
    parser.add_argument("--out", type=Path, default=Path("runs", out), help="for the results")


@cache
def load(name: str, root: Path | str) -> HeteroData:
    if name in PUBLISHED:
        return PUBLISHED[name](Path(root, name))[0]
    return Synthetic(*SYNTHETIC[name])[0]


def sizes(data: HeteroData) -> tuple[int, int]:
    return data["user"].num_nodes, data["item"].num_nodes


def both_ways(data: HeteroData) -> Tensor:
    """The training edges as PyG's LightGCN takes them: one set of nodes, users first."""
    one_way = data[RATES].edge_index + torch.tensor([[0], [sizes(data)[0]]])
    return torch.cat([one_way, one_way.flip(0)], 1)
