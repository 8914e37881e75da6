"""Every setting of a training run. A served model reads its own, so this imports no torch."""

import dataclasses
import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import InitVar, asdict, dataclass, field, fields
from functools import wraps
from numbers import Integral, Real
from typing import Any, NamedTuple

from .datasets import PUBLISHED
from .presets import DATASETS, METHODS, PRESETS


class Rule(NamedTuple):
    """The values that a setting may take, in words and as a test."""

    words: str
    allows: Callable[[Any], bool]

    def or_none(self) -> "Rule":
        return Rule(f"{self.words}, or None", lambda value: value is None or self.allows(value))


def _number(words: str, allows: Callable[[Any], bool], kind: type = Real) -> Rule:
    return Rule(words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and allows(v))


def _whole(least: int, most: int) -> Rule:
    return _number(f"a whole number from {least} to {most}", lambda v: least <= v <= most, Integral)


def _one_of(*names: str) -> Rule:
    return Rule(" or ".join(map(repr, names)), lambda value: value in names)


def _text(words: str, pattern: str) -> Rule:
    return Rule(words, lambda value: isinstance(value, str) and bool(re.fullmatch(pattern, value)))


def _fits_float32(values: Any) -> bool:
    if isinstance(values, tuple):
        return all(map(_fits_float32, values))
    return isinstance(values, Real) and abs(float(values)) < 3.4e38


COUNT, SEED = _whole(1, 2**31 - 1), _whole(0, 2**63 - 1)
POSITIVE = _number("a number above 0 and below 1e30", lambda v: 0 < v < 1e30)
NOT_NEGATIVE = _number("a number from 0 on", lambda v: 0 <= v < math.inf)
SHARE = _number("from 0 to below 1", lambda v: 0 <= v < 1)
FINITE = _number("a finite number", math.isfinite)
FLAG = Rule("True or False", lambda value: isinstance(value, bool))
ALPHAS = ("single", "learned", "per-node")
ALPHA = Rule(
    f"finite numbers or one of {', '.join(ALPHAS)}", lambda v: v in ALPHAS or _fits_float32(v)
)
NORMS = ("sym", "left", "right", "l1", "l1-left", "l1-right")
NORM = Rule(
    f"one of {', '.join(NORMS)} or two exponents",
    lambda v: v in NORMS or (isinstance(v, tuple) and len(v) == 2 and all(map(FINITE.allows, v))),
)
METRIC = _text(
    "recall, ndcg, precision, hit_rate, map or mrr at a list length, such as 'recall@20'",
    r"(recall|ndcg|precision|hit_rate|map|mrr)@[1-9][0-9]{0,5}",
)
DEVICE = _text("'cpu', 'cuda' or 'cuda:N'", r"(cpu|cuda)(:(0|[1-9][0-9]*))?")


def _setting(group: str, default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"group": group, "rule": rule})


class Origin(NamedTuple):
    """Where a :class:`Config` comes from: its preset, and the settings that the user gave."""

    preset: str | None = None
    dataset: str | None = None
    given: tuple[str, ...] = ()
    values: Mapping[str, Any] = {}  # lets a copy made by dataclasses.replace see what was changed


def _record_given(cls: Any) -> Any:
    """Let a dataclass see which arguments it was called with, even those equal to a default."""
    init, defaults = cls.__init__, {one.name: one.default for one in fields(cls)}

    @wraps(init)
    def __init__(self: Any, *, origin: Origin | None = None, **settings: Any) -> None:
        # A full copy of another Config's values does not say which of them the user gave.
        from_copy = Origin(values=defaults) if settings.keys() == defaults.keys() else None
        init(self, origin=origin or from_copy or Origin(given=tuple(settings)), **settings)

    cls.__init__ = __init__
    return cls


