"""One product and one layer."""

import tempfile
from argparse import Namespace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from tgl_lightgcn import Graph, LGConv, kernels

from . import peers
from .data import both_ways, load, sizes
from .timing import apart, race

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
    """Milliseconds for ``LGConv`` on a plain ``edge_index``, forward and backward."""
    data = load(options.datasets[0], options.root)
    edge_index = both_ways(data).to(options.device)
    return _layers(sum(sizes(data)), lambda: edge_index, options)


def new_graph(options: Namespace) -> dict[str, Any]:
    """The same with a graph never seen before at every call, by its number of edges."""
    found = {}
    for edges in (100,) if options.quick else (100, 1000, 10_000, 100_000, 1_000_000):
        one_way = torch.randint(edges // 5, (2, edges // 2), device=options.device)
        found[edges] = _layers(edges // 5, torch.cat([one_way, one_way.flip(0)], 1).clone, options)
    return found


def _layers(nodes: int, edge_index: Any, options: Namespace) -> dict[str, float]:
    x = torch.randn(nodes, peers.WIDTH, device=options.device, requires_grad=True)
    gradient = torch.randn_like(x)

    def both_passes(conv: torch.nn.Module) -> object:
        return torch.autograd.grad(conv(x, edge_index()), x, gradient)

    calls = {"ours": partial(both_passes, LGConv()), "PyG": partial(both_passes, pyg.LGConv())}
    return race(calls, 2 * options.rounds, options.burst / 2)


def operands(name: str, root: str, device: str, width: int) -> tuple[kernels.Csr, Tensor, Tensor]:
    """Our matrix of the data set, a random table, and a table for the product."""
    data = load(name, root)
    nodes, like = sum(sizes(data)), torch.empty(0, width, device=device)
    graph = Graph(both_ways(data).to(device), num_nodes=nodes)
    x, out = (kernels.backend(like).empty(nodes, like).normal_() for _ in range(2))
    return graph.prepared.matrix((0.5, 0.5), False, x.dtype).csr, x, out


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
