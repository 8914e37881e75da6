"""Several node types and edge types, as blocks of one matrix over one table."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .checks import NumNodes
from .derived import swapped, undirected
from .graph import Graph
from .matrix import Matrix, Pattern, Powers


class Block(NamedTuple):
    """The edges from one node type to another, and the weight of their normalised matrix."""

    source: str
    target: str
    graph: Graph
    weight: float | Tensor

    @property
    def is_learned(self) -> bool:
        needs_gradient = isinstance(self.weight, Tensor) and self.weight.requires_grad
        return self.graph.is_learned or (needs_gradient and torch.is_grad_enabled())


def block_nodes(edge_type: Any, num_nodes: Mapping[str, int]) -> NumNodes:
    """The ``num_nodes`` of an edge type's graph: one count if both ends have the same type."""
    is_triple = isinstance(edge_type, tuple) and len(edge_type) == 3
    if not (is_triple and edge_type[0] in num_nodes and edge_type[2] in num_nodes):
        raise ValueError(
            f"An edge type must be (source, relation, target) between the node types "
            f"{list(num_nodes)}, not {edge_type!r}."
        )
    source, _, target = edge_type
    return num_nodes[source] if source == target else (num_nodes[source], num_nodes[target])


def first_rows(num_nodes: Mapping[str, int]) -> dict[str, int]:
    """Where each node type starts, in a table that holds them in order."""
    return dict(zip(num_nodes, accumulate(num_nodes.values(), initial=0), strict=False))


def with_reverses(blocks: list[Block]) -> list[Block]:
    """The blocks with each edge in both directions. Within one node type, both form one block."""
    both = []
    for source, target, graph, weight in blocks:
        if source == target:
            both.append(Block(source, target, undirected(graph), weight))
        else:
            both.append(Block(source, target, graph, weight))
            both.append(Block(target, source, swapped(graph), weight))
    return both


def block_matrix(
    blocks: list[Block], num_nodes: Mapping[str, int], powers: Powers, like: Tensor, mirrored: bool
) -> Matrix:
    """The weighted sum of the blocks' normalised matrices, for the table ``like``.

    ``mirrored`` says that the blocks come from :func:`with_reverses`.
    """
    # The dict of edges is new at each call, so the latest results are kept with its first block.
    kept = partial(_kept, blocks[0].graph.of_edges)
    starts = first_rows(num_nodes)
    corners = [(starts[block.target], starts[block.source]) for block in blocks]
    parts = [block.graph.frozen().matrix(powers, False, like.dtype) for block in blocks]
    pattern = kept(_joined, [part.pattern for part in parts], corners, len(like))
    plain = all(block.source != block.target or block.graph.weight is None for block in blocks)
    is_symmetric = mirrored and plain and (powers is None or powers[0] == powers[1])
    if not any(block.is_learned for block in blocks):
        weights = [float(block.weight) for block in blocks]
        return kept(_fixed_matrix, pattern, parts, weights, is_symmetric)
    values = []
    for (_, _, graph, weight), fixed in zip(blocks, kept(_values, parts), strict=True):
        own = graph.normalized_weights(powers, False, like.dtype) if graph.is_learned else fixed
        values.append(weight * own)
    return Matrix.of_values(pattern, torch.cat(values), is_symmetric)


def _kept(store: dict[Any, Any], make: Callable[..., Any], *args: Any) -> Any:
    """``make(*args)``, computed again only when the arguments differ from the last ones."""
    if make not in store or store[make][0] != args:
        store[make] = args, make(*args)
    return store[make][1]


def _joined(patterns: list[Pattern], corners: list[tuple[int, int]], count: int) -> Pattern:
    rows = [pattern.row + top for pattern, (top, _) in zip(patterns, corners, strict=True)]
    cols = [pattern.col + left for pattern, (_, left) in zip(patterns, corners, strict=True)]
    return Pattern(torch.cat(rows), torch.cat(cols), (count, count))


def _values(parts: list[Matrix]) -> list[Tensor]:
    return [part.values() for part in parts]


def _fixed_matrix(
    pattern: Pattern, parts: list[Matrix], weights: list[float], is_symmetric: bool
) -> Matrix:
    values = [weight * part.values() for part, weight in zip(parts, weights, strict=True)]
    return Matrix.of_values(pattern, torch.cat(values), is_symmetric)
