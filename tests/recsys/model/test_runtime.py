"""Without torch, beside other threads, and after a fork."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from tests.forks import forked
from tests.recsys.model.support import log_of, random_snapshot
from tests.recsys.model.test_model_file import STORED
from tests.support import python
from tgl_lightgcn import Config, Recommender

WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "torch_geometric", "numba", "scipy", "tqdm", "duckdb"]))
import pandas as pd, pytest
from tgl_lightgcn import Interactions, Recommender
from tgl_lightgcn.cli import main

path, old_path = sys.argv[1:]
rec, pairs = Recommender.load(path), pd.DataFrame({"user": ["ada"], "item": ["item-1"]})
with pytest.warns(UserWarning, match="never trained on"):
    rec.update(Interactions.from_frame(pairs), refit_after=0)
rec.add_items(pd.DataFrame({"item": ["debut"], "title": ["Title of 3."]}))
rec.forget("user-2").save(path)
assert rec.config.epochs == 1 and len(rec.score(pairs)) == 1
for command in (
    "recommend --all", "recommend --items item-1 --deny item-2", "similar --item item-1",
    "similar --user ada", "explain --user ada --item item-2", "export", "forget --user ada",
):
    name, *flags = command.split()
    assert main([name, path, *flags]) == 0
assert main(["export", old_path]) == main(["train"]) == 1
"""
FORKED = """
import multiprocessing, sys, torch
from tests.recsys.model.support import log_of, random_snapshot
from tgl_lightgcn import Recommender

torch.set_num_threads(2)
torch.ones(1 << 22).exp()  # starts the threads that a fork loses
rec = Recommender(random_snapshot(300, 30_000, parts=()))
rec.save(sys.argv[1])

def work():
    torch.cuda.is_available = lambda: True  # no call below may turn to it
    assert len(Recommender.load(sys.argv[1]).recommend()) == 3000
    rec.update(log_of(("ada", "item-1"))).update(log_of(("bo", "item-2")), epochs=0)
    assert len(rec.recommend(["ada", "bo"])) == 20

with rec._changing():  # as if another thread were in an update
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
child.join(500)
assert child.exitcode == 0
"""


def test_serving_and_upkeep_need_no_torch(tmp_path):
    Recommender(random_snapshot()).save(tmp_path / "m")
    quiet = "-Wignore::DeprecationWarning"  # pandas 2.2.0 gives one as it is imported
    errors = python(quiet, "-c", WITHOUT_TORCH, tmp_path / "m", STORED).stderr.splitlines()
    assert len(errors) == 2 and all("Install tgl_lightgcn with" in line for line in errors)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_loads_asks_and_updates(tmp_path):
    assert forked(FORKED, tmp_path / "m") == 0


def test_threads_all_count_and_readers_see_whole_models():
    rec, done = Recommender(random_snapshot(60, 40, ("table",))), threading.Event()
    expected = rec.recommend("user-59", 3, allow=rec.item_ids)

    def write(n):
        rec.update(log_of((f"new-{n}", f"debut-{n}")), refit_after=None).forget(f"user-{n}")

    def read():
        while not done.is_set():  # the user's position moves with each forget
            assert rec.recommend("user-59", 3, allow=expected.item).item.equals(expected.item)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(5) as pool:
        try:
            reader = pool.submit(read)
            list(pool.map(write, range(40)))
        finally:
            done.set()
            sys.setswitchinterval(interval)
    reader.result()
    assert set(rec.user_ids) == {f"new-{n}" if n < 40 else f"user-{n}" for n in range(60)}


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["auto", "best"])
def test_only_a_named_gpu_answers_and_the_model_is_on_the_cpu(data, preset, tmp_path):
    config = Config.preset(preset, epochs=1, embedding_dim=16)
    Recommender.fit(data, config, progress=False).save(tmp_path / "m")
    on_gpu, user = Recommender.load(tmp_path / "m", "cuda"), data["user"].ids[0]
    assert on_gpu.model.get_embedding(data["user", "rates", "item"].edge_index).is_cpu
    rec = Recommender.load(tmp_path / "m")
    for ask in (
        lambda r: r.recommend(user),
        lambda r: r.similar_items("rock-002"),
        lambda r: r.explain(user, "rock-002"),
    ):
        pd.testing.assert_frame_equal(ask(on_gpu), ask(rec), atol=1e-3)
    assert {keys.device.type for keys in on_gpu.snapshot.device._keys.values()} == {"cuda"}
    assert not rec.snapshot.device._keys


def test_a_copy_is_independent():
    rec = Recommender(random_snapshot()).forget("user-0")
    assert len(copy.deepcopy(rec).forget("user-1").user_ids) == 28 == len(rec.user_ids) - 1
