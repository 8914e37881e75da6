"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data import HeteroData

from .._storage import StrPath
from ..config import Config
from ..data import Edges
from ..nn import LightGCN
from .checkpoint import Checkpoint, Identity, data_digest
from .history import Progress, Record
from .initialization import (
    blended,
    build,
    check_run,
    first_table,
    scored,
    training_edges,
    validation_split,
)
from .objective import Objective, choose_loss
from .optimizer import State
from .progress_bar import ProgressBar
from .protocols import Loss
from .resources import batch_size, require_memory, with_temperature
from .sampler import derived_seed, sampler_for, seeded
from .sharding import Shard, choose_device
from .stepper import Stepper
from .unused import warn_of_unused
from .validation import CHOSEN_BY, StoppingRule, validation_metrics
from .weights import copied, load_weights, weights_of


class Trainer:
    """Trains a model on the training edges of ``data``. It never reads the test edges.

    On a CPU, the same seed and thread count give the same model, bit for bit. In a
    ``torch.distributed`` process group, each process trains its own columns of the table, and all
    must make the same calls.

    Args:
        data: A ``HeteroData`` with user to item edges.
        config: The settings; by default the preset ``"fast"``. One that cannot apply is warned of.
        model: A model to train in place, instead of the one that ``config`` describes. It needs
            ``get_embedding(edge_index)``; ``docs/methods.md`` has its optional parts.
        loss: A function or module to use instead of the loss that ``config`` names. It takes the
            final embeddings ``(user, positive, negative)``, each ``[B, F]``, and gives a scalar.
            Its attribute ``negatives``, a :class:`Negatives`, may ask for more or shared ones.
        validation: A boolean mask ``[edges]`` of the training edges to validate on, instead of the
            random share that ``config`` names.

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
        data: HeteroData | Edges,
        config: Config | None = None,
        model: Module | None = None,
        *,
        loss: Loss | None = None,
        validation: Tensor | None = None,
    ) -> None:
        config = given = Config.preset("fast") if config is None else config
        check_run(config, model)
        self._device = device = choose_device(config.device)
        self._shard = shard = Shard(config.embedding_dim)
        if model is not None and shard.count > 1:
            raise ValueError("A process group shards the model of config only. Leave out model=.")
        self._user_model, self._user_loss = model, loss
        self._all = training_edges(data).to(device)
        self._configure(config := with_temperature(config, self._all))
        require_memory(config, self._all, self._negatives, shard, device)
        train, self._held = validation_split(config, self._all, validation)
        self._held_by_user = None if validation is None else self._held
        for module in self._modules(model):
            shard.broadcast(module.to(device))
        if shard.count > 1:
            run = data_digest(train), config.replace(device=None), self._negatives
            shard.require_same(repr(run), "data and config", device)
        self._start = copied(weights_of(model, loss))
        self._progress, self._interrupted = Progress(), False
        self._identity: Identity | None = None
        self._best: State = {}
        self._whole: Module | None = None
        self._begin(train)
        validates = bool(config.validation) or validation is not None
        warn_of_unused(given, model, loss, validates, self._step.is_fused)

    @property
    def model(self) -> Module:
        """The model. If ``config`` asks for cosines or a filter, a wrapper with it as ``model``.

        In a process group, the first read after a training step gathers the columns, so every
        process must make it. ``fit`` ends with that read.
        """
        if self._whole is None:
            model = self._model
            if isinstance(model, LightGCN) and self._shard.count > 1:
                table = self._shard.join(model.embedding.weight.detach())
                model = build(self.config, self._all.num_nodes, table)
            model = scored(self.config, self._all.num_nodes, model)
            self._whole = blended(self.config, self._all.num_nodes, model)
        return self._whole

    def train_epoch(self) -> float:
        """Train for one epoch, and return its mean loss."""
        return self._epoch(lambda _: None)

    def fit(
        self,
        checkpoint: StrPath | None = None,
        *,
        callback: Callable[[Record], object] | None = None,
        progress: bool = True,
        after_validation: Callable[[Edges, Edges], Record] | None = None,
    ) -> list[Record]:
        """Train to the end, validating, stopping early and refitting as ``config`` says.

        Args:
            checkpoint: A folder that gets a checkpoint and ``history.jsonl`` after each epoch.
                If it holds a checkpoint, the run resumes from there.
            callback: Called with each epoch's record, to which it may add.
            progress: Whether to show a progress bar on standard error.

        Returns:
            For each epoch, its ``phase``, ``epoch``, ``loss`` and ``seconds``, and any validation
            metrics, such as ``val_ndcg@20``.
        """
        store = None if checkpoint is None else self._resume(Path(checkpoint))
        if self._interrupted and store is not None:
            raise RuntimeError("This Trainer was stopped inside its first epoch. Make a new one.")
        shown = progress and self._shard.rank == 0
        self._finish_phase(store, callback, shown)
        if self._best:
            self._load(self._best)
            self._validated()
            if after_validation is not None and self._held is not None:
                self._progress.chosen = after_validation(self._train, self._held)
        if self._best and self.config.refit:
            self._progress, self._best = (
                replace(self._progress, phase="refit", epoch=0, stopped=False),
                {},
            )
            self._begin(self._all)
            self._finish_phase(store, callback, shown)
        self.model.eval()
        return list(self._progress.history)

    def stop(self) -> None:
        """From a callback, end the present phase as early stopping does. A refit still follows."""
        self._progress.stopped = True

    @property
    def chosen(self) -> Record:
        """What ``after_validation`` returned in :meth:`fit`."""
        return self._progress.chosen

    def _validated(self) -> None:  # TEMPORARY
        """Called with the best epoch's weights loaded, before any refit sees the held-out edges."""

    def _configure(self, config: Config) -> None:
        self.config = config
        self._loss, self._negatives = choose_loss(config, self._user_model, self._user_loss)
        self._stopping = StoppingRule(
            config.epochs, config.eval_every, config.patience, config.lr_plateau
        )

    def _begin(self, train: Edges) -> None:
        """Set up a phase: its graph, sampler, first weights and optimiser."""
        config = self.config
        for name in ("_step", "_model", "_sampler"):  # free them before their successors
            vars(self).pop(name, None)
        self._whole = None
        size = batch_size(config, self._all.pairs.size(1))
        self._sampler = sampler_for(train, size, config.sample_by, self._negatives, config.seed)
        if self._progress.phase == "refit":
            load_weights(self._user_model, self._user_loss, self._start)
        self._train, graph, model = train, train.graph(), self._user_model
        if model is None:
            model = build(config, train.num_nodes, first_table(config, graph, self._shard))
        self._model: Module = model
        objective = Objective.of(self._loss, self._user_loss is not None, config.l2, self._sampler)
        self._step: Stepper = Stepper(model, train, graph, objective, self._shard, config.precision)

    def _finish_phase(
        self, store: Checkpoint | None, callback: Callable[[Record], object] | None, shown: bool
    ) -> None:
        progress = self._progress
        with ProgressBar(progress, self._stopping.last_epoch(progress), shown) as bar:
            while progress.epoch < self._stopping.last_epoch(progress):
                start = time.perf_counter()
                loss = self._epoch(bar.advance)
                record = {"phase": progress.phase, "epoch": progress.epoch, "loss": loss}
                record |= self._validate()
                record["seconds"] = time.perf_counter() - start
                progress.history.append(record)
                bar.show(record, self._stopping.last_epoch(progress))
                try:
                    if callback is not None:
                        callback(record)
                finally:
                    if store is not None:
                        store.save(progress, self._states())

    def _epoch(self, advance: Callable[[float], object]) -> float:
        if self._interrupted:
            raise RuntimeError(
                "This Trainer was stopped inside an epoch. Resume with fit(checkpoint), "
                "or make a new one."
            )
        config, epoch, steps = self.config, self._progress.epoch, len(self._sampler)
        done = (min(1.0, (epoch + min(1.0, step / steps)) / config.epochs) for step in count())
        lr = config.lr * self._stopping.rate_factor(self._progress)
        rates = (lr * (1 - config.lr_decay * share) for share in done)
        modules = [module.train() for module in self._modules(self._model)]
        total, taken = torch.zeros((), dtype=torch.float64, device=self._device), 0
        with seeded(derived_seed(config.seed, epoch, 0), self._device), torch.enable_grad():
            losses = self._step.losses(self._sampler, epoch, rates)
            self._whole, self._interrupted = None, True
            for loss in losses:
                total, taken = total + loss, taken + 1
                advance(1 / steps)
        advance(1 - taken / steps)
        for module in modules:  # no loss has seen the last step's result
            total += sum(0 * parameter.detach().sum() for parameter in module.parameters())
        mean = float(self._shard.sum(total)) / max(1, taken)
        if not math.isfinite(mean):
            raise FloatingPointError(
                f"The loss is not finite in epoch {epoch + 1}. Lower lr, or check the weights."
            )
        self._progress.epoch, self._interrupted = epoch + 1, False
        return mean

    def _validate(self) -> Record:
        """The metrics of the epoch that has just ended, if they are due. Keeps the best weights."""
        if self._held is None or not self._stopping.validates(self._progress):
            return {}
        # The filter is left out: it does not learn, and it is slow to score.
        model = scored(self.config, self._all.num_nodes, self._step.trained())
        metrics = validation_metrics(model, self._train, self._held, self._shard.group)
        if self._stopping.observe(self._progress, metrics[CHOSEN_BY]):
            self._best = copied(weights_of(self._model, self._user_loss))
        return metrics

    def _resume(self, folder: Path) -> Checkpoint:
        if self._identity is None:  # taken once, because training may change attributes
            own = self._held_by_user, self._user_model, self._user_loss, self._start
            self._identity = Identity(self._all, *own)
        store = Checkpoint(folder, self.config, self._identity, self._shard)
        saved = store.load()
        epochs_done = len(saved[0].history) if saved else 0
        self._shard.require_same(str(epochs_done), "checkpoint folder", self._device)
        if saved:
            progress, states = saved
            changes_phase, self._progress = progress.phase != self._progress.phase, progress
            if changes_phase or store.config != self.config:
                self._configure(store.config)
                self._begin(self._all if changes_phase else self._train)
            self._load(states["model"])
            self._step.restore(states["optimizer"])
            self._best = {name: value.to(self._device) for name, value in states["best"].items()}
            self._start, self._interrupted = states["start"] or self._start, False
        return store

    def _states(self) -> dict[str, State]:
        """What a checkpoint holds. A refit to come needs the start, which may be unseeded."""
        refits = self.config.refit and self._held is not None and self._progress.phase == "train"
        return {
            "model": weights_of(self._model, self._user_loss),
            "optimizer": self._step.step.state(),
            "best": self._best,
            "start": self._start if refits else {},
        }

    def _load(self, weights: State) -> None:
        load_weights(self._model, self._user_loss, weights)
        self._whole = None

    def _modules(self, model: Module | None) -> list[Module]:
        return [part for part in (model, self._user_loss) if isinstance(part, Module)]
