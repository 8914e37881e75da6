"""update and forget."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.recsys.model.support import TIMED, all_scores, dense_scores, log_of, random_snapshot
from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.recsys.fit import fitting

CONFIG = Config.preset("fast", epochs=1, embedding_dim=4, validation=0.0, device="cpu")
ROWS = [(f"u{user}", f"i{item}") for user in range(6) for item in range(8) if (user + item) % 3]
WHOLE = ("user", "item", "amount", "time")
rows_of = st.lists(st.tuples(*[st.integers(1, 6)] * 4), min_size=1, max_size=12)


def fitted(*rows, **options):
    return Recommender.fit(log_of(*rows, **options), CONFIG, progress=False)


def pairs_of(rec):
    snapshot = rec.snapshot.checked()
    history = snapshot.history.pairs()
    ids = zip(snapshot.users.ids[history.users()], snapshot.items.ids[history.item], strict=True)
    times = history.weights() * 0 if history.time is None else history.time
    return dict(zip(ids, zip(history.weights().tolist(), times.tolist(), strict=True), strict=True))


@pytest.mark.filterwarnings("ignore")
@given(st.lists(rows_of, min_size=1, max_size=3), st.booleans())
def test_updates_merge_as_one_log_would(days, count_repeats):
    rec = Recommender(
        replace(random_snapshot(parts=("bias",)), reading={"count_repeats": count_repeats})
    )
    rows = [(*pair, *values) for pair, values in pairs_of(rec).items()]
    for day in days:
        day = [(f"user-{u * 6}", f"item-{i * 8 - 8}", amount, time) for u, i, amount, time in day]
        rec.update(log_of(*day, columns=WHOLE, weight="amount"), refit_after=None, again=True)
        rows += day
    merged = pd.DataFrame(rows, columns=list(WHOLE)).groupby(["user", "item"])
    expected = merged.agg({"amount": "sum" if count_repeats else "max", "time": "max"})
    found = pairs_of(rec)
    assert len(found) == len(expected)
    assert_allclose([found[pair] for pair in expected.index], expected, rtol=1e-6)
    assert_allclose(all_scores(rec), dense_scores(rec.snapshot)[0], atol=1e-4)


def test_a_small_update_trains_nothing_and_moves_only_its_own_users(monkeypatch):
    monkeypatch.setattr(fitting, "Trainer", None)
    rec = Recommender(random_snapshot(parts=("table",)))
    before, own = all_scores(rec), rec.explain("user-1", "item-2").set_index("item")
    new = [("user-1", "item-39"), ("user-2", "debut"), ("ada", "item-3"), ("bo", "unheard of")]
    after = all_scores(rec.update(log_of(*new)))
    changed = (after.loc[before.index, before.columns] - before).abs().max(axis=1) > 1e-5
    assert changed[changed].index.tolist() == ["user-1", "user-2"]
    assert_allclose(
        after.loc["ada"].sort_values(ascending=False),
        rec.recommend_for("item-3", 99, exclude_seen=False).score,
        atol=1e-5,
    )
    terms = rec.explain("user-1", "item-2")
    assert set(terms.item) == {*own.index, "item-39"}
    assert terms.contribution.sum() == pytest.approx(after.loc["user-1", "item-2"], abs=1e-4)
    assert rec.similar_users("bo", 1).score[0] > 0 and len(rec.titles) == 40


def test_a_known_user_keeps_their_own_term():
    rec = Recommender(random_snapshot(parts=()))

    def own():
        return rec.explain("user-1", "item-2").set_index("item").contribution[None]

    before = own()
    rec.update(log_of(("user-1", "item-39")))
    assert own() == pytest.approx(before, abs=1e-5)


def test_rows_with_no_time_are_the_latest():
    rec = Recommender(random_snapshot()).update(log_of(("user-1", "item-39")))
    times = {pair: time for pair, (_, time) in pairs_of(rec).items()}
    assert times.pop(("user-1", "item-39")) > max(times.values())


@pytest.mark.parametrize("wrong", [1.75e9, 4e9])
def test_a_row_dated_far_ahead_is_not_the_time_of_later_rows(wrong):
    rows = [(*row, 1.6e9 + n) for n, row in enumerate(ROWS)]
    rec = fitted(*rows, ("u0", "i0", wrong), columns=TIMED)
    rec.update(log_of(("u1", "i2")), refit_after=None)
    assert rows[-1][2] < pairs_of(rec)["u1", "i2"][1] < rows[-1][2] + 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("columns", [WHOLE[:3], WHOLE])
def test_weights_that_sum_to_infinity_change_nothing(tmp_path, columns):
    def log(*rows):
        rows = (row[: len(columns)] for row in rows)
        return log_of(*rows, columns=columns, weight="amount", count_repeats=True)

    rows = [(*row, 1, 1) for row in ROWS]
    with pytest.raises(ValueError, match="weights sum"):
        Recommender.fit(log(*rows, ("u0", "i1", 3e38, 2), ("u1", "i1", 3e38, 2)), CONFIG)
    rec = Recommender.fit(log(*rows, ("u0", "i1", 3e38, 2)), CONFIG, progress=False)
    before = rec.snapshot
    with pytest.raises(ValueError, match="weights sum"):
        rec.update(log(("u0", "i1", 3e38, 3)), refit_after=None)
    assert rec.snapshot is before
    rec.save(tmp_path / "m")
    assert np.isfinite(Recommender.load(tmp_path / "m").recommend().score).all()


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    snapshot = random_snapshot()
    snapshot.user_vectors[3] = np.inf
    with pytest.raises(ValueError, match="NaN or infinity"):
        Recommender(snapshot).save(tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_an_update_from_the_future_counts_as_the_latest_and_a_late_one_keeps_its_time():
    rec = fitted(*((*row, 1.6e9 + n) for n, row in enumerate(ROWS)), columns=TIMED)
    rec.update(log_of(("u1", "i2", 4e9), columns=TIMED), refit_after=None)
    rec.update(log_of(("u2", "i1", 1.7e9), columns=TIMED), refit_after=None)
    assert pairs_of(rec)["u1", "i2"][1] < 1.6e9 + 99 and pairs_of(rec)["u2", "i1"][1] == 1.7e9


def test_a_model_with_no_layers_places_new_users_at_their_items():
    rec = Recommender.fit(log_of(*ROWS), replace(CONFIG, num_layers=0), progress=False)
    rec.update(log_of(("ada", "i3")), refit_after=None)
    user, item = rec.embeddings("user").loc["ada"], rec.embeddings().loc["i3"]
    assert user @ item == pytest.approx(np.linalg.norm(user) * np.linalg.norm(item)) and user.any()


def test_new_rows_add_up_to_a_fresh_fit(tmp_path):
    rec, new = fitted(*ROWS), [("u0", "i0"), ("u0", "i3"), ("u9", "i1"), ("u9", "i9")]
    for row in new[:3]:
        assert rec.update(log_of(row), refit_after=0.1).history == []
    rec.save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m", "cpu").update(
        log_of(new[3]), refit_after=0.1, progress=False
    )
    pd.testing.assert_frame_equal(rec.recommend(), fitted(*ROWS, *new).recommend())
    assert len(rec.history) == 1 and rec.update(log_of(("u1", "i2"))).history == []
    assert len(rec.update(log_of(("u2", "i1")), epochs=2, progress=False).history) == 2


def test_no_epochs_propagate_over_the_new_graph():
    rec = fitted(*ROWS).update(log_of(("u9", "i1")), epochs=0)
    edge_index = log_of(*ROWS, ("u9", "i1")).to_hetero_data()["user", "rates", "item"].edge_index
    assert_allclose(rec.model.get_embedding(edge_index).detach()[7:], rec.embeddings(), atol=1e-6)


def test_a_failed_update_changes_nothing(monkeypatch):
    rec = fitted(*ROWS)
    monkeypatch.setattr(fitting.Trainer, "fit", lambda *_, **__: 1 / 0)
    for options in ({"epochs": 1}, {"refit_after": 0}):
        with pytest.raises(ZeroDivisionError):
            rec.update(log_of(("ada", "i1")), **options)
    assert "ada" not in rec.user_ids


def test_an_update_reads_as_the_fit_did(tmp_path):
    columns = ("user", "item", "rating")
    options = {"min_rating": 4, "count_repeats": True, "weight": "rating"}
    fitted(*((*row, 5) for row in ROWS), columns=columns, **options).save(tmp_path / "m")
    rec, rows = (
        Recommender.load(tmp_path / "m"),
        [("u0", "i1", 4), ("u0", "i1", 4), ("u0", "i0", 1)],
    )
    with pytest.raises(ValueError, match="min_rating=4"):
        rec.update(log_of(*rows, columns=columns, weight="rating"))
    rec.update(log_of(*rows, columns=columns, **rec.reading))
    with pytest.raises(ValueError, match="each row weighs 1"):
        rec.update(log_of(("u0", "i1"), ("u0", "i1")))
    rec.update(log_of(("u0", "i1"), ("u0", "i1"), weight=""))
    assert pairs_of(rec)["u0", "i1"][0] == 15 and ("u0", "i0") not in pairs_of(rec)
    with pytest.warns(UserWarning, match="does not count repeats"):
        plain = fitted(*ROWS).update(log_of(*ROWS[:1] * 3, count_repeats=True))
    assert pairs_of(plain)[ROWS[0]][0] == 1


def test_rows_are_not_counted_twice_unnoticed():
    timed = {"columns": ("user", "item", "time"), "count_repeats": True}
    first, day = [(*row, 1) for row in ROWS], [("u0", "i1", 2), ("u0", "i2", 2)]
    rec = fitted(*first, **timed).update(log_of(*day, **timed))
    for rows in (first, day[::-1]):
        with pytest.warns(UserWarning, match="counted before, so they are left out"):
            rec.update(log_of(*rows, **timed))
    assert pairs_of(rec)["u0", "i1"] == (2, 2)
    with pytest.raises(ValueError, match=r"1 rows .* overlap"):
        rec.update(log_of(day[1], ("u0", "i1", 3), **timed), refit_after=None)
    rec.update(log_of(*day, **timed), again=True, refit_after=None)
    assert pairs_of(rec)["u0", "i1"] == (3, 2)


def test_unclear_times_stop_a_fit():
    with pytest.raises(ValueError, match=r"'soon' is not a time.*time=''"):
        fitted(*((*row, "soon") for row in ROWS), columns=("user", "item", "time"))


def test_nothing_of_the_forgotten_is_saved(tmp_path):
    snapshot = random_snapshot()
    rec = Recommender(snapshot).forget("user-17", ["item-23", "item-39"])
    rec.save(tmp_path / "m")
    rows = [snapshot.user_vectors[17], snapshot.item_vectors[23], snapshot.layers.messages[0, 23]]
    rows += [*snapshot.layers.table[[17, 30 + 23]], snapshot.terms[-1].values[23]]
    history = snapshot.history.pairs()
    weights, gone = history.weight, history.users() == 17
    rows += [*weights[gone | (history.item == 23)]]
    traces = [b"user-17", b"item-23", b"Title of 23.", *(row.tobytes() for row in rows)]
    Recommender(snapshot).save(tmp_path / "before")
    assert all(trace in (tmp_path / "before").read_bytes() for trace in traces)
    assert not any(trace in (tmp_path / "m").read_bytes() for trace in traces)
    assert Recommender.load(tmp_path / "m").titles["item-24"] == "Title of 24."


def test_forgetting_leaves_the_others_scores():
    snapshot = random_snapshot()
    rec, history = Recommender(snapshot), snapshot.history.pairs()
    before = all_scores(rec).drop(index=snapshot.users.ids[history.users()[history.item == 5]])
    after = all_scores(rec.forget(users=before.index[0], items="item-5"))
    assert after.shape == (29, 39) and "item-5" not in after
    assert_allclose(after.loc[before.index[1:]], before[1:].drop(columns="item-5"), atol=1e-5)
    assert_allclose(after, dense_scores(rec.snapshot.checked())[0], atol=1e-4)
    assert rec.explain("user-9", "item-2").contribution.sum() == pytest.approx(
        after.loc["user-9", "item-2"], abs=1e-4
    )


@pytest.mark.parametrize("changes", [{}, {"alpha": "per-node"}, {"filter_weight": 0.3}])
def test_a_user_left_with_no_items_can_be_served_and_trained(changes):
    log = log_of(*ROWS, ("lone", "rare"))
    rec = Recommender.fit(log, replace(CONFIG, **changes), progress=False).forget(items="rare")
    for options in ({"refit_after": None}, {"epochs": 1}):
        rec.update(log_of(("ada", "new")), progress=False, **options)
        assert np.isfinite(rec.recommend("lone").score).sum() == 9
    assert "lone" not in rec.update(log_of(("bo", "i1")), refit_after=0, progress=False).user_ids


def test_a_wrong_forget_removes_nothing():
    rec = Recommender(random_snapshot())
    with pytest.raises(KeyError, match="Unknown item 'absent'"):
        rec.forget("user-1", "absent")
    with pytest.raises(ValueError, match="every user"):
        rec.forget(rec.user_ids)
    with pytest.raises(ValueError, match="Give the users"):
        rec.forget()
    assert len(rec.user_ids) == 30
    assert len(rec.forget(["user-1", "absent"], unknown="ignore").user_ids) == 29


def test_real_users_lists_are_no_worse_after_small_updates(real_data):
    ratings = pd.read_csv(real_data / "ml-latest-small/ratings.csv").sort_values("timestamp")
    train, test = Interactions.from_frame(ratings[:20_000]).split()
    rec = Recommender.fit(train, Config.preset("fast", epochs=3, validation=0.0), progress=False)
    before = rec.evaluate(test)["ndcg@20"]
    for start in range(20_000, 20_050, 10):
        rec.update(Interactions.from_frame(ratings[start : start + 10]))
    assert rec.evaluate(test)["ndcg@20"] > 0.99 * before
