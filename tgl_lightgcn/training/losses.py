"""The losses that ``Config.loss`` names. Each is made as a user's would be, from its settings."""

import inspect
from collections.abc import Callable
from functools import partial

from ..config import Config
from ..nn import bpr_loss, softmax_loss
from .protocols import Loss
from .sampler import Negatives


def _bpr(candidates: int) -> tuple[Loss, Negatives]:
    return bpr_loss, Negatives(candidates)


def _softmax(negatives: int, negative_power: float, temperature: float) -> tuple[Loss, Negatives]:
    loss = partial(softmax_loss, temperature=temperature)
    return loss, Negatives(negatives, shared=True, power=negative_power)


LOSSES: dict[str, Callable[..., tuple[Loss, Negatives]]] = {"bpr": _bpr, "softmax": _softmax}


def settings_of(name: str) -> list[str]:
    """The fields of :class:`Config` that the loss ``name`` reads."""
    return list(inspect.signature(LOSSES[name]).parameters)


def named_loss(config: Config) -> tuple[Loss, Negatives]:
    """The loss of ``config``, and the negatives that it wants."""
    return LOSSES[config.loss](*(getattr(config, name) for name in settings_of(config.loss)))
