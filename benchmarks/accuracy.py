"""Accuracy against time: a preset, or ALS or BPR from ``implicit`` (the extra ``bench``)."""

from argparse import ArgumentParser, Namespace
from itertools import accumulate, product
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from matplotlib.figure import Figure
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, LightGCN, Trainer, evaluate
from tgl_lightgcn.datasets.edges import train_edges
from tgl_lightgcn.training import plot_history
from tgl_lightgcn.training.validation import split_edges, validation_mask

from . import results
from .data import PUBLISHED, RATES, add_folders, load, sizes

_GRIDS = {  # 64 factors, as in "fast"
    "als": ({"alpha": (8, 24, 72, 216), "regularization": (10, 60)}, (1, 2, 4, 8, 12)),
    "bpr": ({"learning_rate": (0.005, 0.01), "regularization": (1e-4, 1e-3)}, (40, 80, 160, 320)),
}
_METRICS = ("recall@20", "ndcg@20")
Point = dict[str, float]


def scores(model: torch.nn.Module, data: HeteroData) -> Point:
    metrics = evaluate(model, data)
    return {name: round(metrics[name], 4) for name in _METRICS}


class Curve:
    """Scores along a run, on a clock that stands still while they are taken."""

    def __init__(self, data: HeteroData) -> None:
        self.data, self.points, self._start = data, [], perf_counter()

    def add(self, epoch: int, model: torch.nn.Module) -> None:
        seconds = perf_counter() - self._start
        self.points.append(_point(epoch, seconds, scores(model, self.data)))
        self._start = perf_counter() - seconds


def preset(name: str, dataset: str, data: HeteroData, seed: int, options: Namespace) -> list[Point]:
    """Train, and read the scores and times from the history, which a checkpoint keeps."""
    changes = {key: value for key in ("epochs", "precision") if (value := getattr(options, key))}
    start = perf_counter()
    trainer = Trainer(data, Config.preset(name, dataset, seed=seed, **changes))
    set_up = perf_counter() - start

    def score(record: dict[str, Any]) -> None:
        if options.every and record["epoch"] % options.every == 0:
            record.update(scores(trainer.model, data))

    run = f"{dataset}-{name}-{seed}"
    history = trainer.fit(options.out / run if options.resume else None, callback=score)
    history[-1].update(scores(trainer.model, data))
    plot_history(history, options.out / f"{run}.png")
    times = accumulate(record["seconds"] for record in history)
    return [
        _point(record["epoch"], set_up + seconds, record)
        for record, seconds in zip(history, times, strict=True)
        if _METRICS[0] in record
    ]


def _point(epoch: int, seconds: float, metrics: Point) -> Point:
    return {"epoch": epoch, "seconds": round(seconds, 1), **{n: metrics[n] for n in _METRICS}}


def factorisation(name: str, data: HeteroData, seed: int) -> dict[str, Any]:
    """Choose the settings and the iterations on our validation edges, then train on all."""
    (grid, stops), inner = _GRIDS[name], data.clone()
    edges = train_edges(data)
    train, held = split_edges(edges, validation_mask(Config(validation=0.1), edges))
    inner[RATES].edge_index, inner[RATES].edge_label_index = train.pairs, held.pairs
    choices = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    tried = [(s, point) for s in choices for point in _factorise(name, s, stops[-2:], inner, seed)]
    settings, best = max(tried, key=lambda trial: trial[1]["ndcg@20"])
    points = _factorise(name, settings, [n for n in stops if n <= best["epoch"]], data, seed)
    return {"settings": settings, "tried": tried, "points": points}


def _factorise(name: str, settings: Any, stops: Any, data: HeteroData, seed: int) -> list[Point]:
    from implicit.cpu import als, bpr  # noqa: PLC0415
    from scipy.sparse import csr_matrix  # noqa: PLC0415
    from threadpoolctl import threadpool_limits  # noqa: PLC0415

    pairs, curve = data[RATES].edge_index.numpy(), Curve(data)
    kind = als.AlternatingLeastSquares if name == "als" else bpr.BayesianPersonalizedRanking

    def score(done: int, *_: Any) -> None:
        if done + 1 in stops:
            table = torch.cat(
                [torch.from_numpy(model.user_factors), torch.from_numpy(model.item_factors)]
            )
            curve.add(done + 1, LightGCN(sizes(data), table.size(1), 0, embeddings=table))

    with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
        model = kind(64, iterations=stops[-1], random_state=seed, **settings)
        matrix = csr_matrix((torch.ones(pairs.shape[1]).numpy(), pairs), sizes(data))
        model.fit(matrix, show_progress=False, callback=score)
    return curve.points


def draw(done: dict[str, Any], path: Path) -> None:
    runs = [name.split() for name, run in done.items() if "points" in run and name.endswith(" 0")]
    datasets = list(dict.fromkeys(dataset for dataset, *_ in runs))
    figure = Figure(figsize=(4.5 * len(datasets), 3.4), layout="constrained")
    panels = dict(zip(datasets, figure.subplots(1, len(datasets), squeeze=False)[0], strict=True))
    colours = {method: f"C{n}" for n, method in enumerate(["als", "fast", "bpr", "best", "paper"])}
    for dataset, method, seed in runs:
        points, axes = done[f"{dataset} {method} {seed}"]["points"], panels[dataset]
        curve = ([point[key] for point in points] for key in ("seconds", "recall@20"))
        label = f"implicit {method.upper()}" if method in _GRIDS else f'"{method}"'
        axes.plot(*curve, "o-", markersize=4, label=label, color=colours[method])
        axes.set(title=dataset, xscale="log", xlabel="seconds of training", ylabel="test Recall@20")
        axes.grid(True, alpha=0.3)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("methods", nargs="+", choices=["paper", "fast", "best", *_GRIDS])
    add_folders(parser, "accuracy")
    parser.add_argument("--datasets", nargs="+", choices=PUBLISHED, default=["gowalla", "yelp2018"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--epochs", type=int, help="in place of the preset's")
    parser.add_argument("--precision", choices=["float32", "mixed"], help="likewise")
    parser.add_argument("--every", type=int, help="epochs between a preset's points")
    parser.add_argument(
        "--resume", action="store_true", help="keep checkpoints, and go on from them"
    )
    options = parser.parse_args()
    path = options.out / "results.json"
    results.record(path, "machine", results.machine())
    for dataset in options.datasets:
        data = load(dataset, options.root)
        for method, seed in product(options.methods, options.seeds):
            if method in _GRIDS:
                run = factorisation(method, data, seed)
            else:
                run = {"points": preset(method, dataset, data, seed, options)}
            results.record(path, f"{dataset} {method} {seed}", run)
    draw(results.read(path), options.out / "accuracy.png")


if __name__ == "__main__":
    main()
