"""The evaluation protocol of the paper."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from .._checks import check_count, check_type
from ..datasets.edges import Edges, among, train_edges
from ..datasets.hetero_data import as_hetero, find_edge_type, read_labels
from ..datasets.side_data import SideData, layout_of
from ..graph import Graph
from ..graph.checks import check_finite, check_shape, sides
from ..graph.derived import seen_pairs
from ..nn.calling import final_embeddings, graph_arguments
from ..nn.scores import Final, Ranker, Score, ranker_of, scores_of_pairs
from .any_model import Scores, check_num_nodes, evaluating, implements
from .metrics import METRICS, pair_metrics, user_metrics
from .popularity import PopularityTally

_RANKED_AT_ONCE = 1 << 21  # entries of the users' lists

BestItems = Callable[[Tensor, int], Tensor]  # from users [B] and k to items [B, k], or -1


def evaluate(
    model: torch.nn.Module,
    data: Data | HeteroData,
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
    ``min(k, test items)`` hits. Within one node type, both ends of a test edge count as users, and
    no node is ranked for itself.

    Args:
        model: Has ``get_embedding(edge_index)``, giving ``[users + items, F]``, or
            ``scorer(edge_index)``, giving a function from users ``[B]`` to scores ``[B, items]``.
            A model with side data is also given the further edges and features that it reads.
        data: Has the training edges as ``edge_index`` and the test edges as ``edge_label_index``,
            or is any part of a ``RandomLinkSplit``.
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
        ``recall@k``, ``ndcg@k``, ``precision@k``, ``hit_rate@k``, ``map@k`` and ``mrr@k``. Where
        ``data`` has sampled non-edges, also ``auc`` and ``ap``, the average precision.
    """
    remedy = "Make a baseline with baselines.build(name, ...). A Recommender has its own evaluate."
    check_type(model, "model", torch.nn.Module, "a torch module", remedy)
    lengths = list_lengths(k)
    data = as_hetero(data)
    edge_type = find_edge_type(data, edge_type)
    train = train_edges(data, edge_type).with_ids()
    train = train.to(next(model.parameters(), train.pairs).device)
    positive, negative = (part.to(train.pairs.device) for part in read_labels(data, edge_type))
    test = Edges(positive, None, train.num_nodes)
    if exclude_seen and (is_known := test.among(train)).any():
        test = test.narrow(~is_known)
        warnings.warn(
            f"{int(is_known.sum()):,} test edges are also training edges, and are left out. To "
            "rank items that a user comes back to, pass exclude_seen=False.",
            stacklevel=2,
        )
    if test.pairs.numel() == 0:
        raise ValueError("There are no test edges to evaluate on. Hold some out first.")
    graph = SideData.read(data, edge_type, train, layout_of(model)).graph(train)
    seen = seen_pairs(graph).distinct_targets() if exclude_seen else None
    with evaluating(model):
        rank, of_pairs = scoring(model, graph, getattr(model, "ranks_by", Score()))
        result = measure_lists(
            lambda users, k: rank(users, k, seen, None)[1],
            train,
            test.undirected(),
            lengths,
            group,
            popularity=popularity,
            per_user=per_user,
        )
        if negative.numel():
            result |= pair_metrics(of_pairs(*test.pairs.long()), of_pairs(*negative.long()))
    return result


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
    group: "dist.ProcessGroup | None" = None,
    *,
    popularity: bool = False,
    per_user: bool = False,
) -> dict[str, Any]:
    """:func:`evaluate` of the lists that ``rank`` gives. Further items in ``test`` are misses."""
    num_items = sides(test.num_nodes)[1]
    keys = test.keys().unique()
    users, relevant = (keys // num_items).unique_consecutive(return_counts=True)
    longest = min(max(lengths), num_items)
    own = torch.arange(len(users), device=keys.device)
    if group is not None:
        own = own[group.rank() :: group.size()]
    values = keys.new_zeros(len(lengths), len(METRICS), len(users), dtype=torch.float64)
    tally = PopularityTally(train, keys, num_items, relevant, lengths) if popularity else None
    for some in own.split(max(1, _RANKED_AT_ONCE // longest)) if len(own) else ():
        found = rank(users[some], longest)
        hits = among(users[some, None] * num_items + found, keys) & (found >= 0)
        values[..., some] = torch.stack([user_metrics(hits, relevant[some], k) for k in lengths])
        if tally:
            tally.add(some, found, hits)
    if group is not None:
        dist.all_reduce(values, group=group)
    names = [f"{name}@{k}" for k in lengths for name in METRICS]
    columns = dict(zip(names, values.flatten(0, 1).cpu(), strict=True))
    result: dict[str, Any] = {name: float(column.mean()) for name, column in columns.items()}
    if tally:
        result |= tally.metrics(group)
    if per_user:
        result["per_user"] = {"user": users.cpu(), **columns}
    return result


def scoring(
    model: torch.nn.Module, graph: Graph, score: Score
) -> tuple[Ranker, Callable[..., Tensor]]:
    """The functions that give a model's lists, and its scores of sources and targets.

    ``score`` applies to a model with no ``scorer``. Use them while :func:`evaluating`.
    """
    check_num_nodes(model, graph.num_nodes)
    if not implements(model, Scores):
        final = Final(final_embeddings(model, graph), graph.num_nodes, graph)
        return score.ranker(final), partial(score.of_pairs, final)
    own = model.scorer(*graph_arguments(model, graph))

    def checked(users: Tensor) -> Tensor:
        scores = own(users)
        check_shape(scores, "The result of scorer", len(users), sides(graph.num_nodes)[1])
        check_finite(scores, "The model's scores")
        return scores.clone()

    return ranker_of(checked), partial(scores_of_pairs, checked)
