"""The four methods as they are usually written: COO products, ``rand_like`` and whole tables."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .peers import LAYERS, Loss, normalized


def _layers(matrix: Tensor, table: Tensor, noise: float = 0.0) -> list[Tensor]:
    layers = [table]
    for _ in range(LAYERS):
        x = torch.sparse.mm(matrix, layers[-1])
        layers.append(x + x.sign() * F.normalize(torch.rand_like(x)) * noise if noise else x)
    return layers


def _mean(layers: list[Tensor]) -> Tensor:
    return torch.stack(layers, 1).mean(1)


def _bpr(final: Tensor, rows: Tensor) -> Tensor:
    user, positive, negative = F.embedding(rows, final)
    return F.softplus((user * (negative - positive)).sum(1)).mean()


def _info_nce(one: Tensor, other: Tensor, rows: Tensor, temperature: float) -> Tensor:
    rows = rows.unique()
    logits = F.normalize(one[rows]) @ F.normalize(other[rows]).T / temperature
    return F.cross_entropy(logits, torch.arange(len(rows)))


def xsimgcl(table: Tensor, edge_index: Tensor, noise: float = 0.2) -> Loss:
    matrix = normalized(edge_index, len(table))

    def loss(rows: Tensor) -> Tensor:
        layers = _layers(matrix, table, noise)[1:]
        final = _mean(layers)
        contrast = sum(_info_nce(final, layers[0], side, 0.15) for side in rows[:2])
        return _bpr(final, rows) + 0.2 * contrast

    return loss


def simgcl(table: Tensor, edge_index: Tensor, noise: float = 0.1) -> Loss:
    matrix = normalized(edge_index, len(table))

    def loss(rows: Tensor) -> Tensor:
        clean, one, other = (_mean(_layers(matrix, table, eps)[1:]) for eps in (0, noise, noise))
        return _bpr(clean, rows) + 0.5 * sum(_info_nce(one, other, side, 0.2) for side in rows[:2])

    return loss


def sgl(table: Tensor, edge_index: Tensor, dropped: float = 0.1) -> Loss:
    one_way = edge_index.chunk(2, 1)[0]
    views = [one_way[:, torch.rand(one_way.size(1)) >= dropped] for _ in range(2)]
    graphs = edge_index, *(torch.cat([view, view.flip(0)], 1) for view in views)
    matrices = [normalized(graph, len(table)) for graph in graphs]

    def loss(rows: Tensor) -> Tensor:
        clean, one, other = (_mean(_layers(matrix, table)) for matrix in matrices)
        return _bpr(clean, rows) + 0.1 * _info_nce(one, other, rows[:2], 0.2)

    return loss


def directau(table: Tensor, edge_index: Tensor) -> Loss:
    matrix = normalized(edge_index, len(table))

    def loss(rows: Tensor) -> Tensor:
        user, item = F.normalize(F.embedding(rows[:2], _mean(_layers(matrix, table))), dim=2)
        spread = sum((-2 * torch.pdist(x).square()).exp().mean().log() for x in (user, item))
        return (user - item).square().sum(1).mean() + spread

    return loss


USUAL = {method.__name__: method for method in (xsimgcl, simgcl, directau, sgl)}
