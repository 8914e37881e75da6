"""From final embeddings to the scores of given pairs, and to top-k lists."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from .. import kernels
from .._checks import check_count
from ..graph import Graph
from ..graph.autograd import pair_dots, take
from ..graph.cache import prepare
from ..graph.checks import (
    NumNodes,
    check_finite,
    index_vector,
    is_compiling,
    is_eager,
    node_index,
    sides,
)
from ..graph.derived import bipartite, seen_pairs
from ..graph.matrix import degree
from . import fast_path
from .graph_filter import GraphFilter, mix

SCORED_AT_ONCE = 64  # users: one vector of the CPU kernel, for models that propagate their rows
_LONGEST_PADDED = 1 << 12  # a longer k, past the last target, would only fill memory with -1

Scorer = Callable[[Tensor], Tensor]  # from sources [B] to their scores [B, targets]
# From sources [B], k, the pairs to leave out and any candidates to the best scores and targets.
# Those pairs are None or a Csr, or a Graph while a program is recorded.
Ranker = Callable[[Tensor, int, Any, OptTensor], tuple[Tensor, Tensor]]


class Final(NamedTuple):
    """The final embeddings of the sources and then of any other targets, and the edges between."""

    table: Tensor
    num_nodes: NumNodes
    adjacency: Any
    weight: OptTensor = None

    def graph(self) -> Graph:
        return prepare(self.adjacency, self.weight, self.num_nodes, self.table.device)


@dataclass(frozen=True)
class Score:
    r"""What a model ranks by. By default it is the inner product of two final embeddings.

    With ``popularity``, :math:`w`, it is :math:`\cos(e_u, e_i) + w \log \deg(i)`. Against negatives
    drawn by :math:`\deg^p`, a softmax at temperature :math:`\tau` learns
    :math:`\cos / \tau = \log P(i \mid u) - p \log \deg(i)`. So :math:`w = p \tau` gives back the
    popularity that the negatives took away. In one set of nodes both ends' degrees count, so that a
    pair and its reverse score the same. A ``graph_filter`` is mixed in as by :class:`Blend`.
    """

    popularity: float | None = None
    graph_filter: GraphFilter | None = None
    filter_weight: float = 0.0

    def vectors(self, final: Final) -> tuple[Tensor, Tensor]:
        """A row for each source and for each target, whose products score without the filter."""
        table = final.table if self.popularity is None else F.normalize(final.table)
        is_pair = isinstance(final.num_nodes, tuple)
        sources, targets = table.split(list(sides(final.num_nodes))) if is_pair else (table, table)
        if self.popularity is None:
            return sources, targets
        counts = degree(final.graph().index[1].long(), None, targets.size(0)).to(table.dtype)
        logs = counts.clamp(min=1).log()
        bias = self.popularity * (logs - (logs * counts).sum() / counts.sum().clamp(min=1))[:, None]
        ones = torch.ones_like(sources[:, :1])
        if is_pair:
            return torch.cat([sources, ones], 1), torch.cat([targets, bias], 1)
        return torch.cat([sources, ones, bias], 1), torch.cat([targets, bias, ones], 1)

    def of_pairs(self, final: Final, source: Tensor, target: Tensor) -> Tensor:
        """The scores of checked pairs."""
        if self.graph_filter is not None:
            return scores_of_pairs(self.scorer(final), source, target)
        queries, keys = self.vectors(final)
        if _fits_kernels(final.table):
            return pair_dots(queries, keys, source.flatten(), target.flatten()).view(source.shape)
        return (queries[source] * keys[target]).sum(-1)

    @torch.compiler.disable
    def scorer(self, final: Final) -> Scorer:
        """A function from checked sources to the scores of all targets."""
        queries, keys = self.vectors(final)
        if (low_pass := self.graph_filter) is None:
            return lambda sources: queries[sources] @ keys.T
        graph = bipartite(final.graph())
        parts = low_pass, self.filter_weight, graph, graph.by_source()
        return lambda sources: mix(queries[sources] @ keys.T, *parts, sources)[0]

    def ranker(self, final: Final) -> Ranker:
        """The function that makes the lists."""
        if is_eager():
            check_finite(final.table, "The model's embedding")
        dtype = torch.promote_types(final.table.dtype, torch.float32)
        final = Final(final.table.to(dtype), *final[1:])
        if self.graph_filter is not None:
            return ranker_of(self.scorer(final))
        queries, keys = self.vectors(final)
        return lambda sources, *request: _top_k(queries[sources], keys, sources, *request)


def ranker_of(score: Scorer) -> Ranker:
    """Ranks by a function whose results it may overwrite, a few sources at a time."""

    def rank(sources: Tensor, k: int, seen: kernels.Csr | None, candidates: OptTensor) -> Any:
        blocks = sources.split(SCORED_AT_ONCE)
        best = [kernels.select(score(block), k, seen, block, candidates) for block in blocks]
        return tuple(torch.cat(parts) for parts in zip(*best, strict=True))

    return rank


def recommend(
    score: Score,
    final: Final,
    src_index: OptTensor,
    dst_index: OptTensor,
    k: int,
    exclude_seen: bool,
    exclude: OptTensor,
) -> tuple[Tensor, Tensor]:
    """``(scores, targets)`` for the arguments of :meth:`LightGCN.recommend`."""
    if score.graph_filter is not None and is_compiling():
        request = src_index, dst_index, k, exclude_seen, exclude
        return torch.compiler.disable(recommend)(score, final, *request)
    counts = sides(final.num_nodes)
    device = final.table.device
    k = check_count(k, "k", 0, max(counts[1], _LONGEST_PADDED)) if is_eager() else k
    chosen = slice(None) if src_index is None else src_index
    sources = node_index(chosen, counts[0], "src_index", device)
    seen = seen_pairs(final.graph()) if exclude_seen else None
    if exclude is not None:
        index = Graph(exclude.to(device), num_nodes=counts).index
        index = index if seen is None else torch.cat([seen.index, index], 1)
        seen = Graph.trusted(index, None, counts)
    candidates = None
    if dst_index is not None:
        candidates = index_vector(dst_index, counts[1], "dst_index", device)
    left_out = seen.distinct_targets() if seen is not None and is_eager() else seen
    scores, found = score.ranker(final)(sources.flatten(), k, left_out, candidates)
    return scores.reshape(*sources.shape, k), found.reshape(*sources.shape, k)


def checked_pairs(
    pairs: Any, num_nodes: NumNodes, device: torch.device, name: str
) -> tuple[Tensor, Tensor]:
    """The sources and the targets. As in PyG, they are any two indices that broadcast together."""
    is_pair = isinstance(pairs, Sized) and getattr(pairs, "ndim", 1) > 0 and len(pairs) == 2
    if not is_pair:
        raise ValueError(f"{name} must have shape [2, n]. Transpose a list of pairs.")
    num_sources, num_targets = sides(num_nodes)
    source = node_index(pairs[0], num_sources, f"{name}[0]", device)
    target = node_index(pairs[1], num_targets, f"{name}[1]", device)
    return torch.broadcast_tensors(source, target)


def rows_of(table: Tensor, rows: Tensor) -> Tensor:
    """``table[rows.flatten()]`` for checked rows."""
    return take(table, rows.flatten()) if _fits_kernels(table) else table[rows.flatten()]


def _fits_kernels(table: Tensor) -> bool:
    return is_eager() and fast_path.fits_kernels(table) and table.dim() == 2 and table.itemsize >= 4


@torch.compiler.disable
def scores_of_pairs(score: Scorer, source: Tensor, target: Tensor) -> Tensor:
    """The scores of checked pairs, from those of a few sources at a time."""
    sources, place = source.unique(return_inverse=True)
    out = None
    for n, block in enumerate(sources.split(SCORED_AT_ONCE)):
        scores = score(block)
        here = place // SCORED_AT_ONCE == n
        out = scores.new_zeros(source.shape) if out is None else out
        out[here] = scores[place[here] % SCORED_AT_ONCE, target[here]]
    return out  # type: ignore[return-value]


def _top_k(
    queries: Tensor, keys: Tensor, rows: Tensor, k: int, seen: Any, candidates: OptTensor
) -> tuple[Tensor, Tensor]:
    if is_eager():
        return kernels.top_k(queries, keys, k, seen, rows, candidates)
    counts = [0, keys.size(0)] if seen is None else list(sides(seen.num_nodes))
    if is_compiling():
        index = None if seen is None else seen.index
        return _recorded_top_k(queries, keys, rows, k, index, counts, candidates)
    scores = queries @ keys.T  # as in PyG, the memory is that of all the scores
    if seen is not None:
        flat = seen.index[0].long() * counts[1] + seen.index[1]
        marks = flat.new_zeros(counts[0] * counts[1]).scatter(0, flat, 1).view(counts)
        scores = scores.masked_fill(marks[rows] > 0, -torch.inf)
    if candidates is not None:
        marks = candidates.new_zeros(counts[1]).scatter(0, candidates, 1)
        scores = scores.masked_fill(marks == 0, -torch.inf)
    best, found = F.pad(scores, (0, k), value=-torch.inf).topk(k)
    return best, found.masked_fill(best == -torch.inf, -1)


@torch.library.custom_op("tgl_lightgcn::top_k", mutates_args=())
def _recorded_top_k(
    queries: Tensor,
    keys: Tensor,
    rows: Tensor,
    k: int,
    seen: Tensor | None,
    counts: list[int],
    candidates: Tensor | None,
) -> tuple[Tensor, Tensor]:
    check_finite(keys, "The model's embedding")
    graph = None if seen is None else prepare(seen, None, (counts[0], counts[1]), keys.device)
    left_out = None if graph is None else graph.distinct_targets()
    best, found = kernels.top_k(queries, keys, k, left_out, rows, candidates)
    return best.contiguous(), found.contiguous()


@_recorded_top_k.register_fake
def _(queries: Tensor, keys: Tensor, rows: Tensor, k: int, *_: Any) -> tuple[Tensor, Tensor]:
    return queries.new_empty(rows.size(0), k), rows.new_empty(rows.size(0), k)
