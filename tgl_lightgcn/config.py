"""Every setting of a training run. A served model reads its own, so this imports no torch."""

import dataclasses
import difflib
import re
from collections.abc import Mapping
from dataclasses import InitVar, asdict, dataclass, fields
from types import NoneType
from typing import Annotated, Any, get_args

from . import _checks
from ._checks import Rule, one_of
from .presets import DATASETS, METHODS, PRESETS, Settings


def _number(rule: Rule) -> Rule:
    """``rule`` for a setting, which is stored and so must be a plain number."""
    return Rule(rule.words, lambda v: type(v) in (int, float) and rule.allows(v))


def _whole(least: int, most: int) -> Rule:
    words = f"a whole number from {least} to {most}"
    return Rule(words, lambda v: type(v) is int and least <= v <= most)


def _text(words: str, pattern: str) -> Rule:
    return Rule(words, lambda value: re.fullmatch(pattern, str(value)))


def _are_finite(values: object) -> bool:
    return isinstance(values, tuple) and all(map(FINITE.allows, values))


COUNT = _whole(1, 2**31 - 1)
SEED = _whole(0, 2**63 - 1)
POSITIVE = _number(_checks.POSITIVE)
NOT_NEGATIVE = _number(_checks.NOT_NEGATIVE)
SHARE = _number(_checks.SHARE)
WEIGHT = _number(_checks.WEIGHT)
FINITE = _number(_checks.FINITE)
FACTOR = _number(Rule("in (0, 1]", lambda v: 0 < v <= 1))
FLAG = Rule("True or False", lambda value: isinstance(value, bool))
ALPHAS = ("single", "learned", "per-node")
ALPHA = Rule(
    f"finite numbers or one of {ALPHAS}",
    lambda v: v in ALPHAS or FINITE.allows(v) or _are_finite(v),
)
NORMS = ("sym", "left", "right", "l1", "l1-left", "l1-right")
NORM = Rule(
    f"one of {NORMS} or two exponents", lambda v: v in NORMS or (_are_finite(v) and len(v) == 2)
)
METRIC = _text(
    "recall, ndcg, precision, hit_rate, map or mrr at a list length, such as 'recall@20'",
    r"(recall|ndcg|precision|hit_rate|map|mrr)@[1-9][0-9]{0,5}",
)
DEVICE = _text("'cpu', 'cuda' or 'cuda:N'", r"(cpu|cuda)(:(0|[1-9][0-9]*))?")
_NAMED = ...  # in place of a preset's value, for a setting that the user named: no value equals it


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. The defaults are the authors' recipe; start from :meth:`preset`.

    Each setting is declared below with its type, rule, group, default and description.

    >>> Config.preset("fast", dataset="gowalla", embedding_dim=32).num_layers
    4
    """

    model: Annotated[str, one_of("lightgcn", *METHODS), "run"] = "lightgcn"
    """The model that the settings are for. Give any but "lightgcn" to Trainer as ``model``."""
    embedding_dim: Annotated[int, COUNT, "shape"] = 64
    """The width of the embeddings."""
    num_layers: Annotated[int, _whole(0, 1000), "shape"] = 3
    """The number of layers; 0 is matrix factorisation."""
    alpha: Annotated[float | str | tuple[float, ...] | None, ALPHA, "shape"] = None
    """The layer weights, as :class:`LightGCN` takes them."""
    norm: Annotated[str | tuple[float, float], NORM, "shape"] = "sym"
    """The normalisation, as :class:`LGConv` takes it."""
    edge_dropout: Annotated[float, SHARE, "shape"] = 0.0
    """The share of the edges that each step leaves out."""
    init: Annotated[str, one_of("normal", "smooth", "xavier"), "init"] = "normal"
    """The first table. "smooth" is noise averaged over the graph, so neighbours start close."""
    init_scale: Annotated[float, POSITIVE, "init"] = 0.1
    """The root mean square of the first table, unless it is Xavier's."""

    loss: Annotated[str, one_of("bpr", "softmax"), "objective"] = "bpr"
    """The ranking loss. The group of the same name has its settings."""
    l2: Annotated[float, NOT_NEGATIVE, "objective"] = 1e-4
    """The weight of the L2 term on the batch's layer-0 embeddings."""
    sample_by: Annotated[str, one_of("user", "edge", "weight"), "objective"] = "user"
    """Draw positives by "user", visit every "edge" once an epoch, or draw edges by "weight"."""
    candidates: Annotated[int, COUNT, "bpr"] = 1
    """The negative is the highest-scoring of this many unseen items."""
    negatives: Annotated[int, COUNT, "softmax"] = 256
    """Each run of this many edges shares this many negatives."""
    negative_power: Annotated[float, NOT_NEGATIVE, "softmax"] = 0.5
    """Negatives are drawn by their degree to this power."""
    temperature: Annotated[float | None, POSITIVE, "softmax"] = 0.1
    """Divides the cosines, also in a contrastive method. None is lower for more items."""
    scoring: Annotated[str, one_of("inner", "cosine"), "objective"] = "inner"
    """Rank by inner product, or by cosine + temperature * negative_power * log(item degree)."""

    lr: Annotated[float, POSITIVE, "schedule"] = 1e-3
    """The learning rate."""
    lr_decay: Annotated[float, SHARE, "schedule"] = 0.0
    """The share by which the rate falls, linearly, over ``epochs``."""
    clip_norm: Annotated[float | None, POSITIVE, "schedule"] = None
    """Gradients are scaled down to at most this total norm."""
    batch_size: Annotated[int | None, COUNT, "schedule"] = 2048
    """Edges in a step. None scales it with the data."""
    steps_per_epoch: Annotated[int, COUNT, "schedule"] = 100
    """With ``batch_size=None``, about how many steps an epoch has."""
    epochs: Annotated[int, COUNT, "schedule"] = 1000
    """The most epochs to train."""

    validation: Annotated[float, SHARE, "validation"] = 0.0
    """The share of each user's items to validate on. ``fit`` then keeps the best epoch."""
    split_seed: Annotated[int | None, SEED, "validation"] = None
    """Fixes the validation split apart from the run. None follows ``seed``."""
    validation_users: Annotated[int, COUNT, "validation"] = 65_536
    """The most users to validate on."""
    metric: Annotated[str, METRIC, "validation"] = "ndcg@20"
    """The validation metric that chooses the epoch."""
    eval_every: Annotated[int, COUNT, "validation"] = 1
    """Epochs between validations."""
    patience: Annotated[int | None, COUNT, "validation"] = None
    """Stop after this many validations with no new best, or this many cuts by ``lr_plateau``."""
    lr_plateau: Annotated[float, FACTOR, "validation"] = 1.0
    """Multiplies the rate after each validation that gains less than half a percent."""
    refit: Annotated[bool, FLAG, "validation"] = False
    """After validation has chosen the epoch, train again on all the training edges."""
    refit_epochs: Annotated[int | None, COUNT, "validation"] = None
    """If set, a refit goes on from the best weights for this many epochs, and does not restart."""

    use_times: Annotated[bool, FLAG, "recommender"] = False
    """Whether ``Recommender.fit`` uses a log's times, for validation, recency and trend."""
    neighbours: Annotated[int, _whole(0, 2048), "recommender"] = 0
    """The width of the item-to-item table that ``Recommender.fit`` adds. With 0 it adds none."""

    filter_weight: Annotated[float, WEIGHT, "filter"] = 0.0
    """The weight of a :class:`GraphFilter` that is blended into the scores."""
    filter_order: Annotated[int, _whole(1, 1000), "filter"] = 8
    """The filter's ``order``."""
    filter_flatness: Annotated[float, POSITIVE, "filter"] = 1.5
    """The filter's ``flatness``."""
    filter_beta: Annotated[float, FINITE, "filter"] = 0.4
    """The filter's ``beta``."""

    seed: Annotated[int, SEED, "run"] = 0
    """Fixes the first table and every sample."""
    precision: Annotated[str, one_of("float32", "mixed"), "run"] = "float32"
    """With "mixed", products read 16-bit rows and sum in float32."""
    device: Annotated[str | None, DEVICE, "run"] = None
    """Where to train. None is CUDA where present."""

    origin: InitVar[Settings | None] = None
    """No setting: the preset's values, which a copy keeps. What differs from them is the user's."""

    def __post_init__(self, origin: Settings | None) -> None:
        vars(self)["origin"] = origin or {}
        for name, (kind, rule, _) in _DECLARED.items():
            value = vars(self)[name] = _to_plain(getattr(self, name))
            if value is not None or NoneType not in get_args(kind):
                rule.check(value, name)
        if isinstance(self.alpha, tuple) and len(self.alpha) != self.num_layers + 1:
            raise ValueError(
                f"alpha has {len(self.alpha)} weights, and {self.num_layers} layers need "
                f"{self.num_layers + 1}: the first is for layer 0."
            )
        if self.loss == "softmax" and self.candidates != 1:
            raise ValueError("candidates cannot apply to the softmax loss. Set loss='bpr'.")
        if self.scoring == "cosine" and self.loss != "softmax":
            raise ValueError("scoring='cosine' needs loss='softmax'. Start from the preset 'fast'.")
        if self.filter_weight and (self.neighbours or self.scoring == "cosine"):
            raise ValueError(
                "filter_weight cannot apply with neighbours or scoring='cosine'. "
                "Start from the preset 'best'."
            )

    @classmethod
    def preset(cls, name: str, dataset: str | None = None, **changes: Any) -> "Config":
        """A preset with any ``changes``: ``"auto"``, ``"links"``, ``"paper"``, ``"fast"``,
        ``"best"`` or a method's name.

        ``dataset`` (``"gowalla"``, ``"yelp2018"`` or ``"amazon-book"``) adds those chosen for it.
        """
        one_of(*PRESETS).check(name, "The preset")
        one_of(*DATASETS, None).check(dataset, "dataset")
        for key in changes.keys() - _DECLARED:
            near = difflib.get_close_matches(key, _DECLARED) or _DECLARED
            raise ValueError(f"There is no setting {key!r}. Did you mean {' or '.join(near)}?")
        preset = restore(PRESETS[name] | DATASETS.get(dataset or "", {}).get(name, {}))
        if changes.get("num_layers", preset.num_layers) != preset.num_layers:
            preset = adjust(preset, alpha=None)  # its weights are for its own depth
        return preset.replace(**changes)

    def replace(self, **changes: Any) -> "Config":
        """A copy with these settings changed."""
        origin = vars(self)["origin"] | dict.fromkeys(changes, _NAMED)
        return dataclasses.replace(self, origin=origin, **changes)


