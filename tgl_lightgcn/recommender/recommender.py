"""From a log in your own ids to recommendations in them."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from .._storage import StrPath
from ..data import Edges, only_training
from ..graph import check_count
from ..logs.interactions import Interactions
from ..logs.vocabulary import Vocabulary
from ..ranking.evaluation import list_lengths, measure
from ..training import Config, Trainer
from ..training.history import Record
from . import model_file
from .engine import Engine, Ranked
from .growing import grown, merged

Ids = Any  # one id, or several in a list, an array or a Series
_UPDATE_RATE = 0.25  # of the first learning rate: enough to place new nodes and keep the old


class Recommender:
    """A trained model with its ids and its graph. Make one with :meth:`fit` or :meth:`load`.

    Methods take one id or several, and match ids as text. Lists come best first, with ranks from 1,
    and are shorter than ``k`` where too few items are left. An unknown id is a ``KeyError``.

    Attributes:
        history: What ``Trainer.fit`` returned. A loaded recommender has none.
    """

    def __init__(self, engine: Engine, users: Vocabulary, items: Vocabulary) -> None:
        self._engine, self._users, self._items = engine, users, items
        self.history: list[Record] = []

    @classmethod
    def fit(
        cls,
        log: Interactions | HeteroData,
        config: Config | None = None,
        *,
        checkpoint: StrPath | None = None,
        callback: Callable[[Record], object] | None = None,
        progress: bool = True,
    ) -> "Recommender":
        """Train on ``log``, by default with the preset ``"fast"``. See :meth:`Trainer.fit`."""
        events = _as_log(log)._events.compact()  # an id with no interaction is an unknown one
        train, users, items = events.edges().narrow(), events.users, events.items
        del events  # from a HeteroData, they are a copy of all its edges
        trainer = Trainer(only_training(train), config)
        history = trainer.fit(checkpoint, callback=callback, progress=progress)
        config, model = trainer.config, trainer.model
        del trainer  # its optimiser is not needed beside the serving tables
        inner: Any = model.model if config.filter_weight else model
        recommender = cls(Engine(inner, train, config), users, items)
        recommender.history = history
        return recommender

    def update(
        self, log: Interactions | HeteroData, *, epochs: int = 3, progress: bool = True
    ) -> "Recommender":
        """Add interactions, with any new users and items, and train on from the present model.

        Returns this recommender, which is unchanged if training fails. ``epochs=0`` trains nothing.
        """
        events = merged(
            self._engine.train, self._users, self._items, _as_log(log)._events.compact()
        )
        train, config, history = events.edges().narrow(), self.config, []
        model = grown(self._engine, train)
        if check_count(epochs, "epochs"):
            brief = replace(config, epochs=epochs, lr=config.lr * _UPDATE_RATE, validation=0.0)
            history = Trainer(only_training(train), brief, model).fit(progress=progress)
        self._engine, self._users, self._items = (
            Engine(model, train, config),
            events.users,
            events.items,
        )
        self.history = history
        return self

    def recommend(
        self,
        users: Ids = None,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        exclude_seen: bool = True,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """The best items of each of ``users``, or of all: ``user``, ``item``, ``score``, ``rank``.

        Args:
            users: One user or several.
            k: The length of each list.
            allow: The only items to choose from. Unknown ones are passed over, with a warning.
            deny: Items never to choose.
            exclude_seen: Whether to leave out each user's own items.
            unknown: ``"error"``, or ``"popular"`` to give an unknown user the items with the most
                users, scored by that number.
        """
        if unknown not in ("error", "popular"):
            raise ValueError(f"unknown must be 'error' or 'popular', not {unknown!r}.")
        asked = self._users.ids if users is None else _several(users)
        k, candidates = self._length(k, self._items), self._candidates(allow, deny)
        rows = self._rows(self._users, asked, "user" if unknown == "error" else None)
        best, found = self._engine.top(rows.clamp(min=0), k, candidates, exclude_seen)
        names = self._users.ids[rows.cpu().numpy()]
        if unknown == "popular" and (new := rows < 0).any():
            best[new], found[new] = self._engine.popular(k, candidates)
            names = np.where(new.cpu().numpy(), np.array(asked, object), names.astype(object))
        return _frame((best, found), "item", self._items, user=names)

    def recommend_for(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        exclude_seen: bool = True,
    ) -> pd.DataFrame:
        """The best items for someone new who has ``items``: ``item``, ``score``, ``rank``.

        Their embedding is what those items send them, so nothing is trained.
        """
        rows = self._rows(self._items, _several(items), "item").unique()
        if not len(rows):
            raise ValueError("Give at least one item. With none, use recommend(unknown='popular').")
        options = self._length(k, self._items), self._candidates(allow, deny), exclude_seen
        return _frame(self._engine.top_for(rows, *options), "item", self._items)

    def similar_items(self, items: Ids, k: int = 10) -> pd.DataFrame:
        """The other items nearest by cosine: ``query``, ``item``, ``score``, ``rank``."""
        return self._similar("item", self._items, items, k)

    def similar_users(self, users: Ids, k: int = 10) -> pd.DataFrame:
        """The other users nearest by cosine: ``query``, ``user``, ``score``, ``rank``."""
        return self._similar("user", self._users, users, k)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The terms that sum to the score, largest first: ``item``, ``contribution``.

        There is one for each of the user's items, and one, whose ``item`` is None, for the user's
        own layer-0 embedding.
        """
        rows = self._rows(self._users, [user], "user"), self._rows(self._items, [item], "item")
        history, terms, own = self._engine.terms(*map(int, rows))
        names = pd.Series([*self._items.ids[history.cpu().numpy()].tolist(), None], dtype=object)
        frame = pd.DataFrame(
            {"item": names, "contribution": torch.cat([terms, own[None]]).cpu().numpy()}
        )
        return frame.sort_values("contribution", ascending=False, ignore_index=True)

    def embeddings(self, of: str = "item") -> pd.DataFrame:
        """The final embedding of each ``"item"`` or ``"user"``, by id: ``e0``, ``e1``, ..."""
        if of not in ("item", "user"):
            raise ValueError(f"of must be 'item' or 'user', not {of!r}.")
        table, ids = (
            (self._engine.items, self._items) if of == "item" else (self._engine.users, self._users)
        )
        columns = [f"e{n}" for n in range(table.size(1))]
        return pd.DataFrame(table.cpu().numpy(), pd.Index(ids.ids, name=of), columns, copy=True)

    def evaluate(
        self, test: Interactions, k: int | Sequence[int] = 20, *, group: Any = None
    ) -> dict[str, float]:
        """The metrics of :func:`evaluate` on held-out pairs, with its ``k`` and ``group``.

        An unknown item counts as a miss. Pairs of unknown users and pairs that were trained on are
        left out, with a warning.
        """
        engine = self._engine
        return measure(
            engine.scoring, engine.train, engine.graph, self._held_out(test), list_lengths(k), group
        )

    def save(self, path: StrPath) -> None:
        """Write all that serving needs as one safetensors file, whole or not at all."""
        model_file.write(path, self._engine, self._users, self._items)

    @classmethod
    def load(cls, path: StrPath, device: str | torch.device | None = None) -> "Recommender":
        """Open a saved recommender on ``device``, by default CUDA where present. Runs no code."""
        return cls(*model_file.read(path, device))

    @property
    def config(self) -> Config:
        """The settings that it was trained with."""
        return self._engine.config

    @property
    def user_ids(self) -> list[Any]:
        """The known users."""
        return self._users.ids.tolist()

    @property
    def item_ids(self) -> list[Any]:
        """The known items."""
        return self._items.ids.tolist()

    def __repr__(self) -> str:
        return f"Recommender(users={len(self._users)}, items={len(self._items)})"

    def _held_out(self, test: Interactions) -> Edges:
        if not isinstance(test, Interactions):
            raise TypeError(f"test must be Interactions, not a {type(test).__name__}.")
        events, items = test._events, self._items.extended(test._events.items)
        user, item = test._edges.pairs.numpy()
        pairs = np.stack(
            [self._users.find(events.users.ids)[user], items.find(events.items.ids)[item]]
        )
        held = Edges(torch.from_numpy(pairs), None, (len(self._users), len(items))).to(
            self._engine.device
        )
        unknown = held.pairs[0] < 0
        trained = torch.isin(
            held.keys(), self._engine.train._replace(num_nodes=held.num_nodes).keys()
        )
        report = (
            f"{int(unknown.sum()):,} pairs of unknown users and {int(trained.sum()):,} trained on"
        )
        if (unknown | trained).all():
            raise ValueError(f"No held-out pair is left, with {report}. Split before training.")
        if (unknown | trained).any():
            warnings.warn(f"Left out of the evaluation: {report}.", stacklevel=3)
        return held.where(~(unknown | trained))

    def _similar(self, kind: str, vocabulary: Vocabulary, ids: Ids, k: int) -> pd.DataFrame:
        rows = self._rows(vocabulary, _several(ids), kind)
        ranked = self._engine.similar(kind == "item", rows, self._length(k, vocabulary))
        return _frame(ranked, kind, vocabulary, query=vocabulary.ids[rows.cpu().numpy()])

    def _rows(self, vocabulary: Vocabulary, ids: Any, required: str | None) -> Tensor:
        """The ids' positions. An unknown id is -1, or an error that calls it a ``required``."""
        rows = vocabulary.find(ids)
        if required and (rows < 0).any():
            mend = {
                "user": "Use recommend_for (--items), or unknown='popular' (--unknown popular).",
                "item": "Leave it out, or add it with update().",
            }[required]
            raise KeyError(f"Unknown {required} {str(ids[int(rows.argmin())])!r}. {mend}")
        return torch.from_numpy(rows).to(self._engine.device)

    def _candidates(self, allow: Ids, deny: Ids) -> Tensor | None:
        if allow is None and deny is None:
            return None
        # The extra last place takes the -1 of unknown ids.
        allowed = torch.full((len(self._items) + 1,), allow is None, device=self._engine.device)
        if allow is not None:
            rows = self._rows(self._items, _several(allow), None)
            if unknown := int((rows < 0).sum()):
                warnings.warn(f"{unknown:,} allowed items are unknown to the model.", stacklevel=3)
            allowed[rows] = True
        if deny is not None:
            allowed[self._rows(self._items, _several(deny), None)] = False
        return allowed[:-1].nonzero().view(-1)

    @staticmethod
    def _length(k: int, vocabulary: Vocabulary) -> int:
        return min(check_count(k, "k", 1), len(vocabulary))


def _as_log(log: Interactions | HeteroData) -> Interactions:
    if not isinstance(log, (Interactions, HeteroData)):
        raise TypeError(
            f"log must be Interactions, not a {type(log).__name__}. "
            "Use Interactions.read(path) or Interactions.from_frame(frame)."
        )
    return log if isinstance(log, Interactions) else Interactions.from_hetero_data(log)


def _several(ids: Ids) -> list[Any]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, (str, bytes)) else [ids]


def _frame(ranked: Ranked, kind: str, vocabulary: Vocabulary, **owners: Any) -> pd.DataFrame:
    """One row for each entry of the lists, after a column for whom each list is."""
    best, found = (part.cpu().numpy() for part in ranked)
    owner, place = np.nonzero(found >= 0)
    columns = {name: ids[owner] for name, ids in owners.items()}
    columns |= {
        kind: vocabulary.ids[found[owner, place]],
        "score": best[owner, place],
        "rank": place + 1,
    }
    return pd.DataFrame(columns, copy=False)
