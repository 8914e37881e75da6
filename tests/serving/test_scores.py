"""Every query on both rankers, with and without each term, against the dense formula."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.serving.support import all_scores, dense_row, dense_scores, log_of, random_snapshot
from tgl_lightgcn import Recommender
from tgl_lightgcn.recommender import rankers
from tgl_lightgcn.recommender.torch_ranker import TorchRanker
from tgl_lightgcn.serving import ranker
from tgl_lightgcn.serving.selection import best

KINDS = {
    "plain": {"parts": ()},
    "table": {"parts": ("table",), "chosen": {}},
    "bias": {"parts": ("bias",)},
    "all": {},
}


@pytest.fixture(scope="module", params=KINDS.values(), ids=KINDS)
def snapshot(request):
    return random_snapshot(150, 40, **request.param)


@pytest.fixture(params=["numpy", "torch"])
def rec(request, snapshot, monkeypatch):
    monkeypatch.setattr(ranker, "_SCORES_AT_ONCE", 1)  # so that there are several blocks
    monkeypatch.setattr(ranker, "_PAIRS_AT_ONCE", 7)
    rec = Recommender(snapshot)
    if request.param == "torch":
        rec._ranker = TorchRanker(snapshot, "cpu")
    return rec


def test_lists(rec, snapshot):
    scores, seen = dense_scores(snapshot)
    assert_allclose(all_scores(rec), scores, atol=1e-4)
    scores[seen], scores[:, 30:], scores[:, 5] = -np.inf, -np.inf, -np.inf
    lists = rec.recommend(k=4, allow=rec.item_ids[:30], deny="item-5")
    assert lists.item.tolist() == [f"item-{n}" for n in np.argsort(-scores)[:, :4].flat]
    assert rec.recommend([]).empty and rec.recommend("user-1", allow=[]).empty


def test_pairs(rec, snapshot):
    user, item = np.random.default_rng(0).integers(0, [150, 40], (400, 2)).T
    pairs = pd.DataFrame({"userId": snapshot.users.ids[user], "item": snapshot.items.ids[item]})
    pairs.index = pairs.index[::-1]
    scored = rec.score(pairs)
    pd.testing.assert_frame_equal(scored.drop(columns="score"), pairs)
    assert_allclose(scored.score, dense_scores(snapshot)[0][user, item], atol=1e-4)
    assert rec.score(pairs[:0]).empty


def test_a_new_user_gives_items_oldest_first(rec, snapshot):
    found = rec.recommend_for(["item-9", "item-2", "item-39", "item-9"], 40, exclude_seen=False)
    vector = snapshot.layers.messages[0, [2, 39, 9]].sum(0) / 3**0.5
    expected = dense_row(snapshot, vector, [2, 39, 9], [1, 2, 3])
    assert_allclose(found.set_index("item").score[rec.item_ids], expected, atol=1e-4)


@pytest.mark.parametrize("filter_weight", [0, 0.3])
def test_explanations_sum_to_the_score(snapshot, filter_weight):
    rec = Recommender(replace(snapshot, config={**snapshot.config, "filter_weight": filter_weight}))
    for item, score in rec.recommend("user-3", 40, exclude_seen=False)[["item", "score"]].values[
        ::4
    ]:
        assert rec.explain("user-3", item).contribution.sum() == pytest.approx(score, abs=1e-4)


def test_an_explanation_credits_the_item_whose_neighbour_it_is():
    snapshot = random_snapshot(parts=("table",), chosen={})
    snapshot.item_vectors[:] = 0
    target, value = snapshot.terms.neighbours[0, 0], snapshot.terms.similarity[0, 0]
    terms = Recommender(snapshot).explain("user-3", f"item-{target}").set_index("item")
    assert value and terms.contribution["item-0"] == pytest.approx(value)


def test_similar_items_among_some(rec, snapshot):
    units = snapshot.item_vectors / np.linalg.norm(snapshot.item_vectors, axis=1, keepdims=True)
    order = [f"item-{n}" for n in np.argsort(-units @ units[3])]
    found = rec.similar_items("item-3", 3, allow=order[::2], deny=order[2])
    assert found.item.tolist() == order[4:9:2]


def test_evaluation_ranks_by_the_whole_score(rec, snapshot):
    scores, seen = dense_scores(snapshot)
    second = np.argsort(np.where(seen, np.inf, -scores))[:, 1]
    test = log_of(*((f"user-{u}", f"item-{i}") for u, i in enumerate(second)))
    assert rec.evaluate(test, 5)["mrr@5"] == 0.5


def test_a_saved_snapshot_is_whole(snapshot, tmp_path):
    Recommender(snapshot).save(tmp_path / "m")
    loaded = Recommender.load(tmp_path / "m")
    assert_allclose(all_scores(loaded), dense_scores(snapshot)[0], atol=1e-4)
    assert loaded.terms == (snapshot.terms.chosen if snapshot.terms else {})
    assert list(loaded.titles.values()) == snapshot.catalogue.titles


def test_many_lists_go_to_the_kernels_and_are_the_same(monkeypatch):
    rec = Recommender(random_snapshot(200, 900, parts=()))
    asks = lambda: rec.recommend(k=5, deny="item-7"), lambda: rec.similar_users(rec.user_ids)
    in_numpy = [ask() for ask in asks]
    assert "_kernels" not in vars(rec._ranker)
    monkeypatch.setattr(rankers, "_MANY_SCORES", 1000)
    for ask, expected in zip(asks, in_numpy, strict=True):
        pd.testing.assert_frame_equal(ask(), expected, atol=1e-5)
        assert vars(rec._ranker).pop("_kernels")


@given(st.integers(1, 1500), st.integers(1, 9), st.floats(0, 1), st.integers(0, 99))
def test_selection_is_a_sort(width, k, masked, seed):
    random, k = np.random.default_rng(seed), min(k, width)
    scores = random.integers(0, 3 * width, (3, width)).astype(np.float32)  # with ties
    scores[0, -1] = 1e9
    scores[random.random(scores.shape) < masked**0.01 * (seed % 2)] = -np.inf
    values, columns = best(scores, k)
    assert np.array_equal(values, -np.sort(-scores)[:, :k])
    for row, value, column in zip(scores, values, columns, strict=True):
        found = value > -np.inf
        assert (column[~found] == -1).all() and len(set(column[found])) == found.sum()
        assert np.array_equal(row[column[found]], value[found])
