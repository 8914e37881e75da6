"""Settings that a user chose and that cannot apply to a run."""

import warnings
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ..config import Config, origin_of
from ..ranking.models import implements
from .initialization import MODEL_SETTINGS
from .losses import LOSSES, settings_of
from .objective import has_own_loss
from .protocols import ComputesEpochLosses


def warn_of_unused(
    config: Config, model: object, loss: object, validates: bool, is_fused: bool
) -> None:
    """Name each such setting and say why. ``model`` and ``loss`` are the user's own, or None."""
    chosen, lines = {name: getattr(config, name) for name in origin_of(config).given}, []
    for names, reason in _unused(config, model, loss, validates, is_fused):
        values = {name: chosen.pop(name) for name in names if name in chosen}
        ignored = [
            f"{name}={value!r}"
            for name, value in values.items()
            if value and not (_has(model, name, value) or _has(loss, name, value))
        ]
        if ignored:
            lines.append(f"{', '.join(ignored)} cannot apply: {reason}.")
    if lines:
        warnings.warn(" ".join(lines), stacklevel=3)


def _unused(
    config: Config, model: object, loss: object, validates: bool, is_fused: bool
) -> Iterator[tuple[tuple[str, ...], str]]:
    of_losses = tuple(name for loss_name in LOSSES for name in settings_of(loss_name))
    if implements(model, ComputesEpochLosses):
        yield ("l2", "sample_by", "batch_size", "candidates"), "the model draws its own batches"
    if loss is None and not has_own_loss(model):
        others = tuple(name for name in of_losses if name not in settings_of(config.loss))
        yield others, f"loss={config.loss!r} has no such setting"
    else:
        owner, whose = (model, "the model") if loss is None else (loss, "loss=")
        drawn = () if getattr(owner, "negatives", None) else ("candidates",)
        others = tuple(name for name in of_losses if name not in drawn)
        yield ("loss", *others), f"{whose} decides the loss and, by its negatives, what is drawn"
    if model is not None:
        yield MODEL_SETTINGS, "model= is trained as it is, so set that where the model is built"
    if config.init == "xavier":
        yield ("init_scale",), "init='xavier' has its own scale"
    if not config.num_layers:
        yield ("norm", "edge_dropout"), "there are no layers"
    if not is_fused:
        yield ("precision",), "this model is trained by autograd, in its own precision"
    if not validates:
        yield (
            ("validation_users", "eval_every", "patience", "lr_plateau", "refit"),
            "no edges are held out, so set validation",
        )
    if config.batch_size:
        yield ("steps_per_epoch",), "batch_size is set"
    if not config.filter_weight:
        yield ("filter_order", "filter_flatness", "filter_beta"), "filter_weight is 0"


def _has(owner: object, name: str, value: Any) -> bool:
    """Whether the setting holds all the same: it is an attribute, or a builder applied it."""
    own = getattr(owner, "built_with", {}).get(name, getattr(owner, name, None))
    if own is None and name == "embedding_dim":
        own = getattr(getattr(owner, "embedding", None), name, None)
    return not isinstance(own, Tensor) and own == value
