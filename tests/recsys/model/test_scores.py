"""Every query with and without each term, against the dense formula."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.recsys.model.support import all_scores, dense_row, dense_scores, log_of, random_snapshot
from tgl_lightgcn import Recommender
from tgl_lightgcn.recsys.fit import devices
from tgl_lightgcn.recsys.model import queries, selection
from tgl_lightgcn.recsys.model.selection import best
from tgl_lightgcn.recsys.model.terms import Embedding, ItemTable

KINDS = {
    "plain": {"parts": ()},
    "table": {"parts": ("table",)},
    "bias": {"parts": ("bias",)},
    "all": {"parts": ("table", "bias", "side")},
}


@pytest.fixture(scope="module", params=KINDS.values(), ids=KINDS)
def snapshot(request):
    return random_snapshot(150, 40, **request.param)


@pytest.fixture(params=["numpy", "torch"])
def rec(request, snapshot, monkeypatch):
    monkeypatch.setattr(selection, "_SCORES_AT_ONCE", 1)  # so that there are several blocks
    monkeypatch.setattr(queries, "_PAIRS_AT_ONCE", 7)
    if request.param == "torch":
        monkeypatch.setattr(devices, "_MANY_SCORES", 1)
        return Recommender(snapshot, "cpu:0")  # any device but "cpu" goes through torch
    return Recommender(snapshot)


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
    expected = dense_row(snapshot, vector, [("", 2, 1, 1), ("", 39, 1, 2), ("", 9, 1, 3)])
    assert_allclose(found.set_index("item").score[rec.item_ids], expected, atol=1e-4)


@pytest.mark.parametrize("filter_weight", [0, 0.3])
def test_explanations_sum_to_the_score(snapshot, filter_weight):
    rec = Recommender(replace(snapshot, config={**snapshot.config, "filter_weight": filter_weight}))
    for item, score in rec.recommend("user-3", 40, exclude_seen=False)[["item", "score"]].values[
        ::4
    ]:
        assert rec.explain("user-3", item).contribution.sum() == pytest.approx(score, abs=1e-4)


def test_an_explanation_credits_the_item_whose_neighbour_it_is():
    snapshot = replace(random_snapshot(), terms=(Embedding(), ItemTable()))
    snapshot.item_vectors[:] = 0
    target, value = snapshot.tables["items"].item[0], snapshot.tables["items"].weight[0]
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
    assert list(loaded.titles.values()) == snapshot.catalogue.titles


def test_many_lists_go_to_the_kernels_and_are_the_same(monkeypatch):
    rec = Recommender(random_snapshot(200, 900, parts=()))
    asks = lambda: rec.recommend(k=5, deny="item-7"), lambda: rec.similar_users(rec.user_ids)
    in_numpy = [ask() for ask in asks]
    assert not rec.snapshot.device._keys
    monkeypatch.setattr(devices, "_MANY_SCORES", 1000)
    for ask, expected in zip(asks, in_numpy, strict=True):
        pd.testing.assert_frame_equal(ask(), expected, atol=1e-5)
        assert rec.snapshot.device._keys.popitem()


@given(st.integers(1, 1500), st.integers(1, 9), st.floats(0, 1), st.integers(0, 99))
def test_selection_is_a_sort(width, k, masked, seed):
    random, k = np.random.default_rng(seed), min(k, width)
    scores = random.integers(0, 3 * width, (3, width)).astype(np.float32)  # with ties
    scores[0, -1] = 1e9
    scores[random.random(scores.shape) < masked**0.01 * (seed % 2)] = -np.inf
    values, columns = best(scores, k)
    assert np.array_equal(values, -np.sort(-scores)[:, :k])
    expected = np.argsort(-scores, kind="stable")[:, :k]
    assert np.array_equal(columns, np.where(values > -np.inf, expected, -1))


def test_ties_go_to_the_lower_position_alone_and_in_a_batch(monkeypatch):
    users, items = np.random.default_rng(0).integers(0, 2, (2, 1500, 6))
    rec, expected = (
        Recommender.from_embeddings(users, items),
        np.argsort(-users @ items.T, kind="stable"),
    )
    for many in (1, 1 << 40):
        monkeypatch.setattr(devices, "_MANY_SCORES", many)
        assert rec.recommend().item.tolist() == expected[:, :10].ravel().tolist()
        assert rec.recommend(7).item.tolist() == expected[7, :10].tolist()


def test_a_session_adds_to_a_share_of_the_users_own_score(rec, snapshot):
    found = rec.recommend("user-3", 40, session=["item-9", "item-2"], exclude_seen=False)
    vector = snapshot.layers.messages[0, [9, 2]].sum(0) / 2**0.5
    cart = dense_row(snapshot, vector, [("", 9, 1, 0), ("", 2, 1, 1)])
    bias = sum(term.values for term in snapshot.terms if hasattr(term, "values"))
    expected = cart + snapshot.user_weight * (dense_scores(snapshot)[0][3] - bias)
    others = [item for item in rec.item_ids if item not in ("item-9", "item-2")]
    assert_allclose(found.set_index("item").score[others], np.delete(expected, [2, 9]), atol=1e-4)
    assert len(found) == 38
    stranger = rec.recommend(
        "nobody", 40, session=["item-9", "absent", "item-2"], unknown="trending"
    )
    assert_allclose(stranger.set_index("item").score[others], np.delete(cart, [2, 9]), atol=1e-4)


def test_related_items_are_those_of_a_session_of_one(rec):
    found = rec.related_items(["item-4", "item-7"], 5)
    alone = rec.recommend("nobody", 5, session="item-7", unknown="popular")
    assert found["query"].tolist() == ["item-4"] * 5 + ["item-7"] * 5
    assert found.item[5:].tolist() == alone.item.tolist()
    assert_allclose(found.score[5:], alone.score, atol=1e-5)
