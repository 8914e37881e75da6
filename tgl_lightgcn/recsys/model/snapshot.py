"""All that a query needs, as one value that is never changed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import check, check_matrix, padded, with_rows
from .catalogue import Catalogue
from .history import History
from .layers import Layers
from .rules import Rules
from .terms import Bias, Embedding, Term

Comparison = dict[str, dict[str, float]]  # metrics by model and name, with "model" first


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
    layers: Layers | None = None  # None for any model but LightGCN
    terms: tuple[Term, ...] = (Embedding(),)  # their sum is the score; the Embedding is the first
    session_terms: tuple[Term, ...] = ()  # the score of a cart, if it has terms of its own
    user_weight: float = 0.3  # of a user's own score, beside that of their cart
    tables: dict[str, Pairs] = field(default_factory=dict)  # [items, items], by name
    friends: Pairs | None = None  # [users, users]
    catalogue: Catalogue | None = None
    rules: Rules = field(default_factory=Rules)
    chosen: dict[str, Any] = field(default_factory=dict)  # a summary of what validation chose
    config: dict[str, Any] | None = None  # the fields of Config
    reading: dict[str, Any] | None = None  # the options that the log was read with, if known
    counted_logs: tuple[str, ...] = ()  # fingerprints of the logs whose repeats were counted
    untrained_pairs: int = 0  # the pairs that were added since the last training
    validation: Comparison | None = None  # the last fit beside the baselines

    @property
    def num_nodes(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def map_terms(self, function: Callable[[Term], Term]) -> "Snapshot":
        terms, session_terms = (tuple(map(function, t)) for t in (self.terms, self.session_terms))
        return replace(self, terms=terms, session_terms=session_terms)

    def refresh(self) -> "Snapshot":
        """Count popularity and trends again."""
        return self.map_terms(lambda term: term.refresh(self.history)).with_placed_items_last()

    def with_placed_items_last(self) -> "Snapshot":
        """Give items without users the least bias. A bias for rare items would lift them."""
        if self.catalogue is None:
            return self
        placed = self.catalogue.placed
        return self.map_terms(lambda t: t.lowest_for(placed) if isinstance(t, Bias) else t)

    def grown(self, users: Vocabulary, items: Vocabulary) -> "Snapshot":
        """Add empty rows for further ids. The layers and the bias are left to the caller."""
        history = self.history.map(lambda rows: with_rows(rows, len(users)))
        return replace(
            self,
            users=users,
            items=items,
            user_vectors=padded(self.user_vectors, len(users)),
            item_vectors=padded(self.item_vectors, len(items)),
            history=replace(history, num_items=len(items)),
            tables={name: with_rows(table, len(items)) for name, table in self.tables.items()},
            friends=self.friends and with_rows(self.friends, len(users)),
            catalogue=self.catalogue and self.catalogue.grown(len(items)),
        )

    def subset(self, users: Array, items: Array) -> "Snapshot":
        """Subset to the users and items in two masks. Nothing is learned or counted again."""
        if users.all() and items.all():
            return self
        tables = {k: t if items.all() else t.subset(items, items) for k, t in self.tables.items()}
        return replace(
            self.map_terms(lambda term: term.subset(items)),
            users=Vocabulary(self.users.ids[users]),
            items=Vocabulary(self.items.ids[items]),
            user_vectors=self.user_vectors[users],
            item_vectors=self.item_vectors[items],
            history=self.history.subset(users, items),
            layers=self.layers and self.layers.subset(users, items),
            tables=tables,
            friends=self.friends and self.friends.subset(users, users),
            catalogue=self.catalogue and self.catalogue.subset(items),
        )

    def checked(self) -> "Snapshot":
        """This snapshot, or a ``ValueError`` if its parts do not fit each other."""
        num_users, num_items = self.num_nodes
        check("user_vectors", self.user_vectors, np.float32, num_users, None)
        width = self.user_vectors.shape[1]
        check("item_vectors", self.item_vectors, np.float32, num_items, width)
        for rows in self.history.events.values():
            check_matrix("history", rows, num_users, num_items)
        for table in self.tables.values():
            check_matrix("table", table, num_items, num_items)
        check_matrix("disliked", self.rules.disliked, len(self.rules.users), len(self.rules.items))
        if self.friends is not None:
            check_matrix("friends", self.friends, num_users, num_users)
        if self.layers is not None:
            self.layers.check(num_users, num_items, width)
            if self.config is None or self.config["num_layers"] != self.layers.depth:
                raise ValueError("layers.alpha does not fit the settings' num_layers")
        if not isinstance(self.terms[0], Embedding):
            raise ValueError("the first term must be the embedding")
        for term in (*self.terms, *self.session_terms):
            term.check(self)
        if self.catalogue is not None:
            self.catalogue.check(num_items)
        return self
