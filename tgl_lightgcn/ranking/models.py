"""What training and evaluation ask of a model, whoever wrote it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeGuard, TypeVar

import torch
from torch import Tensor

from ..nn import fast_path

_Protocol = TypeVar("_Protocol")


class Embeds(Protocol):
    """A model whose score is the inner product of two embeddings."""

    def get_embedding(self, edge_index: Any, /, *edge_weight: Tensor) -> Tensor:
        """``[users + items, F]``, users first."""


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


@fast_path.stock
class Computed(torch.nn.Module):
    """Stands in for a model whose final embeddings, ``[users + items, F]``, are at hand."""

    def __init__(self, final: Tensor) -> None:
        super().__init__()
        self._final = final

    def get_embedding(self, edge_index: Any) -> Tensor:
        return self._final


def check_module(model: Any) -> None:
    """Require a torch module."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"model must be a torch module, not a {type(model).__name__}. A baseline comes from "
            "baselines.build(name, ...), and a Recommender has an evaluate method of its own."
        )


def check_num_nodes(model: Any, num_nodes: tuple[int, int]) -> None:
    """Require a model that states its ``num_nodes`` to have the data's."""
    own = getattr(model, "num_nodes", num_nodes)
    if not isinstance(own, dict) and own not in (num_nodes, list(num_nodes), sum(num_nodes)):
        raise ValueError(
            f"The model has num_nodes={own}, and the data has {num_nodes[0]} users and "
            f"{num_nodes[1]} items. Use the data that the model was built for."
        )


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, with each module's mode put back afterwards."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
