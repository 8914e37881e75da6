"""The ways by which side data could give a held-out edge away."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.typing import EdgeType

from ..graph.checks import sides
from .edges import Edges, among

Side = dict[EdgeType, Edges]


def without_pairs(side: Side, edge_type: EdgeType, held: Edges) -> Side:
    """``side`` without any edge that stands for one of the ``held`` pairs of ``edge_type``."""
    ordered = held.keys().sort().values
    routes = _routes(side, edge_type, held)
    return _without(side, [(kind, among(keys, ordered)) for kind, keys, _ in routes])


def without_copies(side: Side, edge_type: EdgeType, train: Edges) -> Side:
    """``side`` with what restates ``edge_type`` cut down to its ``train`` pairs.

    A split leaves the pairs that it holds out in such a type, and they are not known here. Orders
    are the usual case: each belongs to one user, and holds the items that the user bought.
    """
    ordered = train.keys().unique()
    dropped = []
    for kind, keys, is_direct in _routes(side, edge_type, train):
        is_trained = among(keys, ordered)
        has_all = len(keys[is_trained].unique()) == len(ordered)
        if not is_direct and (has_all or 2 * is_trained.sum() > len(keys)):
            dropped.append((kind, ~is_trained & (keys >= 0)))
        elif has_all and not is_trained.all() and _is_lone_reverse(side, kind, edge_type):
            raise ValueError(
                f"{kind} has the reverse of every edge of {edge_type}, and more, as when a split "
                "leaves the held-out edges in it. Pass it to RandomLinkSplit as rev_edge_types=. "
                "If it is another relation, store it the other way round, or leave it out of side."
            )
    return _without(side, dropped)


def _is_lone_reverse(side: Side, kind: EdgeType, edge_type: EdgeType) -> bool:
    """Whether ``kind`` runs against ``edge_type``, and is not another type's reverse."""
    twins = (other for other in side if other != kind and other[::2] == edge_type[::2])
    has_twin = any(side[other].pairs.shape == side[kind].pairs.shape for other in twins)
    return kind[::-2] == edge_type[::2] and not has_twin


def _routes(
    side: Side, edge_type: EdgeType, like: Edges
) -> Iterator[tuple[EdgeType, Tensor, bool]]:
    """Each type that joins the two ends of ``edge_type``, its edges' keys, and whether directly.

    It may also join them through nodes that each belong to one node of an end. An edge at a node
    that belongs to none has the key -1.
    """
    ends = edge_type[::2]
    links = [(kind, kind[::2], edges.pairs.long()) for kind, edges in side.items()]
    links += [(kind, own_ends[::-1], pairs.flip(0)) for kind, own_ends, pairs in links]
    joins = [(*link, True) for link in links]
    for owning, (middle, end), (owned, owner) in links:
        if middle in ends or end not in ends:
            continue
        owners = owner.new_full((sides(side[owning].num_nodes)[owning[0] != middle],), -1)
        if not owners.scatter_(0, owned, owner)[owned].equal(owner):
            continue
        for kind, (start, other), (source, target) in links:
            if start == middle and kind != owning:
                pairs = torch.stack([owners[source], target])
                joins += [(kind, (end, other), pairs, False)]
                joins += [(kind, (other, end), pairs.flip(0), False)]
    for kind, own_ends, pairs, is_direct in joins:
        if own_ends == ends:
            keys = like._replace(pairs=pairs).keys()
            yield kind, keys.masked_fill_((pairs < 0).any(0), -1), is_direct


def _without(side: Side, masks: list[tuple[EdgeType, Tensor]]) -> Side:
    dropped: dict[EdgeType, Tensor] = {}
    for kind, mask in masks:
        dropped[kind] = dropped.get(kind, mask) | mask
    return side | {kind: side[kind].narrow(~mask) for kind, mask in dropped.items()}
