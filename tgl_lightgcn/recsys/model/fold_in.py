"""Add rows to a snapshot with no training. Only the users in them get new vectors."""

from dataclasses import replace

import numpy as np

from ..logs.ids import Vocabulary
from ..logs.pairs import Array, Pairs
from .arrays import lengths, units
from .history import History
from .snapshot import Snapshot


def fold_in(
    old: Snapshot, users: Vocabulary, items: Vocabulary, history: History, touched: Array
) -> Snapshot:
    """``old`` on a ``history`` with more rows of the ``touched`` users, and perhaps more ids.

    A user keeps their own row of layer 0, and receives their items' messages again. A new item
    points where its users do, and is as long as the old items that have as many users.
    """
    history.check_weights()
    new = old.grown(users, items)
    layers = new.require_layers("be updated")
    vectors = new.user_vectors
    theirs = history.take(touched).graph
    own = vectors[touched] - layers.received(new.history.take(touched).graph, touched)
    if not layers.depth:  # there are no messages, so a new user points where their items do
        degrees = old.history.graph.degrees()
        among_items = _mean_direction(theirs, new.item_vectors, old.user_vectors, degrees)
        own = np.where(touched[:, None] < len(old.users), own, among_items)
    vectors[touched] = own + layers.received(theirs, touched)

    is_new = np.arange(len(items)) >= len(old.items)
    if new.catalogue is not None:  # a placed item with its first users counts as new
        is_new[theirs.item] |= new.catalogue.placed[theirs.item]
        new.catalogue.placed[is_new] = False
    if is_new.any():  # only touched users have new items, so the other users are not needed
        of_items = theirs.transpose(len(items)).take(np.flatnonzero(is_new))
        for table in new.item_rows():
            peers = table[: len(old.items)], old.history.popularity
            table[is_new] = _mean_direction(of_items, vectors[touched], *peers)
        vectors[touched] = own + layers.received(theirs, touched)
    layers.table[len(old.users) : len(users)] = vectors[len(old.users) :]  # for later training
    if not np.isfinite(lengths(vectors[touched])).all():
        raise ValueError("These weights are too large for the embeddings. Scale them down.")
    return replace(new, history=history).refresh()


def _mean_direction(neighbours: Pairs, vectors: Array, peers: Array, peer_degrees: Array) -> Array:
    """The mean direction of each row's neighbours, as long as the ``peers`` of the same degree."""
    direction = neighbours.matmul(neighbours.weights(), vectors)
    direction[~direction.any(1)] = peers.mean(0)  # all its neighbours are new too
    used = peer_degrees >= min(1, peer_degrees.max())
    degrees, group = np.unique(peer_degrees[used], return_inverse=True)
    typical = np.bincount(group, lengths(peers)[used]) / np.bincount(group)
    return units(direction) * np.interp(neighbours.degrees(), degrees, typical)[:, None]
