"""Planted faults, which the pretend GPU must find, and right code, which it must let pass."""

import copy

import pytest
import torch

from tests.pretend_gpu import pretend_gpu
from tests.support import close, random_edges
from tgl_lightgcn import Graph, LightGCN, kernels


@pytest.fixture(autouse=True)
def gpu():
    with pretend_gpu() as state:
        yield state


@pytest.fixture
def x(gpu):
    return torch.randn(4, 3, device="cuda", requires_grad=True)


class ForgetsTheDevice(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: gradient * torch.ones(3))


FAULTS = {
    "a host operand": lambda x: x + torch.ones(3),
    "an operand from NumPy": lambda x: x * torch.from_numpy(torch.ones(3).numpy()),
    "a host scalar as the target": lambda x: torch.zeros(()).add_(x.sum()),
    "a host table with a GPU index": lambda x: torch.ones(9)[x[0].long().abs()],
    "a host index in index_select": lambda x: x.index_select(0, torch.tensor([0])),
    "a view of a result": lambda x: torch.cat([(2 * x).T[0], torch.ones(1)]),
    "a module left behind": lambda x: torch.nn.Linear(3, 1)(x),
    "a sparse matrix left behind": lambda x: torch.eye(4).to_sparse() @ x,
    "a fault in backward": lambda x: ForgetsTheDevice.apply(x).sum().backward(),
    "a gradient": lambda x: torch.autograd.grad(x.sum(), x)[0] + torch.ones(3),
    "NumPy": lambda x: x.detach().numpy(),
    "the host's generator": lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    "the GPU's generator": lambda x: torch.rand(3, generator=torch.Generator("cuda")),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "a condition": lambda x: bool(x.sum() > 0),
    "tolist": lambda x: x.tolist(),
    "cpu": lambda x: x.cpu(),
    "a copy into the host": lambda x: torch.empty(4, 3).copy_(x),
    "a new tensor": lambda x: torch.tensor([1.0], device=x.device),
    "a list index": lambda x: x[[0, 1]],
    "a host index": lambda x: x[torch.arange(2)],
    "a mask": lambda x: x[x > 0],
    "unique": lambda x: x.unique(),
    "repeats of unknown size": lambda x: torch.repeat_interleave(x[0].long().abs()),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(x, fault):
    with pytest.raises((RuntimeError, TypeError), match=r"same device|to numpy|a generator on"):
        FAULTS[fault](x)


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_is_counted_and_can_be_forbidden(gpu, x, wait):
    WAITS[wait](x)
    assert len(gpu.waits) == 1
    with (
        pytest.raises(RuntimeError, match="synchronizing"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        WAITS[wait](x)
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing"):
        WAITS[wait](x)


def test_right_code_passes_with_no_wait(gpu, x):
    layer = copy.deepcopy(torch.nn.Linear(3, 2).cuda())
    optimizer, gpu.waits = torch.optim.Adam(layer.parameters(), fused=True), []
    rows = torch.randint(4, (9,), device=x.device, generator=torch.Generator(x.device))
    (layer(x[rows]).softmax(1)[:, 0] * torch.tensor(2.0)).mean().backward()
    optimizer.step()
    assert x.grad.is_cuda and layer.weight.device == x.device and gpu.waits == []
    assert torch.zeros_like(x, device="cpu").is_cpu and x.is_cuda


def test_memory_is_counted_once_and_freed(gpu):
    x = torch.zeros(1000, device="cuda")
    (x + 1)[:10].add_(1)
    assert (gpu.held_bytes, gpu.peak_bytes) == (4000, 8000)


def test_a_gradient_goes_back_to_the_host():
    x = torch.ones(3, requires_grad=True)
    x.cuda().square().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [2, 2, 2]


def test_a_replay_reads_the_gpus_new_values_and_the_hosts_old_ones():
    total, step, factor = (
        torch.zeros(2, device="cuda"),
        torch.ones(2, device="cuda"),
        torch.tensor(3),
    )
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total.add_(step * factor)
    assert total.tolist() == [0, 0]
    graph.replay()
    step.fill_(10)
    factor.fill_(7)
    graph.replay()
    assert total.tolist() == [33, 33]


def test_sums_of_floats_are_not_deterministic(x):
    torch.use_deterministic_algorithms(True)
    try:
        assert x.long().cumsum(0).is_cuda
        for fault in (
            lambda: x.cumsum(0),
            lambda: torch.bincount(x[0].long().abs(), x[1].detach()),
        ):
            with pytest.raises(RuntimeError, match="deterministic"):
                fault()
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_fault_planted_in_a_kernel_is_found(monkeypatch):
    model, graph = LightGCN((4, 5), 3).cuda(), Graph(random_edges(4, 5, 9), None, (4, 5)).to("cuda")
    close(model.embed(graph), copy.deepcopy(model).cpu().embed(graph.to("cpu")))
    monkeypatch.setattr(kernels.Backend, "empty", lambda _, n, like, *__: torch.empty(n, 3))
    with pytest.raises(RuntimeError, match="same device"):
        model.embed(graph)
