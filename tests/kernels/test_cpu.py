import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.test_backends import matrices
from tests.support import ROOT, close, python
from tgl_lightgcn import Config, Trainer, evaluate, kernels
from tgl_lightgcn.datasets import Synthetic

CHECK = """
import torch, torch_geometric, tgl_lightgcn
torch.manual_seed(0)
x, edges = torch.randn(300, 50), torch.randint(300, (2, 9000))
torch.testing.assert_close(tgl_lightgcn.LGConv()(x, edges), torch_geometric.nn.LGConv()(x, edges))
print(tgl_lightgcn.__file__, torch.get_num_threads())
"""


@given(st.integers(1, 200))
def test_no_width_writes_outside_its_table(width):
    a, _, dense = matrices("cpu")
    x, memory = torch.randn(24, width), torch.full((26, width), 7.0)
    kernels.backend(x).product(a, x, 2.0, x, 0.5, memory[1:-1])
    close(memory[1:-1], 2 * dense @ x.double() + 0.5 * x)
    assert (memory[[0, -1]] == 7).all()


def test_every_thread_count_trains_the_same_model(threads):
    data, results = Synthetic(3000, 2000, 20_000)[0], []
    for count in (1, 2, 3):
        threads(count)
        trainer = Trainer(data, Config(batch_size=400, device="cpu"))
        trainer.train_epoch()
        results.append((trainer.model.embedding.weight, evaluate(trainer.model, data)))
        assert torch.get_num_threads() == count
    for table, metrics in results[1:]:
        close(table, results[0][0], 1e-4)  # torch's own sums depend on the thread count
        assert metrics == pytest.approx(results[0][1], abs=1e-3)


def test_generic_target_and_an_install_that_cannot_cache(tmp_path):
    package = tmp_path / "tgl_lightgcn"
    shutil.copytree(ROOT / "tgl_lightgcn", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Files in the place of the cache folders stop root too, which permissions would not.
    for blocked in (package / "kernels/cpu/__pycache__", tmp_path / "home"):
        blocked.touch()
    home = dict.fromkeys(("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_NUM_THREADS": "3", "OMP_NUM_THREADS": "2"}
    done = python("-c", CHECK, cwd=tmp_path, **home, **settings)
    assert done.stdout.split() == [str(package / "__init__.py"), "2"]


def test_a_wrong_back_end_is_named(monkeypatch):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", "cusparse")
    with pytest.raises(ValueError, match="auto, torch or triton"):
        kernels.backend(torch.empty(0))


@pytest.mark.parametrize("panel", [16, 32])
def test_top_k_with_the_tile_of_each_processor(monkeypatch, panel):
    monkeypatch.setattr("tgl_lightgcn.kernels.cpu.ranking.PANEL", panel)
    queries, keys = torch.randn(100, 9), torch.randn(77, 9)
    found = kernels.top_k(queries, keys, 5, None, torch.arange(100))[1]
    assert torch.equal(found, (queries.double() @ keys.double().T).topk(5).indices)
