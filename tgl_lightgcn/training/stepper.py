"""The choice between the fused step and autograd, made again before each epoch."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ..data import Edges
from ..graph import Graph, matrix_of, mirrored
from ..nn import fast_path
from ..ranking.models import Computed, check_num_nodes, implements
from .autograd_step import AutogradStep
from .fingerprint import refers_to
from .objective import Objective, has_own_loss
from .optimizer import ADAM_KEYS, NamedAdam, State
from .protocols import PreparesEpochs
from .sampler import Sampler
from .sharding import Shard
from .table_step import TABLE, TableStep
from .weights import named_parameters


class Stepper:
    """Takes the steps of one model on one graph, fused wherever nobody could tell.

    A user may hook, swap or freeze parts between two epochs. The step is then made anew, and each
    parameter that is still there keeps its Adam state.
    """

    step: TableStep | AutogradStep

    def __init__(
        self,
        model: Module,
        train: Edges,
        graph: Graph,
        objective: Objective,
        shard: Shard,
        precision: str,
    ) -> None:
        check_num_nodes(model, train.num_nodes)
        self._model, self._train, self._objective = model, train, objective
        self._shard, self._precision = shard, precision
        self._kept_graph: Graph | None = graph
        self._parameters: dict[str, Parameter] = {}
        self._chosen_for: Any = None
        self._choose()

    @property
    def is_fused(self) -> bool:
        return isinstance(self.step, TableStep)

    def losses(self, sampler: Sampler, epoch: int, rates: Iterator[float]) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield this shard's part of each one's loss."""
        if implements(self._model, PreparesEpochs):
            self._model.before_epoch(epoch, self._graph())
        self._choose()
        return self.step.losses(sampler, epoch, rates)

    def restore(self, state: State) -> None:
        """Take over a checkpoint's Adam state, for the model as it is now."""
        self._choose()
        self.step.restore(state)

    def trained(self) -> Module:
        """What to rank with straight after an epoch, with every shard's columns."""
        return Computed(self.step.final()) if isinstance(self.step, TableStep) else self._model

    def _choose(self) -> None:
        model, form = self._model, self._fused_form()
        parameters = named_parameters(model, self._objective.loss)
        if not any(parameter.requires_grad for parameter in parameters.values()):
            raise ValueError(
                f"A {type(model).__name__} has nothing to train. Evaluate it as it is."
            )
        storage = [(name, id(p), p.data_ptr(), p.shape) for name, p in parameters.items()]
        chosen_for = form, fast_path.is_stock(model), storage
        if chosen_for == self._chosen_for:
            return
        if form is None and self._shard.count > 1:
            raise ValueError(
                "A process group needs a fixed alpha, no edge_dropout, an unchanged model, and a "
                "loss that does not refer to the model."
            )
        state, graph = self._state_for(parameters), self._graph()
        if form is None:
            adam = NamedAdam(parameters)
            self.step = AutogradStep(model, self._train, graph, self._objective, adam)
        else:
            (powers, flip, alpha, _), table = form, parameters[TABLE]
            adam = NamedAdam({name: p for name, p in parameters.items() if p is not table})
            matrix = matrix_of(mirrored(graph), powers, flip, table.dtype)
            self.step = TableStep(
                table, matrix, list(alpha), self._objective, adam, self._shard, self._precision
            )
            self._kept_graph = None  # this step needs one matrix of all that a graph remembers
        self.step.restore(state)
        self._parameters, self._chosen_for = parameters, chosen_for

    def _fused_form(self) -> fast_path.Form | None:
        """The model's polynomial, if Adam may be fused into its product."""
        model: Any = self._model
        form, weight = fast_path.fused_form(model), self._train.weight
        if form is None or form.dropout or refers_to(self._objective.loss, model):
            return None
        if has_own_loss(model) or hasattr(model, "penalty"):
            return None
        dtype = model.embedding.weight.dtype
        return form if weight is None or torch.promote_types(dtype, weight.dtype) == dtype else None

    def _state_for(self, parameters: dict[str, Parameter]) -> State:
        """Adam's state of those ``parameters`` that the last step had, under their new names."""
        state = self.step.state() if self._parameters else {}
        old_names = {id(parameter): name for name, parameter in self._parameters.items()}
        return {
            f"{name}.{key}": state[f"{old}.{key}"]
            for name, parameter in parameters.items()
            if (old := old_names.get(id(parameter))) and f"{old}.step" in state
            if state[f"{old}.exp_avg"].shape == parameter.shape
            for key in ADAM_KEYS
        }

    def _graph(self) -> Graph:
        if self._kept_graph is None:
            self._kept_graph = self._train.graph()
        return self._kept_graph
