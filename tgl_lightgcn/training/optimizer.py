"""The weights of a model and its loss, and their optimizer's state, all by name."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter
from torch.nn.parameter import is_lazy
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ..config import Config
from .records import Record

State = dict[str, Tensor]
_LOSS = "loss:"  # starts the names of the loss's weights; no attribute's name has a colon
_TAKES_SPARSE = torch.optim.SGD | torch.optim.Adagrad | torch.optim.SparseAdam


class Recipe(NamedTuple):
    """How a run updates its parameters. With neither factory, it is Adam."""

    config: Config
    optimizer: Callable[..., torch.optim.Optimizer] | None = None
    scheduler: Callable[..., LRScheduler] | None = None

    @property
    def is_plain_adam(self) -> bool:
        return self.optimizer is None and self.scheduler is None and not self.config.clip_norm


class Optimizer:
    """The optimizer of ``recipe`` on ``parameters``, of which there may be none."""

    def __init__(self, parameters: dict[str, Parameter], recipe: Recipe) -> None:
        self._parameters = parameters
        self._config = recipe.config
        self._optimizer: Any = None
        self._scheduler = None
        self._scheduled_epochs = 0
        if parameters:
            make = _with_defaults(recipe.optimizer or torch.optim.Adam, recipe.config.lr)
            self._optimizer = make(list(parameters.values()))
            self._first_rates = [group["lr"] for group in self._optimizer.param_groups]
            self._scheduler = recipe.scheduler and recipe.scheduler(self._optimizer)

    @property
    def needs_closure(self) -> bool:
        """Whether a step computes the loss again at points of its choice, as LBFGS does."""
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        return closure is not None and closure.default is closure.empty

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def backward(self, loss: Tensor) -> Tensor:
        """Set the gradients of ``loss``, clipped and in a layout that the optimizer takes."""
        self.zero_grad()
        loss.backward()
        clip = self._config.clip_norm
        options = self._optimizer.defaults
        needs_dense = clip or options.get("weight_decay") or options.get("fused")
        if needs_dense or not isinstance(self._optimizer, _TAKES_SPARSE):
            self._convert_gradients(Tensor.to_dense)
        if clip:
            torch.nn.utils.clip_grad_norm_(self._parameters.values(), clip)
        if isinstance(self._optimizer, torch.optim.SparseAdam):
            self._convert_gradients(lambda g: g if g.is_sparse else g.to_sparse(min(1, g.dim())))
        return loss.detach()

    def _convert_gradients(self, convert: Callable[[Tensor], Tensor]) -> None:
        for parameter in self._parameters.values():
            if parameter.grad is not None:
                parameter.grad = convert(parameter.grad)

    def step(self, lr: float, *closure: Callable[[], Tensor]) -> None:
        """Update at the rate ``lr``, to which each group's own rate keeps its first ratio."""
        if self._optimizer is None:
            return
        if self._scheduler is None:
            for group, first in zip(self._optimizer.param_groups, self._first_rates, strict=True):
                group["lr"] = lr * (first / self._config.lr)
        self._optimizer.step(*closure)

    def advance_to(self, epoch: int, history: Sequence[Record]) -> None:
        """Step the scheduler once for each epoch before ``epoch``, so that it needs no state."""
        scheduler = self._scheduler
        first = self._scheduled_epochs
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
        """Under names such as ``embedding.weight.exp_avg``. See :func:`_as_tensors`."""
        return {
            f"{name}.{key}": value
            for name, parameter in self._parameters.items()
            for key, value in _as_tensors(self._optimizer.state.get(parameter, {}))
        }

    def restore(self, state: State) -> None:
        """Take over what ``state`` has for these parameters. The others start afresh."""
        if self._optimizer is None:
            return
        whole = self._optimizer.state_dict()
        order = (id(p) for group in self._optimizer.param_groups for p in group["params"])
        names = {id(parameter): name for name, parameter in self._parameters.items()}
        for number, name in enumerate(map(names.get, order)):
            if own := state_of(name, state):
                whole["state"][number] = dict(map(_from_tensor, own, own.values()))
        self._optimizer.load_state_dict(whole)


