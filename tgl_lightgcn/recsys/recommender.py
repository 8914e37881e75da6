"""From a log in your own ids to recommendations in them."""

import math
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pandas as pd

from .._checks import WEIGHT, check_count, check_type
from .._storage import StrPath
from ..config import Config, adjust, restore
from .fit.devices import has_torch, on_device, require_torch
from .logs.ids import Vocabulary
from .logs.interactions import Interactions
from .logs.pairs import Array
from .model import from_logs, model_file, queries
from .model.catalogue import parse_item_table
from .model.new_items import add_items
from .model.queries import Options
from .model.requests import (
    Ids,
    ItemLists,
    advice_for,
    as_id_list,
    distinct,
    positions,
    role_column,
)
from .model.rules import mask_without
from .model.snapshot import Snapshot
from .model.summary import better_baseline

if TYPE_CHECKING:
    import torch
    from torch_geometric.data import HeteroData

Record = dict[str, Any]
# Kept apart from the recommenders, so that those can be copied. A forked child drops them, because
# the thread that held one does not exist there.
_WRITE_LOCKS: "WeakKeyDictionary[Recommender, threading.Lock]" = WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WRITE_LOCKS.clear)


class Recommender:
    """A trained model with its ids and its graph. Make one with :meth:`fit` or :meth:`load`.

    Methods take one id or several, and match ids as text. Lists come best first, with ranks from 1,
    and are shorter than ``k`` where too few items are left. An unknown id is a ``KeyError``.
    Any number of threads may call any method. A method that changes the model returns it. A forked
    worker's changes are its own, and if its parent had loaded torch, it trains on one CPU thread.

    Attributes:
        history: What ``Trainer.fit`` returned. A loaded recommender has none.
        snapshot: The present model as a value, for this package's own use. A query reads it once,
            and a change swaps it.

    >>> rec = Recommender.from_embeddings([[1.0, 0.0]], [[0.5, 0.0], [0.0, 1.0], [2.0, 0.0]])
    >>> rec.recommend(0, k=2)
       user  item  score  rank
    0     0     2    2.0     1
    1     0     0    0.5     2
    """

    def __init__(self, snapshot: Snapshot, device: str | None = None) -> None:
        if not isinstance(snapshot, Snapshot):
            raise TypeError("Use Recommender.fit(log) or Recommender.load(path).")
        self._device = device
        self._switch_to(snapshot)
        self._user_model: Any = None
        self.history: list[Record] = []

    @classmethod
    def fit(
        cls,
        log: "Interactions | HeteroData",
        config: Config | None = None,
        *,
        model: "torch.nn.Module | Callable[..., torch.nn.Module] | None" = None,
        items: pd.DataFrame | None = None,
        friends: pd.DataFrame | None = None,
        seconds: float | None = None,
        checkpoint: StrPath | None = None,
        callback: Callable[[Record], object] | None = None,
        progress: bool = True,
    ) -> "Recommender":
        """Train on ``log``. See :meth:`Trainer.fit` for the last three arguments.

        Args:
            log: The rows to learn from.
            config: By default the preset ``"auto"``; or ``"fast"`` with a ``model``. Times are not
                used if ``log`` is a part of a random split, whose other part is not its future.
            model: Any model with ``get_embedding``, built for ``log.to_hetero_data()``, or its
                class. Unless it is a plain :class:`LightGCN`, only its final embeddings are kept,
                so :meth:`explain`, :meth:`recommend_for` and :meth:`update` refuse it.
            items: A table as for :meth:`add_items`. The default model learns from it too.
            friends: A table of ``user`` and ``friend``, from which the default model learns.
            seconds: A time budget. Training and the item tables are cut short to keep to it.
        """
        config = config or Config.preset("auto" if model is None else "fast")
        check_type(config, "config", Config, "a Config, such as Config.preset('auto')")
        if seconds is not None and not seconds > 0:
            raise ValueError(f"seconds must be above 0, not {seconds!r}.")
        device = require_torch("Training", config.device)
        from .fit import fitting, torch_models  # noqa: PLC0415

        log = from_logs.as_log(log)
        torch_models.check_servable(model)
        own = adjust(config, device=device, use_times=config.use_times and log.split_by != "random")
        known = from_logs.untrained(log, friends, keep_rows=own.use_times or own.neighbours > 0)
        content = None if items is None else parse_item_table(items, known.items, known.reading)
        snapshot, records, model = fitting.fit(
            known, own, model, content, seconds or math.inf, checkpoint, callback, progress
        )
        recommender = cls(snapshot, config.device)
        recommender.history = records
        recommender._user_model = model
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
        log = None if seen is None else from_logs.as_log(seen)
        return cls(from_logs.from_vectors(users, items, log))

    @classmethod
    def load(cls, path: StrPath, device: "str | torch.device | None" = None) -> "Recommender":
        """Open a saved recommender. This runs no code, and on a CPU it needs no torch.

        ``device`` computes the embeddings' part of every score. By default the CPU does, and CUDA,
        where present, takes only the largest requests and any training.
        """

        def from_version_1(*parts: Any) -> Snapshot:
            require_torch(f"{path}, of format version 1,")
            from .fit import torch_models  # noqa: PLC0415

            return torch_models.from_version_1(*parts)

        name = Config(device=device).device  # type: ignore[arg-type]
        return cls(model_file.read(path, from_version_1), name)

    def save(self, path: StrPath) -> None:
        """Write all that serving needs as one safetensors file, whole or not at all."""
        model_file.write(path, self.snapshot)

    def recommend(
        self,
        users: Ids = None,
        k: int = 10,
        *,
        session: Ids = None,
        allow: Ids = None,
        deny: Ids = None,
        tags: Ids = None,
        max_per_tag: int | None = None,
        exclude_seen: bool = True,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """The best items of each of ``users``, or of all: ``user``, ``item``, ``score``, ``rank``.

        ``session``, ``allow`` and ``deny`` each take one list for all the users, or a list for
        each: a table of ``user`` and ``item``, or a dict from users to lists.

        Args:
            users: One user or several.
            k: The length of each list.
            session: The items in the user's cart or present visit, oldest first. They lead the
                list, the user's history adds to it, and they are not listed themselves.
            allow: The only items to choose from. Unknown ones are passed over, with a warning.
            deny: Items never to choose, likewise.
            tags: Choose only items that have one of these tags.
            max_per_tag: The most items with the same tag in one list.
            exclude_seen: Whether to leave out each user's own targets.
            unknown: ``"error"``; or, for an unknown user with no session, ``"popular"`` for the
                items with the most users, or ``"trending"`` for those with the most of late. Both
                also pass over unknown items in a session, and add a column ``fallback``, which
                marks the rows of such lists.
        """
        options = Options(k, allow, deny, tags, max_per_tag, unknown)
        return queries.recommend(self.snapshot, users, session, exclude_seen, options)

    def recommend_for(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        tags: Ids = None,
        max_per_tag: int | None = None,
        exclude_seen: bool = True,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """The best items for someone new who has ``items``: ``item``, ``score``, ``rank``.

        Give the items oldest first, as a list or as a dict of their weights, which are any finite
        numbers from 0 on. Nothing is trained. ``unknown="ignore"`` passes over unknown items, so
        long as one is known. ``"trending"`` gives the trending items if none is. The other
        arguments are those of :meth:`recommend`.
        """
        options = Options(k, allow, deny, tags, max_per_tag, unknown)
        return queries.recommend_for(self.snapshot, items, exclude_seen, options)

    def related_items(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        tags: Ids = None,
        max_per_tag: int | None = None,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """What goes with each of ``items``: ``query``, ``item``, ``score``, ``rank``.

        This is the whole score of a session of that one item. ``unknown="trending"`` gives the
        trending items for an unknown one. The other arguments are those of :meth:`recommend`.
        """
        options = Options(k, allow, deny, tags, max_per_tag, unknown)
        return queries.items_like(self.snapshot, items, False, options)

    def similar_items(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        tags: Ids = None,
        max_per_tag: int | None = None,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """The other items nearest by cosine. For a "goes with" shelf, use :meth:`related_items`."""
        options = Options(k, allow, deny, tags, max_per_tag, unknown)
        return queries.items_like(self.snapshot, items, True, options)

    def similar_users(self, users: Ids, k: int = 10) -> pd.DataFrame:
        """The other users nearest by cosine: ``query``, ``user``, ``score``, ``rank``."""
        return queries.similar_users(self.snapshot, users, k)

    def score(self, pairs: pd.DataFrame, *, unknown: str = "error") -> pd.DataFrame:
        """A copy of ``pairs``, a table of ``user`` and ``item``, with a column ``score``.

        Seen and blocked items are scored too. With ``unknown="ignore"``, an unknown id gives NaN.
        """
        return queries.score(self.snapshot, pairs, unknown)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The parts that sum to the score, largest first: ``item``, ``contribution``, ``term``.

        There is one for each of the user's items, whose ``term`` is ``"item"``. In the others,
        ``item`` is None and ``term`` says what it is, such as ``"own embedding"`` or ``"trend"``.
        """
        return queries.explain(self.snapshot, user, item)

    def seen(self, users: Ids = None) -> pd.DataFrame:
        """The targets of ``users``, or of all: ``user``, ``item``, and any latest ``time``."""
        return queries.seen(self.snapshot, users)

    def embeddings(self, of: str = "item") -> pd.DataFrame:
        """The final embedding of each ``"item"`` or ``"user"``, by id: ``e0``, ``e1``, ...

        Their inner product is LightGCN's score. In a blend, or a model with :attr:`terms` such as
        the default one, that is only one term of the score that :meth:`recommend` ranks by. With
        ``scoring="cosine"`` they have unit length, and one more column holds the popularity.
        Blocked items are left out, so that an index of these vectors cannot serve them.
        """
        return queries.embeddings(self.snapshot, of)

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
        require_torch("Evaluation")
        from .fit.comparison import HeldOut  # noqa: PLC0415

        held = HeldOut.of_log(self.snapshot, test, exclude_seen, group)
        return held.evaluate(k, popularity=popularity)

    def compare(
        self,
        test: Interactions | None = None,
        k: int | Sequence[int] = 20,
        *,
        lists: Mapping[str, pd.DataFrame] | None = None,
        exclude_seen: bool = True,
        group: Any = None,
    ) -> pd.DataFrame:
        """A row of metrics for the ``"model"`` and for each baseline.

        The baselines are ``"most popular"``; with times, ``"recently popular"``; with
        ``exclude_seen=False``, ``"buy again"``; and, if the model has one, its ``"item table
        alone"``. The columns are those of :meth:`evaluate`, with coverage, mean popularity
        and ``noise``: the difference from the model's NDCG that chance can explain. A warning names
        the best row that leads by more.

        Args:
            test: Held-out pairs. Without them, the result is that of the fit's validation, which
                also chose the model's settings and so flatters it a little.
            k: One list length or several.
            lists: By name, other tools' lists to score too: frames of ``user``, ``item``, and
                ``rank`` or ``score``.
            exclude_seen: Whether every list leaves out its user's own items.
            group: As in :meth:`evaluate`.
        """
        if test is not None:
            require_torch("Evaluation")
            from .fit.comparison import HeldOut  # noqa: PLC0415

            table = HeldOut.of_log(self.snapshot, test, exclude_seen, group).compare(k, lists)
        elif lists is not None or k != 20 or not exclude_seen:
            raise ValueError("k, lists and exclude_seen need held-out pairs. Give test.")
        elif not (table := self.snapshot.validation or {}):
            raise ValueError("This model was not validated. Give held-out pairs as test.")
        if name := better_baseline(table):
            warnings.warn(f"{name!r} beats the model's NDCG by more than the noise.", stacklevel=2)
        return pd.DataFrame.from_dict(table, orient="index")

    def update(
        self,
        log: "Interactions | HeteroData",
        *,
        epochs: int | None = None,
        refit_after: float | None = 0.03,
        again: bool = False,
        progress: bool = True,
    ) -> "Recommender":
        """Add interactions, with any new users and items.

        By default nothing is trained: the users in ``log`` get new embeddings, and the trends are
        counted again. Queries see the old model until the new one is whole, and a failure changes
        nothing.

        Args:
            log: The new rows. Repeats count if they did in the first log.
            epochs: Train the present model for this many epochs on all pairs. With 0, only
                propagate over them.
            refit_after: Without ``epochs``, fit from the start once this share of the pairs has
                never been trained on. None never does.
            again: Where repeats count, add a log although the same rows were added before.
            progress: Whether training shows its progress.
        """
        epochs = None if epochs is None else check_count(epochs, "epochs")
        if refit_after is not None:
            WEIGHT.check(refit_after, "refit_after")
        records: list[Record] = []
        with self._changing() as old:
            new = from_logs.add_log(old, from_logs.as_log(log), again)
            share = from_logs.untrained_share(new)
            is_due = refit_after is not None and share >= refit_after
            if epochs is not None or (is_due and has_torch()):
                device = require_torch("An update with epochs", self._device)
                from .fit import fitting  # noqa: PLC0415

                if epochs is not None:
                    new, records = fitting.train_on(new, epochs, device, progress)
                else:
                    config = restore(new.config or {}, device=device)
                    new, records, _ = fitting.fit(new, config, progress=progress)
            elif is_due:
                warnings.warn(
                    f"{share:.0%} of the pairs were never trained on. Make the next update "
                    "where torch is installed, and it will fit the model again.",
                    stacklevel=2,
                )
            self.history = records
            self._user_model = None
            return self._switch_to(new)

    def add_items(self, items: pd.DataFrame) -> "Recommender":
        """Describe items, and add those that nobody has used yet.

        A new item is placed among the used items whose content is most like its own, so describe
        those too. It scores low until it has users: name it in ``allow`` to rank it. A refit keeps
        every item that is described.

        Args:
            items: A column ``item``, and any of ``title``, ``tags`` (a list, or joined by ``|``)
                and ``vector`` (from any model of the content, such as a text embedding).
        """
        with self._changing() as old:
            return self._switch_to(add_items(old, *parse_item_table(items, old.items, old.reading)))

    def block(self, items: Ids) -> "Recommender":
        """Keep ``items`` out of every list, through saves, updates and refits, until unblocked."""
        with self._changing() as old:
            ids = ItemLists(items, old.users, None).ids
            queries.rule_items(old, ids, "blocked", 4)
            return self._set_blocked([*self.blocked, *ids])

    def unblock(self, items: Ids) -> "Recommender":
        """Take ``items`` off the block list. Those that are not on it are passed over."""
        with self._changing() as old:
            blocked = old.rules.blocked
            return self._set_blocked(blocked.ids[mask_without(blocked, as_id_list(items, "item"))])

    def forget(
        self, users: Ids = None, items: Ids = None, *, unknown: str = "error"
    ) -> "Recommender":
        """Remove users and items, with their ids, vectors and rows. The block list stays.

        What they taught the others' embeddings stays until the next fit. ``unknown="ignore"``
        passes over unknown ids; otherwise one is a ``KeyError``, and nothing is removed.
        """
        if users is None and items is None:
            raise ValueError("Give the users or the items to forget.")
        users = as_id_list(() if users is None else users, "user")
        items = as_id_list(() if items is None else items, "item")

        def kept(known: Vocabulary, rated: Vocabulary, ids: list[Any], role: str) -> Array:
            unrated = [one for one in ids if rated.index(one) < 0]
            positions(known, unrated, role, advice_for(unknown, "ignore"))
            if not (mask := mask_without(known, ids)).any():
                raise ValueError(f"This would forget every {role}. Delete the model instead.")
            return mask

        with self._changing() as old:
            new = old.subset(
                kept(old.users, old.rules.users, users, "user"),
                kept(old.items, old.rules.items, items, "item"),
            )
            self._user_model = None
            return self._switch_to(replace(new, rules=old.rules.without_ratings(users, items)))

    def with_titles(self, table: pd.DataFrame) -> pd.DataFrame:
        """``table`` with a column ``title`` for its items, if the model has any titles.

        The title of an item that has none is empty.
        """
        model = self.snapshot
        if model.catalogue is None or not any(titles := model.catalogue.titles):
            return table
        rows = model.items.find(role_column(table, "item"))
        return table.assign(title=[titles[row] if row >= 0 else "" for row in rows])

    @property
    def user_ids(self) -> list[Any]:
        """The known users."""
        return self.snapshot.users.ids.tolist()

    @property
    def item_ids(self) -> list[Any]:
        """The known items."""
        return self.snapshot.items.ids.tolist()

    @property
    def blocked(self) -> list[Any]:
        """The items on the block list."""
        return self.snapshot.rules.blocked.ids.tolist()

    @property
    def titles(self) -> dict[Any, str]:
        """The title of each item that has one."""
        model = self.snapshot
        titles = model.catalogue.titles if model.catalogue else []
        return {item: t for item, t in zip(model.items.ids.tolist(), titles, strict=False) if t}

    @property
    def terms(self) -> dict[str, Any]:
        """What validation chose for the terms beside the embeddings'. Empty if there are none."""
        return deepcopy(self.snapshot.chosen)

    @property
    def config(self) -> Config:
        """The settings that it was trained with."""
        if (settings := self.snapshot.config) is None:
            raise AttributeError("This recommender was made from embeddings, and has no config.")
        return restore(settings, device=self._device)

    @property
    def reading(self) -> dict[str, Any]:
        """How its log was read, as arguments for :meth:`Interactions.read`."""
        return deepcopy(self.snapshot.reading or {})

    @property
    def model(self) -> "torch.nn.Module":
        """The ``model`` given to :meth:`fit`, or else a :class:`LightGCN` on a copy of the weights.

        The latter is on the CPU, and counts along :attr:`user_ids` and :attr:`item_ids`. It ranks
        by LightGCN's score, with any cosines or graph filter, and without the other :attr:`terms`.
        """
        if self._user_model is not None:
            return self._user_model
        if (snapshot := self.snapshot).layers is None:
            raise AttributeError("This recommender has only the vectors of its model.")
        require_torch("The model")
        from .fit import torch_models  # noqa: PLC0415

        return torch_models.model_of(snapshot)

    def __repr__(self) -> str:
        users, items = self.snapshot.num_nodes
        return f"Recommender(users={users}, items={items})"

    @contextmanager
    def _changing(self) -> Iterator[Snapshot]:
        """The present snapshot, which no other thread replaces until the block ends."""
        with _WRITE_LOCKS.setdefault(self, threading.Lock()):
            yield self.snapshot

    def _set_blocked(self, ids: Iterable[object]) -> "Recommender":
        rules = replace(self.snapshot.rules, blocked=distinct(ids))
        return self._switch_to(replace(self.snapshot, rules=rules))

    def _switch_to(self, snapshot: Snapshot) -> "Recommender":
        self.snapshot = on_device(snapshot, self._device)
        return self
