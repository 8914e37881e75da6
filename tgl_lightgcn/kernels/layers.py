"""Layer after layer, for what Horner's rule cannot give: single layers' outputs, and noise."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .backends import backend
from .csr import Csr


def layers_at(
    a: Csr,
    x: Tensor,
    rows: Tensor,
    noise: Sequence[float],
    seeds: Sequence[Sequence[int]],
    inner_dtype: torch.dtype | None = None,
) -> Iterator[tuple[int, int, Tensor]]:
    """``(pass, layer, values)``: the given rows of each layer from 1 on, in each pass.

    Pass ``p`` perturbs its layer ``k`` by ``noise[p]``, drawn from ``seeds[p][k - 1]``, and the
    next layer reads the result. The passes share their first product, and the last computes only
    the rows. ``inner_dtype`` is that of the tables that products read.
    """
    kernels, depth = backend(x), len(seeds[0])
    if depth == 0:
        return
    source = x if inner_dtype is None else kernels.empty(len(x), x, inner_dtype).copy_(x)
    first = source
    if depth > 1:
        first = kernels.product(a, source, 1.0, None, 0.0, kernels.empty(len(x), source))
    tables = [kernels.empty(len(x), source) for _ in range(2)]  # those not written cost no memory
    for number, (eps, their_seeds) in enumerate(zip(noise, seeds, strict=True)):
        layer = first
        for k, seed in enumerate(their_seeds[:-1], 1):
            if k > 1:
                layer = kernels.product(a, layer, 1.0, None, 0.0, tables[k % 2])
            if eps:
                out = layer if number == len(noise) - 1 and k == 1 else tables[k % 2]
                layer = kernels.perturb(layer, None, eps, seed, out)
            yield number, k, layer.index_select(0, rows)
        last = kernels.gather(a, layer, 1.0, None, 0.0, rows)
        yield (
            number,
            depth,
            kernels.perturb(last, rows, eps, their_seeds[-1], last) if eps else last,
        )
