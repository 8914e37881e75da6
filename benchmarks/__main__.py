"""Measure speed and memory beside the peers. Run nothing else meanwhile."""

from argparse import ArgumentParser

import torch

from . import (
    contest,
    default_fit,
    footprint,
    layer,
    limits,
    losses,
    new_items,
    reading,
    real_logs,
    report,
    results,
    runtime,
    scaling,
    serving,
    shelves,
    start_up,
    to_paper,
    upkeep,
)
from .data import MOVIES, PUBLISHED, SYNTHETIC, add_folders
from .programs import PROGRAMS
from .timing import keep_memory

PARTS = {
    part.__name__: part
    for part in (
        contest.step,
        to_paper.to_paper,
        layer.layer,
        layer.product,
        layer.targets,
        limits.limits,
        losses.losses,
        footprint.memory,
        start_up.start_up,
        serving.evaluation,
        serving.latency,
        serving.fold_in,
        runtime.first_list,
        runtime.requests,
        reading.reading,
        reading.dates,
        reading.parquet,
        reading.splitting,
        real_logs.logs,
        default_fit.default_fit,
        default_fit.large_default,
        shelves.shelves,
        upkeep.small_update,
        upkeep.daily_updates,
        new_items.new_items,
        scaling.sharding,
        scaling.edge_bytes,
        scaling.large,
    )
}


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    names = ", ".join(PARTS)
    parser.add_argument("parts", nargs="*", default=["step"], help=f"{names} (default: step)")
    add_folders(parser, "benchmarks")
    parser.add_argument(
        "--datasets",
        nargs="+",
        choices=[*PUBLISHED, MOVIES, *SYNTHETIC],
        default=["gowalla"],
        help="most parts use the first only",
    )
    parser.add_argument("--logs", nargs="+", default=["logs/*"], help="folders, for the part logs")
    parser.add_argument(
        "--programs",
        nargs="+",
        choices=PROGRAMS,
        default=list(PROGRAMS),
        help="the rows of the part step; lightgcn includes Trainer",
    )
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
    keep_memory()
    path, machine = options.out / "results.json", results.machine()
    machine["gpu"] = None if options.device == "cpu" else machine["gpu"]
    results.record(path, "machine", machine)
    for name in options.parts:
        torch.manual_seed(0)
        found = PARTS[name](options)
        if name == "step":  # which has stored each row as it came
            report.show(path, options.out / "speed.png")
        else:
            results.record(path, name, found)


if __name__ == "__main__":
    main()
