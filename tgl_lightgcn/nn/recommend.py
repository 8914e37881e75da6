"""``LightGCN.recommend``: from final embeddings to checked, masked top-k lists."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from ..graph import (
    Graph,
    NumNodes,
    by_source,
    check_count,
    check_finite,
    edges,
    index_vector,
    sides,
)
from ..graph.checked import node_index

_LONGEST_PADDED = 1 << 12  # a longer k, past the last target, would only fill memory with -1


def recommend(
    embeddings: Tensor,
    num_nodes: NumNodes,
    src_index: OptTensor,
    dst_index: OptTensor,
    k: int,
    seen: Graph | None,
    exclude: OptTensor,
) -> tuple[Tensor, Tensor]:
    """``(scores, targets)`` for the arguments of :meth:`LightGCN.recommend`."""
    check_finite(embeddings, "The model's embedding")
    (num_sources, num_targets), device = sides(num_nodes), embeddings.device
    k = check_count(k, "k", 0, max(num_targets, _LONGEST_PADDED))
    chosen = slice(None) if src_index is None else src_index
    sources, masked = node_index(chosen, num_sources, "src_index", device), seen
    shape, sources = (*sources.shape, k), sources.flatten()
    if exclude is not None:
        masked = Graph(exclude.to(device), num_nodes=num_nodes)
        if seen is not None:
            masked = Graph(torch.cat([edges(seen)[0], edges(masked)[0]], 1), num_nodes=num_nodes)
    candidates = None
    if dst_index is not None:
        candidates = index_vector(dst_index, num_targets, "dst_index", device)
        candidates = candidates if masked is None else candidates.unique()
    table = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
    keys, mask = table[len(table) - num_targets :], None if masked is None else by_source(masked)
    scores, found = kernels.top_k(table[sources], keys, k, mask, sources, candidates)
    return scores.reshape(shape), found.reshape(shape)
