"""Several node types and edge types, as blocks of one matrix over one table."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .checks import NumNodes
from .graph import Graph
from .matrix import Matrix, Powers
from .prepared import Prepared

EdgeType = tuple[str, str, str]


class Block(NamedTuple):
    """The edges from one node type to another, and the weight of their normalised matrix."""

    source: str
    target: str
    graph: Prepared
    weight: float | Tensor


@dataclass(eq=False)
class HeteroGraph:
    """A graph for each edge type, and the features of some node types."""

    blocks: dict[EdgeType, Graph]
    num_nodes: dict[str, int]
    x_dict: Mapping[str, Tensor]

    def to(self, device: torch.device | str | int) -> "HeteroGraph":
        """The same graph and features on ``device``."""
        blocks = {edge_type: block.to(device) for edge_type, block in self.blocks.items()}
        x_dict = {node_type: x.to(device) for node_type, x in self.x_dict.items()}
        return HeteroGraph(blocks, self.num_nodes, x_dict)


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
            both.append(Block(source, target, graph.undirected(), weight))
        else:
            both.append(Block(source, target, graph, weight))
            both.append(Block(target, source, graph.reversed(), weight))
    return both


def block_matrix(
    blocks: list[Block], num_nodes: Mapping[str, int], powers: Powers, like: Tensor, mirrored: bool
) -> Matrix:
    """The weighted sum of the blocks' normalised matrices, for the table ``like``.

    No weight may be learned. ``mirrored`` says that the blocks come from :func:`with_reverses`.
    """
    starts, empty = first_rows(num_nodes), like.new_empty(0)
    parts = [block.graph.matrix(powers, False, like.dtype) for block in blocks]
    places = [(starts[block.source], starts[block.target], float(block.weight)) for block in blocks]
    # The dict of edges is new at each call, so the latest result is kept with its first block.
    made_from, latest = (parts, places, len(like)), blocks[0].graph.block_matrix if blocks else None
    if latest is not None and latest[0] == made_from:
        return latest[1]
    rows, cols, values = [empty.int()], [empty.int()], [empty]
    for part, (first_source, first_target, factor) in zip(parts, places, strict=True):
        rows.append(part.row + first_target)
        cols.append(part.col + first_source)
        value = part.left.index_select(0, part.row) * part.right.index_select(0, part.col)
        values.append(factor * (value if part.weight is None else value * part.weight))
    ones = like.new_ones(len(like))
    matrix = Matrix(torch.cat(rows), torch.cat(cols), torch.cat(values), ones, ones)
    plain = all(b.source != b.target or b.graph.weight is None for b in blocks)
    if mirrored and plain and (powers is None or powers[0] == powers[1]):
        matrix.mark_symmetric()
    if blocks:
        blocks[0].graph.block_matrix = made_from, matrix
    return matrix