def _as_tensors(state: dict[str, object]) -> Iterator[tuple[str, Tensor]]:
    """A parameter's state. The name of a number, or of a list of tensors, ends in its kind."""
    for key, value in state.items():
        if isinstance(value, list):
            if all(map(torch.is_tensor, value)):  # the other is LBFGS's scratch list
                yield f"{key}#list", torch.stack(value) if value else torch.empty(0)
        elif isinstance(value, (int, float)):
            yield f"{key}#number", torch.from_numpy(np.array(value))
        elif value is not None:
            yield key, torch.as_tensor(value)


def _from_tensor(name: str, value: Tensor) -> tuple[str, object]:
    key, _, kind = name.partition("#")
    return key, list(value) if kind == "list" else value.item() if kind else value


def state_of(name: str | None, state: State) -> State:
    """The part of an optimizer's ``state`` that belongs to the parameter ``name``."""
    parts = ((key.rpartition("."), value) for key, value in state.items())
    return {key: value for (owner, _, key), value in parts if owner == name}


def named_parameters(model: Module | None, loss: object) -> dict[str, Parameter]:
    """Those that can be trained, once each, even if the loss holds the model."""
    named: dict[Parameter, str] = {}
    for prefix, module in modules_of(model, loss):
        for name, parameter in module.named_parameters():
            named.setdefault(parameter, prefix + name)
    return {name: p for p, name in named.items() if p.is_floating_point() and not is_lazy(p)}


def weights_of(model: Module | None, loss: object, copy: bool = False) -> State:
    """Both ``state_dict``s as one."""
    return {
        prefix + name: value.clone() if copy else value
        for prefix, module in modules_of(model, loss)
        for name, value in module.state_dict().items()
        if not is_lazy(value)
    }


def load_weights(model: Module | None, loss: object, state: State) -> None:
    """Put back what :func:`weights_of` gave, also where a buffer was filled or emptied since."""
    for prefix, module in modules_of(model, loss):
        own = {
            k.removeprefix(prefix): state[k] for k in state if k.startswith(_LOSS) == bool(prefix)
        }
        device = next(module.parameters(), torch.empty(0)).device
        for path, part in module.named_modules():
            for name in part._buffers.keys() - part._non_persistent_buffers_set:
                key = f"{path}.{name}".lstrip(".")
                value = own.get(key)
                present = getattr(part, name)
                if value is None or present is None or value.shape != present.shape:
                    setattr(part, name, None if value is None else value.to(device, copy=True))
                elif present.layout != torch.strided:  # copy_ needs the same layout and entry count
                    own[key] = value = value.to(device, copy=True).to_sparse(layout=present.layout)
                    setattr(part, name, value)
        module.load_state_dict(own)


def modules_of(model: Module | None, loss: object) -> list[tuple[str, Module]]:
    """Those of the two that are modules, each with the prefix of its weights' names."""
    parts = ("", model), (_LOSS, loss)
    return [(prefix, part) for prefix, part in parts if isinstance(part, Module)]


def as_one_module(model: Module, loss: object) -> Module:
    """The model and, if it is a module, the loss."""
    return ModuleList(module for _, module in modules_of(model, loss))


def _with_defaults(make: Callable[..., Any], lr: float) -> Callable[..., Any]:
    """``make`` with the run's rate, and Adam's fused kernel, unless it has values for them."""
    given = getattr(make, "keywords", {}).keys()
    defaults: dict[str, object] = {"lr": lr}
    is_adam = getattr(make, "func", make) in (torch.optim.Adam, torch.optim.AdamW)
    if is_adam and not given & {"foreach", "differentiable"}:
        defaults["fused"] = True
    takes = inspect.signature(make).parameters.keys() - given
    return partial(make, **{name: value for name, value in defaults.items() if name in takes})
