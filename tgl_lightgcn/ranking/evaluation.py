"""The evaluation protocol of the paper."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType

from .. import kernels
from .._counts import check_count
from ..datasets.edges import Edges, test_edges, train_edges
from ..datasets.hetero_data import find_edge_type
from ..datasets.side_data import Layout, SideData
from ..graph import Graph
from ..graph.checks import check_finite, sides
from ..nn.calling import SCORED_AT_ONCE, final_embeddings, graph_arguments
from .metrics import METRICS, user_metrics
from .models import Scores, check_module, check_num_nodes, evaluating, implements
from .popularity import PopularityTally

_RANKED_AT_ONCE = 1 << 21  # entries of the users' lists

BestItems = Callable[[Tensor, int], Tensor]  # from users [B] and k to items [B, k], or -1


def evaluate(
    model: torch.nn.Module,
    data: HeteroData,
    k: int | Sequence[int] = 20,
    *,
    edge_type: EdgeType | None = None,
    group: "dist.ProcessGroup | None" = None,
    exclude_seen: bool = True,
    popularity: bool = False,
    per_user: bool = False,
) -> dict[str, Any]:
    """Rank all items but a user's training items, and average over the users with a test item.

    Recall divides by the user's test items. NDCG's ideal list and MAP's divisor have
    ``min(k, test items)`` hits.

    Args:
        model: Has ``get_embedding(edge_index)``, giving ``[users + items, F]``, or
            ``scorer(edge_index)``, giving a function from users ``[B]`` to scores ``[B, items]``.
            A :class:`HeteroLightGCN` is also given the further edges and features that it reads.
        data: Has the training edges as ``edge_index`` and the test edges as ``edge_label_index``.
        k: One list length or several.
        edge_type: The edges to rank, if several kinds have test edges.
        group: Processes to split the users between. Each must make this call.
        exclude_seen: Whether training items are left out. Rank them too where users come back to
            the same items.
        popularity: Whether to add ``coverage@k``, the share of the items that are in any list;
            ``mean_popularity@k``, the listed items' mean number of training edges; and
            ``recall_by_popularity@k``, a list of five. For that the items are cut, from rare to
            popular, into bands with about as many training edges each. A band's Recall counts only
            its own test items, and is NaN if it has none.
        per_user: Whether to add ``per_user``, a dict of CPU tensors for ``pandas.DataFrame``:
            ``user``, the users with a test item, and each one's value of the six metrics.

    Returns:
        ``recall@k``, ``ndcg@k``, ``precision@k``, ``hit_rate@k``, ``map@k`` and ``mrr@k``.
    """
    check_module(model)
    lengths, edge_type = list_lengths(k), find_edge_type(data, edge_type)
    train, test = train_edges(data, edge_type), test_edges(data, edge_type)
    side = SideData.read(data, edge_type, Layout.of(model)).with_edge_ids(train)
    device = next(model.parameters(), train.pairs).device
    train, test = train.to(device), test.to(device)
    if test.pairs.numel() == 0:
        raise ValueError("There are no test edges to evaluate on. Hold some out first.")
    if exclude_seen and (leaked := int(_among(train.keys(), test.keys().sort().values).sum())):
        warnings.warn(
            f"{leaked:,} training edges are also test edges. They are masked, so they count as "
            "misses. Remove them from one side.",
            stacklevel=2,
        )
    graph, options = side.to(device).graph(train), {"popularity": popularity, "per_user": per_user}
    with evaluating(model):
        rank = best_items(model, graph, graph.prepared.distinct_targets() if exclude_seen else None)
        return measure_lists(rank, train, test, lengths, group, **options)


def list_lengths(k: int | Sequence[int]) -> list[int]:
    """``k`` as a checked list."""
    lengths = [check_count(n, "k", 1) for n in (k if isinstance(k, Sequence) else [k])]
    if not lengths:
        raise ValueError("k must name at least one list length.")
    return lengths


def measure_lists(
    rank: BestItems,
    train: Edges,
    test: Edges,
    lengths: list[int],
    group: Any = None,
    *,
    popularity: bool = False,
    per_user: bool = False,
) -> dict[str, Any]:
    """:func:`evaluate` of the lists that ``rank`` gives. Further items in ``test`` are misses."""
    num_items, keys = test.num_nodes[1], test.keys().unique()
    users, relevant = (keys // num_items).unique_consecutive(return_counts=True)
    longest = min(max(lengths), num_items)
    own = torch.arange(len(users), device=keys.device)
    own = own if group is None else own[group.rank() :: group.size()]
    values = keys.new_zeros(len(lengths), len(METRICS), len(users), dtype=torch.float64)
    tally = PopularityTally(train, keys, num_items, relevant, lengths) if popularity else None
    for some in own.split(max(1, _RANKED_AT_ONCE // longest)) if len(own) else ():
        found = rank(users[some], longest)
        hits = _among(users[some, None] * num_items + found, keys) & (found >= 0)
        values[..., some] = torch.stack([user_metrics(hits, relevant[some], k) for k in lengths])
        if tally is not None:
            tally.add(some, found, hits)
    if group is not None:
        dist.all_reduce(values, group=group)
    names = [f"{name}@{k}" for k in lengths for name in METRICS]
    columns = dict(zip(names, values.flatten(0, 1).cpu(), strict=True))
    result: dict[str, Any] = {name: float(column.mean()) for name, column in columns.items()}
    if tally is not None:
        result |= tally.metrics(group)
    if per_user:
        result["per_user"] = {"user": users.cpu(), **columns}
    return result


def best_items(model: Any, graph: Graph, seen: kernels.Csr | None) -> BestItems:
    """The model's ranking of all items but those ``seen``. Use it while :func:`evaluating`."""
    check_num_nodes(model, num_nodes := sides(graph.num_nodes))
    if not implements(model, Scores):
        out = final_embeddings(model, graph)
        check_finite(out, "The model's embedding")
        queries, keys = out.to(torch.promote_types(out.dtype, torch.float32)).split(num_nodes)
        return lambda users, k: kernels.top_k(queries[users], keys, k, seen, users)[1]
    score = model.scorer(*graph_arguments(model, graph))

    def rank(users: Tensor, k: int) -> Tensor:
        scores, shape = score(users), (len(users), num_nodes[1])
        if scores.shape != shape:
            raise ValueError(f"scorer must give {list(shape)} scores, not {list(scores.shape)}.")
        check_finite(scores, "The model's scores")
        return kernels.select(scores.clone(), k, seen, users)[1]

    return lambda users, k: torch.cat([rank(some, k) for some in users.split(SCORED_AT_ONCE)])


def _among(values: Tensor, ordered: Tensor) -> Tensor:
    return ordered[torch.searchsorted(ordered, values).clamp_(max=len(ordered) - 1)] == values
