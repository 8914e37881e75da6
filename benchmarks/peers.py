"""The five other ways to take a training step: 3 layers, 64 dimensions, BPR and Adam.

Each gets its triples ready-made, while our step draws its own.
"""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from itertools import chain, count, cycle, islice, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.typing import SparseTensor

from tgl_lightgcn import Config, Trainer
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


def _csr(matrix: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return matrix.to_sparse_csr()


def int32_csr(matrix: Tensor) -> Tensor:
    csr = _csr(matrix)
    parts = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
    return torch.sparse_csr_tensor(*parts, csr.shape, check_invariants=True)


def pyg_loss(model: Any, adjacency: Any) -> Loss:
    def loss(rows: Tensor) -> Tensor:
        pairs = torch.stack([rows[0].repeat(2), rows[1:].flatten()])
        positive, negative = model(adjacency, pairs).chunk(2)
        return model.recommendation_loss(positive, negative, node_id=pairs.unique())

    return loss


def _pyg_on(prepare: Callable[[Tensor], Any] | None) -> Callable[[Tensor, Tensor], Loss]:
    def build(table: Tensor, edge_index: Tensor) -> Loss:
        model = pyg.LightGCN(len(table), WIDTH, LAYERS, normalize=prepare is None).to(table.device)
        model.embedding.weight = table
        return pyg_loss(
            model, prepare(normalized(edge_index, len(table))) if prepare else edge_index
        )

    return build


def bpr(final: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    user, positive, negative = F.embedding(rows, final)
    ranking = F.softplus((user * (negative - positive)).sum(1)).mean()
    return ranking + L2 / 2 * F.embedding(rows, table).square().sum() / rows.size(1)


def _coo(table: Tensor, edge_index: Tensor) -> Loss:
    matrix = normalized(edge_index, len(table))

    def loss(rows: Tensor) -> Tensor:
        layers = [table]
        for _ in range(LAYERS):
            layers.append(torch.sparse.mm(matrix, layers[-1]))
        return bpr(torch.stack(layers).mean(0), table, rows)

    return loss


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


def _tuned(table: Tensor, edge_index: Tensor) -> Loss:
    matrix = int32_csr(normalized(edge_index, len(table)))
    return lambda rows: bpr(_Horner.apply(matrix, table), table, rows)


OURS = {"ours": "float32", "ours, mixed": "mixed"}  # and the precision of each
PYG, TUNED = "PyG on edge_index", "tuned torch"
PEERS = {
    PYG: _pyg_on(None),
    "torch.sparse.mm on COO": _coo,
    "PyG on torch CSR": _pyg_on(_csr),
    TUNED: _tuned,
}
if find_spec("torch_sparse"):
    PEERS["PyG on SparseTensor"] = _pyg_on(SparseTensor.from_torch_sparse_coo_tensor)


def stepping(loss: Loss, table: Tensor, data: HeteroData, fused: bool) -> Step:
    """Adam steps on ``loss``, as a loop of one's own takes them."""
    sampler = Sampler(data[RATES].edge_index.to(table.device), sizes(data), BATCH)
    users = sizes(data)[0]
    drawn = islice(sampler.epoch(0), 20)
    triples = cycle([torch.stack([u, p + users, n[:, 0] + users]) for u, p, n in drawn])
    optimizer = torch.optim.Adam([table], fused=fused or None)

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss(next(triples))
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def step_of(name: str, data: HeteroData, device: str) -> Step:
    """The step of the peer ``name``, or one of ``OURS``."""
    if name in OURS:
        return steps_of(Trainer(data, Config.preset("paper", device=device, precision=OURS[name])))
    table = torch.nn.Parameter(0.1 * torch.randn(sum(sizes(data)), WIDTH, device=device))
    loss = PEERS[name](table, both_ways(data).to(device))
    return stepping(loss, table, data, fused=name != PYG)


def steps_of(trainer: Trainer) -> Step:
    """What ``train_epoch`` loops over, one step at a time."""
    rates = repeat(trainer.config.lr)
    epochs = (trainer._steps.losses(epoch, rates) for epoch in count())
    return chain.from_iterable(epochs).__next__
