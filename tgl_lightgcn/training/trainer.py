"""The one training loop."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from torch_geometric.data import HeteroData
from tqdm import tqdm

from .._storage import StrPath, digest
from ..data import Edges, train_edges
from ..graph import Graph
from ..nn import LightGCN
from ..ranking.evaluation import measure
from ..ranking.models import Computed, check_module, graph_arguments
from .autograd_step import AutogradStep
from .checkpoint import Checkpoint, Progress, State, data_digest
from .config import Config
from .history import Record, write_history
from .initialization import blended, build, first_table, validation_split
from .objective import Objective
from .resources import batch_size, require_memory
from .sampler import Sampler, derived_seed
from .sharding import Shard, choose_device
from .table_step import TableStep

_CHOSEN_BY = "ndcg@20"
_BAR = "{desc} {bar:24} epoch {n:.1f}/{total} [{elapsed}, {remaining} left{postfix}]"


class Trainer:
    """Trains a model on the training edges of ``data``. It never reads the test edges.

    On a CPU, the same seed and thread count give the same model, bit for bit. In a
    ``torch.distributed`` process group, each process trains its own columns of the table, and all
    must make the same calls.

    Args:
        data: A ``HeteroData`` with user to item edges.
        config: The settings; by default the preset ``"fast"``.
        model: A model to train in place, instead of the one that ``config`` describes. It needs
            ``get_embedding(edge_index)``; ``docs/architecture.md`` has its optional parts.
    """

    def __init__(
        self, data: HeteroData, config: Config | None = None, model: torch.nn.Module | None = None
    ) -> None:
        self.config = config = Config.preset("fast") if config is None else config
        if not isinstance(config, Config):
            raise TypeError(
                f"config must be a Config, such as Config.preset('fast'), not {config!r}."
            )
        if model is not None:
            check_module(model)
        self._device = choose_device(config.device)
        self._shard = Shard(config.embedding_dim)
        if model is not None and self._shard.count > 1:
            raise ValueError("A process group shards the model of config only. Leave out model=.")
        self._all = train_edges(data).to(self._device)
        require_memory(config, self._all, self._shard, self._device)
        if self._shard.count > 1:
            run = f"{data_digest(self._all)} {replace(config, device=None)}".encode()
            self._shard.require_same(
                hashlib.sha256(run).hexdigest(), "data and config", self._device
            )
        self._given = model if model is None else model.to(self._device)
        self._given_start = {} if model is None else _copy(model.state_dict())
        self._progress, self._interrupted = Progress(), False
        self._best: State = {}
        self._whole: torch.nn.Module | None = None
        train, self._validation = validation_split(config, self._all)
        self._begin(train)

    @property
    def model(self) -> torch.nn.Module:
        """The model, blended with a graph filter if ``config`` says so.

        In a process group, the first read after a training step gathers the columns, so every
        process must make it. ``fit`` ends with that read.
        """
        if self._whole is None:
            model = self._model
            if isinstance(model, LightGCN) and self._shard.count > 1:
                table = self._shard.join(model.embedding.weight.detach())
                model = build(self.config, self._all.num_nodes, table)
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
        while True:
            with self._bar(shown) as bar:
                while self._progress.epoch < self._last_epoch():
                    record = self._recorded_epoch(bar)
                    try:
                        if callback is not None:
                            callback(record)
                    finally:
                        self._save(store, checkpoint)
            if not (self._best and self.config.refit):
                break
            self._progress = replace(self._progress, phase="refit", epoch=0)
            self._best = {}
            self._begin(self._all)
        if self._best:
            self._model.load_state_dict(self._best)
            self._whole = None
        self.model.eval()
        return list(self._progress.history)

    def _begin(self, train: Edges) -> None:
        """Set up a phase: its graph, sampler, first weights and optimiser."""
        config, softmax = self.config, self.config.loss == "softmax"
        for name in ("_step", "_model", "_sampler"):  # free them before their successors
            vars(self).pop(name, None)
        self._whole = None
        self._sampler = Sampler(
            train.pairs,
            train.num_nodes,
            batch_size(config, self._all.pairs.size(1)),
            by=config.sample_by,
            negatives=config.negatives if softmax else config.candidates,
            shared_by=config.negatives if softmax else None,
            power=config.negative_power if softmax else 0.0,
            seed=config.seed,
        )
        # The graph is not kept: a TableStep needs one matrix of all that it remembers.
        self._train, graph = train, train.graph()
        model = self._given
        if model is None:
            model = build(config, train.num_nodes, first_table(config, graph, self._shard))
        elif self._progress.phase == "refit":
            model.load_state_dict(self._given_start)
        self._model: torch.nn.Module = model
        self._step: TableStep | AutogradStep = self._choose_step(model, graph)

    def _choose_step(self, model: torch.nn.Module, graph: Graph) -> TableStep | AutogradStep:
        arguments = graph_arguments(model, self._train, graph)
        objective = Objective(self.config, self._all.num_nodes[0])
        if type(model) is LightGCN and not model.edge_dropout:
            table = model.embedding.weight
            with torch.enable_grad():
                polynomial = model._polynomial(table, *arguments)
            if polynomial and table.requires_grad and table.is_contiguous():
                return TableStep(table.detach(), *polynomial, objective, self._shard)
        if self._shard.count > 1:
            raise ValueError("A process group needs a fixed alpha and no edge_dropout.")
        return AutogradStep(model, arguments, self._all.num_nodes, objective)

    def _epoch(self, advance: Callable[[float], object]) -> float:
        if self._interrupted:
            raise RuntimeError(
                "This Trainer was stopped inside an epoch. Resume with fit(checkpoint), "
                "or make a new one."
            )
        config, epoch, steps = self.config, self._progress.epoch, len(self._sampler)
        done = (min(1.0, (epoch + min(1.0, step / steps)) / config.epochs) for step in count())
        rates = (config.lr * (1 - config.lr_decay * share) for share in done)
        self._whole, self._interrupted = None, True
        self._model.train()
        total, taken = torch.zeros((), dtype=torch.float64, device=self._device), 0
        with self._seeded(derived_seed(config.seed, epoch, 0)), torch.enable_grad():
            for loss in self._step.losses(self._sampler, epoch, rates):
                total, taken = total + loss, taken + 1
                advance(1 / steps)
        advance(1 - taken / steps)
        for parameter in self._model.parameters():  # no loss has seen the last step's result
            total += 0 * parameter.detach().sum()
        mean = float(self._shard.sum(total)) / max(1, taken)
        if not math.isfinite(mean):
            raise FloatingPointError(
                f"The loss is not finite in epoch {epoch + 1}. Lower lr, or check the weights."
            )
        self._progress.epoch, self._interrupted = epoch + 1, False
        return mean

    def _recorded_epoch(self, bar: "tqdm[None]") -> Record:
        state, config, start = self._progress, self.config, time.perf_counter()
        loss = self._epoch(lambda share: bar.update(min(share, bar.total - bar.n)))
        record = {"phase": state.phase, "epoch": state.epoch, "loss": loss}
        due = state.epoch % config.eval_every == 0 or state.epoch == config.epochs
        if self._validation is not None and state.phase == "train" and due:
            # The filter is left out: it does not learn, and it is slow to score.
            step, train = self._step, self._train
            model = Computed(step.final()) if isinstance(step, TableStep) else self._model
            metrics = measure(
                model, train, train.graph(), self._validation, [20], self._shard.group
            )
            record.update({f"val_{name}": value for name, value in metrics.items()})
            if metrics[_CHOSEN_BY] > state.best_score:
                state.best_epoch, state.best_score = state.epoch, metrics[_CHOSEN_BY]
                self._best = _copy(self._model.state_dict())
        record["seconds"] = time.perf_counter() - start
        state.history.append(record)
        shown = ("loss", f"val_{_CHOSEN_BY}")
        bar.set_postfix({name: f"{record[name]:.4f}" for name in shown if name in record}, False)
        return record

    def _last_epoch(self) -> int:
        state, config = self._progress, self.config
        if state.phase == "refit":
            return state.best_epoch
        if config.patience is None or not state.best_epoch:
            return config.epochs
        return min(config.epochs, state.best_epoch + config.patience * config.eval_every)

    def _resume(self, folder: Path) -> Checkpoint:
        model = "" if self._given is None else f"{self._given!r} {digest(self._given_start)}"
        identity = {"data": data_digest(self._all), "model": model}
        store = Checkpoint(folder, self.config, identity, self._shard)
        saved = store.load()
        epochs_done = len(saved[0].history) if saved else 0
        self._shard.require_same(f"{epochs_done:016x}", "checkpoint folder", self._device)
        if saved:
            progress, states = saved
            changes_phase, self._progress = progress.phase != self._progress.phase, progress
            if changes_phase:
                self._begin(self._all)
            self._model.load_state_dict(states["model"])
            self._step.restore(states["optimizer"])
            self._best = {name: value.to(self._device) for name, value in states["best"].items()}
            self._whole, self._interrupted = None, False
            if self._shard.rank == 0:
                write_history(progress.history, folder / "history.jsonl")
        return store

    def _save(self, store: Checkpoint | None, folder: StrPath | None) -> None:
        if store is None or folder is None:
            return
        states = {"model": self._model.state_dict(), "optimizer": self._step.state()}
        store.save(self._progress, {**states, "best": self._best})
        if self._shard.rank == 0:
            write_history(self._progress.history, Path(folder) / "history.jsonl")

    def _bar(self, shown: bool) -> "tqdm[None]":
        return tqdm(
            desc=self._progress.phase,
            initial=self._progress.epoch,
            total=max(self._last_epoch(), self._progress.epoch),
            bar_format=_BAR,
            mininterval=0.5,
            smoothing=0.05,
            disable=not shown,
        )

    @contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seed what a model draws, such as dropout, and restore the caller's generators."""
        gpus = [self._device] if self._device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.cuda.device(*gpus) if gpus else nullcontext():
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            yield


def _copy(state: State) -> State:
    return {name: value.detach().clone() for name, value in state.items()}
