"""Measure speed and memory beside the peers. Run nothing else meanwhile."""

from argparse import ArgumentParser
from pathlib import Path

import torch

from . import (
    chart,
    default_fit,
    layer,
    limits,
    losses,
    new_items,
    reading,
    real_logs,
    results,
    runtime,
    scaling,
    serving,
    shelves,
    start_up,
    training,
    upkeep,
)
from .data import PUBLISHED, SYNTHETIC, add_folders

_ANY_DEVICE = (
    training.step,
    training.drop_in,
    layer.product,
    layer.layer,
    layer.new_graph,
    losses.losses,
    serving.evaluation,
    serving.latency,
)
_CPU = (
    training.threads,
    training.memory,
    training.tenfold,
    layer.targets,
    limits.limits,
    start_up.start_up,
    reading.reading,
    reading.dates,
    reading.parquet,
    reading.splitting,
    runtime.first_list,
    runtime.requests,
    upkeep.small_update,
    scaling.sharding,
)
_ON_REQUEST = (
    serving.fold_in,
    real_logs.logs,
    default_fit.default_fit,
    default_fit.large_default,
    shelves.shelves,
    upkeep.daily_updates,
    new_items.new_items,
    scaling.estimates,
    scaling.edge_bytes,
    scaling.large,
)
PARTS = {part.__name__: part for part in (*_ANY_DEVICE, *_CPU, *_ON_REQUEST)}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join(PARTS)
    parser.add_argument("parts", nargs="*", help=f"{names} (default: those before fold_in)")
    add_folders(parser, "benchmarks")
    parser.add_argument(
        "--datasets",
        nargs="+",
        choices=[*PUBLISHED, *SYNTHETIC],
        default=["gowalla", "yelp2018", "amazon-size"],
        help="most parts use the first only",
    )
    parser.add_argument("--logs", nargs="+", default=["logs/*"], help="folders, for the part logs")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release, for logs")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contestant")
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--steps", type=int, help="cut the epoch of the part large to this many")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {names}")
    options.burst = 0 if options.quick else 1.0
    if options.quick:
        options.datasets, options.rounds = ["tiny"], 1
    default = _ANY_DEVICE + (_CPU if options.device == "cpu" else ())
    path, machine = options.out / "results.json", results.machine()
    machine["gpu"] = None if options.device == "cpu" else machine["gpu"]
    results.record(path, "machine", machine)
    for part in [PARTS[name] for name in options.parts] or default:
        torch.manual_seed(0)
        results.record(path, part.__name__, found := part(options))
        if part is training.step:
            chart.draw(found, machine, options.out / "speed.png")


if __name__ == "__main__":
    main()
