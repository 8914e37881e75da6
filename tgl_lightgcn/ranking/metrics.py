"""Ranking metrics from a table of hits, and those of edges against sampled non-edges."""

import torch
from torch import Tensor

METRICS = ("recall", "ndcg", "precision", "hit_rate", "map", "mrr")


def user_metrics(hits: Tensor, relevant: Tensor, k: int) -> Tensor:
    """Each of ``METRICS`` at ``k`` for each user, ``[metrics, users]``.

    Args:
        hits: ``[users, ranks]``, true where the item at that rank is a test item.
        relevant: ``[users]``, each user's number of test items, at least 1.
        k: The length of the lists, which may be more than ``ranks``.
    """
    hits = hits[:, :k].double()
    rank = torch.arange(1, hits.size(1) + 1, dtype=hits.dtype, device=hits.device)
    gain = 1 / torch.log2(rank + 1)
    found = hits.sum(1)
    possible = relevant.clamp(max=hits.size(1))
    per_user = (
        found / relevant,
        hits @ gain / gain.cumsum(0)[possible - 1],
        found / k,
        found.clamp(max=1),
        (hits * hits.cumsum(1) / rank).sum(1) / possible,
        (hits / rank).amax(1),
    )
    return torch.stack(per_user)


def pair_metrics(positive: Tensor, negative: Tensor) -> dict[str, float]:
    """AUC and average precision, from the scores of edges and of non-edges. A tie counts half."""
    positive = positive.sort().values
    negative = negative.sort().values
    beaten = torch.searchsorted(negative, positive).double()
    reached = torch.searchsorted(negative, positive, right=True)
    true = len(positive) - torch.searchsorted(positive, positive)  # at each edge's own threshold
    precision = true / (true + len(negative) - beaten)
    auc = (beaten + reached).mean() / (2 * len(negative))
    return {"auc": float(auc), "ap": float(precision.mean())}
