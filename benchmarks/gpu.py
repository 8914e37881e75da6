"""All that is to be learned from a GPU, in ten minutes: tests, benchmarks and a profile.

Each stage is a process with a time limit of its own, so one that fails or hangs costs no other.
With --paper, it runs the paper's recipe instead, and resumes it when started again.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import torch
from torch.profiler import profile

from . import peers, results
from .data import PUBLISHED, add_folders, load
from .timing import ROOT

_VARIABLE = "TGL_LIGHTGCN_BACKEND"
_BACKENDS = ("triton", "torch")
_STEPS = 20  # in a profile


class Stage(NamedTuple):
    name: str
    seconds: int | None
    arguments: list[object]  # of Python
    backend: str | None = None


def check_stages(options: Namespace) -> list[Stage]:
    """Their limits add up to under ten minutes."""
    folders = ["--root", options.root, "--datasets", *options.datasets]
    stages = [Stage("tests", 170, ["-m", "pytest", "-q", "-m", "gpu"])]
    for backend in _BACKENDS:
        parts = ["product", "layer", "losses", "step"]
        where = [*folders, "--device", "cuda", "--out", options.out / backend]
        timed = ["-m", "benchmarks", *parts, *where, "--programs", "lightgcn"]
        stages += [
            Stage(f"benchmarks-{backend}", 165, timed, backend),
            Stage(f"profile-{backend}", 40, ["-m", "benchmarks.gpu", "--profile", *where], backend),
        ]
    return stages


def paper_stages(options: Namespace) -> list[Stage]:
    folders = ["--root", options.root, "--out", options.out / "paper", "--datasets"]
    command = ["-m", "benchmarks.accuracy", "paper", "--resume", *folders]
    return [Stage(f"paper-{name}", None, [*command, name]) for name in options.datasets]


def run(stage: Stage, out: Path) -> dict[str, object]:
    """How the stage ended and how long it took. What it printed is in a file named after it."""
    command, start = [sys.executable, "-u", *map(str, stage.arguments)], perf_counter()
    environment = os.environ | ({_VARIABLE: stage.backend} if stage.backend else {})
    with (out / f"{stage.name}.log").open("w") as log:
        settings = {"stdout": log, "stderr": log, "cwd": ROOT, "env": environment}
        try:
            failed = subprocess.run(command, timeout=stage.seconds, **settings).returncode
            outcome = "failed" if failed else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
    return {"outcome": outcome, "seconds": round(perf_counter() - start)}


def print_profile(name: str, root: Path, device: str) -> None:
    """Where the time of a step goes, in each precision."""
    by = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    for precision in ("float32", "mixed"):
        step = peers.trainer_step(load(name, root), device, precision)
        for _ in range(_STEPS):  # compiles and captures
            step()
        with profile() as found:
            torch.stack([step() for _ in range(_STEPS)]).cpu()
        print(f"ours, {precision}: {_STEPS} steps on {name}")
        print(found.key_averages().table(sort_by=by, row_limit=25))


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add_folders(parser, "gpu")
    names = [*PUBLISHED, "gowalla-size", "tiny"]
    parser.add_argument("--datasets", nargs="+", choices=names, default=["gowalla", "yelp2018"])
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--paper", action="store_true", help="train for the paper's 1,000 epochs")
    only.add_argument("--profile", action="store_true", help="only print a step's profile")
    parser.add_argument("--device", default="cuda", help="for --profile")
    options = parser.parse_args()
    if not torch.cuda.is_available() and not (options.profile and options.device == "cpu"):
        parser.error("torch sees no GPU. Install its CUDA build, on a machine that has one.")
    if options.profile:
        print_profile(options.datasets[0], options.root, options.device)
        return
    options.root, options.out = options.root.resolve(), options.out.resolve()
    for name in options.datasets:
        load(name, options.root)  # a download is no part of any stage's time
    path, outcomes = options.out / "results.json", set()
    results.record(path, "machine", results.machine())
    for stage in (paper_stages if options.paper else check_stages)(options):
        results.record(path, stage.name, result := run(stage, options.out))
        outcomes.add(result["outcome"])
    if outcomes != {"passed"}:
        sys.exit(f"Not every stage passed. See the logs in {options.out}.")


if __name__ == "__main__":
    main()
