"""The server: its answers in this process, and its limits in a process on loopback."""

import asyncio
import gc
import json
import math
import re
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest

from tests.recsys.model.support import random_snapshot
from tests.support import ROOT
from tgl_lightgcn import Recommender
from tgl_lightgcn.cli.server import MAX_BODY_BYTES, WatchedModel, make_app
from tgl_lightgcn.cli.shared_file import locked

REC = Recommender(random_snapshot())
JSON = {"content-type": "application/json"}
pytestmark = pytest.mark.filterwarnings("ignore:.*unknown to the model")


class Client:
    """Asks the app of a saved recommender directly, with no socket."""

    def __init__(self, rec, path, writable=False):
        rec.save(path)
        self.model = WatchedModel(path, None)
        transport = httpx.ASGITransport(make_app(self.model, writable))
        self.client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")

    def get(self, route):
        return asyncio.run(self.client.get(route))

    def post(self, route, **options):
        return asyncio.run(self.client.post(route, **options))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    return Client(REC, tmp_path_factory.mktemp("app") / "m")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A client of ``serve --writable``, with the server's ``process`` and its model's ``path``."""
    REC.save(path := tmp_path_factory.mktemp("server") / "m")
    command = [sys.executable, "-m", "tgl_lightgcn", "serve", path, "--port", "0", "--json"]
    with subprocess.Popen([*command, "--writable"], cwd=ROOT, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.process, client.path = psutil.Process(process.pid), path
                yield client
        finally:
            process.kill()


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
        ("recommend", REC.recommend, {"users": "user-1", "session": {"item-7": 2, "item-8": 1}}),
        ("recommend", REC.recommend, {"users": "user-1", "session": {"user-1": {"item-7": 2}}}),
        ("recommend_for", REC.recommend_for, {"items": [], "unknown": "trending"}),
        ("recommend_for", REC.recommend_for, {"items": {"item-1": 2, "item-2": 0.5}}),
        ("related", REC.related_items, {"items": ["item-1", "é"], "unknown": "trending"}),
        ("seen", REC.seen, {"users": "user-1"}),
        ("similar", REC.similar_items, {"items": ["item-1"], "deny": ["item-2"]}),
        ("score", lambda pairs: REC.score(pd.DataFrame(pairs)), {"pairs": pairs}),
    ):
        expected = ask(**body) if route == "score" else REC.with_titles(ask(**body))
        assert client.post(route, json=body).json() == {"results": expected.to_dict("records")}


def test_rows_show_their_titles_and_whether_they_fell_back(tmp_path):
    titles = {item: f"The {item}" for item in REC.item_ids}
    table = pd.DataFrame({"item": titles.keys(), "title": titles.values()})
    client = Client(Recommender(random_snapshot()).add_items(table), tmp_path / "m")
    for route, body in (
        ("seen", {"users": "user-1"}),
        ("related", {"items": "item-1"}),
        ("recommend", {"users": ["user-1", "new"], "unknown": "trending"}),
    ):
        rows = client.post(route, json=body).json()["results"]
        assert rows and all(row["title"] == titles[row["item"]] for row in rows)
    assert {row["user"]: row["fallback"] for row in rows} == {"user-1": False, "new": True}


@pytest.mark.parametrize("weight", [1e-60, 1e39, 1e308])
def test_no_weight_gives_a_blocked_item_or_a_score_that_is_no_number(tmp_path, weight):
    client = Client(Recommender(random_snapshot()).block("item-0"), tmp_path / "m")
    body = {"users": "user-1", "session": {"item-1": weight}, "k": 99, "exclude_seen": False}
    rows = client.post("recommend", json=body).json()["results"]
    assert rows and all(row["item"] != "item-0" and math.isfinite(row["score"]) for row in rows)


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
        ("recommend_for", {"items": []}, 400, "trending"),
        ("recommend", {}, 422, "users: Field required"),
        ("recommend", {"users": None}, 422, "users"),
        ("recommend", {"users": "user-1", "k": 1001}, 422, "k: .* 1000"),
        ("recommend", {"users": "user-1", "k": True}, 422, "k: .* integer"),
        ("recommend", {"users": "user-1", "denny": ["item-1"]}, 422, "denny"),
        ("recommend", {"users": ["user-1"] * 1001}, 422, "at most 1000"),
        ("recommend", {"users": ["user-1"] * 101, "k": 1000}, 422, "100,000 rows"),
        ("recommend", {"users": 1, "deny": dict.fromkeys(range(1001), "a")}, 422, "1000 entries"),
        ("recommend", {"users": 1, "session": {"a": [None]}}, 422, r"^body.session.0.str: Input"),
        ("recommend_for", b'{"items": {"item-1": NaN}}', 400, "finite"),
        ("score", {"pairs": [{"user": "user-1"}]}, 422, "pairs.0.item"),
        ("recommend", b"{", 422, "JSON"),
        ("recommend", b"[]", 422, "Send a JSON object"),
    ],
)
def test_a_bad_request_is_told_its_cause(client, route, body, status, words):
    content = json.dumps(body) if isinstance(body, dict) else body
    reply = client.post(route, content=content, headers=JSON)
    assert reply.status_code == status and re.search(words, reply.json()["detail"])


def test_a_block_takes_effect_at_once_and_is_saved(tmp_path):
    client = Client(REC, path := tmp_path / "m", writable=True)

    def best():
        return client.post("recommend", json={"users": "user-1"}).json()["results"][0]["item"]

    item = best()
    assert client.post("block", json={"items": item}).json() == {"blocked": [item]}
    assert best() != item and Recommender.load(path).blocked == [item]
    client.post("unblock", json={"items": item})
    assert best() == item and client.get("blocked").json() == {"blocked": []}


def wrong_bodies():
    """Bodies of nearly the largest size, with a wrong value wherever a list or an object can be."""
    lists, keys = [[]] * 345_000, dict.fromkeys(range(90_000), ())
    nested = dict.fromkeys(range(110), dict.fromkeys(range(1000), ()))
    pair = {"user": 1, "item": 1}
    yield "score", {"pairs": lists}
    yield "score", {"pairs": [pair | dict.fromkeys(range(10), ())] * 10_000}
    yield "recommend", keys
    yield "recommend", {"users": "user-1", "deny": dict.fromkeys(range(1000), [[]] * 340)}
    for value in (lists, keys, nested):
        yield "recommend", {"users": "user-1", "session": value}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps another process's memory")
def test_a_megabyte_of_wrong_values_is_refused_within_caps_on_memory_and_time(served):
    process = served.process
    before = process.rlimit(psutil.RLIMIT_DATA)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 150 * 10**6, before[1]))
    try:
        for route, body in wrong_bodies():
            content, start = json.dumps(body, separators=",:"), sum(process.cpu_times()[:2])
            assert 0.8 * MAX_BODY_BYTES < len(content) <= MAX_BODY_BYTES
            reply = served.post(route, content=content, headers=JSON)
            assert reply.status_code == 422 and len(reply.content) < 2000
            assert sum(process.cpu_times()[:2]) - start < 0.5
        reply = served.post("recommend", content=[b" " * 600_000] * 2, headers=JSON)  # no length
        assert reply.status_code == 413 and "1,048,576 bytes" in reply.text
    finally:
        process.rlimit(psutil.RLIMIT_DATA, before)


def test_reads_are_answered_while_many_writes_wait_for_the_lock(served):
    items = [f"later-{n}" for n in range(45)]  # more than FastAPI has threads
    with ThreadPoolExecutor(len(items)) as pool:
        with locked(served.path):
            writes = [pool.submit(served.post, "block", json={"items": item}) for item in items]
            time.sleep(0.3)  # so that they arrive first
            assert served.post("recommend", json={"users": "user-1"}, timeout=20).json()["results"]
            assert served.get("blocked").json() == {"blocked": []}
            assert not any(write.done() for write in writes)
        assert {write.result().status_code for write in writes} == {200}
    assert set(served.get("blocked").json()["blocked"]) == set(items)
    assert served.post("unblock", json={"items": items}).json() == {"blocked": []}


def test_a_running_server_takes_up_a_new_file(served):
    Recommender(random_snapshot(50)).save(served.path)
    end = time.monotonic() + 60
    while served.get("health").json()["users"] != 50:
        assert served.post("recommend", json={"users": "user-1"}).status_code == 200
        assert time.monotonic() < end
    assert served.post("recommend", json={"users": "user-49"}).status_code == 200


def test_a_file_that_changes_between_all_looks_is_reloaded(tmp_path):
    REC.save(path := tmp_path / "m")
    model = WatchedModel(path, None)
    for users in (31, 32, 33):
        for _ in range(2):  # the second save may get the inode of the file that was last seen
            Recommender(random_snapshot(users)).save(path)
        model.poll()
        assert len(model.recommender.user_ids) == users


def test_a_replaced_model_is_freed_without_the_collector_which_a_server_freezes(tmp_path):
    client = Client(REC, path := tmp_path / "m")
    client.post("recommend", json={"users": "user-1", "session": "item-1"})
    first = weakref.ref(client.model.recommender.snapshot.item_vectors)
    gc.disable()
    try:
        REC.save(path)
        client.model.poll()
        assert first() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (Path.unlink, "No such"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
    ],
)
def test_a_spoilt_file_is_an_error_once_it_stays_so(tmp_path, capsys, spoil, words):
    client = Client(REC, path := tmp_path / "m")
    model = client.model
    spoil(path)
    model.poll()
    assert model.error is None
    model.poll()
    assert "Keeping the model" in capsys.readouterr().err
    health = client.get("health").json()
    assert words in health["reload_error"] and health["users"] == 30
    REC.save(path)
    model.poll()
    assert client.get("health").json()["reload_error"] is None
