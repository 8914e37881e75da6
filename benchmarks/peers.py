"""What the timed training steps share, and the quickest step that we could write in plain torch.

A peer gets its triples ready-made, while ``Trainer`` draws its own.
"""

import warnings
from collections.abc import Callable
from itertools import chain, count, cycle, islice, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData

from tgl_lightgcn import Config, LightGCN, Trainer
from tgl_lightgcn.training import Sampler

from .data import RATES, both_ways, sizes

WIDTH, LAYERS, BATCH, L2 = 64, 3, 2048, 1e-4
Step = Callable[[], Tensor]
Loss = Callable[[Tensor], Tensor]  # of [3, B] rows: users, positives and negatives


def normalized(edge_index: Tensor, nodes: int) -> Tensor:
    """The symmetrically normalised matrix, as coalesced COO."""
    scale = torch.bincount(edge_index[0], minlength=nodes).float().rsqrt()
    values = scale[edge_index[0]] * scale[edge_index[1]]
    return torch.sparse_coo_tensor(
        edge_index, values, (nodes, nodes), check_invariants=True
    ).coalesce()


def csr(matrix: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return matrix.to_sparse_csr()


def int32_csr(matrix: Tensor) -> Tensor:
    wide = csr(matrix)
    parts = wide.crow_indices().int(), wide.col_indices().int(), wide.values()
    return torch.sparse_csr_tensor(*parts, wide.shape, check_invariants=True)


def bpr(final: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    user, positive, negative = F.embedding(rows, final)
    ranking = F.softplus((user * (negative - positive)).sum(1)).mean()
    return ranking + L2 / 2 * F.embedding(rows, table).square().sum() / rows.size(1)


class _Horner(torch.autograd.Function):
    """The mean of the layers. The matrix is symmetric, so the gradient is the same function."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.matrix, total, share = matrix, x, 1 / (LAYERS + 1)
        for k in range(LAYERS):
            total = torch.addmm(x, matrix, total, beta=share, alpha=1 if k else share)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, _Horner.apply(ctx.matrix, gradient)


def tuned_step(data: HeteroData, start: Tensor) -> Step:
    """int32 CSR, Horner's rule with ``addmm``, and no saved activations."""
    table = torch.nn.Parameter(start)
    matrix = int32_csr(normalized(both_ways(data).to(table.device), len(table)))
    return stepping(lambda rows: bpr(_Horner.apply(matrix, table), table, rows), [table], data)


def stepping(loss: Loss, parameters: list[Tensor], data: HeteroData) -> Step:
    """Fused Adam steps on ``loss``, with the triples that ``Trainer`` begins with."""
    sampler = Sampler(data[RATES].edge_index.to(parameters[0].device), sizes(data), BATCH)
    users = sizes(data)[0]
    drawn = islice(chain.from_iterable(map(sampler.epoch, count())), 20)
    triples = cycle([torch.stack([u, p + users, n[:, 0] + users]) for u, p, n in drawn])
    optimizer = torch.optim.Adam(parameters, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(next(triples))
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def trainer_step(
    data: HeteroData, device: str, precision: str = "float32", start: Tensor | None = None
) -> Step:
    """The step of the preset ``"paper"``, from its own first table or from ``start``."""
    config = Config.preset("paper", device=device, precision=precision)
    model = None if start is None else LightGCN(sizes(data), WIDTH, LAYERS, embeddings=start)
    return steps_of(Trainer(data, config, model))


def steps_of(trainer: Trainer) -> Step:
    """What ``train_epoch`` loops over, one step at a time."""
    rates = repeat(trainer.config.lr)
    epochs = (trainer._steps.losses(epoch, rates) for epoch in count())
    return chain.from_iterable(epochs).__next__
