"""Every setting of a training run. A served model reads its own, so this imports no torch."""

import difflib
import math
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any

from ..datasets import PUBLISHED
from .presets import DATASETS, METHODS, PRESETS


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. The defaults are the authors' recipe; start from :meth:`preset`.

    >>> Config.preset("fast", dataset="gowalla", embedding_dim=32).num_layers
    4

    Attributes:
        model: The model that the settings are for. Any but ``"lightgcn"`` comes from
            ``baselines.build``, and is given to :class:`Trainer` as ``model``.
        embedding_dim: The width of the embeddings.
        num_layers: The number of layers; 0 is matrix factorisation.
        alpha: The layer weights, as :class:`LightGCN` takes them.
        norm: The normalisation, as :class:`LGConv` takes it.
        edge_dropout: The share of edges left out of each step.
        init: ``"normal"``; ``"smooth"``, noise smoothed over the graph, so that neighbours start
            close; or ``"xavier"``, uniform on the users' and on the items' rows apart.
        init_scale: The root mean square of the table's first values, unless they are Xavier's.
        loss: ``"bpr"`` or ``"softmax"``.
        l2: The weight of the L2 term on the batch's layer-0 embeddings.
        sample_by: Draw positives by ``"user"``, or visit every ``"edge"`` once an epoch.
        candidates: BPR only. The negative is the highest-scoring of this many unseen items.
        negatives: Softmax only. Each run of this many edges shares this many negatives.
        negative_power: Softmax only. Negatives are drawn by their degree to this power.
        temperature: Divides the cosines, in the softmax loss or a method's contrastive one.
            None scales it with the data: the more items share the edges, the lower it is.
        scoring: ``"inner"``, the inner product; or ``"cosine"``, what the softmax loss estimates:
            the cosine plus ``temperature * negative_power`` times the log of the item's degree.
        lr: Adam's learning rate.
        lr_decay: The share by which it falls, linearly, over ``epochs``.
        lr_plateau: Multiplies the rate after each validation that gains less than half a percent.
        batch_size: Edges in a step. None scales it with the data.
        steps_per_epoch: With ``batch_size=None``, about how many steps an epoch has.
        epochs: The most epochs to train.
        validation: The share of each user's training items to validate on, With more than 0,
            ``fit`` ends with the model of the best NDCG@20.
        validation_users: The most users to validate on.
        eval_every: Epochs between validations.
        patience: Stop after this many validations without a new best or, with ``lr_plateau``,
            once the rate has been cut this often. None never stops early.
        refit: After validation has chosen the epoch, train again on all the training edges.
        use_times: Whether ``Recommender.fit`` uses a log's times. It then validates on each user's
            last visit, draws recent edges more often, and weighs recency and trend.
        neighbours: With more than 0, ``Recommender.fit`` adds an item-to-item table with this many
            neighbours an item, and the items' trend, by weights that validation chooses.
        filter_weight: The weight of a :class:`GraphFilter` blended into the scores.
        filter_order: The filter's ``order``.
        filter_flatness: The filter's ``flatness``.
        filter_beta: The filter's ``beta``.
        seed: Fixes the start, the validation split and every sample.
        precision: ``"float32"``, or ``"mixed"``: products read 16-bit rows and sum in float32.
        device: Where to train. None is CUDA where present.
    """

    model: str = "lightgcn"
    embedding_dim: int = 64
    num_layers: int = 3
    alpha: float | str | tuple[float, ...] | None = None
    norm: str | tuple[float, float] = "sym"
    edge_dropout: float = 0.0
    init: str = "normal"
    init_scale: float = 0.1
    loss: str = "bpr"
    l2: float = 1e-4
    sample_by: str = "user"
    candidates: int = 1
    negatives: int = 256
    negative_power: float = 0.5
    temperature: float | None = 0.1
    scoring: str = "inner"
    lr: float = 1e-3
    lr_decay: float = 0.0
    lr_plateau: float = 1.0
    batch_size: int | None = 2048
    steps_per_epoch: int = 100
    epochs: int = 1000
    validation: float = 0.0
    validation_users: int = 65_536
    eval_every: int = 1
    patience: int | None = None
    refit: bool = False
    use_times: bool = False
    neighbours: int = 0
    filter_weight: float = 0.0
    filter_order: int = 8
    filter_flatness: float = 1.5
    filter_beta: float = 0.4
    seed: int = 0
    precision: str = "float32"
    device: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _plain(getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            if not _RULES[field.name][1](value):
                raise ValueError(f"{field.name} must be {_RULES[field.name][0]}, not {value!r}.")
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
        known = [field.name for field in fields(cls)]
        for key in changes.keys() - known:
            near = difflib.get_close_matches(key, known) or known
            raise ValueError(f"There is no setting {key!r}. Did you mean {' or '.join(near)}?")
        chosen = DATASETS.get(dataset or "", {}).get(name, {})
        depth = chosen.get("num_layers", cls.num_layers)
        if changes.get("num_layers", depth) != depth:
            chosen = {**chosen, "alpha": None}  # the chosen weights are for the chosen depth
        return cls(**{**PRESETS[name], **chosen, **changes})


def changed_settings(config: Config) -> dict[str, Any]:
    """What a user chose: the settings that are neither the nearest preset's nor the default."""
    own, default = asdict(config), asdict(Config())
    presets = (asdict(Config.preset(name, data)) for name in PRESETS for data in (None, *DATASETS))
    nearest = min(presets, key=lambda preset: sum(own[name] != preset[name] for name in own))
    return {name: v for name, v in own.items() if v not in (nearest[name], default[name])}


