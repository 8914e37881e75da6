"""From a large CSV or Parquet file to a graph, with and without dates, and splitting it."""

import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from tgl_lightgcn import Graph, Interactions

from .data import RATES, sizes
from .timing import added_memory, apart, race

_DATES = {"iso": "%Y-%m-%d %H:%M:%S", "day first": "%d/%m/%Y %H:%M:%S"}


def reading(options: Namespace) -> dict[str, Any]:
    """Milliseconds from 10 million CSV rows to a graph, and for ``pandas.read_csv`` alone."""
    with tempfile.TemporaryDirectory() as folder:
        path = _write(_rows(options), Path(folder, "ratings.csv"), "timestamp")
        calls = {"ours": partial(_to_graph, path), "pandas.read_csv": partial(pd.read_csv, path)}
        return race(calls, max(1, options.rounds // 2), 0)


def dates(options: Namespace) -> dict[str, Any]:
    """The same with no time column and with distinct dates, which are parsed or left unused."""
    frame = _rows(options)
    with tempfile.TemporaryDirectory() as folder:
        cases = {"no time": (_write(frame, Path(folder, "no time.csv"), ""), False)}
        for name, form in _DATES.items():
            date = f"strftime(make_timestamp(timestamp * 1000000), '{form}') AS date"
            cases[name] = _write(frame, Path(folder, f"{name}.csv"), date), True
        cases["iso, unused"] = cases["iso"][0], False
        calls = {name: partial(_to_graph, *case) for name, case in cases.items()}
        measure = memory if options.quick else partial(apart, memory)
        return {
            "ms": race(calls, max(1, options.rounds // 2), 0),
            "added_mb": {name: measure(*case) for name, case in cases.items()},
        }


def parquet(options: Namespace) -> dict[str, Any]:
    """Milliseconds and memory to read 10 million Parquet rows with integer ids and times."""
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as db:
        db.from_df(_rows(options)).write_parquet(path := str(Path(folder, "ratings.parquet")))
        calls = {
            "ours": partial(Interactions.read, path),
            "duckdb": lambda: db.read_parquet(path).df(),
        }
        measure = memory if options.quick else partial(apart, memory)
        return {"ms": race(calls, max(1, options.rounds // 2), 0), "added_mb": measure(path, True)}


def splitting(options: Namespace) -> dict[str, Any]:
    """Milliseconds for each kind of split, of 1 million rows and of 10 million."""
    kinds = {"random": {}, "last": {}, "time": {"at": 18 * 10**8}}
    logs = {"tenth": _rows(options, 10), "all": _rows(options)}
    logs = {size: Interactions.from_frame(frame) for size, frame in logs.items()}
    return {
        by: race(
            {size: partial(log.split, by, **how) for size, log in logs.items()}, options.rounds, 0
        )
        for by, how in kinds.items()
    }


def memory(path: str, use_times: bool) -> int:
    """The most megabytes that reading takes at once."""
    result: dict[str, Any] = {}
    with added_memory(result):
        _to_graph(path, use_times)
    return result["added_mb"]


def _to_graph(path: str, use_times: bool = False) -> Graph:
    log = Interactions.read(path)
    if use_times:
        log.rows.seconds()
    data = log.to_hetero_data()
    return Graph(data[RATES].edge_index, num_nodes=sizes(data))


def _rows(options: Namespace, divisor: int = 1) -> pd.DataFrame:
    rows, random = (10_000 if options.quick else 10_000_000) // divisor, np.random.default_rng(0)
    columns = {
        "userId": random.integers(max(100, rows // 100), size=rows),
        "movieId": (random.random(rows) ** 3 * max(50, rows // 200)).astype(np.int64),
        "rating": random.integers(1, 11, rows) / 2,
        "timestamp": random.integers(10**9, 2 * 10**9, rows),
    }
    return pd.DataFrame(columns)


def _write(frame: pd.DataFrame, path: Path, time: str) -> str:
    with duckdb.connect() as db:
        db.from_df(frame).project(f"userId, movieId, rating, {time}").write_csv(str(path))
    return str(path)
