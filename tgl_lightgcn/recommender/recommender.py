"""From a log in your own ids to recommendations in them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._storage import StrPath
from ..config import Config
from ..logs.interactions import Interactions
from ..serving import Snapshot, model_file
from ..serving.catalogue import described
from ..serving.placing import with_items
from . import updating
from .defaults import default_preset, fitted_to
from .given_vectors import from_vectors
from .rankers import ranker_for, with_torch
from .upkeep import Record, Upkeep, as_log
from .verdict import defeat

if TYPE_CHECKING:
    import torch
    from torch_geometric.data import HeteroData


class Recommender(Upkeep):
    """A trained model with its ids and its graph. Make one with :meth:`fit` or :meth:`load`.

    Methods take one id or several, and match ids as text. Lists come best first, with ranks from 1,
    and are shorter than ``k`` where too few items are left. An unknown id is a ``KeyError``.
    Any number of threads may call any method.

    Attributes:
        history: What ``Trainer.fit`` returned. A loaded recommender has none.

    >>> rec = Recommender.from_embeddings([[1.0, 0.0]], [[0.5, 0.0], [0.0, 1.0], [2.0, 0.0]])
    >>> rec.recommend(0, k=2)
       user  item  score  rank
    0     0     2    2.0     1
    1     0     0    0.5     2
    """

    def __init__(self, snapshot: Snapshot, device: str | None = None) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError("Use Recommender.fit(log) or Recommender.load(path).")
        self._ranker = ranker_for(snapshot, device)
        self._user_model = None
        self.history = []

    @classmethod
    def fit(
        cls,
        log: "Interactions | HeteroData",
        config: Config | None = None,
        *,
        model: "torch.nn.Module | None" = None,
        items: pd.DataFrame | None = None,
        checkpoint: StrPath | None = None,
        callback: Callable[[Record], object] | None = None,
        progress: bool = True,
    ) -> "Recommender":
        """Train on ``log``, by default with the preset ``"auto"``. See :meth:`Trainer.fit`.

        The default is ``"fast"`` with a ``model``, or with a ``checkpoint`` of a run that had it.

        ``model`` is any model with ``get_embedding``, built for ``log.to_hetero_data()``. Only its
        final embeddings are kept, so :meth:`explain`, :meth:`recommend_for` and :meth:`update`
        refuse it. ``items`` is a table for :meth:`add_items`.
        """
        fitting, log = with_torch("fitting", "Training"), as_log(log)
        content = None if items is None else described(items)
        if config is None:
            config = fitted_to(log, Config.preset(default_preset(model is not None, checkpoint)))
        events = log._events.compact() if model is None else log._events
        history = updating.history_of(log, events)
        options = {"checkpoint": checkpoint, "callback": callback, "progress": progress}
        snapshot, records = fitting.fit(
            events.users, events.items, history, config, model, **options
        )
        snapshot = snapshot.keeping(*snapshot.with_history())  # an id with no row is an unknown one
        snapshot = snapshot if content is None else with_items(snapshot, *content)
        recommender = cls(updating.remembering(snapshot, log), config.device)
        recommender.history, recommender._user_model = records, model
        return recommender

    @classmethod
    def from_embeddings(
        cls, users: Any, items: Any, seen: "Interactions | HeteroData | None" = None
    ) -> "Recommender":
        """Serve vectors that were trained elsewhere, by their inner product.

        Args:
            users: ``[users, F]``: a DataFrame indexed by id, as :meth:`embeddings` gives, or an
                array or tensor in the order of ``seen.user_ids``. With neither, ids count from 0.
            items: ``[items, F]``, likewise.
            seen: The pairs that lists leave out.
        """
        return cls(from_vectors(users, items, None if seen is None else as_log(seen)))

    def evaluate(
        self,
        test: Interactions,
        k: int | Sequence[int] = 20,
        *,
        group: Any = None,
        exclude_seen: bool = True,
        popularity: bool = False,
    ) -> dict[str, float]:
        """The metrics of :func:`evaluate` on held-out pairs, with its options.

        An unknown item counts as a miss. Pairs of unknown users are left out, with a warning, and
        so are pairs that were trained on unless ``exclude_seen=False``.
        """
        evaluation = with_torch("evaluation", "Evaluation")
        return evaluation.evaluate(
            self._ranker, test, k, group, exclude_seen, popularity=popularity
        )

    def compare(
        self,
        test: Interactions | None = None,
        k: int | Sequence[int] = 20,
        *,
        lists: Mapping[str, pd.DataFrame] | None = None,
        exclude_seen: bool = True,
        group: Any = None,
    ) -> pd.DataFrame:
        """A row of metrics for the ``"model"`` and for each baseline. Warns if one has more NDCG.

        The baselines are ``"most popular"``; with times, ``"recently popular"``; with
        ``exclude_seen=False``, ``"buy again"``; and, if the model has one, its ``"item table
        alone"``. The columns are those of :meth:`evaluate`, with coverage and mean popularity.

        Args:
            test: Held-out pairs. Without them, the result is that of the fit's validation, which
                also chose the model's settings and so flatters it a little.
            k: One list length or several.
            lists: By name, other tools' lists to score too: frames of ``user``, ``item``, and
                ``rank`` or ``score``.
            exclude_seen: Whether every list leaves out its user's own items.
            group: As in :meth:`evaluate`.
        """
        if test is None and (lists is not None or k != 20 or not exclude_seen):
            raise ValueError("k, lists and exclude_seen need held-out pairs. Give test.")
        table = self._comparison(test, k, {} if lists is None else lists, exclude_seen, group)
        if table is None:
            raise ValueError("This model was not validated. Give held-out pairs as test.")
        if verdict := defeat(table):
            warnings.warn(verdict, stacklevel=2)
        return pd.DataFrame.from_dict(table, orient="index")

    def save(self, path: StrPath) -> None:
        """Write all that serving needs as one safetensors file, whole or not at all."""
        model_file.write(path, self._ranker.snapshot)

    @classmethod
    def load(cls, path: StrPath, device: "str | torch.device | None" = None) -> "Recommender":
        """Open a saved recommender. This runs no code, and on a CPU it needs no torch.

        ``device`` answers every request. By default the CPU does, and CUDA, where present, takes
        the largest ones and any training.
        """
        device = Config(device=device).device  # type: ignore[arg-type]

        def from_version_1(*parts: Any) -> Snapshot:
            return with_torch("fitting", f"{path}, of format version 1,").from_version_1(*parts)

        return cls(model_file.read(path, from_version_1), device)

    @property
    def config(self) -> Config:
        """The settings that it was trained with."""
        ranker = self._ranker
        if ranker.snapshot.config is None:
            raise AttributeError("This recommender was made from embeddings, and has no config.")
        return Config(**ranker.snapshot.config, device=ranker.device)

    @property
    def reading(self) -> dict[str, Any]:
        """How its log was read, as arguments for :meth:`Interactions.read`."""
        return deepcopy(self._ranker.snapshot.reading or {})

    @property
    def model(self) -> "torch.nn.Module":
        """The ``model`` given to :meth:`fit`, or else a :class:`LightGCN` on a copy of the weights.

        The latter counts along :attr:`user_ids` and :attr:`item_ids`. With ``scoring="cosine"`` it
        is wrapped to rank by that score, and its attribute ``model`` is the bare one.
        """
        ranker = self._ranker
        if ranker.snapshot.layers is not None:
            return with_torch("fitting", "The model").scoring_model(ranker.snapshot, ranker.device)
        if self._user_model is None:
            raise AttributeError("This recommender has only the vectors of its model.")
        return self._user_model

    def __repr__(self) -> str:
        users, items = self._ranker.snapshot.num_nodes
        return f"Recommender(users={users}, items={items})"

    def _comparison(self, test: Interactions | None, *options: Any) -> dict[str, Any] | None:
        if test is None:
            return self._ranker.snapshot.validation
        return with_torch("evaluation", "Evaluation").compare(self._ranker, test, *options)
