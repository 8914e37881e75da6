"""Commands that save a model: they lose no fit, no other change and no block list."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.recsys.model.support import random_snapshot
from tgl_lightgcn import Recommender
from tgl_lightgcn.cli import make_parser
from tgl_lightgcn.cli.shared_file import locked

TRAIN = "train log.csv --preset fast --epochs 1 --quiet"


def refusing(code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    return refuse


@pytest.fixture
def model(run, tmp_path):
    Recommender(random_snapshot()).block("item-3").save(path := tmp_path / "m")
    return path


def test_training_over_a_model_keeps_its_block_list_as_it_is_when_the_fit_ends(
    run, model, monkeypatch
):
    expected = run(f"{TRAIN} --hold-out random --out other")[1].replace("other", "m")
    fit = Recommender.fit

    def fit_while_another_blocks(*arguments, **options):
        Recommender.load(model).block("jazz-000").save(model)
        return fit(*arguments, **options)

    monkeypatch.setattr(Recommender, "fit", fit_while_another_blocks)
    assert run(f"{TRAIN} --hold-out random --out m")[1] == expected
    assert Recommender.load(model).blocked == ["item-3", "jazz-000"]
    for command in ("recommend m --all", "export m"):
        out = run(command)[1]
        assert "jazz-001" in out and "jazz-000" not in out


@pytest.mark.parametrize(
    ("command", "blocked"),
    [
        ("forget other --user user-1", ["item-3"]),
        ("block other --item item-4", ["item-3", "item-4"]),
        ("unblock other --item item-3", []),
    ],
)
def test_a_change_that_is_saved_over_another_model_keeps_its_block_list(
    run, model, command, blocked
):
    Recommender(random_snapshot()).save("other")
    assert run(f"{command} --out m")[0] == 0 and Recommender.load(model).blocked == blocked


def test_an_empty_file_is_replaced_and_a_damaged_model_is_not(run, model):
    model.write_bytes(damaged := model.read_bytes()[:-9])
    assert "delete it first" in run(f"{TRAIN} --out m")[2] and model.read_bytes() == damaged
    model.write_bytes(b"")
    assert run(f"{TRAIN} --out m")[0] == 0


@pytest.mark.skipif(os.name == "nt", reason="the faults are those of Unix")
@pytest.mark.parametrize("command", [f"{TRAIN} --out m", "update m log.csv --epochs 1"])
@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("fcntl.flock", errno.ENOLCK),  # a folder without locks
        ("filelock.FileLock.acquire", errno.EACCES),  # another user's lock in a sticky folder
        ("pathlib.Path.replace", errno.EPERM),  # another user's model there
        ("os.fsync", errno.ENOSPC),
    ],
)
def test_what_would_stop_the_save_stops_the_command_before_the_fit(
    run, model, monkeypatch, command, call, code
):
    before = model.read_bytes()
    for name in ("fit", "update"):
        monkeypatch.setattr(Recommender, name, lambda *_, **__: pytest.fail("The fit began."))
    monkeypatch.setattr(call, refusing(code))
    status, _, err = run(command)
    assert status == 1 and os.strerror(code) in err and model.read_bytes() == before


def test_a_fit_that_fails_leaves_the_model_and_its_date(run, model):
    os.utime(model, (1000, 1000))
    before = model.read_bytes()
    assert run("train absent.csv --out m")[0] == 1
    assert model.read_bytes() == before and model.stat().st_mtime == 1000


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP])
def test_a_file_system_that_refuses_chmod_is_no_obstacle(run, model, monkeypatch, code):
    for name in ("chmod", "fchmod"):
        monkeypatch.setattr(os, name, refusing(code), raising=False)
    assert run(f"{TRAIN} --out m")[0] == 0 and "jazz-000" in Recommender.load(model).item_ids


@pytest.mark.skipif(os.name == "nt", reason="the permissions are those of Unix")
def test_any_user_may_wait_for_the_lock(model):
    with locked(model):
        assert model.with_name(".m.lock").stat().st_mode & 0o666 == 0o666


def test_a_change_does_not_undo_another_that_ended_meanwhile(run, model, monkeypatch):
    whole = Recommender.forget

    def overtaken(*arguments, **options):
        whole(Recommender.load("m"), "user-2").save("m")
        whole(*arguments, **options)

    monkeypatch.setattr(Recommender, "forget", overtaken)
    status, _, err = run("forget m --user user-1")
    assert status == 1 and "meanwhile" in err and "user-2" not in Recommender.load("m").user_ids


def test_changes_at_the_same_time_all_take_effect(model, monkeypatch):
    (link := Path("current")).symlink_to(model)
    save = Recommender.save
    monkeypatch.setattr(Recommender, "save", lambda *both: (time.sleep(0.03), save(*both)))
    commands = [
        make_parser().parse_args(["forget", str(path), "--user", f"user-{n}"])
        for n, path in enumerate([model, link] * 2)
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda options: options.run(options), commands))
    assert link.is_symlink() and len(Recommender.load(model).user_ids) == 30 - 4
