"""A saved model in a process of its own: its start, and its answers over HTTP."""

import http.client
import json
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from .serving import briefly_fitted
from .timing import ROOT

_FIRST_LIST = """
from tgl_lightgcn import Recommender
rec = Recommender.load(sys.argv[1])
rec.recommend(rec.user_ids[0])
"""
# Linux's own record of the peak. That of getrusage would start from this process's.
_PEAK = """
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def first_list(options: Namespace) -> dict[str, Any]:
    """Seconds and peak memory of a process that gives one list, and of one that imports pandas."""
    with _saved(options) as (path, _):
        programs = {"first list": _FIRST_LIST, "import pandas": "import pandas"}
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in programs}
        for _ in range(2 * options.rounds + 1):
            for name, code in programs.items():
                start, command = (
                    perf_counter(),
                    [sys.executable, "-c", f"import sys\n{code}{_PEAK}"],
                )
                kilobytes = int(subprocess.check_output([*command, path], cwd=ROOT))
                runs[name].append((perf_counter() - start, kilobytes * 1024 / 1e6))
        found: dict[str, Any] = {"file_mb": round(path.stat().st_size / 1e6, 1)}
    for name, each in runs.items():
        seconds, peak = map(statistics.median, zip(*each, strict=True))
        found[name] = {"seconds": round(seconds, 3), "peak_mb": round(peak)}
    return found


def requests(options: Namespace) -> dict[str, Any]:
    """One user's top 10 from ``serve`` on loopback, with the clients on the same machine."""
    with _saved(options) as (path, users):
        command = [sys.executable, "-m", "tgl_lightgcn", "serve", path, "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as server:
            try:
                address = json.loads(server.stdout.readline())["url"].removeprefix("http://")
                _ask(address, users, 0)
                seconds = options.burst * options.rounds
                return {f"{n} at once": _load_test(address, users, n, seconds) for n in (1, 8)}
            finally:
                server.terminate()


def _load_test(address: str, users: list[Any], clients: int, seconds: float) -> dict[str, float]:
    start = perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        each = pool.map(lambda n: _ask(address, users[n::clients], seconds), range(clients))
        times = np.concatenate(list(each))
    p50, p99 = (1000 * np.percentile(times, [50, 99])).round(2).tolist()
    return {
        "per second": round(len(times) / (perf_counter() - start)),
        "p50_ms": p50,
        "p99_ms": p99,
    }


def _ask(address: str, users: list[Any], seconds: float) -> list[float]:
    times, end = [], perf_counter() + seconds
    with closing(http.client.HTTPConnection(address)) as connection:
        while not times or perf_counter() < end:
            body, start = json.dumps({"users": users[len(times) % len(users)]}), perf_counter()
            connection.request("POST", "/recommend", body, {"content-type": "application/json"})
            if "results" not in (reply := json.load(connection.getresponse())):
                raise RuntimeError(reply)
            times.append(perf_counter() - start)
    return times


@contextmanager
def _saved(options: Namespace) -> Iterator[tuple[Path, list[Any]]]:
    recommender = briefly_fitted(options)
    with tempfile.TemporaryDirectory() as folder:
        recommender.save(path := Path(folder, "model.safetensors"))
        yield path, recommender.user_ids
