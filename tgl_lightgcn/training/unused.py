"""Settings that cannot apply to a run."""

import warnings
from typing import Any

import torch
from torch.nn import Module

from ..config import Config, given_settings, group, group_of
from ..graph.matrix import exponents
from ..nn import LightGCN, fast_path
from ..ranking.any_model import implements
from .objective import has_own_loss
from .protocols import ComputesBatchLoss, ComputesEpochLosses

_NO_EFFECT = (None, 0, "float32", (0.5, 0.5))  # what a model that lacks the setting has in effect


def warn_of_unused(
    config: Config, model: Module, loss: object, validates: bool, has_scheduler: bool
) -> None:
    """Warn of each unused setting that the user gave, or that a preset chose for the model."""
    is_own_loss = loss is not None or has_own_loss(model)
    embeds = isinstance(model, LightGCN) and implements(model, ComputesBatchLoss)
    # Each row has a condition, its reason, and the settings or groups that it leaves unused.
    rows = (
        (has_scheduler, "the scheduler sets the rate", "lr_decay"),
        (
            implements(model, ComputesEpochLosses),
            "the model draws its own batches",
            "l2",
            "sample_by",
            "batch_size",
            "bpr",
        ),
        (is_own_loss, "the loss is your own or the model's", "loss", "softmax"),
        (
            is_own_loss and hasattr(loss or model, "negatives"),
            "the loss names its negatives",
            "bpr",
        ),
        (config.loss == "bpr", "loss='bpr' has no such setting", "softmax"),
        (config.init == "xavier", "init='xavier' has its own scale", "init_scale"),
        (
            True,
            "the model was built without it. Pass Trainer a class whose constructor takes it",
            "shape",
            "init",
        ),
        (
            not (embeds or fast_path.keeps_propagation(model)),
            "the model does not propagate with LightGCN.embed",
            "precision",
        ),
        (not validates, "no edges are held out, so set validation", "validation"),
        (not config.refit, "refit is False", "refit_epochs"),
        (config.batch_size, "batch_size is set", "steps_per_epoch"),
        (not config.filter_weight, "filter_weight is 0", "filter"),
    )
    shape = {k: v for k, v in group(config, "shape").items() if v != getattr(Config, k)}
    for name, value in (shape | given_settings(config)).items():
        for holds, reason, *unused in rows:
            if holds and {name, group_of(name)} & {*unused} and not _has(model, loss, name, value):
                warnings.warn(f"{name}={value!r} cannot apply: {reason}.", stacklevel=3)
                break


def _has(model: Module, loss: object, name: str, value: Any) -> bool:
    """Whether the model or the loss has this value anyway, from a builder or as an attribute."""
    if (name, value) in getattr(model, "built_with", {}).items():
        return True
    if name == "norm":
        name = "powers"
        value = exponents(value)
    found = [getattr(part, name) for part in (*model.modules(), loss) if hasattr(part, name)]
    return any(_equals(own, value) for own in found) if found else value in _NO_EFFECT


def _equals(own: Any, value: Any) -> bool:
    if not torch.is_tensor(own):
        return own == value
    if isinstance(value, str | None):  # a name of alpha
        return value is None or own.requires_grad == (value != "single")
    wanted = own.new_tensor(value)
    return wanted.shape in ((), own.shape) and own.allclose(wanted)
