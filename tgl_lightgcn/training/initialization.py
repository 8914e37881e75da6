"""The edges and the model that a run starts from."""

import math

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .. import kernels
from ..config import Config
from ..data import Edges, train_edges
from ..graph import Graph, check_finite, edges, matrix_of, mirrored, sides
from ..nn import Blend, GraphFilter, LightGCN, sgcn_alpha
from ..ranking.cosine import CosineScore
from ..ranking.models import check_module
from .sampler import derived_seed
from .sharding import Shard

MODEL_SETTINGS = (
    "embedding_dim",
    "num_layers",
    "alpha",
    "norm",
    "edge_dropout",
    "init",
    "init_scale",
)
_RETURNING_SHARE = 0.1  # of the users with two items: with fewer, times say too little
_SMOOTHING_ROUNDS = 16
_BLOCK = 1 << 14  # rows drawn at a time, so that no process holds every column


def check_run(config: Config, model: object) -> None:
    """Require a ``Config``, and a module if there is a model or the config is for one."""
    if not isinstance(config, Config):
        raise TypeError(f"config must be a Config, such as Config.preset('fast'), not {config!r}.")
    if model is not None:
        check_module(model)
    elif config.model != "lightgcn":
        raise ValueError(
            f"These settings are for {config.model}. "
            f"Pass model=baselines.build({config.model!r}, data, config) with them."
        )


def training_edges(data: HeteroData | Edges) -> Edges:
    """The training edges."""
    train = data if isinstance(data, Edges) else train_edges(data)
    if train.weight is not None:
        check_finite(train.weight, "edge_weight", non_negative=True)
    return train


def validation_split(
    config: Config, train: Edges, held: Tensor | None = None
) -> tuple[Edges, Edges | None]:
    """The edges to train on and, unless there are none to spare, those to validate on.

    ``held`` marks the latter. Without it they are drawn as ``config`` says.
    """
    if held is None and not config.validation:
        return train, None
    held = _held_out(config, train) if held is None else _checked_mask(held, train)
    narrow = train.narrow()
    return (narrow.where(~held), narrow.where(held)) if held.any() else (train, None)


def _held_out(config: Config, train: Edges) -> Tensor:
    """Some users' last visits or, where times cannot tell visits apart, a share of their edges."""
    seed = derived_seed(config.seed, 0, 0, 0)
    order = torch.randperm(train.num_nodes[0], generator=torch.Generator().manual_seed(seed))
    eligible = (order < config.validation_users).to(train.pairs.device)[train.pairs[0]]
    theirs = train.where(eligible)
    chosen = None if train.time is None else _last_visits(theirs)
    if chosen is None:
        chosen = theirs.hold_out(config.validation, seed)
    return eligible.masked_scatter(eligible, chosen)


def _last_visits(train: Edges) -> Tensor | None:
    """The edges at each user's latest time, if enough users have an earlier one."""
    user, latest = train.pairs[0], train.recency() == 1
    returning = torch.bincount(user[~latest], minlength=train.num_nodes[0]) > 0
    enough = returning.sum() > _RETURNING_SHARE * (torch.bincount(user) > 1).sum()
    return latest & returning[user] if enough else None


def _checked_mask(held: Tensor, train: Edges) -> Tensor:
    held, count = torch.as_tensor(held, device=train.pairs.device), train.pairs.size(1)
    if held.dtype != torch.bool or held.shape != (count,):
        raise ValueError(
            f"validation must be a boolean mask of the {count} training edges, not {held.dtype} of "
            f"shape {list(held.shape)}. A random share is set by Config(validation=...)."
        )
    if held.all() or not held.any():
        raise ValueError("validation must mark some of the training edges, and not all.")
    keys = train.keys()
    return torch.isin(keys, keys[held])  # a repeat that was trained on would be masked as seen


def build(config: Config, num_nodes: tuple[int, int], table: Tensor) -> LightGCN:
    """The model of ``config`` on a copy of ``table``."""
    model = LightGCN(
        num_nodes,
        table.size(1),
        config.num_layers,
        config.alpha,
        edge_dropout=config.edge_dropout,
        embeddings=table,
        norm=config.norm,
    )
    note_settings(model, config, *MODEL_SETTINGS)
    return model


def note_settings(model: torch.nn.Module, config: Config, *names: str) -> None:
    """Record the settings that built ``model``, so that a ``Trainer`` does not call them unused."""
    vars(model)["built_with"] = {name: getattr(config, name) for name in names}


def xavier_(table: Tensor, num_nodes: tuple[int, int], width: int) -> Tensor:
    """Turn values that are uniform in [0, 1) into Xavier's, for users and items apart."""
    for side in table.split(list(num_nodes)):
        side.sub_(0.5).mul_(2 * math.sqrt(6 / (len(side) + width)))
    return table


def scored(config: Config, num_nodes: tuple[int, int], model: torch.nn.Module) -> torch.nn.Module:
    """``model``, ranking as ``config.scoring`` says."""
    if config.scoring == "inner":
        return model
    return CosineScore(model, num_nodes, popularity_weight(config))


def popularity_weight(config: Config) -> float:
    """The weight of an item's log degree beside the cosine, for a ``Trainer.config``."""
    assert config.temperature is not None
    return round(config.temperature * config.negative_power, 9)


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
    draw = torch.rand if config.init == "xavier" else torch.randn
    for block in table.split(_BLOCK):
        block.copy_(draw(len(block), shard.width, generator=random)[:, shard.columns])
    table = table.to(edges(graph)[0].device)
    if config.init == "xavier":
        return xavier_(table, sides(graph.num_nodes), shard.width)
    if config.init == "smooth":
        matrix = matrix_of(mirrored(graph), (0.5, 0.5), False, table.dtype)
        lazy_walk = [weight / 2**_SMOOTHING_ROUNDS for weight in sgcn_alpha(_SMOOTHING_ROUNDS)]
        table = kernels.polynomial(matrix.csr, table, lazy_walk)
        table -= table.mean(0)
        mean_square = shard.sum(table.norm(dim=1, keepdim=True).square_()) / shard.width
        table *= mean_square.clamp_(min=1e-30).rsqrt_()
    return table.mul_(config.init_scale)
