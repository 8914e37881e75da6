"""What a subclass, an optimizer, dropout or side data costs: a step, beside the built-in one."""

from argparse import ArgumentParser
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, LightGCN, Trainer

from . import peers, results
from .data import PUBLISHED, RATES, SYNTHETIC, add_folders, load, sizes
from .timing import keep_memory, race

_BUILT_IN, _THREE, _LEARNED = "built in", "three edge types", "with learned weights"
_FURTHER = ("user", "views", "item"), ("user", "carts", "item")


class Unchanged(LightGCN):
    pass


class OwnProjection(LightGCN):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_buffer("x", torch.randn(self.num_nodes[1], 128))
        self.project = torch.nn.Linear(128, self.embedding_dim, bias=False)

    def initial_embedding(self) -> Tensor:
        users, items = self.embedding.weight.split(self.num_nodes)
        return torch.cat([users, items + self.project(self.x)])


def in_three(data: HeteroData) -> HeteroData:
    """The same edges, dealt out to three edge types."""
    three, index = data.edge_type_subgraph([RATES]).clone(), data[RATES].edge_index
    for n, edge_type in enumerate((RATES, *_FURTHER)):
        three[edge_type].edge_index = index[:, n::3].contiguous()
    return three


def compare(data: HeteroData, rounds: int, burst: float) -> dict[str, Any]:
    """Each step's time over the built-in one's, and what it costs to learn side weights."""
    config, three, with_features = Config(device="cpu"), in_three(data), data.clone()
    with_features["item"].x = torch.randn(sizes(data)[1], 128)
    trainers = {
        _BUILT_IN: Trainer(data, config),
        "subclass": Trainer(data, config, Unchanged),
        "own optimizer": Trainer(
            data, config, optimizer=partial(torch.optim.AdamW, weight_decay=0.01)
        ),
        "128 features": Trainer(with_features, config, side={"item": 0.01}),
        "128 features in initial_embedding": Trainer(data, config, OwnProjection),
        "edge dropout": Trainer(data, config.replace(edge_dropout=0.1)),
        _THREE: Trainer(three, config, side=dict.fromkeys(_FURTHER, 1.0)),
        _LEARNED: Trainer(
            three, config, side={kind: torch.nn.Parameter(torch.ones(())) for kind in _FURTHER}
        ),
    }
    steps = {name: peers.steps_of(trainer) for name, trainer in trainers.items()}
    ms = race(steps, rounds, burst)
    ratios = {name: round(ms[name] / ms[_BUILT_IN], 2) for name in list(steps)[1:]}
    return {"ms": ms, "to built in": ratios, "learned / fixed": round(ms[_LEARNED] / ms[_THREE], 2)}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.composing", description=__doc__)
    add_folders(parser, "composing")
    parser.add_argument("--dataset", choices=[*PUBLISHED, *SYNTHETIC], default="gowalla")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each contestant")
    parser.add_argument("--burst", type=float, default=1.0, help="seconds of a turn")
    options = parser.parse_args()
    keep_memory()
    path, data = options.out / "results.json", load(options.dataset, options.root)
    results.record(path, "machine", results.machine())
    results.record(path, options.dataset, compare(data, options.rounds, options.burst))


if __name__ == "__main__":
    main()
