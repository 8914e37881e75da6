"""Items that nobody has used, placed among the used items whose content is most like theirs."""

import warnings
from dataclasses import replace

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import lengths, padded, units
from .catalogue import Catalogue
from .snapshot import Snapshot

# These were chosen on items held out of the training pairs of two shops' logs.
_PEERS, _SHARPNESS = 100, 5  # an item's peers weigh by their similarity to this power
# A placed item's length, and its weight in the item table. Both are small, so that it displaces no
# item that has users. Their ratio decides the order among placed items.
_LENGTH, _TABLE_WEIGHT = 0.04, 0.5
_LINKS = 16  # the most placed items that one used item leads to


def add_items(old: Snapshot, ids: Vocabulary, content: Catalogue) -> Snapshot:
    """Store the ``content`` of the items ``ids``, and add those that ``old`` lacks."""
    new = old.grown(old.users, old.items.extended(ids))
    count, layers = len(new.items), old.layers
    catalogue = new.catalogue or Catalogue.blank(count)
    catalogue.placed[len(old.items) :] = True
    if layers is not None:
        nodes, alpha = len(old.users) + count, layers.alpha
        layers = replace(
            layers,
            table=padded(layers.table, nodes),
            alpha=alpha if alpha.ndim == 1 else padded(alpha, nodes, 1 / len(alpha), axis=1),
            messages=padded(layers.messages, count, axis=1),
        )
    catalogue = catalogue.overlaid(new.items.find(ids.ids), content)
    return place_items(replace(new, layers=layers, catalogue=catalogue))


def place_items(old: Snapshot) -> Snapshot:
    """Point each item without users where its peers do, and link them to it in the item table."""
    catalogue, layers = old.catalogue, old.layers
    if catalogue is None or not catalogue.placed.any() or catalogue.placed.all():
        return old.with_placed_items_last()
    rows, used, peers = np.flatnonzero(catalogue.placed), ~catalogue.placed, _peers(catalogue)
    if alone := int((peers.degrees() == 0).sum()):
        warnings.warn(
            f"{alone:,} of the items without users are like none of the items with users, so they "
            "are placed as average ones. Give titles, tags or vectors for the used items too.",
            stacklevel=4,
        )

    def mean_of_peers(table: Array) -> Array:
        means = peers.matmul(peers.weights(), table)
        means[peers.degrees() == 0] = table[used].mean(0, np.float32)
        return means

    vectors, typical = old.item_vectors.copy(), lengths(old.item_vectors[used]).mean()
    vectors[rows] = units(mean_of_peers(units(vectors))) * (_LENGTH * typical)
    if layers is not None:
        layers = replace(layers, table=layers.table.copy(), messages=layers.messages.copy())
        for table in (layers.table[len(old.users) :], *layers.messages):
            table[rows] = mean_of_peers(table)
    tables = dict(old.tables)
    if (items := tables.get("items")) is not None:
        tables["items"] = items.where(used[items.item]).merge(_links(peers, rows, len(used)))
    return replace(old, item_vectors=vectors, layers=layers, tables=tables).with_placed_items_last()


def _peers(catalogue: Catalogue) -> Pairs:
    """For each placed item, the most similar used items, with weights that sum to 1.

    Similarity is the cosine by tf-idf, plus that of the content vectors.
    """
    (words, num_words), vectors = catalogue.tf_idf(), catalogue.centred_vectors()
    holders, peers, weights = words.transpose(num_words), [], []
    for row in np.flatnonzero(catalogue.placed).tolist():
        own = words.take(np.array([row]))
        sharing = holders.take(own.item)
        products = sharing.weights() * own.weights()[sharing.users()]
        cosines = np.bincount(sharing.item, products, len(words)) + (vectors @ vectors[row]).clip(0)
        similar = np.flatnonzero((cosines > 1e-6) & ~catalogue.placed)
        if len(similar) > _PEERS:
            similar = np.sort(similar[cosines[similar].argpartition(-_PEERS)[-_PEERS:]])
        sharpened = cosines[similar] ** _SHARPNESS
        peers.append(similar.astype(np.int32))
        weights.append((sharpened / sharpened.sum()).astype(np.float32))
    rowptr = np.cumsum([0, *map(len, peers)], dtype=np.int64)
    return Pairs(rowptr, np.concatenate(peers), np.concatenate(weights))


def _links(peers: Pairs, placed: Array, num_items: int) -> Pairs:
    """``[items, items]``: each used item's strongest links to the ``placed`` items."""
    order = np.lexsort((-peers.weights(), peers.item))
    source = peers.item[order]
    kept = order[np.arange(len(source)) - source.searchsorted(source) < _LINKS]
    weight, shape = _TABLE_WEIGHT * peers.weights()[kept], (num_items, num_items)
    return Pairs.from_rows(peers.item[kept], placed[peers.users()[kept]], shape, weight)
