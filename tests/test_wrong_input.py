"""Empty, tiny, huge and wrong input at the public entries."""

import numpy as np
import pandas as pd
import pytest
import torch

from tgl_lightgcn import Config, GraphFilter, Interactions, LightGCN, Recommender, Trainer, evaluate
from tgl_lightgcn.nn import appnp_alpha, l2_penalty, sgcn_alpha
from tgl_lightgcn.training import Sampler

LIKED, SIDES = torch.tensor([[0, 0, 1], [0, 1, 1]]), (2, 3)
MISTAKES = {
    "num_layers is": [lambda _: LightGCN(4, 8, 10**6), lambda _: appnp_alpha(10**6, 0.1)],
    "num_layers must": [
        lambda _: Config(num_layers=10**6),
        lambda _: sgcn_alpha(-1),
        lambda _: appnp_alpha(1.5, 0.1),
    ],
    "order is": [lambda _: GraphFilter(SIDES, 2000)],
    "filter_order must": [lambda _: Config(filter_order=2000)],
    "k is": [lambda _: LightGCN(SIDES).recommend(LIKED, k=10**6)],
    "as_tensor": [
        lambda _: LightGCN(SIDES, 2, embeddings=np.ones((5, 2))),
        lambda _: LightGCN(SIDES).combine(np.ones((5, 2)), LIKED),
        lambda _: LightGCN(SIDES).get_embedding(LIKED, [1.0, 1.0, 1.0]),
        lambda _: GraphFilter(SIDES)([[1.0, 0.0, 0.0]], LIKED),
    ],
    "rows must be finite": [lambda _: GraphFilter(SIDES)(torch.full((1, 3), torch.nan), LIKED)],
    "power must": [lambda _: Sampler(LIKED, SIDES, shared_by=2, power=float("nan"))],
    "seed must": [lambda _: Sampler(LIKED, SIDES, seed=-1)],
    "at least one": [lambda _: l2_penalty(), lambda _: l2_penalty(torch.ones(0, 4))],
    "torch module": [lambda data: Trainer(data, None, "ngcf"), lambda data: evaluate(None, data)],
}


@pytest.mark.parametrize(
    ("words", "call"), [(words, call) for words, calls in MISTAKES.items() for call in calls]
)
def test_a_mistake_is_named(words, call, data):
    with pytest.raises((TypeError, ValueError), match=words):
        call(data)


def test_a_huge_power_draws_the_most_popular_item():
    (batch,) = Sampler(LIKED, SIDES, negatives=9, shared_by=3, power=1e4).epoch(0)
    assert batch.negative.unique().tolist() == [1]


@pytest.mark.parametrize("preset", ["fast", "best"])
@pytest.mark.parametrize(
    ("pairs", "unseen"), [(["ax"], []), (["ax", "ay"], []), (["ax", "by"], ["y", "x"])]
)
def test_the_smallest_logs_are_served(preset, pairs, unseen, tmp_path):
    log = Interactions.from_frame(pd.DataFrame(map(list, pairs), columns=["user", "item"]))
    Recommender.fit(log, Config.preset(preset, epochs=1), progress=False).save(tmp_path / "m")
    lists = Recommender.load(tmp_path / "m").recommend(k=10**9)
    assert lists.item.tolist() == unseen and np.isfinite(lists.score).all()
