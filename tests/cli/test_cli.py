import argparse
import json
import re
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from tests.recsys.model.support import random_snapshot
from tests.support import python
from tgl_lightgcn import Config, Interactions, Recommender, training
from tgl_lightgcn.cli import make_parser


def test_from_a_log_to_every_answer(run, tmp_path):
    def result(command):
        status, out, _ = run(f"{command} --json")
        assert status == 0
        return json.loads(out)

    assert result("inspect log.csv")["columns"] == {"user": "user", "item": "item"}
    command = "train log.csv --epochs 3 --out m --plot curve.png --checkpoint run"
    scores = result(command)["validation"]
    assert "chose" in (out := run(command)[1]) and "{" not in out
    assert scores["model"]["recall@20"] > 1.3 * scores["most popular"]["recall@20"]
    assert (tmp_path / "curve.png").exists() and (tmp_path / "run/history.jsonl").exists()
    rec = Recommender.load("m")
    assert result("evaluate m test.csv -k 5 9") == rec.evaluate(
        Interactions.read("test.csv"), [5, 9]
    )
    for command, expected in {
        "recommend m --user jazz-fan-000 -k 3": rec.recommend("jazz-fan-000", 3),
        "recommend m --user x --unknown popular": rec.recommend("x", unknown="popular"),
        "recommend m --items folk-001 --deny folk-000": rec.recommend_for(
            "folk-001", deny="folk-000"
        ),
        "recommend m --user x jazz-fan-000 --session rock-001 --unknown trending": rec.recommend(
            ["x", "jazz-fan-000"], session="rock-001", unknown="trending"
        ),
        "related m --item folk-001 x --unknown trending": rec.related_items(
            ["folk-001", "x"], unknown="trending"
        ),
        "seen m --user folk-fan-001": rec.seen("folk-fan-001"),
        "similar m --item folk-001": rec.similar_items("folk-001"),
        "similar m --user folk-fan-001": rec.similar_users("folk-fan-001"),
        "export m --of user": rec.embeddings("user").reset_index(),
    }.items():
        assert result(command) == expected.to_dict("records")
        assert len(run(command)[1].splitlines()) == len(expected) + 1


@pytest.mark.parametrize(
    "flags", ["--model ngcf-fn --set alpha=None", "--preset best", "--set norm=[1,0]"]
)
def test_a_held_out_part_is_scored(run, flags):
    status, out, err = run(f"train log.csv --hold-out random --epochs 1 {flags}")
    assert status == 0 and out.startswith("test") and "most popular" in out and "epoch" in err


def test_tune_prints_flags_that_train_takes(run, monkeypatch):
    def hasty(data, config, seconds, callback, tune=training.tune):
        return tune(data, config, seconds / 1000, callback)

    monkeypatch.setattr(training, "tune", hasty)
    status, out, _ = run("tune log.csv --seconds 50 --epochs 1")
    assert status == 0 and run(f"train log.csv --epochs 1 {out.split(' with ')[1]}")[0] == 0


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "required"),
        ("train absent.csv", "No such file"),
        ("train log.csv --out absent/m", "missing or read-only"),
        ("train log.csv --out .", "is a folder"),
        ("train log.csv --out log.csv", "also the input"),
        ("train log.csv --plot a.txt", "must end in"),
        ("train log.csv --checkpoint test.csv", "exists"),
        ("train log.csv --set lr=-1", "lr must be"),
        ("train log.csv --set rate=1", "no setting"),
        ("train log.csv --set embedding_dim=1000000000", "needs about"),
        ("train log.csv --epochs 0", "whole number"),
        ("train log.csv --device tpu", "device must be"),
        ("train log.csv --hold-out last", "time column"),
        ("train log.csv --until 2024-01-01", "needs --hold-out"),
        ("train log.csv --model sgl --set noise=0.1", "no setting"),
        ("train log.csv --model xsimgcl --set noise=-1", "noise"),
        ("recommend STORED --items 1 --session 2", "needs --user"),
        ("unblock STORED", "required"),
        ("train log.csv --target buy", "no event column"),
        ("train log.csv --dataset gowalla", "not allowed"),
        ("train --min-rating 3", "needs a FILE"),
        ("inspect log.csv --user-column who", "'user', 'item'"),
        ("recommend log.csv --all", "not a recommender"),
        ("recommend STORED --user nobody", "Unknown user 'nobody'"),
        ("recommend STORED --all --device tpu", "device must be"),
        ("recommend STORED --all --out a.xlsx", "must end in"),
        ("evaluate STORED", "held-out"),
        ("recommend STORED --all --unknown ignore", "unknown must be"),
        ("recommend STORED --all --deny-file absent.txt", "No such file"),
        ("similar STORED --user 007 --deny 1", "need --item"),
        ("update STORED log.csv --out log.csv", "also the input"),
        ("update STORED log.csv --refit-after 2 --out m", "from 0 to 1"),
        ("update STORED --out m", "Give a FILE"),
        ("train log.csv --model other", "model must be one of"),
        ("train log.csv --out test.csv", "delete it first"),
        ("recommend STORED --all --denny 1", "unrecognized"),
        ("forget STORED --out m", "Give the users"),
        ("forget STORED --user nobody --out m", "Unknown user"),
        ("serve log.csv", "not a recommender"),
        ("serve STORED --port 99999", "0-65535"),
    ],
)
def test_a_mistake_is_one_line_before_any_training(run, command, words):
    status, out, err = run(command + " --quiet" * command.startswith("train"))
    assert status != 0 and not out and len(err.splitlines()) == 1 and words in err


