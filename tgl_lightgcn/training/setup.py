"""What the arguments of ``Trainer`` come to, and the model and the steps of each phase."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from .._checks import check_type
from ..config import Config
from ..datasets.edges import Edges, train_edges
from ..graph import Graph
from ..nn import LightGCN
from ..nn.fast_path import fused_form
from ..ranking.any_model import check_num_nodes
from .checkpoint import data_digest
from .memory import batch_size, require_memory
from .models import (
    Maker,
    build_model,
    class_of,
    default_config,
    first_projection,
    first_table,
    with_temperature,
)
from .objective import Objective, choose_loss, has_own_loss
from .optimizer import Recipe, as_one_module
from .protocols import Loss
from .records import Progress
from .sampler import derived_seed, sampler_for, seeded
from .sharding import Shard, choose_device
from .side import Side, SideSetup
from .steps import Steps
from .validation import Validation


class Setup:
    """The parts of a run that no epoch changes. :class:`Trainer` describes the arguments.

    Attributes:
        edges: All the training edges, on ``device``.
        given_config: The settings before any temperature was chosen for the data.
        instance: The user's model, if it is already built.
        edge_weights: Each ``edge_weight`` that is learned, with the values that it starts from.
    """

    def __init__(
        self,
        data: Data | HeteroData | Edges,
        config: Config | None,
        model: Module | Maker | None,
        loss: Loss | None,
        validation: Tensor | Data | HeteroData | None,
        edge_type: EdgeType | None,
        side: Side,
        *factories: Any,
    ) -> None:
        if isinstance(validation, (Data, HeteroData)):
            data = validation
        edges = train_edges(data, edge_type)
        self.given_config = config = default_config(edges) if config is None else config
        _check_arguments(config, model, *factories)
        self.device = device = choose_device(config.device)
        self.shard = shard = Shard(config.embedding_dim)
        self.instance = model if isinstance(model, Module) else None
        self.loss = loss
        self._make_model: Maker = model or LightGCN
        if self.instance is not None and shard.count > 1:
            raise ValueError("A process group shards a model that it builds. Pass its class.")
        edges = edges if model is None else edges.with_ids()  # the library's own model reads none
        # Unless the user named a device, the model returns to its own after each epoch.
        own = next(self.instance.parameters(), edges.pairs) if self.instance else edges.pairs
        self._home = device if config.device or shard.count > 1 else own.device
        self.config = config = with_temperature(config, edges)
        self.edges = edges = edges.to(device)
        self._recipe = Recipe(config, *factories)
        negatives = choose_loss(config, class_of(model) or model, loss)[1]
        require_memory(config, edges, negatives, shard, device)
        self.validation = Validation.of(config, edges, validation, edge_type)
        self.side = SideSetup(data, model, edge_type, side, edges)
        self.edge_weights = {
            one.parameter: one.parameter.detach().clone()
            for one in (edges, *self.side.data.edges.values())
            if one.parameter is not None
        }
        if shard.count > 1:
            run = data_digest(edges), config.replace(device=None), negatives
            shard.require_same(repr(run), "data and config", device)
            if isinstance(loss, Module):  # it is not sharded, so all take the first process's
                for tensor in loss.to(device).state_dict().values():
                    torch.distributed.broadcast(tensor, 0)

    def steps(self, model: Module | None, progress: Progress) -> Steps:
        """The steps of the phase of ``progress``, for ``model`` or else for a new one."""
        config = self.config
        edges = self.edges
        side = self.side.data
        mask, held = (None, None) if progress.phase == "refit" else self.validation[:2]
        if held is not None:
            side = side.without(held)
        # The fused step keeps no list of the edges, so the graph is made again where it is needed.
        make_graph = partial(side.graph, edges, mask)
        graph = make_graph()
        if model is None:
            model = self._first_model(graph, progress)
        check_num_nodes(model, edges.num_nodes)
        for number, weight in enumerate(self.edge_weights):  # so that they are trained and stored
            if weight not in set(model.parameters()):
                model.register_parameter(f"edge_weight_{number}", weight)
        if isinstance(model, LightGCN) and config.precision == "mixed":
            model.precision = config.precision
        loss, negatives = choose_loss(config, model, self.loss)
        is_users_own = self.loss is not None
        is_plain = self._recipe.is_plain_adam and not (is_users_own or has_own_loss(model))
        is_sliced = is_plain and self.device.type == "cpu" and fused_form(model) is not None
        size = batch_size(config, edges.num_nodes, edges.pairs.size(1), is_sliced)
        times = edges.time if mask is None or edges.time is None else edges.time[~mask]
        sampler = sampler_for(graph, times, size, config.sample_by, negatives, config.seed)
        objective = Objective(loss, is_users_own, config.l2, sampler, side.offsets(edges))
        with self.on_device(model), seeded(derived_seed(config.seed, 2), self.device):
            return Steps(model, graph, make_graph, sampler, objective, self._recipe, self.shard)

    def build(self, table: Tensor, progress: Progress) -> Any:
        """A model that starts from ``table``, with the side weights that were chosen."""
        layout = self.side.layout(progress.side_weights)
        return build_model(self.config, self.edges.num_nodes, table, self._make_model, layout)

    def reset_edge_weights(self) -> None:
        for weight, start in self.edge_weights.items():
            weight.detach().copy_(start)

    @contextmanager
    def on_device(self, model: Module) -> Iterator[None]:
        """Move ``model`` and the loss to the run's device for the block."""
        modules = as_one_module(model, self.loss).to(self.device)
        try:
            yield
        finally:
            modules.to(self._home)

    def _first_model(self, graph: Graph, progress: Progress) -> Module:
        model = self.build(first_table(self.config, graph, self.shard), progress)
        for kind in self.side.leading_features:
            if (x := graph.x_dict.get(kind)) is not None and kind in model.projections:
                start = first_projection(self.config, x, self.shard)
                model.projections[kind].weight.detach().copy_(start)
        return model


def _check_arguments(config: Config, model: object, *factories: object) -> None:
    check_type(config, "config", Config, "a Config, such as Config.preset('fast')")
    if model is None and config.model != "lightgcn":
        raise ValueError(
            f"These settings are for {config.model}. "
            f"Pass model=baselines.build({config.model!r}, data, config) with them."
        )
    if not (model is None or isinstance(model, Module) or class_of(model)):
        raise TypeError(
            "model must be a torch module, its class or a partial of its class, not a "
            f"{type(model).__name__}. A baseline comes from baselines.build(name, ...)."
        )
    if not all(map(callable, filter(None, factories))):
        raise TypeError(
            "optimizer and scheduler must be classes or functions that make one, such as "
            "partial(torch.optim.AdamW, weight_decay=0.01): a refit starts with new ones."
        )
