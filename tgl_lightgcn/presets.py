"""Named settings, as changes to :class:`Config`'s defaults. See ``docs/results.md``."""

from typing import Any

Settings = dict[str, Any]

_FAST: Settings = {
    "init": "smooth",
    "loss": "softmax",
    "sample_by": "edge",
    "temperature": 0.15,
    "l2": 0.01,
    "lr": 0.01,
    "lr_decay": 0.9,
    "batch_size": None,
    "epochs": 20,
    "validation": 0.1,
    "patience": 4,
    "refit": True,
}
# The recipe of the methods' published figures on Yelp2018, which are those of the best epoch. Its
# L2 term is too small to matter. Each class has its own further settings as its defaults.
_METHOD: Settings = {
    "init": "xavier",
    "l2": 0.0,
    "sample_by": "edge",
    "epochs": 100,
    "validation": 0.1,
    "patience": 15,  # SimGCL's validation score takes 12 epochs to pass its first
    "refit": True,
}
METHODS: dict[str, Settings] = {
    "sgl": {"temperature": 0.2, "edge_dropout": 0.1},
    "directau": {},
    "simgcl": {"temperature": 0.2},
    "xsimgcl": {"temperature": 0.15},
}
PRESETS: dict[str, Settings] = {
    "auto": {
        **_FAST,
        "num_layers": 2,
        "sample_by": "weight",
        "negatives": 128,
        "negative_power": 0.75,
        "temperature": None,
        "scoring": "cosine",
        "l2": 0.05,
        "lr": 0.05,
        "lr_decay": 0.0,
        "lr_plateau": 0.3,
        "steps_per_epoch": 20,
        "epochs": 100,
        "validation_users": 8192,
        "patience": 3,
        "refit_epochs": 3,
        "use_times": True,
        "neighbours": 256,
        "precision": "mixed",
    },
    "links": {
        **_FAST,
        "embedding_dim": 128,
        "num_layers": 5,
        "scoring": "cosine",
        "temperature": 0.2,
        "negative_power": 0.75,
        "lr": 0.03,
        "steps_per_epoch": 50,
        "validation_users": 8192,
        "patience": 6,
        "precision": "mixed",
    },
    "paper": {},
    "fast": _FAST,
    "best": {
        **_FAST,
        "embedding_dim": 128,
        "negatives": 512,
        "filter_weight": 0.2,
        "filter_flatness": 3.0,
    },
    **{name: {"model": name, **_METHOD, **own} for name, own in METHODS.items()},
}

# These were chosen on validation edges, the epochs included, so a run needs no validation again.
_CHOSEN: Settings = {"epochs": 12, "validation": 0.0}
_YELP = {**_CHOSEN, "temperature": 0.12, "negative_power": 1.0}
_AMAZON = {**_CHOSEN, "temperature": 0.1, "lr": 0.02, "steps_per_epoch": 50, "precision": "mixed"}
DATASETS: dict[str, dict[str, Settings]] = {
    "gowalla": {
        "fast": {
            **_CHOSEN,
            "num_layers": 4,
            "alpha": (0.3, 0.175, 0.175, 0.175, 0.175),
            "temperature": 0.11,
            "epochs": 20,
            "negative_power": 0.7,
            "l2": 0.02,
            "lr_decay": 0.98,
            "precision": "mixed",
        },
        "best": {
            **_CHOSEN,
            "alpha": (0.4, 0.25, 0.2, 0.15),
            "temperature": 0.1,
            "negative_power": 0.85,
        },
    },
    "yelp2018": {
        "fast": {**_YELP, "epochs": 8, "lr": 0.015},
        "best": {**_YELP, "lr": 0.012, "filter_beta": 0.2},
    },
    "amazon-book": {  # chosen on a fifth of its users
        "fast": _AMAZON,
        "best": {
            **_AMAZON,
            "l2": 0.05,
            "negative_power": 0.6,
            "filter_weight": 0.5,
            "filter_beta": 0.2,
        },
    },
}
