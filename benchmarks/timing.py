"""Interleaved timing, and memory measured in a process of its own."""

import ctypes
import json
import os
import platform
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil
import torch

ROOT = Path(__file__).parent.parent
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def keep_memory() -> None:
    """Make glibc's malloc reuse freed memory, in this process and not in those that it starts.

    By default it returns each large tensor to the system, and the next one pays a fault for each
    page. That would be most of the time of a peer that makes a tensor with a row for each edge.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_MAX, 0)
        set_option(_M_TRIM_THRESHOLD, -1)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def race(calls: dict[str, Callable[[], object]], rounds: int, burst: float) -> dict[str, float]:
    """The median milliseconds of each call. They take turns, so that noise meets all alike.

    A turn repeats its call for ``burst`` seconds, and a first call of each is not counted.
    """
    for call in calls.values():
        call()
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            count, start = 0, _now()
            while count == 0 or perf_counter() - start < burst:
                call()
                count += 1
            turns[name].append(1000 * (_now() - start) / count)
    return {name: float(f"{statistics.median(times):.4g}") for name, times in turns.items()}


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes, and its result."""
    start, result = _now(), call()
    return round(_now() - start, 3), result


@contextmanager
def added_memory(result: dict[str, Any]) -> Iterator[None]:
    """Put the block's peak resident memory in ``result``: in all, and above what it began with."""
    process, ended = psutil.Process(), threading.Event()
    peak = before = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not ended.wait(0.002):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    yield
    ended.set()
    watcher.join()
    result.update(peak_mb=round(peak / 1e6), added_mb=round((peak - before) / 1e6))


def start(function: Callable[..., Any], *arguments: Any, **environment: str) -> subprocess.Popen:
    """Begin a call in a new process. Its arguments and its result travel as JSON."""
    code = (
        f"import json, sys; from {function.__module__} import {function.__name__} as f; "
        "print(json.dumps(f(*json.loads(sys.argv[1]))))"
    )
    command = [sys.executable, "-c", code, json.dumps(arguments, default=os.path.abspath)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=os.environ | environment)


def finish(process: subprocess.Popen) -> Any:
    output = process.communicate()[0]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(output)


def apart(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """The result of a call in a new process."""
    return finish(start(function, *arguments, **environment))


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter()
