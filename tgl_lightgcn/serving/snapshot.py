"""All that a query needs, as one value that is never changed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..logs.vocabulary import Vocabulary
from .arrays import Array, check
from .catalogue import Catalogue
from .history import History
from .layers import Layers
from .terms import Terms


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model ready to answer. A change is a new snapshot, which may share arrays with this one.

    A user or an item may have a vector and no history.
    """

    users: Vocabulary
    items: Vocabulary
    user_vectors: Array  # [users, F] float32: the final embeddings
    item_vectors: Array  # [items, F]
    history: History
    layers: Layers | None = None  # None for any model but the LightGCN of `config`
    terms: Terms | None = None
    catalogue: Catalogue | None = None
    config: dict[str, Any] | None = None  # the fields of Config
    reading: dict[str, Any] | None = None  # the options that the log was read with, if known
    counted_logs: tuple[str, ...] = ()  # fingerprints of the logs whose repeats were counted
    untrained_pairs: int = 0  # the pairs that were added since the last training
    validation: dict[str, dict[str, float]] | None = None  # the last fit beside the baselines

    @property
    def num_nodes(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def keeping(self, users: Array, items: Array) -> "Snapshot":
        """The part within two masks. Nothing else changes, so what is kept scores as it did."""
        if users.all() and items.all():
            return self
        return replace(
            self,
            users=Vocabulary(self.users.ids[users]),
            items=Vocabulary(self.items.ids[items]),
            user_vectors=self.user_vectors[users],
            item_vectors=self.item_vectors[items],
            history=self.history.keeping(users, items),
            layers=self.layers and self.layers.keeping(users, items),
            terms=self.terms and self.terms.keeping(items),
            catalogue=self.catalogue and self.catalogue.keeping(items),
        )

    def with_history(self) -> tuple[Array, Array]:
        """Masks of the users and of the items that are in a pair."""
        users_of_items = np.bincount(self.history.item, minlength=len(self.items))
        return self.history.counts() > 0, users_of_items > 0

    def checked(self) -> "Snapshot":
        """This snapshot, or a ``ValueError`` if its parts do not fit each other."""
        num_users, num_items = self.num_nodes
        check("user_vectors", self.user_vectors, np.float32, num_users, None)
        width = self.user_vectors.shape[1]
        check("item_vectors", self.item_vectors, np.float32, num_items, width)
        self.history.check(num_users, num_items)
        if self.layers is not None:
            self.layers.check(num_users, num_items, width)
            if self.config is None or self.config["num_layers"] != self.layers.depth:
                raise ValueError("layers.alpha does not fit the settings' num_layers")
        if self.terms is not None:
            self.terms.check(num_items)
        if self.catalogue is not None:
            table = self.terms.neighbours if self.terms else None
            self.catalogue.check(num_items, 0 if table is None else table.shape[1])
        return self
