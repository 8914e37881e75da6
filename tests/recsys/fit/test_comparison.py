"""``Recommender.compare`` on logs small enough to score by hand."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.recsys.fit.test_auto import BRIEF, fit, walks
from tests.recsys.model.support import log_of
from tgl_lightgcn import Config, Interactions, Recommender
from tgl_lightgcn.cli import main
from tgl_lightgcn.recsys.fit import term_search

TIMED = ("user", "item", "time")
# "old" has the most users and "new" the latest. Only "u0" has "mine", three times.
ROWS = [(f"u{n}", "old", n) for n in range(1, 9)] + [("u0", "mine", 9)] * 3
ROWS += [("u1", "other", 3), ("u1", "new", 50), ("u2", "new", 50)]


@pytest.fixture(scope="module")
def rec():
    config = Config.preset("fast", embedding_dim=4, epochs=1, validation=0.0)
    return Recommender.fit(log_of(*ROWS, columns=TIMED, count_repeats=True), config, progress=False)


def hits(rec, item, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* beats the model")
        return rec.compare(log_of(("u0", item)), 1, **options)["recall@1"].drop("model").to_dict()


def test_each_baseline_recommends_what_its_name_says(rec):
    assert hits(rec, "old") == {"most popular": 1, "recently popular": 0}
    assert hits(rec, "new") == {"most popular": 0, "recently popular": 1}
    again = hits(rec, "mine", exclude_seen=False)
    assert again == {"most popular": 0, "recently popular": 0, "buy again": 1}


@pytest.mark.parametrize(
    "columns",
    [
        {"item": ["mine", "other", "old"]},
        {"item": ["old", "other", "other"], "Rank": ["10", "9", "11"]},
        {"item": ["old", "other", "unknown"], "score": [0.1, 0.9, -1]},
        {"item": ["old", "other"], "Prediction": [0.1, 0.9]},
    ],
)
def test_lists_from_another_tool_go_by_rank_score_or_row_without_seen_items(rec, columns):
    lists = {"theirs": pd.DataFrame({"user": "u0", **columns})}
    assert [hits(rec, item, lists=lists)["theirs"] for item in ("other", "old")] == [1, 0]


def test_a_models_own_lists_score_as_it_does(data):
    rec = Recommender.fit(data, BRIEF, progress=False)
    test = Interactions.from_hetero_data(data, test=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* beats the model")
        table = rec.compare(
            test, lists={"copy": rec.recommend(k=20).sample(frac=1, random_state=0)}
        )
    assert table.index.tolist() == ["model", "most popular", "item table alone", "copy"]
    assert table.loc["copy"].equals(table.loc["model"].rename("copy"))
    assert table.loc["model", "ndcg@20"] == rec.evaluate(test)["ndcg@20"]
    assert table["coverage@20"].idxmin() == table["mean_popularity@20"].idxmax() == "most popular"


@pytest.mark.filterwarnings("ignore:.* of the pairs")
@pytest.mark.parametrize(("losses", "wins"), [(30, 10), (22, 18), (1, 0), (10, 30)])
def test_a_baseline_is_said_to_be_better_only_beyond_the_noise(losses, wins):
    """The model ranks item 2 first, and item 1 is the most popular."""
    rec = Recommender.from_embeddings(
        np.ones((42, 1)),
        [[0], [1], [2]],
        log_of((40, 1), (41, 1), (41, 2), (41, 0), *((u, 0) for u in range(40))),
    )
    test = log_of(*((user, 1 + (user >= losses)) for user in range(losses + wins)))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        table = rec.compare(test, 1)
    assert table["noise@1"].tolist() == pytest.approx([0, 2 / (losses + wins) ** 0.5])
    assert ["'most popular' beats" in str(one.message) for one in said] == [True] * (losses == 30)


@pytest.mark.filterwarnings("error:.* beats the model")
def test_a_baseline_that_validation_finds_better_is_chosen(monkeypatch, tmp_path):
    """The search for weights is made to fail, by giving the item table almost none."""
    choose = term_search.choose_terms

    def spoiled(*arguments):
        model = choose(*arguments)
        return replace(model, terms=[replace(model.terms[0], weights=[1e4]), *model.terms[1:]])

    monkeypatch.setattr(term_search, "choose_terms", spoiled)
    fit(walks(), BRIEF.replace(epochs=1)).save(tmp_path / "model")
    rec = Recommender.load(tmp_path / "model")
    ndcg = rec.compare()["ndcg@20"]
    assert rec.terms["baseline"] == "item table alone"
    assert ndcg["model"] == pytest.approx(ndcg["item table alone"], abs=0.01)
    assert rec.recommend_for([20, 21, 22], 1).item[0] == 23


def test_wrong_lists_are_named(rec):
    test, frame = (
        log_of(("u0", "old"), ("u3", "new")),
        pd.DataFrame({"user": ["u0"], "item": ["old"]}),
    )
    with pytest.warns(UserWarning) as seen:
        rec.compare(test, lists={"theirs": frame})
    assert any("no list for 1 users" in str(warning.message) for warning in seen)
    with pytest.raises(ValueError, match="no pair of a known user"):
        rec.compare(test, lists={"theirs": frame.assign(user="nobody")})
    with pytest.raises(ValueError, match="may go by 'merit'"):
        rec.compare(test, lists={"theirs": frame.assign(merit=1.0)})
    with pytest.raises(ValueError, match="knows none of the held-out items, such as 'sku'"):
        rec.evaluate(log_of(("u0", "sku")))
    with pytest.raises(TypeError, match="map names"):
        rec.compare(test, lists=frame)
    with pytest.raises(ValueError, match="not validated"):
        rec.compare()


@pytest.mark.filterwarnings("ignore:.* beats the model")
def test_the_validation_is_compared_and_saved(tmp_path):
    fit(walks(100, 60)).save(tmp_path / "model")
    ndcg = Recommender.load(tmp_path / "model").compare()["ndcg@20"]
    assert ndcg["model"] > 0.8 > 0.3 > max(ndcg["most popular"], ndcg["recently popular"])


@pytest.mark.parametrize(
    ("flags", "part", "rows"),
    [
        ("", "validation", ["model", "recently popular", "item table alone"]),
        ("--hold-out last --keep-repeats", "test", ["model", "buy again"]),
        ("--set loss=bpr --hold-out random", "test", ["model"]),
        ("--model xsimgcl --out m", "validation", ["model"]),
        ("--model mult-vae --hold-out last", "test", ["model"]),
    ],
)
def test_train_prints_the_comparison(tmp_path, monkeypatch, capsys, flags, part, rows):
    monkeypatch.chdir(tmp_path)
    walks(40, 30).to_csv("log.csv", index=False)
    assert main(["train", "log.csv", "--epochs", "1", "--json", *flags.split()]) == 0
    table = json.loads(capsys.readouterr().out)[part]
    assert {*rows, "most popular"} <= table.keys() and next(iter(table)) == rows[0]
