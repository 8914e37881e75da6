import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open

from tests.support import ROOT
from tgl_lightgcn import _storage


def write(path, text):
    with _storage.replacing(path) as part:
        part.write_text(text)


@pytest.mark.parametrize("kind", ["recommender", "checkpoint", "dataset"])
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_released_files_open_in_either_form_when_the_version_has_risen(
    kind, framework, monkeypatch
):
    monkeypatch.setitem(_storage.VERSIONS, kind, 9)
    arrays, content = _storage.load(ROOT / f"tests/stored/{kind}-v1.safetensors", kind, framework)
    wanted = np.ndarray if framework == "numpy" else torch.Tensor
    assert content["format_version"] == 1 and {type(one) for one in arrays.values()} == {wanted}


def test_arrays_and_tensors_make_the_same_file(tmp_path):
    tensors = {
        "scalar": torch.tensor(3.0),
        "empty": torch.zeros(0, 4, dtype=torch.int32),
        "strided": torch.arange(6).view(2, 3).T,
        "mask": torch.tensor([True, False]),
    }
    _storage.save(tmp_path / "t", "checkpoint", tensors, {})
    _storage.save(tmp_path / "n", "checkpoint", {k: v.numpy() for k, v in tensors.items()}, {})
    with safe_open(tmp_path / "t", "np") as one, safe_open(tmp_path / "n", "np") as other:
        assert one.metadata() == other.metadata()
    torch.testing.assert_close(_storage.load(tmp_path / "n", "checkpoint")[0], tensors)


def test_bfloat16_is_kept(tmp_path):
    tensors = {"table": torch.randn(3, 2).bfloat16(), "step": torch.tensor(1.0).bfloat16()}
    _storage.save(tmp_path / "m", "checkpoint", tensors, {})
    torch.testing.assert_close(_storage.load(tmp_path / "m", "checkpoint")[0], tensors)


def test_saves_to_one_path_leave_a_whole_file(tmp_path):
    def save_and_load(number):
        _storage.save(tmp_path / "m", "dataset", {"x": np.full(50_000 + number, number)}, {})
        return _storage.load(tmp_path / "m", "dataset", "numpy")[0]["x"]

    with ThreadPoolExecutor(4) as pool:
        assert all(len(x) == 50_000 + x[0] for x in pool.map(save_and_load, range(40)))
    assert os.listdir(tmp_path) == ["m"]


def test_only_a_scratch_folder_that_lay_still_for_a_day_is_cleared(tmp_path):
    two_days_ago = (time.time() - 2 * 86_400,) * 2
    abandoned, slow, recent = (f".tgl-lightgcn-part-{n}" for n in range(3))
    for name in (abandoned, slow, recent, ".part-1-m"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "m").touch()
    for name in (abandoned, f"{abandoned}/m", slow, ".part-1-m", ".part-1-m/m"):
        os.utime(tmp_path / name, two_days_ago)
    with _storage.replacing(tmp_path / "m") as part:
        part.write_text("began first")
        write(tmp_path / "m", "began second")
    assert (tmp_path / "m").read_text() == "began first"
    assert set(os.listdir(tmp_path)) == {slow, recent, ".part-1-m", "m"}


def test_a_clock_ahead_of_the_file_servers_clears_no_save(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 9 * 86_400)
    with _storage.replacing(tmp_path / "a") as part:
        write(tmp_path / "b", "other")
        assert part.exists()


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP])
def test_a_file_system_without_permissions_still_saves(tmp_path, monkeypatch, code):
    def refuse(path, *_, **__):
        raise OSError(code, os.strerror(code), path)

    for name in ("chmod", "chown"):
        monkeypatch.setattr(os, name, refuse, raising=False)
    monkeypatch.setattr(Path, "chmod", refuse)
    for text in ("new", "replaced"):
        write(tmp_path / "m", text)
        assert (tmp_path / "m").read_text() == text and os.listdir(tmp_path) == ["m"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no groups of this kind")
def test_a_replaced_file_keeps_its_group_and_owner(tmp_path):
    is_root = os.geteuid() == 0
    groups = {4321} if is_root else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    owners = 1234 if is_root else os.geteuid(), groups.pop()
    write(path := tmp_path / "m", "old")
    os.chown(path, *owners)
    _storage.save(path, "dataset", {"x": np.zeros(1)}, {})
    assert (path.stat().st_uid, path.stat().st_gid) == owners


@pytest.mark.parametrize(("refusals", "left"), [(3, "new"), (4, "old")])
def test_a_save_waits_for_a_reader_as_windows_needs(tmp_path, monkeypatch, refusals, left):
    write(path := tmp_path / "m", "old")
    replace, pauses = Path.replace, []

    def busy(part, target):
        if len(pauses) < refusals:
            raise PermissionError(errno.EACCES, "Access is denied", str(part))
        return replace(part, target)

    monkeypatch.setattr(_storage, "_RETRIES", 3)
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(Path, "replace", busy)
    with pytest.raises(OSError, match="Cannot write") if left == "old" else nullcontext():
        write(path, "new")
    assert path.read_text() == left and os.listdir(tmp_path) == ["m"]


def test_a_failed_write_names_its_path_and_keeps_the_old_file(tmp_path):
    write(path := tmp_path / "lists.csv", "old")
    with pytest.raises(OSError, match=r"Cannot write .*lists\.csv.*full"), _storage.replacing(path):
        raise OSError(errno.ENOSPC, "The disk is full")
    with pytest.raises(OSError, match="Cannot write"):
        write(tmp_path, "a folder is in the way")
    assert path.read_text() == "old" and os.listdir(tmp_path) == [path.name]


def test_a_new_file_has_ordinary_permissions_and_a_replaced_one_keeps_its_own(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "private").touch(0o600)
    modes = [(tmp_path / name).stat().st_mode for name in ("ordinary", "private")]
    for name, mode in zip(("new", "private"), modes, strict=True):
        _storage.save(tmp_path / name, "dataset", {"x": np.zeros(1)}, {})
        assert (tmp_path / name).stat().st_mode == mode
