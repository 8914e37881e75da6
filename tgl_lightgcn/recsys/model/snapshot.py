"""All that a query needs, as one value that is never changed, and the scores that it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import check, check_matrix, padded, units, with_rows
from .catalogue import Catalogue
from .history import History
from .layers import Layers
from .rules import Rules, mask_without
from .selection import Device, Filter, Ranked
from .terms import Bias, Embedding, Query, Term
from .trends import trending

Comparison = dict[str, dict[str, float]]  # metrics by model and name, with "model" first


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A model ready to answer. A change is a new snapshot, which may share arrays with this one.

    Users and items are positions here. One may have a vector and no history.
    """

    users: Vocabulary
    items: Vocabulary
    user_vectors: Array  # [users, F] float32: the final embeddings
    item_vectors: Array  # [items, F]
    history: History
    layers: Layers | None = None  # None for any model but LightGCN
    terms: Sequence[Term] = (Embedding(),)  # their sum is the score; the Embedding is the first
    session_terms: Sequence[Term] = ()  # the score of a cart, if it has terms of its own
    user_weight: float = 0.3  # of a user's own score, beside that of their cart
    tables: dict[str, Pairs] = field(default_factory=dict)  # [items, items], by name
    friends: Pairs | None = None  # [users, users]
    catalogue: Catalogue | None = None
    rules: Rules = field(default_factory=Rules)
    chosen: dict[str, Any] = field(default_factory=dict)  # a summary of what validation chose
    config: dict[str, Any] | None = None  # the fields of Config
    reading: dict[str, Any] | None = None  # the options that the log was read with, if known
    counted_logs: Sequence[str] = ()  # fingerprints of the logs whose repeats were counted
    untrained_pairs: int = 0  # the pairs that were added since the last training
    validation: Comparison | None = None  # the last fit beside the baselines
    device: Device = Device()  # noqa: RUF009  (it has no state, and is not saved)

    @property
    def num_nodes(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def known(self, users: Array) -> Query:
        """The query for these users. The user -1 has no embedding and no rows."""
        vectors = self.user_vectors[users] * (users >= 0)[:, None]
        return Query(vectors, self.history.take(users), users)

    def folded_in(self, baskets: Pairs) -> Query:
        """The query for new users, who each have a row of ``baskets`` and no embedding."""
        history = self.history.with_targets(baskets)
        users = np.full(len(baskets), -1)
        if self.layers and self.layers.depth:
            return Query(self.layers.received(history.graph, users), history, users)
        row = baskets.users()
        shares = baskets.weights() / np.bincount(row, baskets.weights())[row]
        return Query(baskets.matmul(shares, self.item_vectors), history, users)

    def scores(self, query: Query, terms: Sequence[Term] = ()) -> Array:
        """``[rows, items]``: the sum of ``terms``, by default of the model's own."""
        first, *others = terms or self.terms
        scores = first.scores(query, self)
        for term in others:
            term.add_to(scores, query, self)
        return scores

    def personal_scores(self, users: Array) -> Array:
        """The score without the terms that are the same for every user."""
        terms = [term for term in self.terms if not isinstance(term, Bias)]
        return self.scores(self.known(users), terms)

    def top(self, users: Array, allowed: Filter, rows: Array) -> Ranked:
        """The lists of these rows of ``users`` and of ``allowed``."""
        if self.is_inner_product:
            return self.device.nearest(self.user_vectors[users], self.item_vectors, allowed, rows)
        return allowed.top(lambda some: self.scores(self.known(users[some])), rows)

    def denied(self, ids: Array, users: Array, exclude_seen: bool) -> list[Pairs]:
        """For these ids, which are at ``users``: what they rated low and, if asked, have seen."""
        denied = [self.history.targets.take(users)] if exclude_seen else []
        if self.rules.disliked.item.size:
            denied.append(self._disliked.take(self.rules.users.find(ids)))
        return denied

    @property
    def is_inner_product(self) -> bool:
        return len(self.terms) == 1 and getattr(self.terms[0], "norm_power", None) == 0

    @cached_property
    def trending(self) -> Array:
        return trending(self.history)

    @cached_property
    def unblocked(self) -> Array:
        """A mask of the items that are not on the block list."""
        return mask_without(self.items, self.rules.blocked.ids)

    @cached_property
    def _disliked(self) -> Pairs:
        """For each of ``rules.users``, the items that they rated low."""
        pairs = self.rules.disliked
        item = self.items.find(self.rules.items.ids)[pairs.item]
        shape = len(pairs), len(self.items)
        return Pairs.from_rows(pairs.users()[item >= 0], item[item >= 0], shape)

    @cached_property
    def unit_items(self) -> Array:
        return units(self.item_vectors)

    @cached_property
    def unit_users(self) -> Array:
        return units(self.user_vectors)

    def require_layers(self, purpose: str) -> Layers:
        if self.layers is None:
            raise ValueError(
                f"This recommender has only the vectors of its model, so it cannot {purpose}. "
                "That needs LightGCN: fit again without model=."
            )
        return self.layers

    def item_rows(self) -> list[Array]:
        """Each table with a row for each item: the vectors, and any layer 0 and messages."""
        if self.layers is None:
            return [self.item_vectors]
        return [self.item_vectors, self.layers.table[len(self.users) :], *self.layers.messages]

    def refresh(self) -> "Snapshot":
        """Count popularity and trends again."""
        return self._map_terms(lambda term: term.refresh(self))

    def grown(self, users: Vocabulary, items: Vocabulary) -> "Snapshot":
        """Copy the dense arrays, with empty rows for further ids. The caller must refresh it."""
        history = self.history.map(lambda rows: with_rows(rows, len(users)))
        more = len(users) - len(self.users), len(items) - len(self.items)
        return replace(
            self,
            users=users,
            items=items,
            user_vectors=padded(self.user_vectors, len(users)),
            item_vectors=padded(self.item_vectors, len(items)),
            history=replace(history, num_items=len(items)),
            layers=self.layers and self.layers.grown(*more),
            tables={name: with_rows(table, len(items)) for name, table in self.tables.items()},
            friends=self.friends and with_rows(self.friends, len(users)),
            catalogue=self.catalogue and self.catalogue.grown(len(items)),
        )

    def subset(self, users: Array, items: Array) -> "Snapshot":
        """Subset to the users and items in two masks. Nothing is learned or counted again."""
        if users.all() and items.all():
            return self

        def of_items(term: Term) -> Term:
            return replace(term, values=term.values[items]) if isinstance(term, Bias) else term

        return replace(
            self._map_terms(of_items),
            users=Vocabulary(self.users.ids[users]),
            items=Vocabulary(self.items.ids[items]),
            user_vectors=self.user_vectors[users],
            item_vectors=self.item_vectors[items],
            history=self.history.subset(users, items),
            layers=self.layers and self.layers.subset(users, items),
            tables={
                k: t if items.all() else t.subset(items, items) for k, t in self.tables.items()
            },
            friends=self.friends and self.friends.subset(users, users),
            catalogue=self.catalogue and self.catalogue.subset(items),
        )

    def checked(self) -> "Snapshot":
        """This snapshot, or an error if its parts do not fit each other."""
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
            self.layers.check(num_users, num_items, width, (self.config or {})["num_layers"])
        if self.catalogue is not None:
            self.catalogue.check(num_items)
        # The terms are tried on one user, which shows a missing table or a wrong weight.
        query = self.known(np.array([0]))
        if not isinstance(self.terms[0], Embedding):
            raise ValueError("the first term must be the embedding")
        for term in (*self.terms, *self.session_terms):
            check(term.name, term.scores(query, self), np.float32, 1, num_items)
        return self

    def _map_terms(self, function: Callable[[Term], Term]) -> "Snapshot":
        terms = [*map(function, self.terms)]
        return replace(self, terms=terms, session_terms=[*map(function, self.session_terms)])