@_record_given
@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. The defaults are the authors' recipe; start from :meth:`preset`.

    Each setting is declared below with its group, default, rule and description.

    >>> Config.preset("fast", dataset="gowalla", embedding_dim=32).num_layers
    4
    """

    model: str = _setting("run", "lightgcn", _one_of("lightgcn", *METHODS))
    """The model that the settings are for. Give any but "lightgcn" to Trainer as ``model``."""
    embedding_dim: int = _setting("model", 64, COUNT)
    """The width of the embeddings."""
    num_layers: int = _setting("model", 3, _whole(0, 1000))
    """The number of layers; 0 is matrix factorisation."""
    alpha: float | str | tuple[float, ...] | None = _setting("model", None, ALPHA.or_none())
    """The layer weights, as :class:`LightGCN` takes them."""
    norm: str | tuple[float, float] = _setting("model", "sym", NORM)
    """The normalisation, as :class:`LGConv` takes it."""
    edge_dropout: float = _setting("model", 0.0, SHARE)
    """The share of the edges that each step leaves out."""
    init: str = _setting("init", "normal", _one_of("normal", "smooth", "xavier"))
    """The first table. "smooth" is noise averaged over the graph, so neighbours start close."""
    init_scale: float = _setting("init", 0.1, POSITIVE)
    """The root mean square of the first table, unless it is Xavier's."""

    loss: str = _setting("objective", "bpr", _one_of("bpr", "softmax"))
    """The ranking loss. The group of the same name has its settings."""
    l2: float = _setting("objective", 1e-4, NOT_NEGATIVE)
    """The weight of the L2 term on the batch's layer-0 embeddings."""
    sample_by: str = _setting("objective", "user", _one_of("user", "edge", "weight"))
    """Draw positives by "user", visit every "edge" once an epoch, or draw edges by "weight"."""
    candidates: int = _setting("bpr", 1, COUNT)
    """The negative is the highest-scoring of this many unseen items."""
    negatives: int = _setting("softmax", 256, COUNT)
    """Each run of this many edges shares this many negatives."""
    negative_power: float = _setting("softmax", 0.5, NOT_NEGATIVE)
    """Negatives are drawn by their degree to this power."""
    temperature: float | None = _setting("softmax", 0.1, POSITIVE.or_none())
    """Divides the cosines, also in a contrastive method. None is lower for more items."""
    scoring: str = _setting("objective", "inner", _one_of("inner", "cosine"))
    """Rank by inner product, or by cosine + temperature * negative_power * log(item degree)."""

    lr: float = _setting("schedule", 1e-3, POSITIVE)
    """The learning rate."""
    lr_decay: float = _setting("schedule", 0.0, SHARE)
    """The share by which the rate falls, linearly, over ``epochs``."""
    clip_norm: float | None = _setting("schedule", None, POSITIVE.or_none())
    """Gradients are scaled down to at most this total norm."""
    batch_size: int | None = _setting("schedule", 2048, COUNT.or_none())
    """Edges in a step. None scales it with the data."""
    steps_per_epoch: int = _setting("schedule", 100, COUNT)
    """With ``batch_size=None``, about how many steps an epoch has."""
    epochs: int = _setting("schedule", 1000, COUNT)
    """The most epochs to train."""

    validation: float = _setting("validation", 0.0, SHARE)
    """The share of each user's items to validate on. ``fit`` then keeps the best epoch."""
    split_seed: int | None = _setting("validation", None, SEED.or_none())
    """Fixes the validation split apart from the run. None follows ``seed``."""
    validation_users: int = _setting("validation", 65_536, COUNT)
    """The most users to validate on."""
    metric: str = _setting("validation", "ndcg@20", METRIC)
    """The validation metric that chooses the epoch."""
    eval_every: int = _setting("validation", 1, COUNT)
    """Epochs between validations."""
    patience: int | None = _setting("validation", None, COUNT.or_none())
    """Stop after this many validations with no new best, or this many cuts by ``lr_plateau``."""
    lr_plateau: float = _setting("validation", 1.0, _number("in (0, 1]", lambda v: 0 < v <= 1))
    """Multiplies the rate after each validation that gains less than half a percent."""
    refit: bool = _setting("validation", False, FLAG)
    """After validation has chosen the epoch, train again on all the training edges."""
    refit_epochs: int | None = _setting("validation", None, COUNT.or_none())
    """If set, a refit goes on from the best weights for this many epochs, and does not restart."""

    use_times: bool = _setting("recommender", False, FLAG)
    """Whether ``Recommender.fit`` uses a log's times, for validation, recency and trend."""
    neighbours: int = _setting("recommender", 0, _whole(0, 2048))
    """The width of the item-to-item table that ``Recommender.fit`` adds. With 0 it adds none."""

    filter_weight: float = _setting("filter", 0.0, _number("from 0 to 1", lambda v: 0 <= v <= 1))
    """The weight of a :class:`GraphFilter` that is blended into the scores."""
    filter_order: int = _setting("filter", 8, _whole(1, 1000))
    """The filter's ``order``."""
    filter_flatness: float = _setting("filter", 1.5, POSITIVE)
    """The filter's ``flatness``."""
    filter_beta: float = _setting("filter", 0.4, FINITE)
    """The filter's ``beta``."""

    seed: int = _setting("run", 0, SEED)
    """Fixes the first table and every sample."""
    precision: str = _setting("run", "float32", _one_of("float32", "mixed"))
    """With "mixed", products read 16-bit rows and sum in float32."""
    device: str | None = _setting("run", None, DEVICE.or_none())
    """Where to train. None is CUDA where present."""

    origin: InitVar[Origin | None] = None  # no setting; dataclasses.replace carries it along

    def __post_init__(self, origin: Origin | None) -> None:
        assert origin is not None
        for one in fields(self):
            value, rule = _to_plain(getattr(self, one.name)), one.metadata["rule"]
            object.__setattr__(self, one.name, value)
            if not rule.allows(value):
                raise ValueError(f"{one.name} must be {rule.words}, not {value!r}.")
        values = asdict(self)
        changed = (name for name, value in origin.values.items() if values[name] != value)
        given = tuple(dict.fromkeys((*origin.given, *changed)))
        object.__setattr__(self, "origin", origin._replace(given=given, values=values))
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
        """``"auto"``, ``"paper"``, ``"fast"``, ``"best"`` or a method's, with any ``changes``.

        ``dataset`` (``"gowalla"``, ``"yelp2018"`` or ``"amazon-book"``) adds those chosen for it.
        """
        if name not in PRESETS:
            raise ValueError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        if dataset is not None and dataset not in PUBLISHED:
            raise ValueError(f"dataset must be one of {', '.join(PUBLISHED)}, not {dataset!r}.")
        known = [one.name for one in fields(cls)]
        for key in changes.keys() - known:
            near = difflib.get_close_matches(key, known) or known
            raise ValueError(f"There is no setting {key!r}. Did you mean {' or '.join(near)}?")
        chosen = DATASETS.get(dataset or "", {}).get(name, {})
        depth = chosen.get("num_layers", cls.num_layers)
        if changes.get("num_layers", depth) != depth:
            chosen = {**chosen, "alpha": None}  # the chosen weights are for the chosen depth
        settings = {**PRESETS[name], **chosen, **changes}
        return cls(**settings, origin=Origin(name, dataset, tuple(changes)))

    def replace(self, **changes: Any) -> "Config":
        """A copy with these settings changed."""
        origin = origin_of(self)
        origin = origin._replace(given=(*origin.given, *changes))
        return dataclasses.replace(self, origin=origin, **changes)


def origin_of(config: Config) -> Origin:
    """The preset that ``config`` comes from, and the names of the settings that the user gave."""
    return vars(config)["origin"]


def group(config: Config, *names: str) -> dict[str, Any]:
    """The settings of these groups, by name."""
    chosen = (one.name for one in fields(config) if one.metadata["group"] in names)
    return {name: getattr(config, name) for name in chosen}


def restore(settings: Mapping[str, Any], **changes: Any) -> Config:
    """The ``Config`` of stored settings. None of them counts as given by the user."""
    return Config(**{**settings, **changes}, origin=Origin())


def adjust(config: Config, **changes: Any) -> Config:
    """A copy with changes that the library makes. They do not count as given by the user."""
    return dataclasses.replace(config, origin=origin_of(config)._replace(values={}), **changes)


def _to_plain(value: Any) -> Any:
    """``value`` in the types that can be hashed and stored as JSON."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if type(value).__name__ == "device":  # torch's
        return str(value)
    return tuple(map(_to_plain, value)) if isinstance(value, (list, tuple)) else value
