"""The edges and the model that a run starts from."""

import torch
from torch import Tensor

from .. import kernels
from ..data import Edges, hold_out_random
from ..graph import Graph, edges, matrix_of, mirrored, sides
from ..nn import Blend, GraphFilter, LightGCN, sgcn_alpha
from .config import Config
from .sampler import derived_seed
from .sharding import Shard

VALIDATED_USERS = 1 << 16  # enough for a steady figure: ranking for millions would outlast an epoch
_SMOOTHING_ROUNDS = 16
_BLOCK = 1 << 14  # rows drawn at a time, so that no process holds every column


def validation_split(config: Config, train: Edges) -> tuple[Edges, Edges | None]:
    """The edges to train on and, unless there are none to spare, those to validate on."""
    if not config.validation:
        return train, None
    seed = derived_seed(config.seed, 0, 0, 0)
    order = torch.randperm(train.num_nodes[0], generator=torch.Generator().manual_seed(seed))
    open_to_it = (order < VALIDATED_USERS).to(train.pairs.device)[train.pairs[0]]
    chosen = hold_out_random(train.where(open_to_it), config.validation, seed)
    held = open_to_it.masked_scatter(open_to_it, chosen)
    narrow = train.narrow()
    return (narrow.where(~held), narrow.where(held)) if chosen.any() else (train, None)


def build(config: Config, num_nodes: tuple[int, int], table: Tensor) -> LightGCN:
    """The model of ``config`` on a copy of ``table``."""
    return LightGCN(
        num_nodes,
        table.size(1),
        config.num_layers,
        config.alpha,
        edge_dropout=config.edge_dropout,
        embeddings=table,
        norm=config.norm,
    )


def blended(config: Config, num_nodes: tuple[int, int], model: torch.nn.Module) -> torch.nn.Module:
    """``model``, with the graph filter that ``config`` asks for, if any."""
    if not config.filter_weight:
        return model
    low_pass = GraphFilter(
        num_nodes, config.filter_order, config.filter_flatness, config.filter_beta
    )
    return Blend(model, low_pass, config.filter_weight)


def first_table(config: Config, graph: Graph, shard: Shard) -> Tensor:
    """This shard's columns of the starting table, which no device or process count changes."""
    count = sum(sides(graph.num_nodes))
    random = torch.Generator().manual_seed(derived_seed(config.seed))
    table = torch.empty(count, shard.columns.stop - shard.columns.start, dtype=torch.float32)
    for block in table.split(_BLOCK):
        block.copy_(torch.randn(len(block), shard.width, generator=random)[:, shard.columns])
    table = table.to(edges(graph)[0].device)
    if config.init == "smooth":
        matrix = matrix_of(mirrored(graph), (0.5, 0.5), False, table.dtype)
        lazy_walk = [weight / 2**_SMOOTHING_ROUNDS for weight in sgcn_alpha(_SMOOTHING_ROUNDS)]
        table = kernels.polynomial(matrix.csr, table, lazy_walk)
        table -= table.mean(0)
        mean_square = shard.sum(table.norm(dim=1, keepdim=True).square_()) / shard.width
        table *= mean_square.clamp_(min=1e-30).rsqrt_()
    return table.mul_(config.init_scale)
