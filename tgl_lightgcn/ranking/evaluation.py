"""The evaluation protocol of the paper."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import HeteroData

from .. import kernels
from ..data import Edges, test_edges, train_edges
from ..graph import Graph, by_source, check_count, check_finite
from .metrics import METRICS, metric_sums
from .models import check_module, evaluating, final_embeddings, graph_arguments

SCORED_AT_ONCE = 64  # users: one vector of the CPU kernel, for models that propagate their rows
_RANKED_AT_ONCE = 1 << 21  # entries of the users' lists


def evaluate(
    model: torch.nn.Module,
    data: HeteroData,
    k: int | Sequence[int] = 20,
    *,
    group: "dist.ProcessGroup | None" = None,
) -> dict[str, float]:
    """Rank all items but a user's training items, and average over the users with a test item.

    Recall divides by the user's test items. NDCG's ideal list and MAP's divisor have
    ``min(k, test items)`` hits.

    Args:
        model: Has ``get_embedding(edge_index)``, giving ``[users + items, F]``, or
            ``scorer(edge_index)``, giving a function from users ``[B]`` to scores ``[B, items]``.
        data: Has the training edges as ``edge_index`` and the test edges as ``edge_label_index``.
        k: One list length or several.
        group: Processes to split the users between. Each must make this call.

    Returns:
        ``recall@k``, ``ndcg@k``, ``precision@k``, ``hit_rate@k``, ``map@k`` and ``mrr@k``.
    """
    check_module(model)
    lengths, train, test = list_lengths(k), train_edges(data), test_edges(data)
    device = next(model.parameters(), train.pairs).device
    train, test = train.to(device), test.to(device)
    if test.pairs.numel() == 0:
        raise ValueError("There are no test edges to evaluate on. Hold some out first.")
    if leaked := int(_among(train.keys(), test.keys().sort().values).sum()):
        warnings.warn(
            f"{leaked:,} training edges are also test edges. They are masked, so they count as "
            "misses. Remove them from one side.",
            stacklevel=2,
        )
    return measure(model, train, train.graph(), test, lengths, group)


def list_lengths(k: int | Sequence[int]) -> list[int]:
    """``k`` as a checked list."""
    lengths = [check_count(n, "k", 1) for n in (k if isinstance(k, Sequence) else [k])]
    if not lengths:
        raise ValueError("k must name at least one list length.")
    return lengths


def measure(
    model: Any, train: Edges, graph: Graph, test: Edges, lengths: list[int], group: Any
) -> dict[str, float]:
    """:func:`evaluate` on checked parts. ``test`` may have further items, which are misses."""
    num_items, keys = test.num_nodes[1], test.keys().unique()
    users, relevant = (keys // num_items).unique_consecutive(return_counts=True)
    share = slice(None) if group is None else slice(group.rank(), None, group.size())
    longest = min(max(lengths), num_items)
    sums = torch.zeros(len(lengths), len(METRICS), dtype=torch.float64, device=keys.device)
    with evaluating(model):
        rank, block = _ranker(model, train, graph, longest)
        for some, counts in zip(
            users[share].split(block), relevant[share].split(block), strict=True
        ):
            if len(some):
                found = rank(some)
                hits = _among(some[:, None] * num_items + found, keys) & (found >= 0)
                sums += torch.stack([metric_sums(hits, counts, k) for k in lengths])
    if group is not None:
        dist.all_reduce(sums, group=group)
    return {
        f"{name}@{k}": total / len(users)
        for k, row in zip(lengths, sums.tolist(), strict=True)
        for name, total in zip(METRICS, row, strict=True)
    }


def _ranker(model: Any, train: Edges, graph: Graph, k: int) -> tuple[Callable[..., Tensor], int]:
    """A function from users to their best unseen items, and how many users to give it."""
    arguments, seen = graph_arguments(model, train, graph), by_source(graph)
    if not hasattr(model, "scorer"):
        out = final_embeddings(model, arguments, train.num_nodes)
        check_finite(out, "The model's embedding")
        queries, keys = out.to(torch.promote_types(out.dtype, torch.float32)).split(train.num_nodes)
        block = max(1, _RANKED_AT_ONCE // k)
        return lambda users: kernels.top_k(queries[users], keys, k, seen, users)[1], block
    score = model.scorer(*arguments)

    def rank(users: Tensor) -> Tensor:
        scores, shape = score(users), (len(users), train.num_nodes[1])
        if scores.shape != shape:
            raise ValueError(f"scorer must give {list(shape)} scores, not {list(scores.shape)}.")
        check_finite(scores, "The model's scores")
        return kernels.select(scores.clone(), k, seen, users)[1]

    return rank, SCORED_AT_ONCE


def _among(values: Tensor, ordered: Tensor) -> Tensor:
    return ordered[torch.searchsorted(ordered, values).clamp_(max=len(ordered) - 1)] == values
