"""Ranking for everyone, and answering one user."""

from argparse import Namespace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tgl_lightgcn import Config, Interactions, Recommender, Trainer, evaluate

from .data import PUBLISHED, RATES, load, sizes
from .timing import race


def evaluation(options: Namespace) -> dict[str, Any]:
    """Milliseconds for all of ``evaluate``, and for the peer's lists from ready embeddings."""
    found = {}
    for name in options.datasets:
        data = load(name, options.root)
        trainer = Trainer(data, Config.preset("fast", validation=0.0, device=options.device))
        seen = data[RATES].edge_index.to(options.device)
        final = trainer.model.get_embedding(seen).detach().split(sizes(data))
        calls = {f"mm and topk by {n}": partial(_chunked, *final, seen, n) for n in (128, 512)}
        calls["ours"] = partial(evaluate, trainer.model, data)
        found[name] = race(calls, max(1, options.rounds // 2), 0)
    return found


def briefly_fitted(options: Namespace) -> Recommender:
    """Plain LightGCN on the first data set. One epoch serves as fast as many."""
    config = Config.preset("fast", epochs=1, validation=0.0, device=options.device)
    return Recommender.fit(load(options.datasets[0], options.root), config, progress=False)


def latency(options: Namespace) -> dict[str, Any]:
    """Milliseconds for one user's top 10: ours as a DataFrame of ids, and the bare arithmetic."""
    recommender = briefly_fitted(options)
    items = torch.tensor(recommender.embeddings().to_numpy(), device=options.device).contiguous()
    user, some = recommender.user_ids[100], recommender.item_ids[100:120]
    calls = {
        "recommend": partial(recommender.recommend, user),
        "recommend_for": partial(recommender.recommend_for, some),
        "mv and topk": lambda: torch.mv(items, items[0]).topk(10),
    }
    return race(calls, 2 * options.rounds, options.burst / 2)


def fold_in(options: Namespace) -> dict[str, Any]:
    """Recall@20 of a tenth of the users when they are trained on, and when they are folded in."""
    name = options.datasets[0]
    data = load(name, options.root)
    train, test = (Interactions.from_hetero_data(data, test=t).to_frame() for t in (False, True))
    config = Config.preset("fast", name if name in PUBLISHED else None, device=options.device)
    left_out = test.user.drop_duplicates().sample(frac=0.1, random_state=0)
    logs = train, train[~train.user.isin(left_out)]
    everyone, others = (
        Recommender.fit(Interactions.from_frame(log), config, progress=False) for log in logs
    )
    own = train[train.item.isin(others.item_ids)].groupby("user").item
    wanted = test.groupby("user").item

    def recall(lists: Any) -> float:
        hits = (wanted.get_group(user).isin(lists(user).item).mean() for user in left_out)
        return round(sum(hits) / len(left_out), 4)

    return {
        "trained": recall(lambda user: everyone.recommend(user, 20)),
        "folded in": recall(lambda user: others.recommend_for(own.get_group(user), 20)),
    }


def _chunked(users: Tensor, items: Tensor, seen: Tensor, size: int) -> list[Tensor]:
    """``seen`` is sorted by user."""
    firsts = torch.arange(0, len(users) + size, size, device=seen.device)
    bounds, lists = torch.searchsorted(seen[0].contiguous(), firsts).tolist(), []
    scores = users.new_empty(size, len(items))
    for n, some in enumerate(users.split(size)):
        block = torch.mm(some, items.T, out=scores[: len(some)])
        user, item = seen[:, bounds[n] : bounds[n + 1]]
        block[user - n * size, item] = -torch.inf
        lists.append(block.topk(20).indices)
    return lists
