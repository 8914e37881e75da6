"""Building a run's model from its ``Config``: the class, its settings and its first table."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from .. import kernels
from ..config import Config, adjust, given_settings, group
from ..datasets.edges import Edges
from ..graph import Graph
from ..graph.checks import NumNodes, sides, total_nodes
from ..nn import GraphFilter, HeteroLightGCN, LightGCN, sgcn_alpha
from ..nn.blend import Ranked
from ..nn.node_types import NODE, Layout, SidesOf, add_side_data
from ..nn.scores import Score
from ..presets import Settings
from .sampler import derived_seed, seeded
from .sharding import Shard

Maker = Callable[..., Any]  # a model's class, or a partial of one
_HIGHEST_TEMPERATURE = 0.18  # chosen on validation edges
_COSINE_MARGIN = 1.3  # likewise
_FEATURE_LEAD = 16  # features of length 1 start at this many times the size of the table
_SMOOTHING_ROUNDS = 16
_BLOCK = 1 << 14  # rows drawn at a time, so that no process holds every column


def class_of(model: object) -> type | None:
    """The class that ``model`` is, or is a ``partial`` of."""
    cls = model.func if isinstance(model, partial) else model
    return cls if isinstance(cls, type) and issubclass(cls, Module) else None


def build_model(
    config: Config,
    num_nodes: NumNodes,
    table: Tensor,
    make: Maker = LightGCN,
    layout: Layout | None = None,
) -> Any:
    """A model with the settings of ``config``, which starts from a copy of ``table``."""
    # Further node types start at zero, so they add no noise to the users and the items.
    if layout and (further := total_nodes(layout.num_nodes) - len(table)):
        table = F.pad(table, (0, 0, 0, further))
    cls = class_of(make) or Module
    is_typed = layout and NODE not in layout.num_nodes
    if layout and is_typed and (cls is LightGCN or issubclass(cls, HeteroLightGCN)):
        keywords = getattr(make, "keywords", {}) | layout._asdict()
        make = partial(HeteroLightGCN if cls is LightGCN else cls, **keywords)
    elif layout and is_typed:
        num_nodes = SidesOf(sides(num_nodes))
        num_nodes.layout = layout
    settings = settings_for(config, make) | {"embedding_dim": table.size(1), "embeddings": table}
    with seeded(derived_seed(config.seed, 1), table.device):
        model = construct(make, num_nodes, config, settings)
        if layout and not is_typed:
            add_side_data(model, layout)
    if layout and not model.node_types:
        raise TypeError(f"side needs {cls.__name__} to hand its num_nodes on to LightGCN as it is.")
    own = getattr(getattr(model.to(table.device), "embedding", None), "weight", None)
    is_given = "embeddings" in getattr(make, "keywords", {})
    if own is not None and own.shape == table.shape and own.requires_grad and not is_given:
        own.detach().copy_(table)  # also if the constructor ended with reset_parameters
        model.built_with |= group(config, "init")
    for projection in model.projections.parameters() if layout else ():
        projection.detach().zero_()  # so the run starts as one without features does
    return model


def settings_for(config: Config, make: Maker) -> Settings:
    """The settings to offer a class. One that nobody chose leaves the class its own default."""
    settings = group(config, "shape")
    given = given_settings(config)
    for name in ("alpha", "norm", "edge_dropout"):
        if name not in given and settings[name] == getattr(Config, name):
            del settings[name]
    # The temperature of LightGCN's presets is meant for their own loss.
    is_own_preset = config.model == getattr(class_of(make), "__name__", "").lower()
    if config.temperature is not None and ("temperature" in given or is_own_preset):
        settings["temperature"] = config.temperature
    return settings | {"precision": config.precision}


def accepted_settings(make: Maker) -> set[str]:
    """The names that ``make`` takes and has no value for. ``**kwargs`` stands for LightGCN's."""
    parameters = inspect.signature(make).parameters
    names = set(parameters)
    passes_on = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    if passes_on and issubclass(class_of(make) or Module, LightGCN):
        names |= {*group(Config(), "shape"), "embeddings"}
    return names - getattr(make, "keywords", {}).keys()


def construct(make: Maker, num_nodes: NumNodes, config: Config, settings: Settings) -> Any:
    """Call ``make`` with those ``settings`` that it accepts.

    The model's ``built_with`` records them, so that a ``Trainer`` does not call them unused.
    """
    taken = {name: settings[name] for name in settings.keys() & accepted_settings(make)}
    if "num_nodes" not in getattr(make, "keywords", {}):
        first = next(iter(inspect.signature(make).parameters.values()), None)
        if first is None:
            raise TypeError(f"{make} must take num_nodes first. Or build the model, and pass that.")
        wants_one_count = first.annotation in (int, "int")  # as PyG's model does
        as_one = wants_one_count and not isinstance(num_nodes, SidesOf)
        make = partial(make, total_nodes(num_nodes) if as_one else num_nodes)
    model = make(**taken)
    model.built_with = {name: getattr(config, name) for name in taken.keys() - {"embeddings"}}
    return model


