"""The time and the memory of a training step."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch_geometric import nn as pyg

from tgl_lightgcn import LightGCN

from . import peers
from .data import both_ways, load, sizes
from .timing import added_memory, apart, race


def step(options: Namespace) -> dict[str, Any]:
    """Milliseconds a step, ours and each peer's."""
    found = {}
    for name in options.datasets:
        data = load(name, options.root)
        everyone = (*peers.OURS, *peers.PEERS)
        steps = {who: peers.step_of(who, data, options.device) for who in everyone}
        found[name] = race(steps, options.rounds, options.burst)
        del steps
    return found


def drop_in(options: Namespace) -> dict[str, Any]:
    """Milliseconds a step of one loop written for PyG, with each import."""
    data = load(options.datasets[0], options.root)
    edge_index, steps = both_ways(data).to(options.device), {}
    for name, kind in (("ours", LightGCN), ("PyG", pyg.LightGCN)):
        for fused in (False, True):
            model = kind(sum(sizes(data)), peers.WIDTH, peers.LAYERS).to(options.device)
            loss, table = peers.pyg_loss(model, edge_index), model.embedding.weight
            steps[name + ", fused Adam" * fused] = peers.stepping(loss, table, data, fused)
    return race(steps, options.rounds, options.burst)


def threads(options: Namespace) -> dict[str, Any]:
    """Milliseconds a step on one thread and on two."""
    data, before = load(options.datasets[0], options.root), torch.get_num_threads()

    def on(count: int, call: Callable[[], object]) -> None:
        torch.set_num_threads(count)
        call()

    steps = {who: peers.step_of(who, data, "cpu") for who in ("ours", peers.TUNED)}
    calls = {f"{who}, {n}": partial(on, n, call) for who, call in steps.items() for n in (1, 2)}
    found = race(calls, 2 * options.rounds, options.burst)
    torch.set_num_threads(before)
    return found


def memory(options: Namespace) -> dict[str, Any]:
    """The memory that setting up and three steps add to the loaded data."""
    peers.step_of("ours", load("tiny", ""), "cpu")()  # fills the compile cache
    name = options.datasets[0]
    return {who: apart(_footprint, who, name, options.root) for who in ("ours", *peers.PEERS)}


def tenfold(options: Namespace) -> dict[str, Any]:
    """A synthetic graph of Gowalla's size, and one of ten times its nodes and edges."""
    found = {}
    for name in ("tiny",) if options.quick else ("gowalla-size", "gowalla-x10"):
        data = load(name, options.root)
        steps = {who: peers.step_of(who, data, "cpu") for who in ("ours", peers.TUNED)}
        times = race(steps, options.rounds, options.burst)
        each = {who: round(ms * 1e6 / (data.num_edges // 2), 1) for who, ms in times.items()}
        del steps
        found[name] = {
            "ms": times,
            "ns an edge": each,
            **apart(_footprint, "ours", name, options.root),
        }
    return found


def _footprint(who: str, name: str, root: str) -> dict[str, Any]:
    data, found = load(name, root), {}
    with added_memory(found):
        call = peers.step_of(who, data, "cpu")
        for _ in range(3):
            call()
    return found
