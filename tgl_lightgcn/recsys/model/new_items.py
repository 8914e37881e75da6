"""Items that nobody has used, placed among the used items whose content is most like theirs."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import in_chunks, inner_products, largest_in_rows, lengths, units
from .catalogue import Catalogue
from .selection import best
from .snapshot import Snapshot

# These were chosen on items held out of the training pairs of two shops' logs.
_PEERS = 100
_SHARPNESS = 5  # an item's peers weigh by their similarity to this power
# A placed item's length, and its weight in the item table. Both are small, so that it displaces no
# item that has users. Their ratio decides the order among placed items.
_LENGTH = 0.04
_TABLE_WEIGHT = 0.5
_LINKS = 16  # the most placed items that one used item leads to
# These bound the work for one item. It is compared with so many of the most popular used items:
_HOLDERS = 512  # of each of its words and tags
_COMPARED = 8192  # by its vector, of which the nearest 2 * _PEERS count


def add_items(old: Snapshot, ids: Vocabulary, content: Catalogue) -> Snapshot:
    """Store the ``content`` of the items ``ids``, and add those that ``old`` lacks."""
    new = old.grown(old.users, old.items.extended(ids))
    catalogue = new.catalogue or Catalogue.blank(len(new.items))
    catalogue.placed[len(old.items) :] = True
    return place_items(replace(new, catalogue=catalogue.overlaid(new.items.find(ids.ids), content)))


def place_items(new: Snapshot) -> Snapshot:
    """Point each item without users where its peers do, and link them to it in the item table.

    This writes into the dense arrays of ``new``, which no other snapshot may share.
    """
    catalogue = new.catalogue
    if catalogue is None or not catalogue.placed.any() or catalogue.placed.all():
        return new.refresh()
    rows = np.flatnonzero(catalogue.placed)
    used = ~catalogue.placed
    row, item, weight = map(np.concatenate, zip(*_peers(catalogue, new), strict=True))
    peers = Pairs.from_rows(row, item, (len(used), len(used)), weight)
    own = peers.take(rows)
    if (alone := own.degrees() == 0).any():
        warnings.warn(
            f"{alone.sum():,} of the items without users are like none of the items with users, so "
            "they are placed as average ones. Give titles, tags or vectors for the used items too.",
            stacklevel=4,
        )
    vectors, *others = new.item_rows()
    directions = units(vectors)
    for table in (directions, *others):
        table[rows] = own.matmul(own.weights(), table)
        table[rows[alone]] = table[used].mean(0, np.float32)
    vectors[rows] = units(directions[rows]) * _LENGTH * lengths(vectors[used]).mean()
    if (items := new.tables.get("items")) is not None:
        links = replace(peers, weight=_TABLE_WEIGHT * peers.weights()).transpose(len(used))
        links = largest_in_rows(links, links.weights(), _LINKS)
        new = replace(
            new, tables=new.tables | {"items": items.where(used[items.item]).merge(links)}
        )
    return new.refresh()


def _peers(catalogue: Catalogue, model: Snapshot) -> Iterator[tuple[Array, Array, Array]]:
    """In blocks: placed items, their most similar used items, and weights that sum to 1 for each.

    Similarity is the cosine by tf-idf, plus that of the content vectors.
    """
    popularity = model.history.popularity
    used = np.flatnonzero(~catalogue.placed)
    words, num_words = catalogue.tf_idf()
    holders = words.where(~catalogue.placed[words.users()]).transpose(num_words)
    holders = largest_in_rows(holders, popularity[holders.item], _HOLDERS)
    vectors = catalogue.centred_vectors()
    compared = used[np.argsort(-popularity[used])[: _COMPARED if vectors.size else 1]]
    keys = vectors[compared]
    for rows in in_chunks(np.flatnonzero(catalogue.placed)):
        own = words.take(rows)
        sharing = holders.take(own.item)
        cosines, nearest = best(inner_products(vectors[rows], keys), 2 * _PEERS, break_ties=False)
        similar = Pairs.from_rows(
            np.append(own.users()[sharing.users()], np.indices(nearest.shape)[0]),
            np.append(sharing.item, compared[nearest]),
            (len(rows), len(words)),
            np.append(sharing.weights() * own.weights()[sharing.users()], cosines.clip(0)),
            count_repeats=True,
        )
        similar = largest_in_rows(similar, similar.weights(), _PEERS)
        similar = similar.where(similar.weights() > 1e-6)
        row = similar.users()
        sharpened = similar.weights() ** _SHARPNESS
        yield rows[row], similar.item, sharpened / np.bincount(row, sharpened)[row]
