"""The presets beside tuned EASE and RP3beta, on a part of Amazon-Book's users.

``ROOT/amazon-book-part`` holds the first lines of Amazon-Book's ``train.txt`` and ``test.txt``.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Interactions, Recommender, Trainer, evaluate
from tgl_lightgcn.datasets.adjacency_list import parse_edges
from tgl_lightgcn.datasets.edges import train_edges
from tgl_lightgcn.datasets.hetero_data import build_data

from . import results
from .accuracy import scores
from .data import RATES, add_folders, sizes

_WHOLE = 52_643, 91_599
Scorer = Callable[[Tensor], Tensor]


class Given(torch.nn.Module):
    def __init__(self, score: Scorer) -> None:
        super().__init__()
        self.scorer = lambda _: score


def load(folder: Path) -> HeteroData:
    train, test = (parse_edges(folder / f"{part}.txt", *_WHOLE) for part in ("train", "test"))
    ids, ends = zip(
        *(row.unique(return_inverse=True) for row in torch.cat([train, test], 1)), strict=True
    )
    train, test = torch.stack(ends).split([train.size(1), test.size(1)], 1)
    return build_data(*(part.tolist() for part in ids), train, test=test)


def validation_part(data: HeteroData, users: int = 3000) -> HeteroData:
    """The training edges alone, with a tenth of some ``users``' edges as the test edges."""
    edges, inner = train_edges(data), data.edge_type_subgraph([RATES]).clone()
    held = edges.hold_out(0.1, seed=0) & (edges.pairs[0] % max(1, sizes(data)[0] // users) == 0)
    inner[RATES].edge_index, inner[RATES].edge_label_index = (
        edges.pairs[:, m] for m in (~held, held)
    )
    return inner


def ease(x: sparse.csr_matrix, l2: float) -> Scorer:
    """EASE through the users' Gram matrix, which is far smaller than the items' here."""
    gram = torch.from_numpy((x @ x.T).toarray())
    gram.diagonal().add_(l2)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).numpy()
    by_item, blocks = x.T.tocsr(), np.array_split(np.arange(x.shape[0]), 40)
    explained = sum(x[rows].T.multiply(by_item @ inverse[:, rows]).sum(1).A1 for rows in blocks)
    return lambda users: torch.from_numpy((by_item @ inverse[:, users]).T * l2 / (explained - 1))


def rp3beta(x: sparse.csr_matrix, alpha: float, beta: float, neighbours: int) -> Scorer:
    users, items = (sparse.diags(1 / np.maximum(x.sum(axis).A1, 1)) for axis in (1, 0))
    to_items = (users @ x).power(alpha)
    table = ((items @ x.T).power(alpha) @ (to_items @ items.power(beta))).tocsr()
    for row, (first, last) in enumerate(zip(table.indptr, table.indptr[1:], strict=False)):
        values = table.data[first:last]
        values[table.indices[first:last] == row] = 0
        if len(values) > neighbours:
            values[np.argpartition(-values, neighbours)[neighbours:]] = 0
    table.eliminate_zeros()
    return lambda users: torch.from_numpy((x[users.numpy()] @ table).toarray())


PEERS: dict[str, tuple[Callable[..., Scorer], list[tuple[float, ...]]]] = {
    "ease": (ease, [(30,), (100,), (300,)]),
    "rp3beta": (rp3beta, list(product((0.6, 1.0), (0.2, 0.4), (100, 500)))),
}


def peer(name: str, data: HeteroData) -> dict[str, Any]:
    def fitted(part: HeteroData, settings: tuple[float, ...]) -> Given:
        pairs = part[RATES].edge_index.numpy()
        x = sparse.csr_matrix((np.ones(pairs.shape[1], np.float32), pairs), sizes(part))
        return Given(PEERS[name][0](x, *settings))

    inner = validation_part(data)
    tried = {one: evaluate(fitted(inner, one), inner)["ndcg@20"] for one in PEERS[name][1]}
    best = max(tried, key=tried.__getitem__)
    return scores(fitted(data, best), data) | {"settings": best, "tried": list(tried.items())}


def preset(name: str, data: HeteroData) -> dict[str, Any]:
    if name == "auto":
        rec = Recommender.fit(data, progress=False)
        metrics = rec.evaluate(Interactions.from_hetero_data(data, test=True))
        return {key: round(metrics[key], 4) for key in ("recall@20", "ndcg@20")}
    trainer = Trainer(data, Config.preset(name, "amazon-book"))
    trainer.fit(progress=False)
    return scores(trainer.model, data)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.amazon_part", description=__doc__)
    names = ["fast", "best", "auto", *PEERS]
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    add_folders(parser, "amazon-part")
    options = parser.parse_args()
    data, path = load(options.root / "amazon-book-part"), options.out / "results.json"
    results.record(path, "machine", results.machine())
    for name in options.methods:
        results.record(path, name, (peer if name in PEERS else preset)(name, data))


if __name__ == "__main__":
    main()
