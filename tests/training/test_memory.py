import resource
from itertools import islice

import psutil
import pytest
from torch_geometric.data import HeteroData

from tests.support import RATES, random_edges
from tgl_lightgcn import Config, Trainer
from tgl_lightgcn.training import Sampler, memory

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


def test_an_epoch_has_as_many_steps_on_a_graph_of_any_size():
    sizes = [((2 * n, n // 2), 100 * n) for n in (10**4, 10**5, 10**6, 10**7)]
    assert all(
        70 < size[1] / memory.batch_size(Config.preset("fast"), *size) < 142 for size in sizes
    )


def test_what_ulimit_leaves_counts(data):
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + 500_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        with pytest.raises(MemoryError, match="ulimit -v leaves"):
            Trainer(data, WIDE)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_the_item_tables_count(data, monkeypatch):
    limit = memory.training_bytes(Config(), (240, 180), 3600)
    monkeypatch.setattr(memory, "_host_limits", lambda: [(limit, "the test allows")])
    Trainer(data, Config(device="cpu"))
    with pytest.raises(MemoryError, match="neighbours"):
        Trainer(data, Config(device="cpu", neighbours=64))


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
@pytest.mark.parametrize("size", [(1500, 2000, 40_000), (1000, 500, 150_000)], ids=str)
def test_the_estimate_is_within_a_fifth_of_a_gpus_peak(gpu, preset, size, monkeypatch):
    if gpu is None:
        pytest.skip("a real GPU's peak also holds its libraries' work space")
    data, epoch = HeteroData(), Sampler.epoch
    data["user"].num_nodes, data["item"].num_nodes = size[:2]
    data[RATES].edge_index = random_edges(*size)
    monkeypatch.setattr(Sampler, "epoch", lambda *arguments: islice(epoch(*arguments), 2))
    config = Config.preset(preset, epochs=1, device="cuda")
    Trainer(data, config).fit(progress=False)
    estimate = memory.training_bytes(config, size[:2], size[2], on_gpu=True)
    assert estimate == pytest.approx(gpu.peak_bytes, rel=0.2)
    gpu.free_bytes = estimate - 1
    with pytest.raises(MemoryError, match="free memory of cuda:0"):
        Trainer(data, config)
