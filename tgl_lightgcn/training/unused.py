"""Settings that cannot apply to a run."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module

from ..config import Config, group, origin_of
from ..graph.matrix import exponents
from ..nn import LGConv, LightGCN, fast_path
from ..ranking.models import implements
from .objective import has_own_loss
from .optimizer import Recipe
from .protocols import ComputesBatchLoss, ComputesEpochLosses

_SHAPE = ("embedding_dim", "num_layers", "alpha", "norm")


def warn_of_unused(recipe: Recipe, model: Module, loss: object, validates: bool) -> None:
    """Warn of each unused setting that the user gave, or that a preset chose for the shape."""
    config = recipe.config
    shape = (name for name in _SHAPE if getattr(config, name) != getattr(Config, name))
    chosen = {name: getattr(config, name) for name in (*origin_of(config).given, *shape)}
    lines = []
    for names, reason in _unused(recipe, model, loss, validates):
        values = {name: chosen.pop(name) for name in names if name in chosen}
        ignored = [f"{k}={v!r}" for k, v in values.items() if not _has_value(k, v, model, loss)]
        if ignored:
            lines.append(f"{', '.join(ignored)} cannot apply: {reason}.")
    if lines:
        warnings.warn(" ".join(lines), stacklevel=3)


def _unused(
    recipe: Recipe, model: Module, loss: object, validates: bool
) -> Iterator[tuple[Iterable[str], str]]:
    config = recipe.config
    of_losses = group(config, "bpr", "softmax").keys()
    if recipe.scheduler is not None:
        yield ("lr_decay",), "the scheduler sets the rate"
    if implements(model, ComputesEpochLosses):
        yield ("l2", "sample_by", "batch_size", "candidates"), "the model draws its own batches"
    if loss is None and not has_own_loss(model):
        yield of_losses - group(config, config.loss), f"loss={config.loss!r} has no such setting"
    else:
        owner, whose = (model, "the model") if loss is None else (loss, "loss=")
        drawn = () if getattr(owner, "negatives", None) else ("candidates",)
        yield ("loss", *of_losses - drawn), f"{whose} decides the loss and its negatives"
    if config.init == "xavier":
        yield ("init_scale",), "init='xavier' has its own scale"
    if getattr(model, "num_layers", None) == 0:
        yield ("norm", "edge_dropout"), "there are no layers"
    remedy = "Pass Trainer its class, with a constructor that takes it"
    yield group(config, "model", "init"), f"the model was built without it. {remedy}"
    embeds = isinstance(model, LightGCN) and implements(model, ComputesBatchLoss)
    if not (embeds or fast_path.keeps_propagation(model)):
        yield ("precision",), "the model does not propagate with LightGCN.embed"
    if not validates:
        yield group(config, "validation"), "no edges are held out, so set validation"
    elif not config.refit:
        yield ("refit_epochs",), "refit is False"
    if config.batch_size:
        yield ("steps_per_epoch",), "batch_size is set"
    if not config.filter_weight:
        yield group(config, "filter"), "filter_weight is 0"


def _has_value(name: str, value: Any, model: Module, loss: object) -> bool:
    """Whether the model or the loss has this value anyway, from a builder or as an attribute."""
    if name in ("norm", "edge_dropout") and getattr(model, "num_layers", None) == 0:
        return value == getattr(Config, name)
    if name == "norm":
        powers = [part.powers for part in model.modules() if isinstance(part, LGConv)]
        return exponents(value) in (powers or [exponents("sym")])
    owners = [*model.modules(), loss]
    found = [vars(model).get("built_with", {}).get(name), *(getattr(o, name, None) for o in owners)]
    if not (found := [own for own in found if own is not None]):
        return not value or value == "float32"
    if name == "alpha" and torch.is_tensor(found[0]):
        if isinstance(value, str | None):
            return value is None or found[0].requires_grad == (value != "single")
        wanted = found[0].new_tensor(value)
        return wanted.shape in ((), found[0].shape) and torch.allclose(found[0], wanted)
    return any(not torch.is_tensor(own) and own == value for own in found)
