"""One product and one layer."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg

from tgl_lightgcn import Graph, LGConv, kernels

from . import peers
from .data import both_ways, load, sizes
from .timing import apart, race, using_threads

_TARGETS = {  # Numba's name for the processor, and what it may use
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def product(options: Namespace) -> dict[str, Any]:
    """Milliseconds for ``A @ X`` into a ready table, by width."""
    name, rest = options.datasets[0], (options.root, options.device, options.rounds, options.burst)
    return {width: _product(width, name, *rest) for width in (16, 32, 50, 64, 128, 256)}


def targets(options: Namespace) -> dict[str, Any]:
    """The product at 64 columns, compiled for lesser processors. torch keeps all of this one."""
    arguments, found = (
        (64, options.datasets[0], options.root, "cpu", options.rounds, options.burst),
        {},
    )
    for name, settings in _TARGETS.items():
        with tempfile.TemporaryDirectory() as cache:
            found[name] = apart(_product, *arguments, NUMBA_CACHE_DIR=cache, **settings)
    return found


def layer(options: Namespace) -> dict[str, Any]:
    """Milliseconds for one eager call of ``LGConv``, by the number of edges and the kind of call.

    A new graph is a new tensor, which is sorted and normalised again.
    """
    found: dict[str, Any] = {}
    for edges in (100,) if options.quick else (100, 1000, 10_000):
        one_way = torch.randint(edges // 5, (2, edges // 2), device=options.device)
        edge_index = torch.cat([one_way, one_way.flip(0)], 1)
        x = torch.randn(edges // 5, peers.WIDTH, device=options.device, requires_grad=True)
        found[f"{edges:,} edges"] = {
            passes.__name__.strip("_") + ", new graph" * is_new: _race_layers(
                partial(passes, x, edge_index, is_new), options
            )
            for is_new in (False, True)
            for passes in (_forward, _with_backward)
        }
    return found


def _forward(x: Tensor, edge_index: Tensor, is_new: bool, conv: Module) -> Tensor:
    return conv(x, edge_index.clone() if is_new else edge_index)


def _with_backward(x: Tensor, edge_index: Tensor, is_new: bool, conv: Module) -> object:
    return torch.autograd.grad(_forward(x, edge_index, is_new, conv), x, x.detach())


def _race_layers(call: Callable[[Module], object], options: Namespace) -> dict[str, float]:
    """Each library's time is that of its better thread count."""
    calls = {"ours": partial(call, LGConv()), "PyG": partial(call, pyg.LGConv())}
    torch.testing.assert_close(*(one() for one in calls.values()), rtol=1e-4, atol=1e-4)
    runs = []
    for threads in {1, torch.get_num_threads()}:
        with using_threads(threads):
            runs.append(race(calls, 2 * options.rounds + 1, options.burst / 40))
    ms = {name: min(run[name] for run in runs) for name in calls}
    return ms | {"PyG / ours": round(ms["PyG"] / ms["ours"], 2)}


def operands(name: str, root: str, device: str, width: int) -> tuple[kernels.Csr, Tensor, Tensor]:
    """Our matrix of the data set, a random table, and a table for the product."""
    data = load(name, root)
    nodes, like = sum(sizes(data)), torch.empty(0, width, device=device)
    graph = Graph(both_ways(data).to(device), num_nodes=nodes)
    x, out = (kernels.backend(like).empty(nodes, like).normal_() for _ in range(2))
    return graph.matrix((0.5, 0.5), False, x.dtype).csr, x, out


def _product(width: int, name: str, root: str, device: str, rounds: int, burst: float) -> Any:
    ours, x, out = operands(name, root, device, width)
    theirs = peers.int32_csr(peers.normalized(both_ways(load(name, root)).to(device), len(x)))
    calls = {
        "ours": partial(kernels.backend(x).product, ours, x, 1.0, None, 0.0, out),
        "torch CSR": partial(torch.zeros_like(out).addmm_, theirs, x, beta=0),
    }
    torch.testing.assert_close(*(call() for call in calls.values()), rtol=1e-4, atol=1e-4)
    backend = kernels.backend(x)
    rounded, rounded_out = (backend.empty(len(x), x, torch.bfloat16).copy_(x) for _ in range(2))
    calls["ours, bfloat16"] = partial(backend.product, ours, rounded, 1.0, None, 0.0, rounded_out)
    return race(calls, 2 * rounds, burst / 3)
