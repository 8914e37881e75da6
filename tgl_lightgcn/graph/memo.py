"""Results that a graph keeps, so that they are computed once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from .checks import is_eager

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kept_in(store: str) -> Callable[[_Function], _Function]:
    """Keep the results of a function of a graph in the dict that the graph has under this name."""

    def decorate(function: _Function) -> _Function:
        @wraps(function)
        def cached(graph: Any, *args: Any) -> Any:
            if not is_eager():
                return function(graph, *args)
            # Autograd refuses tensors that were made in inference mode.
            key = (function, torch.is_inference_mode_enabled(), *args)
            kept = getattr(graph, store)
            if key not in kept:
                kept[key] = function(graph, *args)
            return kept[key]

        return cast(_Function, cached)

    return decorate
