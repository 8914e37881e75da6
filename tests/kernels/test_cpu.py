import os
import shutil
from itertools import product

import numba
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.kernels.test_backends import matrices
from tests.support import ROOT, close, compress, python
from tgl_lightgcn import kernels
from tgl_lightgcn.kernels.cpu.jit import compiled

CHECK = """
import torch, torch_geometric, tgl_lightgcn
torch.manual_seed(0)
x, edges = torch.randn(300, 50).bfloat16().float(), torch.randint(300, (2, 9000))
expected = torch_geometric.nn.LGConv()(x, edges)
for dtype in (torch.float32, torch.bfloat16, torch.float16):
    torch.testing.assert_close(tgl_lightgcn.LGConv()(x.to(dtype), edges), expected.to(dtype))
print(tgl_lightgcn.__file__, torch.get_num_threads())
"""


@given(st.integers(1, 200))
def test_no_width_writes_outside_its_table(width):
    a, _, dense = matrices("cpu")
    x, memory = torch.randn(24, width), torch.full((26, width), 7.0)
    kernels.backend(x).product(a, x, 2.0, x, 0.5, memory[1:-1])
    close(memory[1:-1], 2 * dense @ x.double() + 0.5 * x)
    assert (memory[[0, -1]] == 7).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_rounding_is_torchs_for_ties_infinities_and_nan(dtype):
    high = torch.arange(-(2**15), 2**15, dtype=torch.int32) << 16
    low = torch.tensor([0, 0x1000, 0x3000, 0x7FFF, 0x8000, 0xFFFF], dtype=torch.int32)
    x, nodes = (high[:, None] | low).view(torch.float32).view(-1, 64), torch.arange(6 * 1024)
    backend, expected = kernels.backend(x), x.to(dtype)
    identity = compress(nodes, nodes, None, *torch.ones(2, len(nodes)))
    zeros = torch.zeros_like(expected)
    for found in (
        backend.add_rows(zeros.clone(), kernels.Rows(nodes, x), 1.0),
        backend.product(identity, zeros, 1.0, x, 1.0, zeros.clone()),
        backend.product(identity, expected, 1.0, None, 0.0, zeros.clone()),
    ):
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_generic_target_and_an_install_that_cannot_cache(tmp_path):
    package = tmp_path / "tgl_lightgcn"
    shutil.copytree(ROOT / "tgl_lightgcn", package, ignore=shutil.ignore_patterns("__pycache__"))
    # Files in the place of the cache folders stop root too, which permissions would not.
    for blocked in (package / "kernels/cpu/__pycache__", tmp_path / "home"):
        blocked.touch()
    home = dict.fromkeys(("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    settings = {"NUMBA_CPU_NAME": "generic", "OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    done = python("-c", CHECK, cwd=tmp_path, **home, **settings)
    assert done.stdout.split() == [str(package / "__init__.py"), "2"]


def test_a_damaged_cache_file_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def new_kernel():
        def double(number):
            return 2 * number

        return compiled(double)

    assert new_kernel()(2) == 4
    for pattern, share in product(("*.nbi", "*.nbc"), (0, 0.5)):
        (path,) = tmp_path.rglob(pattern)
        os.truncate(path, int(path.stat().st_size * share))
        assert new_kernel()(3) == 6
        assert (repaired := new_kernel())(4) == 8 and repaired.stats.cache_hits


def test_a_wrong_back_end_is_named(monkeypatch):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", "cusparse")
    with pytest.raises(ValueError, match="auto, torch or triton"):
        kernels.backend(torch.empty(0))


@pytest.mark.parametrize("columns", [16, 32])
def test_top_k_with_the_tile_of_each_processor(monkeypatch, columns):
    monkeypatch.setattr("tgl_lightgcn.kernels.cpu.COLUMNS", columns)
    queries, keys = torch.randn(100, 9), torch.randn(77, 9)
    found = kernels.top_k(queries, keys, 5, None, torch.arange(100))[1]
    assert torch.equal(found, (queries.double() @ keys.double().T).topk(5).indices)
