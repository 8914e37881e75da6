"""Link prediction on graphs of one node type: ``Trainer`` with no settings, beside tuned peers.

Each ``ROOT/links/NAME/graph.npz`` holds ``edges`` ``[2, E]`` and the count ``nodes``. It may hold
``features``, the ``[2, n]`` places of the ones in a matrix of ``width`` columns.
"""

import random
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import product
from pathlib import Path
from time import process_time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.data import Data
from torch_geometric.nn import GAE, GCN
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import degree, to_undirected

from tgl_lightgcn import Trainer, evaluate

from . import peers, results
from .data import add_folders
from .timing import keep_memory

METRICS = ("auc", "recall@20")


class Split(NamedTuple):
    train: Data
    valid: Data
    test: Data


class Walk(Module):
    """Scores from random walks that start at the node: ``shares[k]`` weighs step ``k + 1``.

    The start has its degree as its mass, so both ends of a pair give it the same score. Step 2
    alone is resource allocation, and shares that fall by one factor are personalised PageRank.
    """

    def __init__(self, nodes: int, shares: list[float]) -> None:
        super().__init__()
        self.num_nodes = nodes
        self.shares = shares

    def scorer(self, edge_index: Tensor) -> Callable[[Tensor], Tensor]:
        nodes = self.num_nodes
        degrees = degree(edge_index[0], nodes)
        move = torch.sparse_coo_tensor(
            edge_index.flip(0), 1 / degrees[edge_index[0]], (nodes, nodes), check_invariants=True
        )
        move = peers.int32_csr(move.coalesce())

        def scores(starts: Tensor) -> Tensor:
            at = torch.zeros(nodes, len(starts))
            at[starts, torch.arange(len(starts))] = degrees[starts]
            total = torch.zeros_like(at)
            for share in self.shares:
                at = move @ at
                total.add_(at, alpha=share)
            return total.T

        return lambda starts: torch.cat([scores(some) for some in starts.split(64)])


class Autoencoder(Module):
    """PyG's ``GAE`` on two GCN layers. Without features, each node learns its own input."""

    def __init__(self, data: Data) -> None:
        super().__init__()
        self.x = data.x if "x" in data else Parameter(0.1 * torch.randn(data.num_nodes, 128))
        self.gae = GAE(GCN(self.x.size(1), 128, num_layers=2, out_channels=64))

    def get_embedding(self, edge_index: Tensor) -> Tensor:
        return self.gae.encode(self.x, edge_index)


def resource_allocation(split: Split) -> Module:
    return Walk(split.train.num_nodes, [0, 1])


def page_ranks(split: Split) -> Iterator[Module]:
    """One for each chance that the walk goes on, and each limit on its steps."""
    for chance, steps in product((0.3, 0.6, 0.9), (5, 7)):
        yield Walk(split.train.num_nodes, [chance**step for step in range(steps)])


def autoencoders(split: Split) -> Iterator[Module]:
    """The model after each of the first epochs, where AUC may peak, and then after every tenth."""
    train, model = split.train, Autoencoder(split.train)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for epoch in range(1, 201):
        optimizer.zero_grad()
        positives = train.edge_label_index
        negatives = torch.randint_like(positives, train.num_nodes)
        model.gae.recon_loss(model.get_embedding(train.edge_index), positives, negatives).backward()
        optimizer.step()
        if epoch < 10 or epoch % 10 == 0:
            yield deepcopy(model)


def ours(split: Split) -> Module:
    side = "all" if "x" in split.train else None
    trainer = Trainer(split.train, validation=split.valid, side=side)
    trainer.fit(progress=False)
    return trainer.model


def tuned(candidates: Iterable[Module], valid: Data) -> dict[str, Module]:
    """For each metric, the candidate that does best by it on the validation edges."""
    tried = [(model, evaluate(model, valid)) for model in candidates]
    return {metric: max(tried, key=lambda trial: trial[1][metric])[0] for metric in METRICS}


METHODS: dict[str, Callable[[Split], dict[str, Module]]] = {
    "ours": lambda split: dict.fromkeys(METRICS, ours(split)),
    "resource_allocation": lambda split: dict.fromkeys(METRICS, resource_allocation(split)),
    "page_rank": lambda split: tuned(page_ranks(split), split.valid),
    "gae": lambda split: tuned(autoencoders(split), split.valid),
}


def load(folder: Path) -> Split:
    """85% of the edges for training, 5% for validation and 10% for the test."""
    with np.load(folder / "graph.npz") as file:
        arrays = {name: torch.from_numpy(file[name]).long() for name in file}
    data = Data(edge_index=to_undirected(arrays["edges"]), num_nodes=int(arrays["nodes"]))
    if "features" in arrays:
        node, column = arrays["features"]
        data.x = torch.zeros(data.num_nodes, int(arrays["width"]))
        data.x[node, column] = 1
    torch.manual_seed(0)
    random.seed(0)  # PyG draws its non-edges with this
    cut = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    return Split(*cut(data))


def measure(method: str, split: Split) -> dict[str, float]:
    """The test metrics, and the processor's seconds for training, tuning and the test."""
    torch.manual_seed(0)
    start = process_time()
    chosen = METHODS[method](split)
    tested = {model: evaluate(model, split.test) for model in set(chosen.values())}
    found = {metric: round(tested[model][metric], 4) for metric, model in chosen.items()}
    return found | {"seconds": round(process_time() - start, 1)}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.links", description=__doc__)
    add_folders(parser, "links")
    parser.add_argument("--graphs", nargs="+", help="folders' names; by default all")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    root, path = options.root / "links", options.out / "results.json"
    names = options.graphs or sorted(file.parent.name for file in root.glob("*/graph.npz"))
    if not names:
        parser.error(f"there is no graph in {root}. Set TGL_LIGHTGCN_DATA or --root.")
    keep_memory()
    torch.set_num_threads(1)  # so that the processor's time is the wait on an idle machine
    results.record(path, "machine", results.machine())
    for name in names:
        split = load(root / name)
        for method in options.methods:
            results.record(path, f"{name} {method}", measure(method, split))


if __name__ == "__main__":
    main()