def _plain(value: Any) -> Any:
    """``value`` in the types that hash, and that JSON stores."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if type(value).__name__ == "device":  # torch's
        return str(value)
    return tuple(map(_plain, value)) if isinstance(value, (list, tuple)) else value


def _is_device(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]*))?", value))


def _are_finite(values: Any) -> bool:
    """Whether this is a number, or nested tuples of them, that float32 holds."""
    if isinstance(values, tuple):
        return all(map(_are_finite, values))
    return isinstance(values, Real) and abs(float(values)) < 3.4e38


def _is_norm(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return value in _NORMS or (is_pair and all(_FINITE[1](power) for power in value))


_Rule = tuple[str, Callable[[Any], bool]]


def _number(words: str, holds: Callable[[Any], bool], kind: type = Real) -> _Rule:
    return words, lambda v: isinstance(v, kind) and not isinstance(v, bool) and holds(v)


def _one_of(*names: str) -> _Rule:
    return " or ".join(map(repr, names)), lambda value: value in names


def _optional(rule: _Rule) -> _Rule:
    return f"{rule[0]}, or None", lambda value: value is None or rule[1](value)


_COUNT = _number("a whole number from 1 on", lambda v: 1 <= v < 2**31, Integral)
_WHOLE = _number("a whole number from 0 on", lambda v: 0 <= v < 2**63, Integral)
_POSITIVE = _number("a number above 0 and below 1e30", lambda v: 0 < v < 1e30)
_NOT_NEGATIVE = _number("a number from 0 on", lambda v: 0 <= v < math.inf)
_SHARE = _number("from 0 to below 1", lambda v: 0 <= v < 1)
_FINITE = _number("a finite number", math.isfinite)
_ALPHAS = ("single", "learned", "per-node")
_NORMS = ("sym", "left", "right", "l1", "l1-left", "l1-right")
_RULES: dict[str, _Rule] = {
    "model": _one_of("lightgcn", *METHODS),
    "alpha": (
        f"finite numbers, one of {', '.join(_ALPHAS)}, or None",
        lambda value: value in (None, *_ALPHAS) or _are_finite(value),
    ),
    "norm": (f"one of {', '.join(_NORMS)} or two exponents", _is_norm),
    **dict.fromkeys(("embedding_dim", "candidates", "negatives", "epochs"), _COUNT),
    **dict.fromkeys(("eval_every", "steps_per_epoch", "validation_users"), _COUNT),
    "seed": _WHOLE,
    "neighbours": _number("a whole number from 0 to 2048", lambda v: 0 <= v <= 2048, Integral),
    "lr_plateau": _number("above 0 and at most 1", lambda v: 0 < v <= 1),
    "scoring": _one_of("inner", "cosine"),
    "num_layers": _number("a whole number from 0 to 1000", lambda v: 0 <= v <= 1000, Integral),
    "filter_order": _number("a whole number from 1 to 1000", lambda v: 1 <= v <= 1000, Integral),
    **dict.fromkeys(("batch_size", "patience"), _optional(_COUNT)),
    **dict.fromkeys(("init_scale", "lr", "filter_flatness"), _POSITIVE),
    "temperature": _optional(_POSITIVE),
    **dict.fromkeys(("l2", "negative_power"), _NOT_NEGATIVE),
    **dict.fromkeys(("edge_dropout", "lr_decay", "validation"), _SHARE),
    "filter_weight": _number("from 0 to 1", lambda v: 0 <= v <= 1),
    "filter_beta": _FINITE,
    "init": _one_of("normal", "smooth", "xavier"),
    "precision": _one_of("float32", "mixed"),
    "loss": _one_of("bpr", "softmax"),
    "sample_by": _one_of("user", "edge"),
    **dict.fromkeys(("refit", "use_times"), ("True or False", lambda v: isinstance(v, bool))),
    "device": _optional(("'cpu', 'cuda' or 'cuda:N'", _is_device)),
}
