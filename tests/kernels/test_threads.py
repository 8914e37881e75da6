import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tests.support import compress, python, random_edges
from tgl_lightgcn import kernels
from tgl_lightgcn.kernels import Adam, Rows
from tgl_lightgcn.kernels.cpu import threads as threads_module
from tgl_lightgcn.kernels.cpu.threads import Threaded

NODES = 700
FORKS = """
import multiprocessing, os, signal, sys
import numpy as np, torch, torch._dynamo  # the last is slow, so the children share it

def product():
    from tgl_lightgcn import kernels
    rowptr, col = torch.from_numpy(np.arange(401) * 20), torch.zeros(8000, dtype=torch.int32)
    a, x = kernels.Csr(rowptr, col, torch.ones(8000), 400), torch.ones(400, 64)
    return (kernels.polynomial(a, x, (0.0, 1.0)).numpy() == 20).all()

def in_a_child():
    if (child := os.fork()) == 0:
        signal.alarm(240)
        os._exit(0 if product() else 1)
    return os.waitpid(child, 0)[1] == 0

torch.set_num_threads(2)
torch.ones(1 << 20).exp()  # starts torch's threads
print(in_a_child(), product(), in_a_child(), multiprocessing.get_start_method(allow_none=True))
print("numba.np.ufunc.omppool" in sys.modules)
"""


@pytest.fixture(params=["OpenMP", "Python"])
def pool(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.setattr(threads_module, "_openmp", lambda _: 0)
    elif not threads_module._openmp(os.getpid()):
        assert sys.platform != "linux"
        pytest.skip("torch's OpenMP library has no GOMP_parallel here")


@Threaded
def _meet(start, stop, begun, go, size):
    """Mark the chunk as begun, wait for the test's word, and allocate ``size`` values."""
    for n in range(start, stop):
        begun[n] += 1
    while not go[0]:
        go[1] = np.empty(1).ctypes.data  # after a call, go is read again
    go[1] = np.empty(size).ctypes.data


def test_chunks_run_at_once_and_a_failure_is_raised(pool, threads):
    threads(3)
    begun, go = np.zeros(9), np.ones(2, np.int64)
    _meet(9, 10**9, begun, go, 1)
    with pytest.raises(MemoryError):
        _meet(9, 10**9, begun, go, 2**58)
    begun, go = np.zeros(9), np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(_meet, 9, 10**9, begun, go, 1)
        deadline = time.monotonic() + 60
        while not begun.all() and time.monotonic() < deadline:
            time.sleep(0.001)
        at_once, go[0] = begun.tolist(), 1
    assert at_once == [1] * 9


def every_kernel():
    generator = torch.Generator().manual_seed(0)
    x, ones = torch.randn(NODES, 64, generator=generator), torch.ones(NODES)
    row, col = torch.randint(NODES, (2, 5000), generator=generator)
    backend = kernels.backend(x)
    a, a_t = (compress(i, j, None, ones, ones) for i, j in ((row, col), (col, row)))
    places, weight = backend.sort(row, col, (NODES, NODES), None, True), x.view(-1)[:5000]
    weighted = backend.fill(places, weight, ones, ones)
    scaling = kernels.Scaling(row % 9, col % 9, weight, ones, ones, (0.5, 0.2), ones[:18], 9)
    batch = Rows(row[:NODES], x)
    adam = Adam(x.clone(), torch.zeros_like(x), torch.zeros_like(x), torch.ones(2))
    backend.adam_step(a, x, batch, adam)
    return (
        backend.product(a, x, 1.0, x, 0.5, torch.full_like(x, torch.nan)),
        backend.gather(a, x, 1.0, x, 0.5, batch.at),
        backend.scatter(a, a_t, batch, 1.0, torch.full_like(x, torch.nan)),
        backend.add_rows(x.clone(), batch, 1.0),
        backend.perturb(x, None, 0.1, 3, torch.full_like(x, torch.nan)),
        backend.pair_dots(x, x, row, col),
        *adam[:3],
        *backend.top_k(x, x, 5, a, torch.arange(NODES)),
        *backend.softmax_loss(x[None], adam.table[None], x[None], 0.2, torch.arange(len(x))),
        a.rowptr,
        a.col,
        weighted.value,
        *backend.product_and_dots(weighted, places, x, adam.table),
        backend.sums(row % 9, weight, 9, x.dtype),
        backend.weight_gradient(weight, scaling),
    )


def test_no_result_depends_on_the_thread_count(pool, threads, monkeypatch):
    monkeypatch.setattr(threads_module, "_SERIAL_WORK", 0)
    threads(1)
    expected = every_kernel()
    for count in (2, 3):
        threads(count)
        torch.testing.assert_close(every_kernel(), expected, rtol=0, atol=0)
        assert torch.get_num_threads() == count


def test_callers_on_several_threads_get_their_own_results(pool, threads):
    threads(2)
    tables, ones = torch.randn(8, NODES, 64), torch.ones(NODES)
    a = compress(*random_edges(NODES, NODES, 5000), None, ones, ones)

    def product(x):
        return kernels.polynomial(a, x, (0.5, 1.0))

    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(product, tables))
    torch.testing.assert_close(found, [product(x) for x in tables], rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_fork_before_or_after_the_import_runs_and_numbas_threads_never_start():
    assert python("-c", FORKS).stdout.split() == ["True", "True", "True", "None", "False"]
