"""The links that a call of a model is about: their two ends' embeddings, and their scores."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..graph.blocks import block_nodes
from ..graph.cache import prepare
from ..graph.checks import first_target
from ..graph.derived import undirected
from ..graph.graph import edge_list
from . import fast_path
from .node_types import joined_ends, no_edges
from .propagation import Request
from .scores import Final, checked_pairs
from .stack import node_counts, stack_of


def final_of(model: Any, edge_index: Any, edge_weight: Any, **inputs: Any) -> Final:
    """The result of ``model.get_embedding``, which is given only the ``inputs`` that are set.

    With dicts of edges, the edge type to predict may stand in the place of ``edge_weight``.
    """
    inputs = {name: value for name, value in inputs.items() if value is not None}
    if not isinstance(model.num_nodes, dict):
        table = model.get_embedding(edge_index, edge_weight, **inputs)
        return Final(table, node_counts(model, table, inputs.get("n_id")), edge_index, edge_weight)
    edge_type = inputs.pop("edge_type", edge_weight)
    tables = model.get_embedding(edge_index, **inputs)
    counts = block_nodes(edge_type, {kind: table.size(0) for kind, table in tables.items()})
    table = joined_ends(tables, edge_type)
    edges = edge_index if isinstance(edge_index, Mapping) else edge_index.blocks
    if edge_type not in edges:
        return Final(table, counts, no_edges(counts, table.device))
    weight = inputs.get("edge_weight_dict", {}).get(edge_type)
    if isinstance(counts, tuple) or not model.mirror:
        return Final(table, counts, edges[edge_type], weight)
    graph = prepare(edges[edge_type], weight, counts, table.device)
    return Final(table, counts, undirected(graph))


def score_pairs(model: Any, pairs: Any, edge_index: Any, edge_weight: Any, **inputs: Any) -> Tensor:
    """The scores of ``pairs``, or of every edge."""
    name = "edge_index" if pairs is None else "edge_label_index"
    if not _scores_rows_alone(model):
        final = final_of(model, edge_index, edge_weight, **inputs)
        pairs = edge_list(final.adjacency) if pairs is None else pairs
        ends = checked_pairs(pairs, final.num_nodes, final.table.device, name)
        return model.ranks_by.of_pairs(final, *ends)
    stack = stack_of(model, edge_index, edge_weight, **inputs)
    counts = stack.num_nodes
    pairs = edge_list(edge_index) if pairs is None else pairs
    source, target = checked_pairs(pairs, counts, stack.x.device, name)
    if fast_path.fits_kernels(stack.x) and 2 * source.numel() < stack.x.size(0):
        rows = torch.cat([source.flatten(), target.flatten() + first_target(counts)])
        both = stack.combined(Request(rows))
        of_sources, of_targets = both.unflatten(0, (2, *source.shape))
        return (of_sources * of_targets).sum(-1)
    final = Final(stack.combined(Request()), counts, edge_index, edge_weight)
    return model.ranks_by.of_pairs(final, source, target)


def full_precision(model: torch.nn.Module) -> torch.autocast:
    """A context without autocast, whose rounding would change the order of a list."""
    like = next(model.parameters(), None)
    return torch.autocast("cpu" if like is None else like.device.type, enabled=False)


def _scores_rows_alone(model: Any) -> bool:
    """Whether a score is the inner product of two rows of ``embed``, which need no other rows."""
    if fast_path.overrides(model, "get_embedding") or fast_path.overrides(model, "embed"):
        return False
    is_inner = model.ranks_by.popularity is None and model.ranks_by.graph_filter is None
    return is_inner and not isinstance(model.num_nodes, dict)