def test_a_flag_with_no_value_is_declared_as_every_python_takes_it(monkeypatch):
    """From Python 3.14 on, these keywords are an error there, even if they are None."""
    begin, given = argparse.BooleanOptionalAction.__init__, []
    monkeypatch.setattr(
        argparse.BooleanOptionalAction,
        "__init__",
        lambda self, **options: given.extend(options) or begin(self, **options),
    )
    make_parser()
    assert given and not {"metavar", "type", "choices"} & set(given)


def test_help_imports_no_torch():
    done = python("-X", "importtime", "-m", "tgl_lightgcn", "train", "--help")
    assert (
        "--checkpoint" in done.stdout and "argparse" in done.stderr and "torch" not in done.stderr
    )


def test_lists_come_from_files_and_may_hold_seen_items(run, tmp_path):
    Recommender(random_snapshot()).save("m")
    (tmp_path / "stock.csv").write_text("Name;Product ID\nx;item-0\ny;item-5\nz;item-6\n")
    (tmp_path / "banned.txt").write_text("item-5\n")
    lists = "--allow-file stock.csv --allow item-7 --deny-file banned.txt --json"
    for command in (
        "recommend m --user user-1 --include-seen",
        "recommend m --items item-0 absent --unknown ignore --include-seen",
        "similar m --item item-1",
    ):
        found = json.loads(run(f"{command} {lists}")[1])
        assert {row["item"] for row in found} == {"item-0", "item-6", "item-7"}


def test_tags_lists_for_each_user_and_the_block_list(run, tmp_path):
    def items(command):
        return [row["item"] for row in json.loads(run(f"{command} --json")[1])]

    tags = {f"item-{n}": "ab"[n % 2] for n in range(12)}
    table = pd.DataFrame({"item": tags.keys(), "tags": tags.values()})
    Recommender(random_snapshot()).add_items(table).save("m")
    found = items("related m --item item-0 --tags a b --max-per-tag 2")
    assert sorted(map(tags.get, found)) == list("aabb")
    (tmp_path / "own.csv").write_text("customer,sku\nuser-1,item-5\nuser-2,item-6\n")
    ask = "recommend m --user user-1 user-2 --include-seen --allow-file own.csv"
    assert items(ask) == ["item-5", "item-6"] and "not both" in run(f"{ask} --allow item-1")[2]
    assert "1 blocked (+1)" in run("block m --item item-5")[1]
    assert run("block m")[1] == "item-5\n" and items(ask) == ["item-6"]
    assert "0 blocked (-1)" in run("unblock m --item item-5")[1] and len(items(ask)) == 2


def test_events_friends_and_a_budget_reach_the_fit(run, tmp_path, monkeypatch):
    log = pd.read_csv("log.csv").sample(frac=1, random_state=0)
    log["event"], log["time"] = np.resize(["buy", "buy", "view"], len(log)), range(len(log))
    log.to_csv("events.csv", index=False)
    (tmp_path / "friends.csv").write_text("user,friend\njazz-fan-000,jazz-fan-001\n")
    calls, fit = [], Recommender.fit
    monkeypatch.setattr(Recommender, "fit", lambda *a, **k: calls.append((a[0], k)) or fit(*a, **k))
    flags = "--friends-file friends.csv --seconds 60 --hold-out 10% --until 1000 --epochs 1"
    assert run(f"train events.csv --target buy {flags} --out m")[0] == 0
    ((train, options),) = calls
    assert options["seconds"] == 60 and len(options["friends"]) == 1
    assert train.events["view"].seconds().max() == pytest.approx(900, abs=3)
    for name, text in (("empty.csv", ""), ("views.csv", "user,item,event\nada,jazz-001,view\n")):
        (tmp_path / name).write_text(text)
        assert run(f"update m {name} --refit-after never")[0] == 0
    assert Recommender.load("m").seen("ada").empty


def test_update_reads_as_train_did_and_forget_removes(run, tmp_path):
    def write(name, *rows):
        (tmp_path / name).write_text("\n".join(["who,item,rating", *rows]))

    write("first.csv", *(f"u{u},i{i},5" for u in range(9) for i in range(9) if (u + i) % 3))
    write("monday.csv", "ada,i1,5", "ada,i1,4", "bo,i1,1")
    write("tuesday.csv", "ada,i1,5")
    reading = "--user-column who --min-rating 4 --count-repeats"
    assert run(f"train first.csv {reading} --preset fast --epochs 1 --out m")[0] == 0
    assert run("update m monday.csv")[1] == "Saved m: 10 users (+1), 9 items (+0), 55 pairs (+1)\n"
    status, _, err = run("update m monday.csv tuesday.csv --epochs 1 --quiet --out n")
    assert status == 0 and "counted before" in err
    assert [Recommender.load(name).snapshot.history.pairs().weight[-1] for name in "mn"] == [2, 3]
    (tmp_path / "gone.txt").write_text("ada\nu1\n")
    sizes = json.loads(run("forget m --user-file gone.txt --item i2 --json")[1])
    assert (sizes["users"], sizes["items"]) == (8, 8)
    assert b'"ada"' not in (tmp_path / "m").read_bytes()


