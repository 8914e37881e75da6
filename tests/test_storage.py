import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors import safe_open

from tests.support import ROOT
from tgl_lightgcn import _storage

WRITER = """
import sys
from tgl_lightgcn._storage import replacing
with replacing(sys.argv[1]) as part:
    part.write_text("half")
    part.with_name(".tmpAb12Cd").touch()
    print("torch" in sys.modules, flush=True)
    sys.stdin.read()
"""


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


@pytest.mark.skipif(sys.platform == "win32", reason="there, a leftover is cleared after a day")
def test_only_what_a_killed_writer_left_is_cleared(tmp_path):
    others = {".tmp_notes", ".tmpAb12Cd", ".part-00000.crc", ".part-1-m"}
    for name in others:
        (tmp_path / name).touch()
    command = [sys.executable, "-c", WRITER, tmp_path / "m"]
    with subprocess.Popen(command, cwd=ROOT, stdin=-1, stdout=-1, text=True) as writer:
        assert writer.stdout.readline() == "False\n"
        write(tmp_path / "m", "first")
        assert len(os.listdir(tmp_path)) == len(others) + 2  # a live writer's folder stays
        writer.kill()
    write(tmp_path / "m", "second")
    assert set(os.listdir(tmp_path)) == {*others, "m"}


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
