"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType
from tqdm import tqdm

from .._storage import StrPath
from ..config import Config
from ..datasets.edges import Edges
from ..ranking.any_model import evaluating
from ..ranking.evaluation import measure_lists
from . import schedule
from .checkpoint import Checkpoint, identity
from .models import (
    Maker,
    score_for,
    with_score,
)
from .optimizer import State, as_one_module, load_weights, named_parameters, weights_of
from .pilots import pilot_config, pilot_score
from .protocols import Loss
from .records import Progress, Record, report, to_plain
from .sampler import derived_seed, seeded
from .setup import Setup
from .side import Side, Weights
from .unused import warn_of_unused
from .validation import split_edges, validation_mask


class Trainer:
    """Trains a model on the training edges of ``data``. It never reads the test edges.

    On a CPU, the same seed and thread count give the same model, bit for bit. In a
    ``torch.distributed`` process group, each process trains its own columns of the table, and all
    must make the same calls.

    A model's class keeps its own default for ``alpha``, ``norm``, ``edge_dropout`` and
    ``temperature``, unless you or the preset set that one. Its ``embedding`` gets the run's first
    table, unless it is frozen or you bind ``embeddings``. With side data on a ``HeteroData``, a
    subclass is called as a :class:`HeteroLightGCN` is. Buffers may be sparse or be filled later,
    layers may be lazy, and what the model draws from torch's generator follows ``seed``. Unless you
    name a device, the model returns to its own after each epoch.

    Args:
        data: A ``HeteroData``, or an undirected ``Data``. An ``edge_weight`` that is a
            ``Parameter`` is learned in place, and kept from going below 0.
        config: The settings; by default the preset ``"fast"``, or ``"links"`` within one node type.
            One that cannot apply is warned of.
        model: A class, or a ``partial`` of one, to build with the settings, first table and seed
            that :class:`LightGCN` would get. Or a module with ``get_embedding(edge_index)``, to
            train in place. ``docs/methods.md`` has its optional parts.
        loss: A function or module to use instead of the loss that ``config`` names. It takes the
            final embeddings ``(user, positive, negative)``, each ``[B, F]``, and gives a scalar.
            Its attribute ``negatives``, a :class:`Negatives`, may ask for more or shared ones.
        validation: What to validate on instead of the random share that ``config`` names: a
            boolean mask ``[edges]`` of the training edges, or the validation part of a
            ``RandomLinkSplit``. That part's ``edge_index`` holds the split's message edges and its
            supervision edges, so those are trained on. Its own labels never are.
        edge_type: The edges to predict, if ``data`` has several kinds.
        side: What else of ``data`` to use: ``"all"``, a list of edge types and of node types with
            ``x``, or a dict of those to their weights. Weights that are not given are chosen on
            validation edges.
        optimizer: A class or a function that makes an optimizer from the parameters, in place of
            Adam. Unless it sets a rate, it gets ``config.lr``.
        scheduler: Likewise from the optimizer. It steps after each epoch, and takes the place of
            ``lr_decay`` and of the cuts by ``lr_plateau``.

    Example:
        >>> from tgl_lightgcn.datasets import Synthetic
        >>> def hinge(user, positive, negative):
        ...     return (1 + (user * (negative - positive)).sum(1)).relu().mean()
        >>> trainer = Trainer(Synthetic(120, 80)[0], Config(epochs=3, lr=0.05), loss=hinge)
        >>> history = trainer.fit(progress=False)
        >>> history[-1]["loss"] < history[0]["loss"]
        True
    """

    def __init__(
        self,
        data: Data | HeteroData | Edges,
        config: Config | None = None,
        model: Module | Maker | None = None,
        *,
        loss: Loss | None = None,
        validation: Tensor | Data | HeteroData | None = None,
        edge_type: EdgeType | None = None,
        side: Side = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        scheduler: Callable[..., torch.optim.lr_scheduler.LRScheduler] | None = None,
    ) -> None:
        self._setup = setup = Setup(
            data, config, model, loss, validation, edge_type, side, optimizer, scheduler
        )
        self.config = setup.config
        self._shard = setup.shard
        self._loss = loss
        self._given = {"model": model, "loss": loss, "optimizer": optimizer, "scheduler": scheduler}
        self._make_pilot = partial(Trainer, data, edge_type=edge_type, validation=validation)
        self._progress = Progress()
        self._interrupted = False
        self._identity: dict[str, Any] | None = None
        self._best: State = {}
        self._whole: Module | None = None
        self._begin()
        self._start = weights_of(setup.instance, loss, copy=True)
        validates = bool(self.config.validation) or setup.validation.is_given
        warn_of_unused(setup.given_config, self._model, loss, validates, scheduler is not None)

    @property
    def model(self) -> Module:
        """The model, which gives the score that ``config`` asks for.

        Only a model that is no ``LightGCN`` needs a wrapper for cosines or a filter. It is then the
        wrapper's ``model``.

        In a process group, the first read after a training step gathers the columns, so every
        process must make it. ``fit`` ends with that read.
        """
        if self._whole is None:
            model = self._model
            if self._shard.count > 1:
                state = self._shard.join_all(model.state_dict())
                model = self._setup.build(state["embedding.weight"], self._progress)
                model.load_state_dict(state)
            self._whole = with_score(self.config, self._setup.edges.num_nodes, model)
        return self._whole

    @property
    def chosen(self) -> Record:
        """What ``after_validation`` returned in :meth:`fit`."""
        return self._progress.chosen

    @property
    def side_weights(self) -> Weights:
        """The side data's weights, which ``fit`` begins by choosing. ``side`` takes them too."""
        return self._setup.side.filled(self._progress.side_weights)

    def train_epoch(self) -> float:
        """Train for one epoch, and return its mean loss."""
        with self._setup.on_device(self._model):
            return self._epoch(shown=False)["loss"]

    def fit(
        self,
        checkpoint: StrPath | None = None,
        *,
        callback: Callable[[Record], object] | None = None,
        progress: bool = True,
        after_validation: Callable[..., Record] | None = None,
    ) -> list[Record]:
        """Train to the end, validating, stopping early and refitting as ``config`` says.

        A loss that is not finite stops the run with a ``FloatingPointError``.

        Args:
            checkpoint: A folder that gets a checkpoint and ``history.jsonl`` after each epoch.
                If it holds a checkpoint, the run resumes from there.
            callback: Called with each epoch's record, to which it may add. It may call
                :meth:`stop`.
            progress: Whether to show the progress on standard error.
            after_validation: Called with the edges trained on and those held out, while
                :attr:`model` is the best epoch's, before any refit. Its result is :attr:`chosen`.

        Returns:
            For each epoch, its ``phase``, ``epoch``, ``loss`` and ``seconds``, any named terms of
            the loss, and any validation metrics, such as ``val_ndcg@20``.
        """
        setup = self._setup
        store = None if checkpoint is None else self._resume(Path(checkpoint))
        shown = progress and self._shard.rank == 0
        self._choose_side_weights(shown)
        self._finish_phase(store, callback, shown)
        if self._best:
            self._load(self._best)
            if after_validation is not None:
                train = split_edges(setup.edges, setup.validation.mask)[0]
                with setup.on_device(self._model):
                    self._progress.chosen = after_validation(train, self._held)
            if self.config.refit and setup.validation.is_of_training:
                self._progress = replace(self._progress, phase="refit", epoch=0, stopped=False)
                self._best = {}
                self._begin(keep_weights=bool(self.config.refit_epochs))
                self._finish_phase(store, callback, shown)
        self.model.eval()
        return list(self._progress.history)

    def stop(self) -> None:
        """From a callback, end the present phase as early stopping does. A refit still follows."""
        self._progress.stopped = True

    def _choose_side_weights(self, shown: bool) -> None:
        """Choose the weights that ``side`` left open, by short runs on validation edges."""
        if not self._setup.side.trials or self._progress.epoch or self._progress.history:
            return
        config = pilot_config(self.config)
        if self._held is None and validation_mask(config, self._setup.edges) is None:
            return  # too few edges to hold any out
        score = partial(pilot_score, partial(self._make_pilot, config), shown)
        self._progress.side_weights = self._setup.side.choose_weights(score)
        self._begin()

    def _begin(self, keep_weights: bool = False) -> None:
        """Set up a phase: its graph, model, sampler and optimizer."""
        setup = self._setup
        is_refit = self._progress.phase == "refit"
        model = self._model if keep_weights else setup.instance
        if is_refit and not keep_weights:
            load_weights(model, self._loss, self._start)
            setup.reset_edge_weights()
        for name in ("_steps", "_model"):  # frees the last phase's tables before new ones exist
            vars(self).pop(name, None)
        self._whole = None
        self._held = None if is_refit else setup.validation.held
        self._steps = setup.steps(model, self._progress)
        self._model: Module = self._steps.model

    def _finish_phase(
        self, store: Checkpoint | None, callback: Callable[[Record], object] | None, shown: bool
    ) -> None:
        config = self.config
        progress = self._progress
        may_stop_early = self._held is not None and config.patience is not None
        total = "" if may_stop_early else f"/{schedule.last_epoch(config, progress)}"
        while not schedule.is_over(config, progress):
            start = time.perf_counter()
            with self._setup.on_device(self._model):
                losses = self._epoch(shown)
                record = {"phase": progress.phase, "epoch": progress.epoch, **losses}
                record |= self._validate()
            record["seconds"] = time.perf_counter() - start
            progress.history.append(record)
            names = ("loss", f"val_{config.metric}")
            figures = ", ".join(f"{name} {record[name]:.4f}" for name in names if name in record)
            line = f"{progress.phase} epoch {progress.epoch}{total}: {figures}"
            report(f"{line} ({record['seconds']:.1f} s)", shown)
            try:
                if callback is not None:
                    callback(record)
            finally:
                record |= {name: to_plain(value) for name, value in record.items()}
                if store is not None:
                    store.save(progress, self._states())

    def _epoch(self, shown: bool) -> dict[str, float]:
        """Train for an epoch. Gives the means of the loss and of its named terms."""
        if self._interrupted:
            raise RuntimeError(
                "This Trainer was stopped inside an epoch. Make a new one, or resume with "
                "fit(checkpoint) if an earlier epoch was saved there."
            )
        progress = self._progress
        device = self._setup.device
        count = len(self._steps.sampler)
        epoch = progress.epoch
        rates = schedule.rates(self.config, progress, count)
        as_one_module(self._model, self._loss).train()
        total = torch.zeros((), dtype=torch.float64, device=device)
        taken = 0
        with seeded(derived_seed(self.config.seed, epoch, 0), device), torch.enable_grad():
            losses = self._steps.losses(epoch, rates, progress.history)
            self._whole = None
            self._interrupted = True
            # With disable=None, the bar shows only in a terminal.
            for loss in tqdm(losses, total=count, leave=False, disable=None if shown else True):
                total += loss
                taken += 1
                for weight in self._setup.edge_weights:
                    weight.detach().clamp_(min=0)
        for parameter in named_parameters(self._model, self._loss).values():
            total += 0 * parameter.detach().sum()  # no loss has seen the last step's result
        sums = {"loss": self._shard.sum(total), **self._steps.objective.term_sums}
        means = {name: float(value) / max(1, taken) for name, value in sums.items()}
        if not math.isfinite(means["loss"]):
            raise FloatingPointError(
                f"The loss is not finite in epoch {epoch + 1}. Lower lr, or check the weights."
            )
        progress.epoch = epoch + 1
        self._interrupted = False
        return means

    def _validate(self) -> Record:
        """The metrics of the epoch that has just ended, if they are due. Keeps the best weights."""
        progress = self._progress
        if self._held is None or not schedule.is_validated(self.config, progress):
            return {}
        metrics = {f"val_{name}": value for name, value in self._measure().items()}
        if (score := metrics[f"val_{self.config.metric}"]) > progress.best_score:
            progress.best_epoch = progress.epoch
            progress.best_score = score
            self._best = weights_of(self._model, self._loss, copy=True)
        return metrics

    def _measure(self, per_user: bool = False) -> Record:
        """``evaluate`` on the held-out edges, at 20 and at the length of ``config.metric``."""
        assert self._held is not None
        # The filter is left out: it does not learn, and it is slow to score.
        score = replace(score_for(self.config, self._setup.edges.num_nodes), graph_filter=None)
        with evaluating(self._model):
            rank = self._steps.ranker(score)
            return measure_lists(
                lambda users, k: rank(users, k, self._steps.sampler.seen, None)[1],
                self._setup.edges,
                self._held,
                sorted({20, int(self.config.metric.partition("@")[2])}),
                self._shard.group,
                per_user=per_user,
            )

    def _resume(self, folder: Path) -> Checkpoint:
        setup = self._setup
        if self._identity is None:  # taken once, because training may change attributes
            self._identity = identity(
                setup.edges, setup.validation, setup.side, self._start, self._given
            )
        store = Checkpoint(folder, self.config, self._identity, self._shard)
        saved = store.load(named_parameters(self._model, self._loss))
        epochs_done = len(saved[0].history) if saved else 0
        self._shard.require_same(str(epochs_done), "checkpoint folder", setup.device)
        if saved:
            before = self._progress
            self._progress, states = saved
            if (before.phase, before.side_weights) != (saved[0].phase, saved[0].side_weights):
                self._begin()
            self._load(states["model"])
            with self._setup.on_device(self._model):
                self._steps.restore(states["optimizer"])
            self._best = states["best"]
            self._start = states["start"] or self._start
            self._interrupted = False
        return store

    def _states(self) -> dict[str, State]:
        """What a checkpoint holds. A refit to come needs the start, which may be unseeded."""
        return {
            "model": weights_of(self._model, self._loss),
            "optimizer": self._steps.step.state(),
            "best": self._best,
            "start": self._start if self.config.refit and self._held is not None else {},
        }

    def _load(self, weights: State) -> None:
        load_weights(self._model, self._loss, weights)
        self._whole = None
