import resource

import psutil
import pytest

from tgl_lightgcn import Config, Trainer
from tgl_lightgcn.training import memory

WIDE = Config(embedding_dim=10_000, device="cpu")  # about a gigabyte


@pytest.mark.parametrize(
    "settings",
    [{"embedding_dim": 2**30}, {"candidates": 2**28}, {"loss": "softmax", "negatives": 2**30}],
)
def test_what_cannot_fit_is_refused_at_once(data, settings):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        Trainer(data, Config(**settings))


@pytest.mark.parametrize(
    ("groups", "file"),
    [
        ("0::/", "memory.max"),
        ("0::/jobs/7", "jobs/7/memory.max"),
        ("0::/jobs/7", "jobs/memory.max"),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/7", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_limit_counts(data, tmp_path, monkeypatch, groups, file):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    (tmp_path / "own").write_text(groups)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("200000000\n")
    with pytest.raises(MemoryError, match=r"the container allows 0\.2 GB"):
        Trainer(data, WIDE)
    (tmp_path / file).write_text("max\n")
    assert Trainer(data, WIDE).model.embedding_dim == 10_000


def test_what_ulimit_leaves_counts(data):
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + 500_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        with pytest.raises(MemoryError, match="ulimit -v leaves"):
            Trainer(data, WIDE)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
