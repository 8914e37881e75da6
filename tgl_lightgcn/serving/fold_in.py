"""New pairs in a snapshot, with no training. Only the users in them get other vectors."""

from dataclasses import replace

import numpy as np

from ..logs.vocabulary import Vocabulary
from .arrays import Array, lengths, padded, units
from .history import History
from .layers import Layers
from .placing import with_lowest_bias
from .snapshot import Snapshot

_NOISE = 0.1  # of a fresh start: lets training tell apart new nodes that have the same neighbours


def fold_in(
    old: Snapshot, users: Vocabulary, items: Vocabulary, history: History, touched: Array
) -> Snapshot:
    """``old`` on a ``history`` with more pairs of the ``touched`` users, and perhaps more ids.

    A user keeps their own term and receives their items' messages anew. A new item points where its
    users do, and is as long as the old items with as many users.
    """
    assert old.layers is not None
    (old_users, old_items), theirs = old.num_nodes, history.take(touched)
    known = touched[touched < old_users]
    own = padded(old.user_vectors[known], len(touched))
    own[: len(known)] -= old.layers.received(old.history.take(known), known)

    catalogue = old.catalogue and old.catalogue.grown(len(items))
    is_new = np.arange(len(items)) >= old_items
    if catalogue is not None:  # an item's first users say more than its content
        is_new[theirs.item] |= catalogue.placed[theirs.item]
        catalogue.placed[is_new] = False
    of_users = history.take(np.arange(old_users, len(users)))
    by_item = history.where(is_new[history.item]).transposed(len(items))
    layers = _grown(old, old.layers, of_users, by_item.take(np.arange(old_items, len(items))))
    user_vectors = padded(old.user_vectors, len(users))
    item_vectors = padded(old.item_vectors, len(items))
    if len(of_users) and not layers.depth:  # there are no messages
        own[len(known) :] = _placed(of_users, item_vectors, old.user_vectors, old.history.counts())
    user_vectors[touched] = own + layers.received(theirs, touched)
    if is_new.any():
        counts = np.bincount(old.history.item, minlength=old_items)
        layers = replace(layers, messages=layers.messages.copy())
        of_items = by_item.take(np.flatnonzero(is_new))
        for table in (item_vectors, *layers.messages):
            table[is_new] = _placed(of_items, user_vectors, table[:old_items], counts)
        user_vectors[touched] = own + layers.received(theirs, touched)
    terms = old.terms and old.terms.grown(len(items)).with_bias(history, len(items))
    return replace(
        old,
        users=users,
        items=items,
        user_vectors=user_vectors,
        item_vectors=item_vectors,
        history=history,
        layers=layers,
        terms=with_lowest_bias(terms, catalogue),
        catalogue=catalogue,
    )


def _placed(neighbours: History, vectors: Array, peers: Array, peer_counts: Array) -> Array:
    """For each row, its neighbours' mean direction at the length of ``peers`` with as many."""
    direction = neighbours.sums(neighbours.weights(), vectors)
    direction[~direction.any(1)] = peers.mean(0)  # all its neighbours are new too
    used = peer_counts >= min(1, peer_counts.max())
    counts, group = np.unique(peer_counts[used], return_inverse=True)
    typical = np.bincount(group, lengths(peers)[used]) / np.bincount(group)
    return units(direction) * np.interp(neighbours.counts(), counts, typical)[:, None]


def _grown(old: Snapshot, layers: Layers, of_users: History, of_items: History) -> Layers:
    """The parameters with new nodes, each at the mean of its old neighbours, for later training."""
    if not len(of_users) + len(of_items):
        return layers
    settings, (old_users, old_items) = old.config or {}, old.num_nodes
    random = np.random.default_rng([settings["seed"], len(layers.table)])

    def start(neighbours: History, table: Array) -> Array:
        known = neighbours.where(neighbours.item < len(table))
        degrees = np.bincount(neighbours.owners(), neighbours.weights(), len(neighbours))
        mean = known.sums(known.weights(), table) / np.maximum(degrees, 1e-30)[:, None]
        return (mean + random.normal(0, _NOISE * settings["init_scale"], mean.shape)).astype("f4")

    users, items = np.split(layers.table, [old_users])
    table = np.concatenate([users, start(of_users, items), items, start(of_items, users)])
    alpha = layers.alpha
    if alpha.ndim > 1:
        places = np.repeat([old_users, old_users + old_items], [len(of_users), len(of_items)])
        alpha = np.insert(alpha, places, 1 / len(alpha), 1)
    messages = padded(layers.messages, old_items + len(of_items), axis=1)
    return replace(layers, table=table, alpha=alpha, messages=messages)
