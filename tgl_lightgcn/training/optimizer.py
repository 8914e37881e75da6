"""Torch's Adam, with its state by parameter name."""

import torch
from torch import Tensor
from torch.nn import Parameter

State = dict[str, Tensor]
MOMENTS = ("exp_avg", "exp_avg_sq")
ADAM_KEYS = ("step", *MOMENTS)


class NamedAdam:
    """Adam on ``parameters``, of which there may be none."""

    def __init__(self, parameters: dict[str, Parameter]) -> None:
        self._parameters = parameters
        self._adam = torch.optim.Adam(parameters.values(), fused=True) if parameters else None

    def zero_grad(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None

    def step(self, lr: float) -> None:
        if self._adam is not None:
            self._adam.param_groups[0]["lr"] = lr
            self._adam.step()

    def state(self) -> State:
        moments = {} if self._adam is None else self._adam.state
        return {
            f"{name}.{key}": value
            for name, parameter in self._parameters.items()
            for key, value in moments.get(parameter, {}).items()
        }

    def restore(self, state: State) -> None:
        """Take over what ``state`` has for these parameters. The rest start afresh."""
        by_number = {
            number: {key: state[f"{name}.{key}"] for key in ADAM_KEYS}
            for number, name in enumerate(self._parameters)
            if f"{name}.step" in state
        }
        if self._adam is not None:
            self._adam.load_state_dict({**self._adam.state_dict(), "state": by_number})
