from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import RATES, close, mirrored, normalized, polynomial
from tgl_lightgcn import Config, Interactions, Recommender, evaluate
from tgl_lightgcn.datasets import Synthetic

CONFIG = Config.preset("fast", epochs=6, embedding_dim=16, validation=0.0, device="cpu")
VARIANTS = {
    "plain": {},
    "blend": {"filter_weight": 0.4},
    "lopsided": {"norm": "l1-left", "num_layers": 1, "alpha": None},
    "per-node": {"alpha": "per-node"},
}
USER, ITEM = "jazz-fan-001", "rock-002"


def log_of(*pairs):
    return Interactions.from_frame(pd.DataFrame(pairs, columns=["user", "item"]))


@pytest.fixture(scope="module", params=VARIANTS.values(), ids=VARIANTS)
def variant(request):
    data = Synthetic(240, 180, 3600)[0]
    data[RATES].edge_weight = torch.linspace(0.5, 2, data[RATES].num_edges)
    return Recommender.fit(data, replace(CONFIG, **request.param), progress=False)


@pytest.fixture
def rec(data):
    return Recommender.fit(data, CONFIG, progress=False)


def test_lists_are_the_dense_models_best_unseen_items(rec, data):
    edge_index, model = data[RATES].edge_index, rec.model
    out = polynomial(
        normalized(mirrored(edge_index, None, 240, 180)), model.embedding.weight, model.alpha
    )
    best, found = (out[:240] @ out[240:].T).index_put(tuple(edge_index), out.new_tensor(-9)).topk(3)
    frame = rec.recommend(k=3)
    assert (
        list(frame) == ["user", "item", "score", "rank"]
        and frame["rank"].tolist() == [1, 2, 3] * 240
    )
    assert frame.item.tolist() == [data["item"].ids[n] for n in found.flatten()]
    close(torch.tensor(frame.score.to_numpy()), best.flatten())
    close(torch.tensor(rec.embeddings("user").loc[data["user"].ids].to_numpy()), out[:240])
    pd.testing.assert_frame_equal(rec.recommend(frame.user[0], 3), frame[:3])
    metrics = rec.evaluate(Interactions.from_hetero_data(data, test=True))
    assert metrics == pytest.approx(evaluate(model, data))


def test_allow_deny_and_short_lists(variant):
    everything = variant.recommend(USER, 10**6)
    seen = sorted(set(variant.item_ids) - set(everything.item))
    top = everything.item.tolist()
    assert len(variant.recommend(USER, 10**6, exclude_seen=False)) == 180 == len(top) + len(seen)
    with pytest.warns(UserWarning, match="1 denied items are unknown"):
        assert variant.recommend(USER, 2, deny=[top[0], "absent"]).item.tolist() == top[1:3]
    allowed = variant.recommend(USER, allow=[top[9], seen[0], top[4], top[5]], deny=top[5])
    assert allowed.item.tolist() == [top[4], top[9]]
    assert allowed.score[0] == pytest.approx(everything.score[4], rel=1e-5)
    assert variant.recommend([]).empty and variant.recommend(USER, allow=[]).empty


def test_the_terms_sum_to_the_score(variant):
    ranked = variant.recommend(USER, 180, exclude_seen=False).set_index("item")
    seen = set(ranked.index) - set(variant.recommend(USER, 180).item)
    for item in (ranked.index[0], ranked.index[50], min(seen)):
        terms = variant.explain(USER, item)
        assert set(terms.item) == seen | {None} and terms.contribution.is_monotonic_decreasing
        assert terms.contribution.sum() == pytest.approx(ranked.score[item], abs=1e-5)


def test_folding_in_gives_a_known_user_all_but_their_own_term(rec):
    best = rec.recommend_for(rec.explain(USER, ITEM).item.dropna(), 1)
    assert best.score[0] == pytest.approx(
        rec.explain(USER, best.item[0]).dropna().contribution.sum(), abs=1e-6
    )


def test_a_new_user_gets_their_genre(variant):
    items = variant.recommend_for(["folk-000", "folk-001", "folk-002", "folk-001"], 5).item
    assert items.str.startswith("folk").sum() >= 4 and "folk-000" not in set(items)


@pytest.mark.parametrize("kind", ["item", "user"])
def test_similar_is_by_cosine_and_leaves_out_the_query(rec, kind):
    table = rec.embeddings(kind)
    units = table.div(np.linalg.norm(table, axis=1), axis=0)
    found = getattr(rec, f"similar_{kind}s")(table.index, 4)
    expected = (units @ units.iloc[7]).nlargest(5)[1:]
    assert found[found["query"] == table.index[7]][kind].tolist() == expected.index.tolist()


def test_unknown_ids(rec, data):
    for ask in (
        rec.recommend,
        rec.recommend_for,
        rec.similar_items,
        lambda x: rec.explain(USER, x),
    ):
        with pytest.raises(KeyError, match=r"Unknown .* 'nobody'"):
            ask("nobody")
    mixed = rec.recommend(["nobody", USER], 1, unknown="popular")
    counts = data[RATES].edge_index[1].bincount()
    assert mixed.values.tolist()[0] == [
        "nobody",
        data["item"].ids[counts.argmax()],
        counts.max(),
        1,
        True,
    ]
    assert mixed.item[1] == rec.recommend(USER, 1).item[0]


def test_evaluation_counts_unknown_items_and_reports_what_it_leaves_out(rec):
    best, seen = rec.recommend(USER, 1).item[0], rec.explain(USER, ITEM).item.dropna().iloc[0]
    with pytest.warns(UserWarning, match="1 pairs of unknown users and 1 trained on"):
        metrics = rec.evaluate(log_of((USER, best), (USER, "new"), (USER, seen), ("new", best)))
    assert metrics["recall@20"] == 0.5
    with pytest.raises(ValueError, match="Split before training"):
        rec.evaluate(log_of((USER, seen)))


@pytest.mark.parametrize("changes", VARIANTS.values(), ids=VARIANTS)
def test_update_adds_users_items_and_edges(data, changes):
    rec = Recommender.fit(data, replace(CONFIG, **changes), progress=False)
    test, best = Interactions.from_hetero_data(data, test=True), rec.recommend(USER, 1).item[0]
    before = rec.evaluate(test)["recall@20"]
    new = [("newcomer", f"soul-00{n}") for n in range(4)] + [
        (f"punk-fan-00{n}", "debut") for n in range(8)
    ]
    assert rec.update(log_of(*new), progress=False) is rec
    assert rec.recommend("newcomer", 5).item.str.startswith("soul").sum() >= 3
    assert rec.similar_items("debut", 3).item.str.startswith("punk").sum() >= 2
    assert rec.evaluate(test)["recall@20"] > 0.9 * before
    assert best not in set(rec.update(log_of((USER, best)), epochs=0).recommend(USER).item)


@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
@pytest.mark.parametrize("pairs", [[(1, 5), (2, 6)], [(1, 5), (1, 6), (2, 5)]])
def test_tiny_logs_and_integer_ids(preset, pairs):
    rec = Recommender.fit(log_of(*pairs), Config.preset(preset, epochs=2), progress=False)
    frame = rec.recommend(["2", np.int64(2)])
    assert frame.user.tolist() == [2, 2] and frame.item.dtype == np.int64
    assert np.isfinite(frame.score).all()
