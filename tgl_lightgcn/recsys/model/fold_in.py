"""Add rows to a snapshot with no training. Only the users in them get new vectors."""

from dataclasses import replace

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import lengths, padded, units
from .history import History
from .layers import Layers
from .snapshot import Snapshot

_NOISE = 0.1  # times init_scale: lets training tell apart new nodes that have the same neighbours


def fold_in(
    old: Snapshot, users: Vocabulary, items: Vocabulary, history: History, touched: Array
) -> Snapshot:
    """``old`` on a ``history`` with more rows of the ``touched`` users, and perhaps more ids.

    A user keeps their own row of layer 0, and receives their items' messages again. A new item
    points where its users do, and is as long as the old items that have as many users.
    """
    assert old.layers is not None
    new = replace(old.grown(users, items), history=history)
    (old_users, old_items), theirs = old.num_nodes, history.take(touched).graph
    known = touched[touched < old_users]
    own = padded(old.user_vectors[known], len(touched))
    own[: len(known)] -= old.layers.received(old.history.take(known).graph, known)

    is_new = np.arange(len(items)) >= old_items
    if new.catalogue is not None:  # a placed item with its first users counts as new
        is_new[theirs.item] |= new.catalogue.placed[theirs.item]
        new.catalogue.placed[is_new] = False
    # Only touched users have new items, so the other users' rows are not needed.
    by_item = theirs.where(is_new[theirs.item]).transpose(len(items))
    by_item = replace(by_item, item=touched[by_item.item])
    of_users = theirs.take(np.arange(len(known), len(touched)))
    layers = _grown(old, old.layers, of_users, by_item.take(np.arange(old_items, len(items))))
    if len(of_users) and not layers.depth:  # there are no messages
        degrees = old.history.graph.degrees()
        own[len(known) :] = _mean_direction(of_users, new.item_vectors, old.user_vectors, degrees)
    new.user_vectors[touched] = own + layers.received(theirs, touched)
    if is_new.any():
        layers = replace(layers, messages=layers.messages.copy())
        of_items, degrees = by_item.take(np.flatnonzero(is_new)), old.history.popularity
        for table in (new.item_vectors, *layers.messages):
            table[is_new] = _mean_direction(of_items, new.user_vectors, table[:old_items], degrees)
        new.user_vectors[touched] = own + layers.received(theirs, touched)
    return replace(new, layers=layers).refresh()


def _mean_direction(neighbours: Pairs, vectors: Array, peers: Array, peer_degrees: Array) -> Array:
    """The mean direction of each row's neighbours, as long as the ``peers`` of the same degree."""
    direction = neighbours.matmul(neighbours.weights(), vectors)
    direction[~direction.any(1)] = peers.mean(0)  # all its neighbours are new too
    used = peer_degrees >= min(1, peer_degrees.max())
    degrees, group = np.unique(peer_degrees[used], return_inverse=True)
    typical = np.bincount(group, lengths(peers)[used]) / np.bincount(group)
    return units(direction) * np.interp(neighbours.degrees(), degrees, typical)[:, None]


def _grown(old: Snapshot, layers: Layers, of_users: Pairs, of_items: Pairs) -> Layers:
    """Add parameters for new nodes, each at the mean of its old neighbours, for later training."""
    if not len(of_users) + len(of_items):
        return layers
    settings, (old_users, old_items) = old.config or {}, old.num_nodes
    random = np.random.default_rng([settings["seed"], len(layers.table)])

    def first_rows(neighbours: Pairs, table: Array) -> Array:
        known = neighbours.where(neighbours.item < len(table))
        degrees = np.bincount(neighbours.users(), neighbours.weights(), len(neighbours))
        mean = known.matmul(known.weights(), table) / np.maximum(degrees, 1e-30)[:, None]
        noise = random.normal(0, _NOISE * settings["init_scale"], mean.shape)
        return (mean + noise).astype(table.dtype)

    users, items = np.split(layers.table, [old_users])
    table = np.concatenate([users, first_rows(of_users, items), items, first_rows(of_items, users)])
    alpha = layers.alpha
    if alpha.ndim > 1:
        places = np.repeat([old_users, old_users + old_items], [len(of_users), len(of_items)])
        alpha = np.insert(alpha, places, 1 / len(alpha), 1)
    messages = padded(layers.messages, old_items + len(of_items), axis=1)
    return replace(layers, table=table, alpha=alpha, messages=messages)
