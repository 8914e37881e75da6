"""Importing, and the first call."""

import statistics
import tempfile
from argparse import Namespace
from importlib import import_module
from time import perf_counter
from typing import Any

import torch

from .timing import apart


def start_up(options: Namespace) -> dict[str, Any]:
    """Seconds after PyG is imported, each in a new process."""
    with tempfile.TemporaryDirectory() as cache:
        cold, *warm = (apart(_first_use, NUMBA_CACHE_DIR=cache) for _ in range(1 + options.rounds))
    return {
        "cold": cold,
        "warm": {key: statistics.median(run[key] for run in warm) for key in cold},
    }


def _first_use() -> dict[str, float]:
    import_module("torch_geometric.nn")
    x, edge_index = torch.randn(5000, 64, requires_grad=True), torch.randint(5000, (2, 100_000))
    start = perf_counter()
    layer = import_module("tgl_lightgcn").LGConv
    imported = perf_counter()
    layer()(x, edge_index).sum().backward()
    return {"import": round(imported - start, 3), "first call": round(perf_counter() - imported, 3)}
