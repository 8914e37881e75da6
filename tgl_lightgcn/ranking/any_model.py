"""What training and evaluation ask of a model, whoever wrote it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeGuard, TypeVar

import torch
from torch import Tensor

from ..graph.checks import NumNodes, total_nodes
from ..nn.links import full_precision

_Protocol = TypeVar("_Protocol")


class Scores(Protocol):
    """A model that computes its scores itself."""

    def scorer(self, edge_index: Any, /, *edge_weight: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from users ``[B]`` to their scores ``[B, items]``."""


def implements(model: object, protocol: Callable[..., _Protocol]) -> TypeGuard[_Protocol]:
    """Whether ``model`` has the methods of ``protocol``.

    From Python 3.12 on, ``isinstance`` would miss those that a module finds by ``__getattr__``:
    a submodule, or any method of a compiled model.
    """
    methods = (name for name in vars(protocol) if not name.startswith("_"))
    return all(callable(getattr(model, name, None)) for name in methods)


def check_num_nodes(model: object, num_nodes: NumNodes) -> None:
    """Require a model that states its ``num_nodes`` to have the data's."""
    own = getattr(model, "num_nodes", num_nodes)
    own = tuple(own) if isinstance(own, list) else own
    if not isinstance(own, dict) and own not in (num_nodes, total_nodes(num_nodes)):
        raise ValueError(
            f"The model has num_nodes={own}, and the data has {num_nodes}. "
            "Use the data that the model was built for."
        )


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode, with no gradients and no autocast. Each module's mode is then put back."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), full_precision(model):
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
