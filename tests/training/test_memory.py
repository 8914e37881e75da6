import resource
from itertools import islice

import psutil
import pytest
import torch
from torch_geometric.data import HeteroData

from tests.support import RATES, close, is_fused, random_edges
from tests.training.test_trainer import SMALL, table
from tgl_lightgcn import Config, Trainer
from tgl_lightgcn.training import Sampler, memory

WIDE = Config(embedding_dim=10_000, device="cpu")  # at least 0.56 GB


@pytest.mark.parametrize(
    "settings",
    [{"embedding_dim": 2**30}, {"candidates": 2**28}, {"loss": "softmax", "negatives": 2**30}],
)
def test_what_cannot_fit_is_refused_at_once(data, settings):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB"):
        Trainer(data, Config(**settings))


def test_a_containers_limit_counts(data, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / "missing", file := tmp_path / "limit"])
    file.write_text("200000000\n")
    with pytest.raises(MemoryError, match=r"the container allows 0\.2 GB"):
        Trainer(data, WIDE)
    file.write_text("max\n")
    assert Trainer(data, WIDE).model.embedding_dim == 10_000


def test_an_epoch_has_as_many_steps_on_a_graph_of_any_size():
    sizes = [((2 * n, n // 2), 100 * n) for n in (10**4, 10**5, 10**6, 10**7)]
    assert all(
        70 < size[1] / memory.batch_size(Config.preset("fast"), *size) < 142 for size in sizes
    )


def test_only_a_sliced_batch_grows_past_the_bound():
    size = Config.preset("auto"), (400_000, 100_000), 20_000_000
    assert memory.batch_size(*size) == 1 << 19
    assert memory.batch_size(*size, is_sliced=True) == 1 << 20


@pytest.mark.parametrize(
    "settings",
    [{}, {"candidates": 3}, {"loss": "softmax", "negatives": 32}, {"loss": "softmax"}],
    ids=str,
)
def test_slices_train_as_autograd_on_the_whole_batch(data, monkeypatch, settings):
    monkeypatch.setattr("tgl_lightgcn.training.fused_step.SLICE", 100)
    config = Config(batch_size=1100, l2=0.1, **SMALL, **settings)
    sliced, whole = Trainer(data, config), Trainer(data, config, optimizer=torch.optim.Adam)
    assert is_fused(sliced) and not is_fused(whole)
    assert sliced.train_epoch() == pytest.approx(whole.train_epoch(), rel=1e-5)
    close(table(sliced), table(whole))


def test_what_ulimit_leaves_counts(data):
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + 500_000_000
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        with pytest.raises(MemoryError, match="ulimit -v leaves"):
            Trainer(data, WIDE)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.gpu
@pytest.mark.parametrize("preset", ["paper", "fast", "best"])
@pytest.mark.parametrize("size", [(1500, 2000, 40_000), (1000, 500, 150_000)], ids=str)
def test_the_bound_is_below_a_gpus_peak_and_not_far(gpu, preset, size, monkeypatch):
    if gpu is None:
        pytest.skip("a real GPU's peak also holds its libraries' work space")
    data, epoch = HeteroData(), Sampler.epoch
    data["user"].num_nodes, data["item"].num_nodes = size[:2]
    data[RATES].edge_index = random_edges(*size)
    monkeypatch.setattr(Sampler, "epoch", lambda *arguments: islice(epoch(*arguments), 2))
    config = Config.preset(preset, epochs=1, device="cuda")
    Trainer(data, config).fit(progress=False)
    least = memory.training_bytes(config, size[:2], size[2])
    assert gpu.peak_bytes / 10 < least < gpu.peak_bytes
    gpu.total_bytes = least - 1
    with pytest.raises(MemoryError, match="cuda:0 has"):
        Trainer(data, config)
