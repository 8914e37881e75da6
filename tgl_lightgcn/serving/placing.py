"""Items that nobody has used, placed among the used items whose content is most like theirs."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from ..logs.vocabulary import Vocabulary
from .arrays import Array, lengths, padded, units
from .catalogue import Catalogue
from .history import History
from .snapshot import Snapshot
from .terms import Terms

# Chosen on items held out of the training pairs of two shops' logs.
_PEERS, _SHARPNESS = 100, 5  # an item's peers weigh by their likeness to this power
# Their ratio orders the placed items. Both are small, so that those displace no proven item.
_LENGTH, _TABLE_WEIGHT = 0.04, 0.5
_TABLE_COLUMNS = 16


def with_items(old: Snapshot, ids: Vocabulary, content: Catalogue) -> Snapshot:
    """``old`` with this content, and with those of ``ids`` that it lacks."""
    items = old.items.extended(ids)
    count, layers = len(items), old.layers
    catalogue = (old.catalogue or Catalogue.blank(len(old.items))).grown(count)
    catalogue.placed[len(old.items) :] = True
    if layers is not None:
        nodes, alpha = len(old.users) + count, layers.alpha
        layers = replace(
            layers,
            table=padded(layers.table, nodes),
            alpha=alpha if alpha.ndim == 1 else padded(alpha, nodes, 1 / len(alpha), axis=1),
            messages=padded(layers.messages, count, axis=1),
        )
    return placed_anew(
        replace(
            old,
            items=items,
            item_vectors=padded(old.item_vectors, count),
            layers=layers,
            terms=old.terms and old.terms.grown(count),
            catalogue=catalogue.overlaid(items.find(ids.ids), content),
        )
    )


def placed_anew(old: Snapshot) -> Snapshot:
    """Each placed item points where its peers do, and the item table leads from them to it."""
    catalogue, layers = old.catalogue, old.layers
    if catalogue is None or not catalogue.placed.any() or catalogue.placed.all():
        return old
    rows, used, peers = np.flatnonzero(catalogue.placed), ~catalogue.placed, _peers(catalogue)
    if alone := int((peers.counts() == 0).sum()):
        warnings.warn(
            f"{alone:,} of the items that nobody has used are like none that somebody has, so they "
            "are placed as average ones. Give titles, tags or vectors for the used items too.",
            stacklevel=4,
        )

    def mean_of_peers(table: Array) -> Array:
        means = peers.sums(peers.weights(), table)
        means[peers.counts() == 0] = table[used].mean(0)
        return means

    vectors, typical = old.item_vectors.copy(), lengths(old.item_vectors[used]).mean()
    vectors[rows] = units(mean_of_peers(units(vectors))) * (_LENGTH * typical)
    if layers is not None:
        layers = replace(layers, table=layers.table.copy(), messages=layers.messages.copy())
        for table in (layers.table[len(old.users) :], *layers.messages):
            table[rows] = mean_of_peers(table)
    terms, columns = _linked(old.terms, catalogue.table_columns, peers, rows)
    catalogue = replace(catalogue, table_columns=columns)
    terms = with_lowest_bias(terms, catalogue)
    return replace(old, item_vectors=vectors, layers=layers, terms=terms, catalogue=catalogue)


def with_lowest_bias(terms: Terms | None, catalogue: Catalogue | None) -> Terms | None:
    """Placed items get the least bias of all: a model that favours rare items would lift them."""
    if terms is None or terms.bias is None or catalogue is None:
        return terms
    return replace(terms, bias=np.where(catalogue.placed, terms.bias.min(), terms.bias))


def _peers(catalogue: Catalogue) -> History:
    """For each placed item, the most alike of the others, with weights that sum to 1."""
    peers, weights = [], []
    for likeness in _likenesses(catalogue):
        alike = np.flatnonzero((likeness > 1e-6) & ~catalogue.placed)
        if len(alike) > _PEERS:
            alike = np.sort(alike[likeness[alike].argpartition(-_PEERS)[-_PEERS:]])
        sharpened = likeness[alike] ** _SHARPNESS
        peers.append(alike.astype(np.int32))
        weights.append((sharpened / sharpened.sum()).astype(np.float32))
    rowptr = np.cumsum([0, *map(len, peers)], dtype=np.int64)
    return History(rowptr, np.concatenate(peers), np.concatenate(weights))


def _likenesses(catalogue: Catalogue) -> Iterator[Array]:
    """Each placed item's cosine with every item by tf-idf, plus that by the given vectors."""
    words, num_words = _tf_idf(catalogue)
    holders, count = words.transposed(num_words), len(words)
    vectors, given = catalogue.vectors, catalogue.vectors.any(1, keepdims=True)
    # Centred, since the vectors of a text model have much in common.
    vectors = units((vectors - vectors.sum(0) / max(1, given.sum())) * given)
    for row in np.flatnonzero(catalogue.placed).tolist():
        own = words.take(np.array([row]))
        sharing = holders.take(own.item)
        products = sharing.weights() * own.weights()[sharing.owners()]
        yield np.bincount(sharing.item, products, count) + (vectors @ vectors[row]).clip(0)


def _tf_idf(catalogue: Catalogue) -> tuple[History, int]:
    """Each item's distinct words and tags as a row of unit length, and how many there are."""
    bags = [
        sorted(
            {*re.findall(r"\w+", title.casefold()), *re.findall(r"\|[^|]+", f"|{tags.casefold()}")}
        )
        for title, tags in zip(catalogue.titles, catalogue.tags, strict=True)
    ]
    codes, words = pd.factorize(np.array([word for bag in bags for word in bag], object), sort=True)
    rows = History(np.cumsum([0, *map(len, bags)], dtype=np.int64), codes.astype(np.int32))
    idf = (1 + np.log((1 + len(bags)) / (1 + np.bincount(codes))))[codes]
    weight = idf / np.sqrt(np.bincount(rows.owners(), idf**2))[rows.owners()]
    return replace(rows, weight=weight.astype(np.float32)), len(words)


def _linked(
    terms: Terms | None, old_columns: int, peers: History, rows: Array
) -> tuple[Terms | None, int]:
    """The item table with new last columns: each item's strongest ties to the placed ``rows``."""
    if terms is None or terms.neighbours is None or terms.similarity is None:
        return terms, 0
    order = np.lexsort((-peers.weights(), peers.item))
    source = peers.item[order]
    rank = np.arange(len(source)) - source.searchsorted(source)
    columns, start = min(_TABLE_COLUMNS, len(rows)), terms.neighbours.shape[1] - old_columns
    neighbours, similarity = (
        padded(table[:, :start], start + columns, axis=1)
        for table in (terms.neighbours, terms.similarity)
    )
    kept = rank < columns
    cells = source[kept], start + rank[kept]
    neighbours[cells] = rows[peers.owners()[order[kept]]]
    similarity[cells] = _TABLE_WEIGHT * peers.weights()[order[kept]]
    return replace(terms, neighbours=neighbours, similarity=similarity), columns
