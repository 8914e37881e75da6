"""Items that are never recommended: to anyone, or to a user who rated them low."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from ..logs.rows import Rows
from .arrays import with_rows, without

_NO_IDS = Vocabulary([])
_NO_PAIRS = Pairs.empty(0)


@dataclass(frozen=True, eq=False)
class Rules:
    """The block list and the low ratings. They keep ids, so they cover unknown items too."""

    blocked: Vocabulary = _NO_IDS
    users: Vocabulary = _NO_IDS  # the rows of `disliked`
    items: Vocabulary = _NO_IDS  # its columns
    disliked: Pairs = _NO_PAIRS

    def with_ratings(self, liked: Rows, disliked: Rows | None) -> "Rules":
        """Add a new log's low ratings, and withdraw the old ones of the pairs that it likes."""
        old = self.disliked
        if old.item.size:
            old = without(old, liked.renumber(self.users, self.items).to_pairs())
        if disliked is None:
            return replace(self, disliked=old)
        users = self.users.extended(disliked.users)
        items = self.items.extended(disliked.items)
        new = replace(disliked.renumber(users, items).to_pairs(), weight=None)
        return Rules(self.blocked, users, items, with_rows(old, len(users)).merge(new))

    def without_ratings(self, users: Iterable[object], items: Iterable[object]) -> "Rules":
        """Remove these ids from the low ratings."""
        kept_users = mask_without(self.users, users)
        kept_items = mask_without(self.items, items)
        return Rules(
            self.blocked,
            Vocabulary(self.users.ids[kept_users]),
            Vocabulary(self.items.ids[kept_items]),
            self.disliked.subset(kept_users, kept_items),
        )


def mask_without(vocabulary: Vocabulary, ids: Iterable[object]) -> Array:
    """A mask of the ids of ``vocabulary`` that are not among ``ids``."""
    mask = np.ones(len(vocabulary) + 1, bool)
    mask[vocabulary.find(ids)] = False  # unknown ids go to the last place
    return mask[:-1]