_DECLARED = {one.name: get_args(one.type) for one in fields(Config)}


def given_settings(config: Config) -> Settings:
    """The settings that are the user's: those that differ from the preset, or that they named."""
    preset = asdict(Config()) | vars(config)["origin"]
    return {name: value for name, value in asdict(config).items() if value != preset[name]}


def group_of(name: str) -> str:
    """The group of a setting."""
    return _DECLARED[name][2]


def group(config: Config, *names: str) -> Settings:
    """The settings of these groups, by name."""
    return {name: value for name, value in asdict(config).items() if group_of(name) in names}


def adjust(config: Config, **changes: Any) -> Config:
    """A copy with changes that the library makes. They do not count as given by the user."""
    origin = vars(config)["origin"] | {name: _to_plain(value) for name, value in changes.items()}
    return dataclasses.replace(config, origin=origin, **changes)


def restore(settings: Mapping[str, Any], **changes: Any) -> Config:
    """The ``Config`` of stored settings. None of them counts as given by the user."""
    return adjust(Config(), **{**settings, **changes})


def _to_plain(value: Any) -> Any:
    """``value`` in the types that can be hashed and stored as JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if type(value).__name__ == "device":  # torch's
        return str(value)
    return tuple(map(_to_plain, value)) if isinstance(value, (list, tuple)) else value
