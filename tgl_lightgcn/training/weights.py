"""The weights of a model and of its loss, under one set of names."""

from torch.nn import Module, Parameter

from .optimizer import State

_LOSS = "loss:"  # no attribute's name has a colon


def named_parameters(model: Module | None, loss: object) -> dict[str, Parameter]:
    """Those that Adam can train, once each, even if the loss holds the model."""
    named: dict[int, tuple[str, Parameter]] = {}
    for prefix, module in _modules(model, loss):
        for name, parameter in module.named_parameters():
            if parameter.is_floating_point():
                named.setdefault(id(parameter), (prefix + name, parameter))
    return dict(named.values())


def weights_of(model: Module | None, loss: object) -> State:
    """Both ``state_dict``s as one."""
    modules = _modules(model, loss)
    return {prefix + k: v for prefix, module in modules for k, v in module.state_dict().items()}


def load_weights(model: Module | None, loss: object, state: State) -> None:
    """Put back what :func:`weights_of` gave."""
    for prefix, module in _modules(model, loss):
        own = (name for name in state if name.startswith(_LOSS) == (prefix == _LOSS))
        module.load_state_dict({name.removeprefix(prefix): state[name] for name in own})


def copied(state: State) -> State:
    return {name: value.detach().clone() for name, value in state.items()}


def _modules(model: Module | None, loss: object) -> list[tuple[str, Module]]:
    parts = ("", model), (_LOSS, loss)
    return [(prefix, part) for prefix, part in parts if isinstance(part, Module)]
