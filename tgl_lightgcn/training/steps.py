"""An epoch's steps: fused where that gives the same result, and else by autograd."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter
from torch.nn.parameter import is_lazy

from ..graph import Graph
from ..graph.autograd import take
from ..graph.checks import total_nodes
from ..nn import LightGCN, fast_path
from ..nn.calling import embedder, graph_arguments
from ..nn.node_types import by_type, joined_ends, weight_of
from ..nn.scores import Final, Ranker, Score
from ..nn.stack import stack_of
from ..ranking.any_model import implements
from ..ranking.evaluation import scoring
from .fused_step import TABLE, FusedStep, Projection
from .objective import Objective, has_own_loss
from .optimizer import Optimizer, Recipe, State, as_one_module, named_parameters, state_of
from .protocols import AddsPenalty, ComputesEpochLosses, PreparesEpochs
from .records import Record
from .references import refers_to
from .sampler import Batch, Sampler, seeded
from .sharding import Shard

_log = logging.getLogger(__name__)
_WIDEST_FEATURES = 1024  # the fused step holds two dense copies, with a row for every node


class AutogradStep:
    """Trains any ``model`` on the ``graph`` of the edges to predict."""

    def __init__(
        self, model: Module, graph: Graph, objective: Objective, optimizer: Optimizer
    ) -> None:
        self._model = model
        self._graph = graph
        self._objective = objective
        self.optimizer = optimizer
        self.state = optimizer.state
        self.restore = optimizer.restore

    def losses(self, batches: Iterable[Batch], rates: Iterator[float]) -> Iterator[Tensor]:
        """Take a step for each batch, and yield its loss."""
        if self.optimizer.needs_closure:
            yield from map(self._step_with_closure, batches, rates)
            return
        for loss in map(self.optimizer.backward, self.forward_passes(batches)):
            self.optimizer.step(next(rates))
            yield loss

    def _step_with_closure(self, batch: Batch, lr: float) -> Tensor:
        """The loss and the named terms that count are those that the optimizer computed last."""
        if implements(self._model, ComputesEpochLosses):
            raise ValueError(
                "This optimizer computes each loss several times, and epoch_losses gives it once. "
                "Use another optimizer, or give the model a batch_loss."
            )
        seed = int(torch.randint(2**31, ()))  # the same dropout each time, so it is one function
        sums = self._objective.term_sums
        losses = []

        def closure() -> Tensor:
            self._objective.term_sums = dict(sums)
            with seeded(seed, batch.user.device):
                losses.append(self.optimizer.backward(next(self.forward_passes([batch]))))
            return losses[-1]

        self.optimizer.step(lr, closure)
        return losses[-1]

    def forward_passes(self, batches: Iterable[Batch]) -> Iterator[Tensor]:
        """The loss of each batch, or of each of the model's own."""
        model: Any = self._model
        graph = self._graph
        objective = self._objective
        if implements(model, ComputesEpochLosses):
            for loss in model.epoch_losses(*graph_arguments(model, graph)):
                yield objective.total(loss, "epoch_losses")
            return
        embed_all = None if has_own_loss(model) else embedder(model, graph)
        has_penalty = implements(model, AddsPenalty)
        edges = graph_arguments(model, graph) if has_penalty else ()
        for batch in batches:
            rows = objective.rows(batch)
            first = None
            if embed_all is None:
                loss = objective.total(model.batch_loss(batch, graph), "batch_loss")
            else:
                if fast_path.keeps_propagation(model) and not fast_path.overrides(model, "embed"):
                    final, first = model.embed(graph, rows=rows, layers=[0])
                else:  # this table has only the users and then the items
                    final = take(embed_all(), torch.cat(batch.rows(graph.first_item)))
                loss = objective.ranking_loss(objective.split(final, batch), batch)
            if objective.l2:
                first = take(self._layer_zero(), rows) if first is None else first
                loss = loss + (first.square().sum(1) * objective.l2_weights(batch)).sum() / 2
            yield loss + model.penalty(batch, *edges) if has_penalty else loss

    def _layer_zero(self) -> Tensor:
        model = self._model
        if isinstance(model, LightGCN):
            return stack_of(model, self._graph).x
        table = getattr(getattr(model, "embedding", None), "weight", None)
        if table is None or len(table) != total_nodes(self._graph.num_nodes):
            raise ValueError("l2 needs model.embedding, with a row for each node. Or set l2=0.")
        return table


