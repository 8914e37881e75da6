"""SGL, DirectAU, SimGCL and XSimGCL: a step's time, or the accuracy of a run.

"train" chooses the epoch on 1% of the training edges, does not refit, and resumes from its
checkpoints. "score" ranks the test edges with the best epoch so far, on all the training edges.
"own_loss" times BPR as it is built in, as a function and as a module.
"""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, Trainer, _storage, baselines, evaluate

from . import peers, results
from .data import PUBLISHED, SYNTHETIC, add_folders, both_ways, load, sizes
from .timing import keep_memory, race
from .usual_methods import USUAL

# A small share keeps the run close to one on all the training edges, so that no refit is needed.
_CHOICE = {"validation": 0.01, "refit": False}


def speed(name: str, data: HeteroData, options: Namespace) -> dict[str, float]:
    """Milliseconds for a step, and how many times as fast as the usual form each precision is."""
    table = torch.nn.Parameter(0.01 * torch.randn(sum(sizes(data)), peers.WIDTH))
    steps = {"usual": peers.stepping(USUAL[name](table, both_ways(data)), [table], data)}
    for precision in ("float32", "mixed"):
        config = Config.preset(name, validation=0.0, precision=precision, device="cpu")
        model = baselines.build(name, data, config)
        steps[precision] = peers.steps_of(Trainer(data, config, model))
    ms = race(steps, options.rounds, options.burst)
    return ms | {f"usual / {ours}": round(ms["usual"] / ms[ours], 1) for ours in list(ms)[1:]}


def own_loss(data: HeteroData, options: Namespace) -> dict[str, float]:
    """Milliseconds for a step with BPR built in, as a user's function, and as a user's module."""

    def function(user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.softplus((user * (negative - positive)).sum(1)).mean()

    class Scaled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))

        def forward(self, user: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
            return F.softplus(self.scale * (user * (negative - positive)).sum(1)).mean()

    config, losses = Config(device="cpu"), {"built in": None, "function": function}
    steps = {
        name: peers.steps_of(Trainer(data, config, loss=loss))
        for name, loss in (losses | {"module": Scaled()}).items()
    }
    return race(steps, options.rounds, options.burst)


def train(name: str, data: HeteroData, options: Namespace) -> dict[str, Any]:
    """Train with the method's preset, or go on from its checkpoint, and then :func:`score`."""
    chosen = {key: getattr(options, key) for key in ("epochs", "patience", "precision")}
    config = Config.preset(name, **chosen, **_CHOICE)

    def log(record: dict[str, Any]) -> None:
        shown = ("epoch", "loss", "val_ndcg@20", "seconds")
        print(name, json.dumps({key: round(record[key], 5) for key in shown}), flush=True)

    trainer = Trainer(data, config, baselines.build(name, data, config))
    trainer.fit(options.out / f"{options.dataset}-{name}", callback=log, progress=False)
    return score(name, data, options)


def score(name: str, data: HeteroData, options: Namespace) -> dict[str, Any]:
    """The test metrics of the best validated epoch so far, even of a run that is going on."""
    path = options.out / f"{options.dataset}-{name}" / "checkpoint.safetensors"
    if not path.exists():
        return {"epochs": 0}
    tensors, content = _storage.load(path, "checkpoint")
    config, progress = Config(**content["config"]), content["progress"]
    model = baselines.build(name, data, config)
    model.load_state_dict({key: tensors[f"best/{key}"] for key in model.state_dict()})
    metrics = evaluate(model, data)
    return {
        **{metric: round(metrics[metric], 4) for metric in ("recall@20", "ndcg@20")},
        "best epoch": progress["best_epoch"],
        "epochs": progress["epoch"],
        "precision": config.precision,
    }


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.methods", description=__doc__)
    jobs = {job.__name__: job for job in (speed, train, score)}
    parser.add_argument("job", choices=[*jobs, "own_loss"])
    parser.add_argument("--methods", nargs="+", choices=USUAL, default=list(USUAL))
    add_folders(parser, "methods")
    parser.add_argument("--dataset", choices=[*PUBLISHED, *SYNTHETIC], default="yelp2018")
    parser.add_argument("--precision", choices=["float32", "mixed"], default="float32")
    parser.add_argument("--epochs", type=int, default=20, help="the most; a later call may add")
    parser.add_argument("--patience", type=int, default=15, help="epochs to wait for a new best")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contestant")
    parser.add_argument("--burst", type=float, default=1.0, help="seconds of a turn")
    options = parser.parse_args()
    keep_memory()
    data, path = load(options.dataset, options.root), options.out / "results.json"
    results.record(path, f"machine {options.job}", results.machine())
    if options.job == "own_loss":
        results.record(path, f"{options.dataset} own_loss", own_loss(data, options))
        return
    for name in options.methods:
        found = jobs[options.job](name, data, options)
        results.record(path, f"{options.dataset} {name} {options.job}", found)


if __name__ == "__main__":
    main()