def first_table(config: Config, graph: Graph, shard: Shard) -> Tensor:
    """This shard's columns of the starting table, which no device or process count changes."""
    count = total_nodes(graph.num_nodes)
    random = torch.Generator().manual_seed(derived_seed(config.seed))
    table = torch.empty(count, shard.columns.stop - shard.columns.start, dtype=torch.float32)
    draw = torch.rand if config.init == "xavier" else torch.randn
    for block in table.split(_BLOCK):
        block.copy_(draw(len(block), shard.width, generator=random)[:, shard.columns])
    table = table.to(graph.index.device)
    if config.init == "smooth":
        matrix = graph.frozen().square_matrix((0.5, 0.5), False, table.dtype)
        lazy_walk = [weight / 2**_SMOOTHING_ROUNDS for weight in sgcn_alpha(_SMOOTHING_ROUNDS)]
        table = kernels.polynomial(matrix.csr, table, lazy_walk)
        table -= table.mean(0)
        mean_square = shard.sum(table.norm(dim=1, keepdim=True).square_()) / shard.width
        table *= mean_square.clamp_(min=1e-30).rsqrt_()
    if config.init == "xavier":
        xavier_(table, graph.num_nodes, shard.width)
    else:
        table *= config.init_scale
    return table


def first_projection(config: Config, x: Tensor, shard: Shard) -> Tensor:
    """This shard's rows of a projection of ``x`` on its principal directions, as in LSA.

    Within one node type, nodes with like features tend to be linked, and a run that has to learn
    this from a few edges learns those edges by heart first. Rare features count for more, and what
    all nodes share is left out.
    """
    x = (x if x.layout == torch.strided else x.to_sparse_coo()).float().cpu()
    rarity = torch.log1p(len(x) / x.bool().float().sum(0).to_dense().clamp(min=1))
    with seeded(derived_seed(config.seed, 3), x.device):
        directions = torch.svd_lowrank(x * rarity, min(shard.width, *x.shape))[2]
    weight = rarity[:, None] * directions
    shared = F.normalize(x.sum(0).to_dense(), dim=0)
    weight -= shared.outer(shared @ weight)
    size = (x @ weight).norm().clamp(min=1e-6 * x.norm() + 1e-30) / x.norm() / shard.width**0.5
    weight *= (_FEATURE_LEAD * config.init_scale / size).nan_to_num(0)
    return F.pad(weight, (0, shard.width - weight.size(1))).T[shard.columns]


def xavier_(table: Tensor, num_nodes: NumNodes, width: int) -> None:
    """Turn values that are uniform in [0, 1) into Xavier's, for users and items apart."""
    for part in table.split(num_nodes):
        part.sub_(0.5).mul_(2 * math.sqrt(6 / (len(part) + width)))


def default_config(edges: Edges) -> Config:
    """The settings of a run that names none."""
    return Config.preset("links" if isinstance(edges.num_nodes, int) else "fast")


def with_temperature(config: Config, edges: Edges) -> Config:
    """``config``, with a temperature that suits the items if it names none.

    To single out one of ``n`` items, a logit must lead by ``log(n)``, and cosines are bounded. The
    entropy of the items' popularity is that logarithm, with rare items counting for little.
    """
    if config.temperature is not None:
        return config
    counts = torch.bincount(edges.pairs[1]).double()
    entropy = float(torch.special.entr(counts / counts.sum()).sum())
    temperature = _COSINE_MARGIN / max(entropy, _COSINE_MARGIN / _HIGHEST_TEMPERATURE)
    return adjust(config, temperature=round(temperature, 3))


def score_for(config: Config, num_nodes: NumNodes) -> Score:
    """What a model of these settings ranks by."""
    if not config.filter_weight:
        return Score(popularity_weight(config) if config.scoring == "cosine" else None)
    shape = config.filter_order, config.filter_flatness, config.filter_beta
    return Score(None, GraphFilter(sides(num_nodes), *shape), config.filter_weight)


def with_score(config: Config, num_nodes: NumNodes, model: Module) -> Module:
    """``model``, ranking by :func:`score_for`. Only one that is no ``LightGCN`` needs a wrapper."""
    score = score_for(config, num_nodes)
    if isinstance(model, LightGCN):
        model.ranks_by = score
    elif score != Score():
        return Ranked(model, num_nodes, score)
    return model


def popularity_weight(config: Config) -> float:
    """The weight of an item's log degree beside the cosine, for a ``Trainer.config``."""
    assert config.temperature is not None
    return round(config.temperature * config.negative_power, 9)
