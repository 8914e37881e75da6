"""Named settings, as changes to :class:`Config`'s defaults. See ``docs/results.md``."""

from typing import Any

_FAST = {
    "init": "smooth",
    "loss": "softmax",
    "sample_by": "edge",
    "l2": 0.03,
    "lr": 0.01,
    "lr_decay": 0.9,
    "batch_size": None,
    "epochs": 20,
    "validation": 0.1,
    "patience": 4,
    "refit": True,
}

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "fast": _FAST,
    "best": {**_FAST, "filter_weight": 0.5},
}

DATASETS: dict[str, dict[str, dict[str, Any]]] = {"gowalla": {}, "yelp2018": {}, "amazon-book": {}}
