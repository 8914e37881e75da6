"""Items that are never recommended: to anyone, or to a user who rated them low."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..logs.rows import Rows
from .arrays import union, with_rows

_NO_IDS, _NO_PAIRS = Vocabulary([]), Pairs.empty(0)


@dataclass(frozen=True, eq=False)
class Rules:
    """The block list and the low ratings. They keep ids, so they cover unknown items too."""

    blocked: Vocabulary = _NO_IDS
    users: Vocabulary = _NO_IDS  # the rows of `disliked`
    items: Vocabulary = _NO_IDS  # its columns
    disliked: Pairs = _NO_PAIRS

    def with_ratings(self, liked: Rows, disliked: Rows | None) -> "Rules":
        """Add a new log's low ratings, and withdraw the old ones of the pairs that it likes."""
        rules = self
        if self.disliked.item.size:
            now_liked = liked.renumber(self.users, self.items).to_pairs()
            kept = ~now_liked.search(self.disliked)[1]
            rules = replace(self, disliked=self.disliked.where(kept))
        if disliked is None:
            return rules
        users, items = self.users.extended(disliked.users), self.items.extended(disliked.items)
        old, new = with_rows(rules.disliked, len(users)), disliked.renumber(users, items).to_pairs()
        return Rules(self.blocked, users, items, union(old, new))

    def without(self, users: list[Any], items: list[Any]) -> "Rules":
        """Remove every trace of these ids."""
        kept_users, kept_items = mask_without(self.users, users), mask_without(self.items, items)
        return Rules(
            Vocabulary(self.blocked.ids[mask_without(self.blocked, items)]),
            Vocabulary(self.users.ids[kept_users]),
            Vocabulary(self.items.ids[kept_items]),
            self.disliked.subset(kept_users, kept_items),
        )

    def disliked_among(self, items: Vocabulary) -> Pairs:
        """``disliked`` with the positions of ``items``, and an empty last row for other users."""
        user, item = self.disliked.users(), items.find(self.items.ids)[self.disliked.item]
        return Pairs.from_rows(user[item >= 0], item[item >= 0], (len(self.users) + 1, len(items)))


def mask_without(vocabulary: Vocabulary, ids: list[Any]) -> Array:
    """A mask of the ids of ``vocabulary`` that are not among ``ids``."""
    return ~np.isin(np.arange(len(vocabulary)), vocabulary.find(ids))
