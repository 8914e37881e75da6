"""A shop's shelves on the last fortnight of retail-time, each beside a simple count."""

from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tgl_lightgcn import Interactions, Recommender

_K, _CART, _LEAST_BASKET, _FORTNIGHT = 20, 3, 6, 14 * 86_400
_DISCOUNT = 1 / np.log2(np.arange(_K) + 2)


def shelves(options: Namespace) -> dict[str, Any]:
    """NDCG@20 of each shelf. A basket is a user's rows of one time, in random order."""
    folder, ids = Path(options.root, "logs", "retail-time"), {"user": str, "item": str}
    past, future = (pd.read_csv(folder / f"{part}.csv.gz", dtype=ids) for part in ("train", "test"))
    rec = Recommender.fit(Interactions.from_frame(past), progress=False)
    future = future[future.item.isin(rec.item_ids)].sample(frac=1, random_state=0)
    baskets = future.groupby(["user", "time"]).item.unique()
    baskets = baskets[baskets.map(len) >= _LEAST_BASKET]
    bought, own = future.groupby("user").item.unique(), past.groupby("user").item.value_counts()
    known = bought.index.isin(rec.user_ids)
    present = pd.crosstab([past.user, past.time], past.item).clip(upper=1).astype("float32")
    together = present.T @ present
    buyers = past[past.time > past.time.max() - _FORTNIGHT].groupby("item").user.nunique()

    def in_baskets_with(cart: Any, seen: Iterable[str] = ()) -> pd.Series:
        return together[cart].sum(axis=1).drop([*{*cart, *seen}])

    carts = [
        ((user, basket[:_CART]), {*basket[_CART:]} - {*own[user].index})
        for user, basket in baskets.groupby("user").first().items()
        if user in own.index
    ]
    return {
        "related_items": _beside_a_count(
            [(basket[:1], basket[1:]) for basket in baskets],
            lambda item: rec.related_items(item, _K),
            in_baskets_with,
        ),
        "session": _beside_a_count(
            carts,
            lambda asked: rec.recommend(asked[0], _K, session=asked[1]),
            lambda asked: in_baskets_with(asked[1], own[asked[0]].index),
        ),
        "with repeats": _beside_a_count(
            bought[known].items(),
            lambda user: rec.recommend(user, _K, exclude_seen=False),
            lambda user: own[user],
        ),
        "new visitor": _beside_a_count(
            bought[~known].items(),
            lambda user: rec.recommend(user, _K, unknown="trending"),
            lambda _: buyers,
        ),
    }


def _beside_a_count(
    cases: Iterable[Any], ours: Callable[..., pd.DataFrame], count: Callable[..., pd.Series]
) -> dict[str, float]:
    """The mean NDCG of our lists and of the highest counts, over ``(question, wanted items)``."""
    gains = [
        [ndcg(ours(asked).item, wanted), ndcg(count(asked).nlargest(_K).index, wanted)]
        for asked, wanted in cases
        if len(wanted)
    ]
    return dict(zip(("ours", "count"), np.mean(gains, 0).round(4).tolist(), strict=True))


def ndcg(listed: Any, wanted: Any) -> float:
    hits = pd.Index(listed).isin(wanted)
    return float(_DISCOUNT[: len(hits)] @ hits / _DISCOUNT[: len(wanted)].sum())
