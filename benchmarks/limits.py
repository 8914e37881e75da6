"""What the processor can do at most, and our share of it."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
import torch

from tgl_lightgcn import kernels
from tgl_lightgcn.kernels.cpu.simd import lanes_for, zeros
from tgl_lightgcn.kernels.cpu.table_rows import load as load_row
from tgl_lightgcn.kernels.cpu.table_rows import prefetch, store
from tgl_lightgcn.kernels.cpu.threads import Threaded

from .data import load, sizes
from .layer import operands
from .timing import race


@Threaded
def _only_gather(start: int, stop: int, lanes: Any, col: Any, x: Any, sink: Any) -> None:
    """Read the rows that a product reads, in its order, with no weight, row bound or output."""
    total, span = zeros(lanes), (0, 32)
    for edge in range(start, stop):
        prefetch(x, col[min(edge + 32, len(col) - 1)], span, total)
        total = total + load_row(x, col[edge], span, total)
    store(sink, 0, span, total)


def limits(options: Namespace) -> dict[str, Any]:
    """Gigabytes of rows gathered a second, and billions of operations a second."""
    a, x, out = operands(options.datasets[0], options.root, "cpu", 64)
    edges = len(a.col)
    users, items = x.split(sizes(load(options.datasets[0], options.root)))
    square = torch.randn(2, *[128 if options.quick else 2048] * 2)

    def chunks(threads: int) -> Any:
        return np.linspace(0, edges, 16 * threads + 1).astype(np.int64)

    work_and_calls = {
        "gather GB/s": (
            256 * edges,
            partial(_only_gather, edges, 64 * edges, lanes_for(x), a.col, x, out, split=chunks),
        ),
        "our product GB/s": (
            256 * edges,
            partial(kernels.backend(x).product, a, x, 1.0, None, 0.0, out),
        ),
        "matrix product GFLOP/s": (2 * square.size(1) ** 3, partial(torch.mm, *square)),
        "our top-k GFLOP/s": (
            128 * len(users) * len(items),
            partial(kernels.top_k, users, items, 20, None, torch.arange(len(users))),
        ),
    }
    calls = {name: call for name, (_, call) in work_and_calls.items()}
    times = race(calls, options.rounds, options.burst / 2)
    return {name: round(work / times[name] / 1e6, 1) for name, (work, _) in work_and_calls.items()}