class Steps:
    """Takes the steps of one model on one graph.

    A user may hook, swap or freeze parts between two epochs. The step is then chosen anew, and each
    parameter that is still there keeps its optimizer's state.
    """

    step: FusedStep | AutogradStep

    def __init__(
        self,
        model: Module,
        graph: Graph,
        make_graph: Callable[[], Graph],
        sampler: Sampler,
        objective: Objective,
        recipe: Recipe,
        shard: Shard,
    ) -> None:
        self.sampler = sampler
        self.objective = objective
        self.model = model
        self._recipe = recipe
        self._shard = shard
        self._kept_graph: Graph | None = graph
        self._make_graph = make_graph
        self._parameters: dict[str, Parameter] = {}
        self._chosen_for: object = None
        if any(map(is_lazy, as_one_module(model, objective.loss).parameters())):
            dry_run = AutogradStep(model, graph, objective, Optimizer({}, recipe))
            with torch.enable_grad():  # one batch gives lazy layers their sizes
                next(dry_run.forward_passes(sampler.epoch(0)))
        self._choose()

    def losses(
        self, epoch: int, rates: Iterator[float], history: Sequence[Record] = ()
    ) -> Iterator[Tensor]:
        """Take an epoch's steps, and yield this shard's part of each one's loss."""
        if implements(self.model, PreparesEpochs):
            self.model.before_epoch(epoch, self.graph())
        self._choose()
        self.objective.term_sums.clear()
        if isinstance(self.step, AutogradStep):
            self.step.optimizer.advance_to(epoch, history)
        return self.step.losses(self.sampler.epoch(epoch), rates)

    def restore(self, state: State) -> None:
        """Take over a checkpoint's optimizer state, for the model as it is now."""
        self._choose()
        self.step.restore(state)

    def ranker(self, score: Score) -> Ranker:
        """The model's lists straight after an epoch. Use it while :func:`evaluating`."""
        if isinstance(self.step, AutogradStep):
            return scoring(self.model, self.graph(), score)[0]
        table = self.step.final()
        graph = self._make_graph()
        if graph.blocks:
            model: Any = self.model
            table = joined_ends(by_type(table, model.node_types), next(iter(graph.blocks)))
        return score.ranker(Final(table, graph.num_nodes, graph))

    def _choose(self) -> None:
        model: Any = self.model
        parameters = named_parameters(model, self.objective.loss)
        if not any(parameter.requires_grad for parameter in parameters.values()):
            raise ValueError(f"A {type(model).__name__} has nothing to train. Just evaluate it.")
        form = self._fused_form()
        storage = [(k, id(p), p.shape, p.dtype, p.requires_grad) for k, p in parameters.items()]
        chosen_for = storage, form and (form, model.precision, repr(vars(model).get("weights")))
        if chosen_for == self._chosen_for:
            return
        if form is None and self._shard.count > 1:
            raise ValueError(
                "A process group needs the fused step: Adam with no clip_norm or scheduler, a "
                "fixed alpha, an unchanged model, and a loss that does not refer to the model."
            )
        state = self._state_for(parameters)
        graph = self.graph()
        if form is None:
            optimizer = Optimizer(parameters, self._recipe)
            self.step = AutogradStep(model, graph, self.objective, optimizer)
        else:
            others = Optimizer({k: p for k, p in parameters.items() if k != TABLE}, self._recipe)
            stack = stack_of(model, graph, table=model.embedding.weight)
            self.step = FusedStep(
                parameters[TABLE],
                stack.matrix(form.powers, form.flip),
                form,
                _features(model, graph),
                self.objective,
                others,
                self._shard,
                model.precision,
            )
            if not graph.blocks:  # frees the edge list: this step needs only the matrix
                self._kept_graph = None
        _log.debug("%s takes the steps of %s.", type(self.step).__name__, type(model).__name__)
        self.step.restore(state)
        self._parameters = parameters
        self._chosen_for = chosen_for

    def _fused_form(self) -> fast_path.Form | None:
        """The model's polynomial, if Adam may be fused into its product."""
        model: Any = self.model
        if not self._recipe.is_plain_adam or has_own_loss(model) or implements(model, AddsPenalty):
            return None
        form = fast_path.fused_form(model)
        if form is None or refers_to(self.objective.loss, model):
            return None
        if (graph := self._kept_graph) is None:  # it passed the checks below before it was freed
            return form
        for block in (graph, *graph.blocks.values()):
            is_learned = block.weight_rows is not None
            if is_learned or not fast_path.fits_weights(model.embedding.weight, block):
                return None
        projections = model.projections.values() if graph.blocks else ()
        if projections and (form.dropout or not all(map(_is_plain_projection, projections))):
            return None
        return form

    def _state_for(self, parameters: dict[str, Parameter]) -> State:
        """The state of those ``parameters`` that the last step had, under their new names."""
        state = self.step.state() if self._parameters else {}
        kept = State()
        old_names = {id(parameter): name for name, parameter in self._parameters.items()}
        for name, parameter in parameters.items():
            own = state_of(old_names.get(id(parameter)), state)
            if all(value.shape in ((), parameter.shape) for value in own.values()):
                kept |= {f"{name}.{key}": value for key, value in own.items()}
        return kept

    def graph(self) -> Graph:
        if self._kept_graph is None:
            self._kept_graph = self._make_graph()
        return self._kept_graph


def _is_plain_projection(module: Linear) -> bool:
    return (
        fast_path.is_plain_linear(module)
        and module.in_features <= _WIDEST_FEATURES
        and not module.weight._backward_hooks
    )


def _features(model: Any, graph: Graph) -> list[Projection]:
    table = model.embedding.weight.detach()
    features = []
    for kind, x in graph.x_dict.items():
        if weight := float(weight_of(model, kind)):
            padded = table.new_zeros(len(table), x.size(1))
            padded[model.offsets[kind] :][: len(x)] = weight * x.to_dense()
            features.append(Projection(model.projections[kind].weight, padded))
    return features
