"""From final embeddings to the scores of given pairs, and to top-k lists."""

from collections.abc import Sized
from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from .._counts import check_count
from ..graph import Graph
from ..graph.autograd import pair_dots, take
from ..graph.checks import NumNodes, check_finite, index_vector, is_eager, node_index, sides
from ..graph.prepared import Prepared
from . import fast_path

_LONGEST_PADDED = 1 << 12  # a longer k, past the last target, would only fill memory with -1


def recommend(
    embeddings: Tensor,
    num_nodes: NumNodes,
    src_index: OptTensor,
    dst_index: OptTensor,
    k: int,
    seen: Prepared | None,
    exclude: OptTensor,
) -> tuple[Tensor, Tensor]:
    """``(scores, targets)`` for the arguments of :meth:`LightGCN.recommend`."""
    check_finite(embeddings, "The model's embedding")
    sources, k, mask, candidates = checked_request(
        num_nodes, embeddings.device, src_index, dst_index, k, seen, exclude
    )
    table = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
    keys, rows = table[len(table) - sides(num_nodes)[1] :], sources.flatten()
    scores, found = kernels.top_k(table[rows], keys, k, mask, rows, candidates)
    return scores.reshape(*sources.shape, k), found.reshape(*sources.shape, k)


def checked_request(
    num_nodes: NumNodes,
    device: torch.device,
    src_index: OptTensor,
    dst_index: OptTensor,
    k: int,
    seen: Prepared | None,
    exclude: OptTensor,
) -> tuple[Tensor, int, kernels.Csr | None, OptTensor]:
    """The sources, ``k``, the pairs to leave out and the candidates, as kernels take them."""
    num_sources, num_targets = sides(num_nodes)
    k = check_count(k, "k", 0, max(num_targets, _LONGEST_PADDED))
    chosen = slice(None) if src_index is None else src_index
    sources, masked = node_index(chosen, num_sources, "src_index", device), seen
    if exclude is not None:
        masked = Graph(exclude.to(device), num_nodes=num_nodes).prepared
        if seen is not None:
            masked = Prepared(torch.cat([seen.index, masked.index], 1), None, num_nodes, None)
    candidates = None
    if dst_index is not None:
        candidates = index_vector(dst_index, num_targets, "dst_index", device)
        candidates = candidates if masked is None else candidates.unique()
    return sources, k, None if masked is None else masked.distinct_targets(), candidates


def label_rows(
    pairs: Any, num_nodes: NumNodes, device: torch.device, name: str = "edge_label_index"
) -> Tensor:
    """The checked rows ``[2, ...]`` of each pair's two ends.

    As in PyG, ``pairs[0]`` and ``pairs[1]`` are any two indices that broadcast together.
    """
    is_pair = isinstance(pairs, Sized) and getattr(pairs, "ndim", 1) > 0 and len(pairs) == 2
    if not is_pair:
        raise ValueError(f"{name} must have shape [2, n]. Transpose a list of pairs.")
    num_sources, num_targets = sides(num_nodes)
    source = node_index(pairs[0], num_sources, f"{name}[0]", device)
    target = node_index(pairs[1], num_targets, f"{name}[1]", device)
    if isinstance(num_nodes, tuple):
        target = target + num_sources
    return torch.stack(torch.broadcast_tensors(source, target))


def scores_of(table: Tensor, rows: Tensor) -> Tensor:
    """The dot products of the checked ``rows[0]`` and ``rows[1]``."""
    if _fits_kernels(table):
        return pair_dots(table, table, *rows.reshape(2, -1)).reshape(rows.shape[1:])
    return (table[rows[0]] * table[rows[1]]).sum(-1)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """``table[rows.flatten()]`` for checked rows."""
    return take(table, rows.flatten()) if _fits_kernels(table) else table[rows.flatten()]


def _fits_kernels(table: Tensor) -> bool:
    return is_eager() and fast_path.fits_kernels(table) and table.dim() == 2 and table.itemsize >= 4
