"""The default fit finds what is planted in a log, and its parts work together."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.recsys.model.support import all_scores, dense_scores, log_of
from tgl_lightgcn import Config, Interactions, Recommender, Trainer, evaluate
from tgl_lightgcn.recsys.fit import fitting

BRIEF = Config.preset("auto", embedding_dim=16, epochs=3, device="cpu")


def walks(users=300, items=150, length=9):
    """Each user goes through consecutive items, so only the latest tells what comes next."""
    start = np.random.default_rng(0).integers(items, size=(users, 1))
    user, time = np.divmod(np.arange(users * length), length)
    item = ((start + np.arange(length)) % items).ravel()
    return pd.DataFrame({"user": user, "item": item, "time": time})


def fashions(users=600, items=400, days=100):
    """Tastes are random, and half of each day's rows go to the 20 items in fashion then."""
    random = np.random.default_rng(0)
    day = random.integers(days, size=12 * users)
    item = np.where(
        np.arange(len(day)) % 2,
        random.integers(items, size=len(day)),
        random.integers(20, size=len(day)) + day,
    )
    return pd.DataFrame({"user": np.arange(users).repeat(12), "item": item, "time": day})


def fit(frame, config=BRIEF, **options):
    return Recommender.fit(Interactions.from_frame(frame), config, progress=False, **options)


@pytest.fixture(scope="module")
def walked():
    train, test = Interactions.from_frame(walks()).split("last")
    return Recommender.fit(train, BRIEF, progress=False), train, test


def test_validation_finds_that_the_latest_item_matters(walked):
    rec, train, test = walked
    timeless = Recommender.fit(train, replace(BRIEF, use_times=False), progress=False)
    assert rec.terms["decay"] > 0 and timeless.terms["decay"] == 0
    assert rec.evaluate(test, 1)["recall@1"] > 0.9 > 0.7 > timeless.evaluate(test, 1)["recall@1"]
    assert rec.recommend_for([20, 21, 22], 1).item[0] == 23
    assert rec.recommend_for([60, 100], 1).item[0] == 101


@pytest.mark.parametrize(("items", "expected"), [(50, 0.18), (3000, 0.162), (20_000, 0.131)])
def test_the_temperature_falls_with_the_entropy_of_the_items(items, expected):
    frame = pd.DataFrame({"user": np.arange(3 * items) % 7, "item": np.arange(3 * items) // 3})
    data = Interactions.from_frame(frame).to_hetero_data()
    assert Trainer(data, BRIEF).config.temperature == expected
    assert Trainer(data, replace(BRIEF, temperature=0.3)).config.temperature == 0.3


def test_a_saved_model_keeps_the_temperature_that_it_was_trained_with(walked, tmp_path):
    walked[0].save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").config.temperature == 0.18


def test_validation_finds_a_trend():
    rec = fit(fashions())
    assert rec.terms["short_trend"] + rec.terms["long_trend"] > 0
    timeless = fit(fashions().drop(columns="time"))
    shares = [one.recommend(k=10).item.between(95, 119).mean() for one in (rec, timeless)]
    assert shares[0] > 0.8 > 0.3 > shares[1]


def test_an_update_moves_the_trend_at_once():
    rec, pair = fit(fashions()), pd.DataFrame({"user": [0], "item": [199]})
    before = rec.score(pair).score[0]
    rush = log_of(*((user, 199, 101) for user in range(1, 150)), columns=("user", "item", "time"))
    assert rec.update(rush, refit_after=None).score(pair).score[0] > before + 0.05


def test_scores_follow_the_formula_and_explanations_sum_to_them(walked, tmp_path):
    walked[0].save(tmp_path / "model")
    rec = Recommender.load(tmp_path / "model")
    scores = all_scores(rec)
    np.testing.assert_allclose(scores, dense_scores(walked[0].snapshot)[0], atol=1e-4)
    assert rec.explain(7, 30).contribution.sum() == pytest.approx(scores.loc[7, 30], abs=1e-4)
    assert rec.terms == walked[0].terms


def test_lightgcn_alone_is_the_trainers_model_and_the_exported_vectors(data):
    config = replace(BRIEF, neighbours=0, validation=0.0)
    rec, trainer = Recommender.fit(data, config, progress=False), Trainer(data, config)
    trainer.fit(progress=False)
    products = rec.embeddings("user") @ rec.embeddings("item").T
    np.testing.assert_allclose(products, all_scores(rec), atol=1e-5)
    served = rec.evaluate(Interactions.from_hetero_data(data, test=True))
    assert served == pytest.approx(evaluate(trainer.model, data), abs=1e-3)


@pytest.mark.parametrize("epochs_done", [2, 4])
def test_a_resumed_fit_has_the_terms_of_one_never_stopped(tmp_path, epochs_done):
    def stop(record, seen=[]):  # noqa: B006
        seen.append(record)
        if len(seen) == epochs_done:
            raise KeyboardInterrupt

    frame = walks(60, 40)
    with pytest.raises(KeyboardInterrupt):
        fit(frame, checkpoint=tmp_path, callback=stop)
    resumed, whole = fit(frame, checkpoint=tmp_path), fit(frame)
    assert resumed.terms == whole.terms and all_scores(resumed).equals(all_scores(whole))


@pytest.mark.parametrize("changes", [None, {"seed": 1}, {"epochs": 1, "neighbours": 8}])
def test_no_setting_makes_a_random_split_use_its_times(changes):
    log = Interactions.from_frame(walks(30, 20, 5))
    config = changes and Config.preset("auto", **changes)
    for part, kind in ((log.split("last")[0], "last visits"), (log.split()[0], "random rows")):
        rec = Recommender.fit(part, config, progress=False)
        own = {"use_times": kind != "random rows", "temperature": 0.18, **(changes or {})}
        assert rec.terms["validated_on"] == kind and rec.config == Config.preset("auto", **own)


def test_a_checkpoint_of_other_settings_is_refused_with_those_that_resume_it(tmp_path, monkeypatch):
    """The run is made as those were whose ``Trainer`` held out the last visits."""
    frame, older = walks(30, 20, 5), BRIEF.replace(sample_by="edge", epochs=1)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "_was_validated_by_trainer", lambda _: True)
        first = fit(frame, older, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"Config\(") as refusal:
        fit(frame, None, checkpoint=tmp_path)
    config = eval(re.search(r"Config\(.*\)", str(refusal.value))[0])
    resumed = fit(frame, config, checkpoint=tmp_path, callback=lambda _: 1 / 0)
    assert all_scores(resumed).equals(all_scores(first))


@settings(max_examples=15)
@given(st.lists(st.tuples(*[st.integers(0, 4)] * 3), min_size=1, max_size=20), st.booleans())
def test_any_tiny_log_gives_finite_scores(rows, timed):
    frame = pd.DataFrame(rows, columns=["user", "item", "time"]).iloc[:, : 2 + timed]
    assert np.isfinite(all_scores(fit(frame, replace(BRIEF, epochs=1)))).all(axis=None)