@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_is_one_line(run, monkeypatch, allocate):
    monkeypatch.setattr(Recommender, "embeddings", lambda *_: allocate(1 << 59))
    status, _, err = run("export STORED")
    assert status == 1 and len(err.splitlines()) == 1 and "out of memory" in err


@pytest.mark.parametrize("category", [UserWarning, DeprecationWarning, FutureWarning])
def test_a_warning_is_shown_unless_it_is_a_dependencys_deprecation(run, monkeypatch, category):
    def load(path, *_, real=Recommender.load, **__):
        warnings.warn("a doubt", category, stacklevel=1)
        return real(path)

    monkeypatch.setattr(Recommender, "load", load)
    status, _, err = run("recommend STORED --all")
    assert status == 0 and err == "tgl-lightgcn: warning: a doubt\n" * (category is UserWarning)


def test_explain_shows_the_largest_parts_and_the_sum_of_the_rest(run):
    items = [f"item-{n}" for n in range(40)]
    log = pd.DataFrame(
        [(u, item) for u in range(5) for item in items[u:]], columns=["user", "item"]
    )
    config = Config.preset("fast", epochs=1, validation=0.0)
    rec = Recommender.fit(Interactions.from_frame(log), config, progress=False)
    rec.save("m")
    parts = rec.explain(1, "item-0")["contribution"]
    *rows, last = run("explain m --user 1 --item item-0")[1].splitlines()[1:]
    shown = [float(re.search(r"-?\d+\.\d+", row)[0]) for row in (*rows, last)]
    assert sorted(map(abs, shown[:-1])) == pytest.approx(sorted(parts.abs())[-10:], abs=1e-4)
    assert sum(shown) == pytest.approx(parts.sum(), abs=1e-3)
    assert last.endswith(f"the other {len(parts) - 10}")
    whole = json.loads(run("explain m --user 1 --item item-0 --json")[1])
    assert whole == rec.explain(1, "item-0").to_dict("records")


@pytest.mark.parametrize("name", ["-x", "-5", "-1e3", "-kite", "-hat", "-", "-a=b"])
def test_an_id_may_begin_with_a_dash(run, name):
    ids = pd.DataFrame([[1.0], [2.0], [3.0]], [name, "--json", "plain"])
    Recommender.from_embeddings(ids, ids).save("m")
    for k in ("-k 2", "-k2", "-k=2"):
        out = run(f"recommend m --user {name} plain --user=--json --deny {name} {k} --json")[1]
        found = pd.DataFrame(json.loads(out))
        assert found.user.unique().tolist() == [name, "plain", "--json"]
        assert set(found.item) == {"--json", "plain"}
    assert "usage" in run(f"recommend m --user {name} -h")[1]


@pytest.mark.parametrize(
    ("command", "package"), [("train log.csv --plot a.png", "matplotlib"), ("tune", "optuna")]
)
def test_a_missing_extra_is_named_before_any_training(run, monkeypatch, command, package):
    monkeypatch.setitem(sys.modules, package, None)
    status, _, err = run(command)
    assert status == 1 and len(err.splitlines()) == 1 and package in err and "extras" in err


def test_items_come_from_a_file_and_show_their_titles(run, tmp_path):
    (tmp_path / "items.csv").write_text("movieId,title\njazz-001,Blue Night\nfresh,=Blue Day\n")
    (tmp_path / "more.csv").write_text("item;name\nlater;Night Train\n")
    assert run("train log.csv --preset fast --epochs 1 --items-file items.csv --out m")[0] == 0
    assert "(+1), " in run("update m --items-file more.csv")[1]
    assert run("update m --refit-after never test.csv")[0] == 0
    found = json.loads(run("similar m --item fresh -k 3 --json")[1])
    assert {row["title"] for row in found} == {"Blue Night", "Night Train", ""}
    assert run("recommend m --all --allow fresh --out a.csv")[0] == 0
    assert "'=Blue Day" in (tmp_path / "a.csv").read_text("utf-8")
    assert run("explain m --user jazz-fan-001 --item fresh")[1].count("own embedding") == 1


def test_a_model_is_compared_with_baselines_and_other_lists(run):
    assert run("train log.csv --preset fast --epochs 1 --out m")[0] == 0
    assert run("recommend m --all -k 20 --out own.csv")[0] == 0
    table = json.loads(run("evaluate m test.csv --lists own.csv --json")[1])
    assert table["own.csv"] == pytest.approx(table["model"]) and "most popular" in table
    assert "buy again" in run("evaluate m test.csv --compare --include-seen")[1]
