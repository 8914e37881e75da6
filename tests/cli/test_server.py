"""``tgl-lightgcn serve``, through a real client on loopback."""

import json
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pandas as pd
import pytest

from tests.recsys.model.support import random_snapshot
from tests.support import ROOT
from tgl_lightgcn import Recommender
from tgl_lightgcn.cli.server import WatchedModel

REC = Recommender(random_snapshot())


@contextmanager
def serving(path, *flags):
    REC.save(path)
    command = [sys.executable, "-m", "tgl_lightgcn", "serve", path, "--port", "0", "--json"]
    with subprocess.Popen([*command, *flags], cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            process.send_signal(signal.SIGTERM)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server") / "m") as client:
        yield client


def test_answers_are_the_recommenders(client):
    pairs = [{"user": "user-1", "item": "item-2"}, {"user": "user-2", "item": "item-2"}]
    carts = {"session": {"user-1": ["item-7", "item-8"]}}
    for route, ask, body in (
        ("recommend", REC.recommend, {"users": ["user-1", 7], "k": 3, "unknown": "popular"}),
        ("recommend", REC.recommend, {"users": "user-1", "exclude_seen": False, "allow": "item-0"}),
        ("recommend", REC.recommend, {"users": "user-1", "allow": []}),
        ("recommend_for", REC.recommend_for, {"items": ["item-1", "é"], "unknown": "ignore"}),
        ("recommend", REC.recommend, {"users": ["user-1", 7], **carts, "unknown": "trending"}),
        ("recommend", REC.recommend, {"users": ["user-1", "user-2"], "allow": carts["session"]}),
        ("recommend_for", REC.recommend_for, {"items": [], "unknown": "trending"}),
        ("recommend_for", REC.recommend_for, {"items": {"item-1": 2, "item-2": 0.5}}),
        ("related", REC.related_items, {"items": ["item-1", "é"], "unknown": "trending"}),
        ("seen", REC.seen, {"users": "user-1"}),
        ("similar", REC.similar_items, {"items": ["item-1"], "deny": ["item-2"]}),
        ("score", lambda pairs: REC.score(pd.DataFrame(pairs)), {"pairs": pairs}),
    ):
        assert client.post(route, json=body).json() == {"results": ask(**body).to_dict("records")}


def test_unknown_ids_that_may_pass_are_shown(client):
    answer = client.post("recommend", json={"users": "user-1", "allow": ["absent"]}).json()
    assert answer == {"results": [], "unknown_in_allow": ["absent"]}
    body = {"pairs": [{"user": 7, "item": "item-1"}], "unknown": "ignore"}
    assert client.post("score", json=body).json()["results"] == [
        {**body["pairs"][0], "score": None}
    ]


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        ("recommend", {"users": "nobody"}, 404, "Unknown user 'nobody'"),
        ("similar", {"items": ["nothing"]}, 404, "Unknown item 'nothing'"),
        ("recommend_for", {"items": "x", "unknown": "ignore"}, 400, "at least one item"),
        ("related", {"items": "item-1", "tags": "a"}, 400, "no tags"),
        ("block", {"items": "item-1"}, 403, "--writable"),
        ("recommend_for", {"items": []}, 422, "trending"),
        ("recommend", {}, 422, "users: Field required"),
        ("recommend", {"users": None}, 422, "users"),
        ("recommend", {"users": "user-1", "k": 1001}, 422, "k: .* 1000"),
        ("recommend", {"users": "user-1", "k": True}, 422, "k: .* integer"),
        ("recommend", {"users": "user-1", "denny": ["item-1"]}, 422, "denny"),
        ("recommend", {"users": ["user-1"] * 1001}, 422, "at most 1000"),
        ("recommend", {"users": ["user-1"] * 101, "k": 1000}, 422, "100,000 rows"),
        ("score", {"pairs": [{"user": "user-1"}]}, 422, "pairs.0.item"),
        ("recommend", b"{", 422, "JSON"),
        ("recommend", b"[]", 422, "Send a JSON object"),
        ("recommend", [b" " * 600_000] * 2, 413, "1,048,576 bytes"),  # in chunks, with no length
    ],
)
def test_a_bad_request_is_told_its_cause(client, route, body, status, words):
    content = json.dumps(body) if isinstance(body, dict) else body
    reply = client.post(route, content=content, headers={"content-type": "application/json"})
    assert reply.status_code == status and re.search(words, reply.json()["detail"])


def test_a_block_takes_effect_at_once_and_is_saved(tmp_path):
    with serving(path := tmp_path / "m", "--writable") as client:

        def best():
            return client.post("recommend", json={"users": "user-1"}).json()["results"][0]["item"]

        item = best()
        assert client.post("block", json={"items": item}).json() == {"blocked": [item]}
        assert best() != item and Recommender.load(path).blocked == [item]
        client.post("unblock", json={"items": item})
        assert best() == item and client.get("blocked").json() == {"blocked": []}


def test_a_new_file_is_served_and_a_damaged_one_is_not(tmp_path):
    def ask_until(changed):
        end = time.monotonic() + 120
        while not changed(health := client.get("health").json()):
            assert client.post("recommend", json={"users": "user-1"}).status_code == 200
            assert time.monotonic() < end
        return health

    with serving(path := tmp_path / "m") as client:
        assert client.get("health").json()["users"] == 30
        path.write_bytes(path.read_bytes()[:-9])
        assert ask_until(lambda health: health["reload_error"])["users"] == 30
        Recommender(random_snapshot(50)).save(path)
        assert ask_until(lambda health: health["users"] == 50)["reload_error"] is None
        assert client.post("recommend", json={"users": "user-49"}).status_code == 200


def test_a_file_that_changes_between_all_looks_is_reloaded(tmp_path):
    REC.save(path := tmp_path / "m")
    model = WatchedModel(path, None)
    for users in (31, 32, 33):
        for _ in range(2):  # the second save may get the inode of the file that was last seen
            Recommender(random_snapshot(users)).save(path)
        model.poll()
        assert len(model.recommender.user_ids) == users


def test_a_missing_file_is_an_error_once_it_stays_missing(tmp_path, caplog):
    REC.save(path := tmp_path / "m")
    model = WatchedModel(path, None)
    path.unlink()
    model.poll()
    assert model.error is None
    model.poll()
    assert "Keeping the model" in caplog.text
    assert "No such" in model.error and len(model.recommender.user_ids) == 30
