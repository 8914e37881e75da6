"""One suite for every back end, against dense float64."""

import os
from importlib import import_module
from itertools import cycle

import pytest
import torch

from tests.support import adjacency, close, polynomial, random_edges
from tgl_lightgcn import kernels
from tgl_lightgcn.kernels import Adam, Rows

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
BACKENDS = [
    ("torch", "cpu"),
    ("auto", "cpu"),
    pytest.param(("torch", "cuda"), marks=pytest.mark.gpu),
    pytest.param(("triton", "cuda"), marks=pytest.mark.gpu),
]
WIDTHS = [1, 50, 130] if INTERPRETED else [1, 3, 16, 17, 50, 64, 65, 130]
NODES = 24


@pytest.fixture(params=[("triton", "cpu")] if INTERPRETED else BACKENDS, ids="-".join)
def device(request, monkeypatch):
    choice, device = request.param
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", choice)
    expected = {"torch": "reference", "auto": "cpu", "triton": "cuda"}[choice]
    chosen = kernels.backend(torch.empty(0, device=device))
    assert chosen is import_module(f"tgl_lightgcn.kernels.{expected}").BACKEND
    return device


def matrices(device, rows=NODES, cols=NODES, edge_index=None):
    """A matrix with repeated entries and an empty row, its transpose, and its dense form."""
    col, row = edge_index = random_edges(cols, rows - 1, 90) if edge_index is None else edge_index
    weight, left, right = torch.rand(len(row)) - 0.3, torch.rand(rows), torch.rand(cols)
    dense = left[:, None] * adjacency(edge_index, weight, cols, rows) * right
    row, col, weight, left, right = (part.to(device) for part in (row, col, weight, left, right))
    compress = kernels.backend(left).compress
    return compress(row, col, weight, left, right), compress(col, row, weight, right, left), dense


@pytest.mark.parametrize("width", WIDTHS)
def test_product_of_any_width_and_shape(device, width):
    a, _, dense = matrices(device, 9, 31)
    x = torch.randn(width, 31).T  # not contiguous
    close(kernels.polynomial(a, x.to(device), (0.0, -1.5)), -1.5 * dense @ x.double())


@pytest.mark.parametrize("alpha", [(0.7,), (0.0, 1.0), (0.4, 0.0, -0.2), (0.1, 0.2, 0.3, 0.4)])
@pytest.mark.parametrize("rows", [[3, 23, 3], list(range(0, NODES, 2))], ids=["few", "many"])
def test_polynomial_at_rows_and_its_gradient(device, alpha, rows):
    a, a_t, dense = matrices(device)
    x, rows = torch.randn(NODES, 50, requires_grad=True), torch.tensor(rows)
    expected, upstream = polynomial(dense, x, alpha), torch.randn(len(rows), 50)
    close(kernels.polynomial(a, x.detach().to(device), alpha), expected)
    close(kernels.polynomial(a, x.detach().to(device), alpha, rows.to(device)), expected[rows])
    gradient = kernels.polynomial_of_rows(a, a_t, Rows(rows.to(device), upstream.to(device)), alpha)
    close(gradient, torch.autograd.grad(expected[rows], x, upstream.double())[0])


def test_rows_longer_than_any_segment(device):
    hub = torch.stack([torch.arange(2500), torch.zeros(2500, dtype=torch.long)])
    a, a_t, dense = matrices(device, 5, 2500, torch.cat([hub, random_edges(2500, 4, 900)], 1))
    x, rows, backend = torch.randn(2500, 3), torch.tensor([0]), kernels.backend(a.value)
    expected = dense @ x.double()
    close(kernels.polynomial(a, x.to(device), (0.0, 1.0)), expected)
    close(kernels.polynomial(a, x.to(device), (0.0, 1.0), rows.to(device)), expected[rows])
    batch, out = Rows(rows.to(device), x[:1].to(device)), torch.empty(2500, 3, device=device)
    close(backend.scatter(a, a_t, batch, 1.0, out), dense[:1].T @ x[:1].double())


@pytest.mark.parametrize("alpha", [(0.5, 0.5), (0.1, 0.2, 0.3, 0.4)])
@pytest.mark.parametrize("width", [3, 130])
def test_adam_step_follows_torch_adam(device, alpha, width):
    a, a_t, dense = matrices(device)
    expected = torch.randn(NODES, width, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([expected], lr=0.1)
    table = expected.detach().float().to(device)
    mean, square, *scratch = (torch.zeros_like(table) for _ in range(4))
    for step in (1, 2, 3):
        rows = torch.randperm(NODES)[:5].sort().values
        upstream, direct = torch.randn(2, 5, width)
        optimizer.zero_grad()
        final = polynomial(dense, expected, alpha)[rows]
        ((final * upstream).sum() + (expected[rows] * direct).sum()).backward()
        optimizer.step()
        rates = torch.tensor([0.1 / (1 - 0.9**step), (1 - 0.999**step) ** -0.5], device=device)
        gradient, adam = (
            Rows(rows.to(device), upstream.to(device)),
            Adam(table, mean, square, rates),
        )
        kernels.adam_step(a, a_t, gradient, direct.to(device), alpha, adam, cycle(scratch))
    close(table, expected, 1e-4)


def test_pair_dots_and_distinct(device):
    x, y, (i, j) = torch.randn(7, 19), torch.randn(5, 19), random_edges(7, 5, 40)
    backend = kernels.backend(x.to(device))
    close(backend.pair_dots(*(part.to(device) for part in (x, y, i, j))), (x @ y.T)[i, j])
    kept, place = backend.distinct(i.to(device), 7)
    assert torch.equal(kept[place].cpu(), i)


@pytest.mark.parametrize(
    ("queries", "keys", "k"), [(3, 40, 5), (97, 1, 3), (211, 157, 20), (96, 16, 16)]
)
@pytest.mark.parametrize("restricted", [False, True])
def test_top_k_is_exact_and_padded(device, queries, keys, k, restricted):
    q, table = torch.randn(queries, 13), torch.randn(keys, 13) * torch.rand(keys, 1)
    excluded = random_edges(keys, 50, 20 * keys)
    exclude = matrices(device, 50, keys, excluded)[0]
    rows = torch.randint(50, (queries,))
    candidates = torch.randperm(keys)[: keys // 2] if restricted else torch.arange(keys)
    scores = torch.full((queries, keys + k), -torch.inf, dtype=torch.float64)
    scores[:, candidates] = q.double() @ table[candidates].double().T
    scores[:, :keys].masked_fill_(adjacency(excluded, None, keys, 50)[rows] > 0, -torch.inf)
    expected, columns = scores.topk(k)
    options = k, exclude, rows.to(device), candidates.to(device) if restricted else None
    q, table = q.to(device), table.to(device)
    for best, found in (kernels.top_k(q, table, *options), kernels.select(q @ table.T, *options)):
        assert torch.equal(found.cpu(), columns.masked_fill(expected == -torch.inf, -1))
        torch.testing.assert_close(best.cpu().double(), expected, atol=1e-4, rtol=0)
