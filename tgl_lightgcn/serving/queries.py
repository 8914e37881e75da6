"""Every query of a recommender, in users' own ids."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from ..logs.vocabulary import Vocabulary
from .arrays import Array
from .ids import Ids, allowed_items, column, list_length, positions, several, tolerates
from .ranker import Ranker
from .selection import Ranked

_ADVICE = {
    "user": "Use recommend_for (--items), or unknown='popular' (--unknown popular).",
    "item": "Leave it out, or add it with update().",
}
_OR_IGNORE = "Leave it out, or pass unknown='ignore'."


class Queries:
    """The reading half of :class:`Recommender`.

    Each method reads ``_ranker`` once, so it sees one snapshot whatever other threads do.
    """

    _ranker: Ranker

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
            deny: Items never to choose, likewise.
            exclude_seen: Whether to leave out each user's own items.
            unknown: ``"error"``, or ``"popular"`` to give an unknown user the items with the most
                users, scored by that number.
        """
        ranker, advice = self._ranker, None if tolerates(unknown, "popular") else _ADVICE["user"]
        known, items = ranker.snapshot.users, ranker.snapshot.items
        k, allowed = list_length(k, items), allowed_items(items, allow, deny)
        asked = known.ids if users is None else several(users, "user")
        rows = np.arange(len(known)) if users is None else positions(known, asked, "user", advice)
        best, found = ranker.top(ranker.known(np.maximum(rows, 0)), k, allowed, exclude_seen)
        names = known.ids[rows]
        if advice is None and (new := rows < 0).any():
            best[new], found[new] = ranker.popular(k, allowed)
            names = np.where(new, np.array(asked, object), names.astype(object))
        return _frame((best, found), "item", items, user=names)

    def recommend_for(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        exclude_seen: bool = True,
        unknown: str = "error",
    ) -> pd.DataFrame:
        """The best items for someone new who has ``items``: ``item``, ``score``, ``rank``.

        Give the items oldest first. Their embedding is what those items send them, so nothing is
        trained. ``unknown="ignore"`` passes over unknown items, so long as one is known.
        """
        ranker, advice = self._ranker, None if tolerates(unknown) else _OR_IGNORE
        known = ranker.snapshot.items
        rows = positions(known, several(items, "item"), "item", advice)
        if not len(rows := rows[rows >= 0]):
            raise ValueError(
                "Give at least one item that the model knows. With none, use "
                "recommend(unknown='popular')."
            )
        options = list_length(k, known), allowed_items(known, allow, deny), exclude_seen
        return _frame(ranker.top(ranker.folded_in(rows), *options), "item", known)

    def score(self, pairs: pd.DataFrame, *, unknown: str = "error") -> pd.DataFrame:
        """A copy of ``pairs``, a table of ``user`` and ``item``, with a column ``score``.

        Seen items are scored too. With ``unknown="ignore"``, a pair with an unknown id gets NaN.
        """
        if not isinstance(pairs, pd.DataFrame):
            raise TypeError(
                f"pairs must be a DataFrame of user and item, not a {type(pairs).__name__}."
            )
        ranker, advice = self._ranker, None if tolerates(unknown) else _OR_IGNORE

        def rows_of(role: str, vocabulary: Vocabulary) -> Array:
            codes, ids = pd.factorize(column(pairs, role), use_na_sentinel=False)
            return positions(vocabulary, ids.tolist(), role, advice)[codes]

        user, item = rows_of("user", ranker.snapshot.users), rows_of("item", ranker.snapshot.items)
        scores, known = np.full(len(pairs), np.nan, np.float32), (user >= 0) & (item >= 0)
        scores[known] = ranker.pair_scores(user[known], item[known])
        return pairs.assign(score=scores)

    def similar_items(
        self, items: Ids, k: int = 10, *, allow: Ids = None, deny: Ids = None
    ) -> pd.DataFrame:
        """The other items nearest by cosine: ``query``, ``item``, ``score``, ``rank``."""
        ranker = self._ranker
        return _similar(ranker, "item", items, k, allowed_items(ranker.snapshot.items, allow, deny))

    def similar_users(self, users: Ids, k: int = 10) -> pd.DataFrame:
        """The other users nearest by cosine: ``query``, ``user``, ``score``, ``rank``."""
        return _similar(self._ranker, "user", users, k, None)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """The terms that sum to the score, largest first: ``item``, ``contribution``.

        There is one for each of the user's items. One more, whose ``item`` is None, is the user's
        own layer-0 embedding, with the item's trend if the model has that term.
        """
        ranker = self._ranker
        users, items = ranker.snapshot.users, ranker.snapshot.items
        history, terms, own = ranker.explain(
            positions(users, [user], "user", _ADVICE["user"])[0],
            positions(items, [item], "item", _ADVICE["item"])[0],
        )
        names = pd.Series([*items.ids[history].tolist(), None], dtype=object)
        frame = pd.DataFrame({"item": names, "contribution": np.append(terms, np.float32(own))})
        return frame.sort_values("contribution", ascending=False, ignore_index=True)

    def embeddings(self, of: str = "item") -> pd.DataFrame:
        """The final embedding of each ``"item"`` or ``"user"``, by id: ``e0``, ``e1``, ...

        Their inner product is LightGCN's score. In a blend, or a model with :attr:`terms` such as
        the default one, that is only one term of the score that :meth:`recommend` ranks by. With
        ``scoring="cosine"`` they have unit length, and one more column holds the popularity.
        """
        if of not in ("item", "user"):
            raise ValueError(f"of must be 'item' or 'user', not {of!r}.")
        snapshot = self._ranker.snapshot
        table = snapshot.item_vectors if of == "item" else snapshot.user_vectors
        if snapshot.terms is not None:
            table = snapshot.terms.first_term(table, snapshot.history, of == "item")
        ids = pd.Index((snapshot.items if of == "item" else snapshot.users).ids, name=of)
        return pd.DataFrame(table, ids, [f"e{n}" for n in range(table.shape[1])], copy=True)

    @property
    def terms(self) -> dict[str, Any]:
        """The settings of the score's terms beside the embeddings'. Empty if there are none."""
        terms = self._ranker.snapshot.terms
        return {} if terms is None else deepcopy(terms.chosen)

    @property
    def titles(self) -> dict[Any, str]:
        """The title of each item that has one."""
        snapshot = self._ranker.snapshot
        titles = snapshot.catalogue.titles if snapshot.catalogue else ()
        return {
            item: title
            for item, title in zip(snapshot.items.ids.tolist(), titles, strict=False)
            if title
        }

    @property
    def user_ids(self) -> list[Any]:
        """The known users."""
        return self._ranker.snapshot.users.ids.tolist()

    @property
    def item_ids(self) -> list[Any]:
        """The known items."""
        return self._ranker.snapshot.items.ids.tolist()


def _similar(ranker: Ranker, role: str, ids: Ids, k: int, allowed: Array | None) -> pd.DataFrame:
    known = ranker.snapshot.items if role == "item" else ranker.snapshot.users
    rows = positions(known, several(ids, role), role, _ADVICE[role])
    ranked = ranker.similar(role == "item", rows, list_length(k, known), allowed)
    return _frame(ranked, role, known, query=known.ids[rows])


def _frame(ranked: Ranked, role: str, vocabulary: Vocabulary, **owners: Array) -> pd.DataFrame:
    """One row for each entry of the lists, after a column for whom each list is."""
    best, found = ranked
    owner, place = np.nonzero(found >= 0)
    columns = {name: ids[owner] for name, ids in owners.items()}
    columns |= {
        role: vocabulary.ids[found[owner, place]],
        "score": best[owner, place],
        "rank": place + 1,
    }
    return pd.DataFrame(columns, copy=False)
