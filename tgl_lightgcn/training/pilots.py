"""The short runs by which the weights of side data are chosen."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor

from ..config import Config
from .records import report
from .side import Weights, describe

if TYPE_CHECKING:
    from .trainer import Trainer


def pilot_config(config: Config) -> Config:
    """A short run of the built-in model, so that every model and loss gets the same weights."""
    return Config.preset(
        "auto",
        embedding_dim=config.embedding_dim,
        num_layers=config.num_layers,
        alpha=None if isinstance(config.alpha, str) else config.alpha,
        norm=config.norm,
        scoring=config.scoring,
        validation=config.validation or 0.1,
        split_seed=config.split_seed,
        metric=config.metric,
        seed=config.seed,
        device=config.device,
        epochs=8,
        lr_decay=0.9,
        negatives=64,
    )


def pilot_score(make: "Callable[..., Trainer]", shown: bool, weights: Weights) -> Tensor:
    """Each validation user's metric, after a run of ``make(side=weights)``."""
    pilot = make(side=weights)
    for _ in range(pilot.config.epochs):
        pilot.train_epoch()
    metric = pilot.config.metric
    with pilot._setup.on_device(pilot._model):
        found = pilot._measure(per_user=True)["per_user"][metric]
    pilot._setup.reset_edge_weights()  # they are the data's, and the next run starts from them
    report(f"side {describe(weights)}: val_{metric} {found.mean():.4f}", shown)
    return found
