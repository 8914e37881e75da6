"""``LightGCN.recommend``: from final embeddings to checked, masked top-k lists."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from ..graph import Graph, by_source, check_count, check_finite, edges, index_vector, sides

_LONGEST_PADDED = 1 << 12  # a longer k, past the last target, would only fill memory with -1


def recommend(
    embeddings: Tensor,
    graph: Graph,
    src_index: OptTensor,
    dst_index: OptTensor,
    k: int,
    exclude_seen: bool,
    exclude: OptTensor,
) -> tuple[Tensor, Tensor]:
    """``(scores, targets)`` for the arguments of :meth:`LightGCN.recommend`."""
    check_finite(embeddings, "The model's embedding")
    (num_sources, num_targets), device = sides(graph.num_nodes), embeddings.device
    k = check_count(k, "k", 0, max(num_targets, _LONGEST_PADDED))
    if src_index is not None and torch.as_tensor(src_index).dim() == 0:
        one = torch.as_tensor(src_index).view(1)
        scores, found = recommend(embeddings, graph, one, dst_index, k, exclude_seen, exclude)
        return scores[0], found[0]
    sources = torch.arange(num_sources, device=device)
    if src_index is not None:
        sources = index_vector(src_index, num_sources, "src_index", device)
    masked = graph if exclude_seen else None
    if exclude is not None:
        masked = Graph(exclude.to(device), num_nodes=graph.num_nodes)
        if exclude_seen:
            both = torch.cat([edges(graph)[0], edges(masked)[0]], 1)
            masked = Graph(both, num_nodes=graph.num_nodes)
    candidates = None
    if dst_index is not None:
        candidates = index_vector(dst_index, num_targets, "dst_index", device)
        candidates = candidates if masked is None else candidates.unique()
    table = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
    keys, mask = table[len(table) - num_targets :], None if masked is None else by_source(masked)
    return kernels.top_k(table[sources], keys, k, mask, sources, candidates)
