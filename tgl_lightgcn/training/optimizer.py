"""The weights of a model and its loss, and their optimizer's state, all by name."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..config import Config
from .records import Record

State = dict[str, Tensor]
_LOSS = "loss:"  # starts the names of the loss's weights; no attribute's name has a colon
_EXAMPLES = {
    "optimizer": "partial(torch.optim.AdamW, weight_decay=0.01)",
    "scheduler": "partial(torch.optim.lr_scheduler.StepLR, step_size=5)",
}


class Recipe(NamedTuple):
    """How a run updates its parameters. With neither factory, it is Adam."""

    config: Config
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    scheduler: Callable[..., Any] | None = None

    def check(self) -> None:
        for name, example in _EXAMPLES.items():
            if (given := getattr(self, name)) is not None and not callable(given):
                raise TypeError(
                    f"{name} must be a class or a function that makes one, such as {example}, not "
                    f"a {type(given).__name__}: a refit starts with a new one."
                )

    @property
    def is_plain_adam(self) -> bool:
        return self.optimizer is None and self.scheduler is None and not self.config.clip_norm


class Optimizer:
    """The optimizer of ``recipe`` on ``parameters``, of which there may be none."""

    def __init__(self, parameters: dict[str, Parameter], recipe: Recipe) -> None:
        self._parameters, self._config = parameters, recipe.config
        self._optimizer: Any = None
        self._scheduler, self._scheduled_epochs = None, 0
        if parameters:
            make = _with_defaults(recipe.optimizer or torch.optim.Adam, recipe.config.lr)
            self._optimizer = make(list(parameters.values()))
            self._first_rates = [group["lr"] for group in self._optimizer.param_groups]
            self._scheduler = recipe.scheduler(self._optimizer) if recipe.scheduler else None

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def step(self, lr: float) -> None:
        """Update at the rate ``lr``, to which each group's own rate keeps its first ratio."""
        if self._optimizer is None:
            return
        if self._config.clip_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._config.clip_norm)
        if self._scheduler is None:
            for group, first in zip(self._optimizer.param_groups, self._first_rates, strict=True):
                group["lr"] = lr * (first / self._config.lr)
        self._optimizer.step()

    def advance_to(self, epoch: int, history: list[Record]) -> None:
        """Step the scheduler once for each epoch before ``epoch``, so that it needs no state."""
        scheduler, first = self._scheduler, self._scheduled_epochs
        self._scheduled_epochs = epoch
        if isinstance(scheduler, ReduceLROnPlateau):
            watched = f"val_{self._config.metric}" if scheduler.mode == "max" else "loss"
            for record in history[first:epoch]:
                if watched in record:
                    scheduler.step(record[watched])
        elif scheduler is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
                for _ in range(first, epoch):
                    scheduler.step()

    def state(self) -> State:
        """Under names such as ``embedding.weight.exp_avg``."""
        return {
            f"{name}.{key}": torch.as_tensor(value)
            for name, parameter in self._parameters.items()
            for key, value in self._optimizer.state.get(parameter, {}).items()
            if value is not None
        }

    def restore(self, state: State) -> None:
        """Take over what ``state`` has for these parameters. The others start afresh."""
        if self._optimizer is None:
            return
        names = {id(parameter): name for name, parameter in self._parameters.items()}
        order = [p for group in self._optimizer.param_groups for p in group["params"]]
        by_number = {n: state_of(names.get(id(p)), state) for n, p in enumerate(order)}
        whole = self._optimizer.state_dict()
        whole["state"] |= {number: own for number, own in by_number.items() if own}
        self._optimizer.load_state_dict(whole)


def state_of(name: str | None, state: State) -> State:
    """The part of an optimizer's ``state`` that belongs to the parameter ``name``."""
    parts = ((key.rpartition("."), value) for key, value in state.items())
    return {key: value for (owner, _, key), value in parts if owner == name}


def named_parameters(model: Module | None, loss: object) -> dict[str, Parameter]:
    """Those that can be trained, once each, even if the loss holds the model."""
    named: dict[int, tuple[str, Parameter]] = {}
    for prefix, module in _modules(model, loss):
        for name, parameter in module.named_parameters():
            if parameter.is_floating_point():
                named.setdefault(id(parameter), (prefix + name, parameter))
    return dict(named.values())


def weights_of(model: Module | None, loss: object, copy: bool = False) -> State:
    """Both ``state_dict``s as one."""
    return {
        prefix + name: value.clone() if copy else value
        for prefix, module in _modules(model, loss)
        for name, value in module.state_dict().items()
        if not torch.nn.parameter.is_lazy(value)
    }


def load_weights(model: Module | None, loss: object, state: State) -> None:
    """Put back what :func:`weights_of` gave, also where a buffer was filled or emptied since."""
    for prefix, module in _modules(model, loss):
        names = (name for name in state if name.startswith(_LOSS) == (prefix == _LOSS))
        own = {name.removeprefix(prefix): state[name] for name in names}
        device = next(module.parameters(), torch.empty(0)).device
        for path, part in module.named_modules():
            for name in part._buffers.keys() - part._non_persistent_buffers_set:
                key = f"{path}.{name}".lstrip(".")
                value, present = own.get(key), getattr(part, name)
                if value is None or present is None or value.shape != present.shape:
                    setattr(part, name, None if value is None else value.to(device, copy=True))
                elif present.layout != torch.strided:  # copy_ needs the same layout and entry count
                    own[key] = value = value.to(device, copy=True).to_sparse(layout=present.layout)
                    setattr(part, name, value)
        module.load_state_dict(own)


def _modules(model: Module | None, loss: object) -> list[tuple[str, Module]]:
    parts = ("", model), (_LOSS, loss)
    return [(prefix, part) for prefix, part in parts if isinstance(part, Module)]


def _with_defaults(make: Callable[..., Any], lr: float) -> Callable[..., Any]:
    """``make`` with the run's rate and torch's fused kernel, unless it has values for them."""
    takes, given = inspect.signature(make).parameters, getattr(make, "keywords", {})
    excludes_fused = given.keys() & {"foreach", "differentiable"}
    defaults = {"lr": lr} if excludes_fused else {"lr": lr, "fused": True}
    return partial(make, **{k: v for k, v in defaults.items() if k in takes and k not in given})
