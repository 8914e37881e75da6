"""Run the paper's study. Stopped at any moment, the same command goes on from there."""

from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import torch

from .. import results
from ..data import PUBLISHED, add_folders
from . import report
from .plan import RUNS
from .run import prepared, run, schedule


def main(options: Namespace) -> None:
    data, config = prepared(options), schedule(options)
    folder = options.out / f"{options.dataset}-core{options.core}-epochs{config.epochs}"
    path: Path = folder / "results.json"
    results.record(path, "data", {"summary": " ".join(str(data).split()), **results.machine()})
    threads = max(1, torch.get_num_threads() // options.jobs)
    with ProcessPoolExecutor(
        options.jobs, get_context("spawn"), torch.set_num_threads, (threads,)
    ) as pool:
        started = {
            name: pool.submit(run, plan, data, replace(config, **plan.settings), folder / name)
            for name, plan in RUNS.items()
            if name not in results.read(path)
        }
        for name, future in started.items():
            results.record(path, name, future.result())
    done = results.read(path)
    (folder / "tables.md").write_text(report.tables(done))
    report.draw(done, folder / "study.png")
    print(f"Tables and plots are in {folder}")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    add_folders(parser, "study")
    parser.add_argument("--dataset", choices=[*PUBLISHED, "tiny"], default="gowalla")
    parser.add_argument("--full", action="store_true", help="the paper's schedule, on all the data")
    parser.add_argument("--core", type=int, help="keep nodes with this many training partners")
    parser.add_argument("--epochs", type=int, help="in place of the schedule's")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    arguments.core = arguments.core or (1 if arguments.full else 20)
    arguments.out /= "full" if arguments.full else "short"
    main(arguments)
