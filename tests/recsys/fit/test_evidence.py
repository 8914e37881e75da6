"""The default fit on logs with a clock, events, weights, repeats, baskets and side data."""

import numpy as np
import pandas as pd
import pytest

from tests.recsys.fit.test_auto import BRIEF, fashions, fit, walks
from tests.recsys.model.support import all_scores, dense_scores
from tgl_lightgcn import Interactions, Recommender
from tgl_lightgcn.recsys.fit import fitting, holdout, tables
from tgl_lightgcn.recsys.model import from_logs
from tgl_lightgcn.recsys.model.summary import describe_terms

pytestmark = pytest.mark.filterwarnings("ignore:.* of the pairs. If it stands for")


def draws(users=400, count=8, items=200, seed=0):
    """Each user's distinct random items, so that nothing but what a test plants can be learned."""
    item = np.random.default_rng(seed).random((users, items)).argsort()[:, :count]
    return pd.DataFrame({"user": np.arange(users).repeat(count), "item": item.ravel()})


def groups(**options):
    """Each user has items of one of five groups of 40."""
    frame = draws(items=40, **options)
    return frame.assign(item=frame.item + frame.user % 5 * 40)


def share_in_own_group(lists):
    return (lists.item // 40 == lists.user % 5).mean()


def split_of(frame):
    history = from_logs.untrained(Interactions.from_frame(frame), keep_rows=True).history
    return holdout.hold_out(history, 0.1, 8192, 0)


def test_a_clock_is_validated_on_the_future_and_an_order_on_last_visits():
    split = split_of(fashions())
    assert split.kind == holdout.FUTURE
    assert split.train.timed_rows()[1].max() < split.held.timed_rows()[1].min()
    for frame in (walks(), walks().eval("time = 2e9 + 100 * user + time")):  # nobody comes back
        split = split_of(frame)
        assert split.kind == holdout.LAST_VISITS and (split.held.pairs().degrees() == 1).all()
    assert split_of(walks().assign(time=2e9)).kind == holdout.RANDOM


@pytest.mark.parametrize("frame", [walks(), fashions()], ids=["order", "clock"])
@pytest.mark.parametrize("codes", [1, 20, 10_000], ids=["one gift", "batches", "personal"])
def test_a_voucher_as_the_last_row_is_not_validated_on(frame, codes):
    users = frame.user.unique()
    gifts = pd.DataFrame({"user": users, "item": 990_000 + users % codes, "time": 120})
    plain, gifted = split_of(frame), split_of(pd.concat([frame, gifts]))
    assert gifted.kind == plain.kind
    assert np.array_equal(gifted.held.pairs().item, plain.held.pairs().item)


@pytest.mark.parametrize(
    ("count", "codes", "day"),
    [(100, 1, 20_000), (100, 1, 400), (600, 1, 101), (600, 600, 101)],
    ids=["in the future", "after a gap", "a gift", "vouchers"],
)
def test_rows_that_nobody_chose_late_do_not_own_the_trends(tmp_path, count, codes, day):
    users = np.arange(count)
    late = pd.DataFrame({"user": users, "item": 9999 + users % codes, "time": day})
    frame = pd.concat([fashions(), late]).eval("time = 1.6e9 + 86400 * time")
    fit(frame, BRIEF.replace(epochs=1, refit=False)).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m").forget(items=0)
    assert rec.recommend("new", 5, unknown="trending").item.between(90, 119).all()
    assert rec.recommend(k=10).item.between(90, 119).mean() > 0.7
    assert rec.compare().loc["model", "ndcg@20"] > 0.1


@pytest.mark.filterwarnings("ignore:Left out", "ignore:.* beats the model")
def test_the_validation_figure_is_that_of_the_next_period():
    train, test = Interactions.from_frame(fashions(1500)).split("time", at=90)
    rec = Recommender.fit(train, BRIEF, progress=False)
    assert rec.compare().loc["model", "ndcg@20"] == pytest.approx(
        rec.evaluate(test)["ndcg@20"], rel=0.3
    )


def test_a_carted_item_is_recommended_and_a_removed_one_is_not(tmp_path):
    frame = groups(count=12).assign(step=np.tile(np.arange(12), 400))
    parts = {"buy": "step < 8", "cart": "step in (0, 1, 2, 8)", "remove": "step > 8"}
    frame = pd.concat([frame.query(rows).assign(event=event) for event, rows in parts.items()])
    log = Interactions.from_frame(frame, event="event", target="buy")
    Recommender.fit(log, BRIEF, progress=False).save(tmp_path / "m")
    rec = Recommender.load(tmp_path / "m")
    assert len(rec.recommend(k=1).merge(frame.query("step == 8"))) > 0.9 * 400
    assert len(rec.recommend(k=10).merge(frame.query("step > 8"))) < 0.1 * 1200
    assert rec.terms["own cart"] > 0 > rec.terms["own remove"] and len(rec.seen()) == 8 * 400
    assert any("'cart'" in line and "raises" in line for line in describe_terms(rec.terms))
    np.testing.assert_allclose(all_scores(rec), dense_scores(rec.snapshot)[0], atol=1e-3)
    item = rec.recommend(0, 30).item[29]
    day = pd.DataFrame({"user": [0], "item": [item], "event": ["cart"]})
    rec.update(Interactions.from_frame(day, **rec.reading))
    assert item in rec.recommend(0, 2).item.tolist()
    parts = rec.explain(0, item)
    assert parts.term[0] == "own cart"
    assert parts.contribution.sum() == pytest.approx(all_scores(rec).loc[0, item], abs=1e-4)


def test_an_event_counts_as_far_as_it_predicts():
    rows = {"buy": groups(count=3), "view": groups(count=10, seed=1), "advert": draws(count=40)}
    frame = pd.concat([part.assign(event=event) for event, part in rows.items()])
    log = Interactions.from_frame(frame, event="event", target="buy")
    rec = Recommender.fit(log, BRIEF, progress=False)
    events = rec.terms["events"]
    assert events["view"]["graph"] > events["advert"]["graph"]
    assert share_in_own_group(rec.recommend(k=5)) > 0.9
    with pytest.warns(UserWarning, match="do not learn from the events"):
        Recommender.fit(log, BRIEF.preset("fast", epochs=1), progress=False)


@pytest.mark.filterwarnings("error:These settings")
def test_without_tables_the_embeddings_give_the_served_score_after_any_change():
    rows = {"buy": groups(count=3), "view": draws(count=6, items=30)}
    frame = pd.concat([part.assign(event=event) for event, part in rows.items()])
    log = Interactions.from_frame(frame[frame.user < 390])
    rec = Recommender.fit(log, BRIEF.replace(neighbours=0), progress=False)
    later = Interactions.from_frame(frame[frame.user >= 390])
    for change in (
        lambda: rec,
        lambda: rec.update(later, refit_after=None),
        lambda: rec.forget(users=range(50), items=[3]),
        lambda: rec.add_items(pd.DataFrame({"item": [0, 999], "title": "same"})),
    ):
        products = change().embeddings("user") @ rec.embeddings("item").T
        np.testing.assert_allclose(products, all_scores(rec), atol=1e-5)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_tiny_weight_counts_for_little(scale):
    faint = groups(count=16, seed=1).eval("item = (item + 40) % 200").assign(weight=0.001 * scale)
    log = Interactions.from_frame(
        pd.concat([groups().assign(weight=scale), faint]), weight="weight"
    )
    assert share_in_own_group(Recommender.fit(log, BRIEF, progress=False).recommend(k=5)) > 0.9


def test_habits_and_baskets_are_found():
    """A visit holds one of the user's two staples and all four items of a random kit."""
    random, user = np.random.default_rng(0), np.tile(np.arange(300), 8)
    staples, kits = (
        120 + (user * 7 + random.integers(2, size=2400)) % 100,
        random.integers(30, size=2400),
    )
    item = np.column_stack([staples, 4 * kits[:, None] + np.arange(4)])
    rec = fit(
        pd.DataFrame(
            {"user": user.repeat(5), "item": item.ravel(), "time": 2e9 + np.arange(2400).repeat(5)}
        )
    )
    assert rec.terms["own repeats"] > 0 and "baskets" in rec.snapshot.tables
    again = rec.recommend(k=1, exclude_seen=False)
    assert ((again.item - 120 - again.user * 7) % 100 < 2).mean() > 0.7
    related = rec.related_items(range(120), 3)
    assert (related.item // 4 == related["query"] // 4).all()
    assert set(rec.recommend("new", 2, session=[8, 9], unknown="trending").item) == {10, 11}


def test_friends_and_content_help_as_far_as_they_predict():
    frame, users, items = groups(users=200, count=2), np.arange(200), np.arange(200)
    config, log = BRIEF.replace(validation=0.4), Interactions.from_frame(frame)
    friends = pd.DataFrame(
        {"user": users.repeat(8), "friend": (users[:, None] + 5 * np.arange(1, 9)).ravel() % 200}
    )
    sides = [
        {},
        {"friends": friends},
        {"items": pd.DataFrame({"item": items, "tags": items // 40})},
    ]
    sides += [{"items": pd.DataFrame({"item": items, "vector": [*np.eye(5)[items // 40]]})}]
    fitted = [Recommender.fit(log, config, progress=False, **side) for side in sides]
    plain, *helped = (share_in_own_group(rec.recommend(k=10)) for rec in fitted)
    assert min(helped) > plain + 0.05
    refitted = fitted[1].update(Interactions.from_frame(frame[:1]), refit_after=0, progress=False)
    assert refitted.terms["friends"] > 0
    with pytest.raises(ValueError, match="two users of the log"):
        Recommender.fit(log, friends=friends + 1000)


def test_times_that_come_later_are_used():
    rec = fit(walks()[:30].drop(columns="time"))
    assert rec.update(Interactions.from_frame(walks()), progress=False).terms["decay"] > 0


def test_a_crawlers_own_items_are_left_out(monkeypatch):
    monkeypatch.setattr(tables, "LONGEST_HISTORY", 300)
    crawler = pd.DataFrame({"user": 999, "item": np.arange(190, 1200)})
    with pytest.warns(UserWarning, match="744 items are left out.*'999'"):
        rec = fit(pd.concat([groups(), crawler]))
    assert len(rec.item_ids) == 200 + 256


def test_a_budget_ends_training_in_time_for_the_rest(monkeypatch):
    """On a clock that only epochs move, each by a second."""
    now = [0.0]

    def tick(record):
        now[0], record["seconds"] = now[0] + 1, 1.0

    monkeypatch.setattr(fitting.time, "monotonic", lambda: now[0])
    config = BRIEF.replace(epochs=50, patience=None)
    rec = fit(groups(), config, seconds=10, callback=tick)
    assert 7 <= now[0] <= 10 and rec.history[-1]["phase"] == "refit"
    assert share_in_own_group(rec.recommend(k=5)) > 0.9
    with pytest.warns(UserWarning, match="more than seconds=0.5"):
        rec = fit(groups(), config, seconds=0.5, callback=tick)
    assert [record["phase"] for record in rec.history] == ["train"] and rec.config.refit
    with pytest.raises(ValueError, match="seconds must be above 0"):
        fit(groups(), seconds=0)
