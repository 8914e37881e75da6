"""One suite for every back end, against dense float64."""

import os
from importlib import import_module
from itertools import cycle
from unittest import mock

import pytest
import torch

from tests.support import adjacency, close, compress, mirrored, polynomial, power, random_edges
from tgl_lightgcn import Graph, kernels, nn
from tgl_lightgcn.kernels import Adam, Rows

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
BACKENDS = [
    ("torch", "cpu"),
    ("auto", "cpu"),
    ("auto", "cpu", "no-values"),
    pytest.param(("torch", "cuda"), marks=pytest.mark.gpu),
    *[pytest.param(("triton", "cuda"), marks=pytest.mark.gpu)] * torch.cuda.is_available(),
]
WIDTHS = [1, 50, 130] if INTERPRETED else [1, 3, 8, 16, 17, 50, 64, 65, 130]
NODES, WEIGHTED = 24, True


@pytest.fixture(params=[("triton", "cpu")] if INTERPRETED else BACKENDS, ids="-".join)
def device(request, monkeypatch):
    choice, device, *no_values = request.param
    if no_values:  # as a large graph with no weights is stored
        monkeypatch.setattr("tgl_lightgcn.kernels.cpu._MOST_VALUES", 0)
        monkeypatch.setitem(globals(), "WEIGHTED", False)
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", choice)
    expected = {"torch": "reference", "auto": "cpu", "triton": "cuda"}[choice]
    chosen = kernels.backend(torch.empty(0, device=device))
    assert chosen is import_module(f"tgl_lightgcn.kernels.{expected}").BACKEND
    return device


def matrices(device, rows=NODES, cols=NODES, edge_index=None):
    """A matrix with repeated entries and an empty row, its transpose, and its dense form."""
    col, row = edge_index = random_edges(cols, rows - 1, 90) if edge_index is None else edge_index
    weight, left, right = torch.rand(len(row)) - 0.3, torch.rand(rows), torch.rand(cols)
    dense = left[:, None] * adjacency(edge_index, weight if WEIGHTED else None, cols, rows) * right
    row, col, weight, left, right = (part.to(device) for part in (row, col, weight, left, right))
    weight = weight if WEIGHTED else None
    return compress(row, col, weight, left, right), compress(col, row, weight, right, left), dense


@pytest.mark.parametrize("width", WIDTHS)
def test_product_of_any_width_and_shape(device, width):
    a, _, dense = matrices(device, 9, 31)
    x = torch.randn(width, 31).T  # not contiguous
    close(kernels.polynomial(a, x.to(device), (0.0, -1.5)), -1.5 * dense @ x.double())


@pytest.mark.parametrize(
    ("dtype", "width"), [(torch.bfloat16, 1), (torch.bfloat16, 64), (torch.float16, 50)]
)
def test_16_bit_tables_are_summed_in_float32(device, dtype, width):
    hub = torch.stack([torch.randint(NODES, (600,)), torch.zeros(600, dtype=torch.long)])
    a, a_t, dense = matrices(device, edge_index=torch.cat([hub, random_edges(NODES, NODES, 90)], 1))
    x, rows = torch.randn(NODES, width).to(device, dtype), torch.tensor([0, 5, 0], device=device)
    backend, exact = kernels.backend(x), x.cpu().double()
    assert backend is kernels.backend(x.float())
    expected = 2 * dense @ exact - exact
    close(backend.gather(a, x, 2.0, x, -1.0, rows), expected[rows.cpu()])
    scattered = backend.scatter(a, a_t, Rows(rows, x[:3]), 1.0, torch.empty_like(x))
    for found, wanted in (
        (backend.product(a, x, 2.0, x, -1.0, torch.empty_like(x)), expected),
        (scattered, dense[rows.cpu()].T @ exact[:3]),
    ):
        rounding = torch.finfo(dtype).eps / 2
        torch.testing.assert_close(found.cpu().double(), wanted, rtol=rounding, atol=2e-5)


@pytest.mark.parametrize("width", [1, 50, 130])
def test_noise_is_the_same_on_every_back_end(device, width):
    x, rows = torch.randn(9, width) * (torch.rand(9, width) < 0.9), torch.randint(2**31, (9,))
    for numbers in (None, rows):
        expected = kernels.Backend().perturb(x.double(), numbers, 0.3, 2**31 - 1, x.double())
        table, numbers = x.to(device, copy=True), None if numbers is None else numbers.to(device)
        close(kernels.backend(table).perturb(table, numbers, 0.3, 2**31 - 1, table), expected)


def test_dropout_is_the_same_on_every_back_end_and_in_the_transpose(device):
    a, a_t, dense = matrices(device)
    row, col = torch.meshgrid(torch.arange(NODES), torch.arange(NODES), indexing="ij")
    expected, eye = (
        dense * kernels.dropout_factors(row, col, 0.3, 5),
        torch.eye(NODES, device=device),
    )
    reused = kernels.drop_entries(a, 0.3, torch.tensor(5), kernels.drop_entries(a, 0.9, 1))
    close(kernels.polynomial(reused, eye, (0.0, 1.0)), expected)
    close(kernels.polynomial(kernels.drop_entries(a_t, 0.3, 5), eye, (0.0, 1.0)), expected.T)


@pytest.mark.parametrize("rate", [0.1, 0.6])
def test_dropout_is_unbiased_and_independent_across_edges_and_seeds(rate):
    pairs = torch.combinations(torch.arange(12), with_replacement=True).T
    factors = kernels.dropout_factors(*pairs, rate, torch.randint(2**31, (20_000, 1)))
    assert ((factors == 0).float().mean(0) - rate).abs().max() < 0.016  # 4.6 standard deviations
    assert abs(factors.mean() - 1) < 0.005
    assert (factors.T.corrcoef() - torch.eye(78)).abs().max() < 0.035  # 5 standard deviations


def test_noise_is_uniform_and_independent_across_rows_and_columns():
    ones, shares = torch.ones(400, 400), torch.linspace(0.05, 0.95, 10)
    r = kernels.Backend().perturb(ones, None, 1.0, 7, torch.empty_like(ones)) - 1
    close(r.norm(dim=1), ones[0])
    close((r / r.amax(1, keepdim=True)).quantile(shares), shares, 0.01)
    for table in (r, r.T):
        assert (table.corrcoef() - torch.eye(400)).abs().max() < 0.27  # 5.4 standard deviations


@pytest.mark.parametrize("alpha", [(0.7,), (0.0, 1.0), (0.4, 0.0, -0.2), (0.1, 0.2, 0.3, 0.4)])
def test_polynomial_at_rows_and_its_gradient(device, alpha):
    a, a_t, dense = matrices(device)
    x, rows = torch.randn(NODES, 50, requires_grad=True), torch.tensor([3, 23, 3, 0, 11])
    expected, upstream = polynomial(dense, x, alpha), torch.randn(len(rows), 50)
    close(kernels.polynomial(a, x.detach().to(device), alpha), expected)
    close(kernels.polynomial(a, x.detach().to(device), alpha, rows.to(device)), expected[rows])
    gradient = kernels.polynomial_of_rows(a, a_t, Rows(rows.to(device), upstream.to(device)), alpha)
    close(gradient, torch.autograd.grad(expected[rows], x, upstream.double())[0])


@pytest.mark.parametrize("rows", [[0], [399, 7, 7, 0, 7, 120], [5] * 9])
def test_a_few_rows_of_a_large_matrix_take_no_full_product(device, rows):
    a, a_t, dense = matrices(device, 400, 300, random_edges(300, 399, 3000))
    x, addend, rows = torch.randn(300, 3), torch.randn(400, 3), torch.tensor(rows)
    batch = Rows(rows.to(device), addend[: len(rows)].to(device))
    backend = kernels.backend(a.value)
    with mock.patch.object(backend, "product", wraps=backend.product) as product:
        gathered = backend.gather(a, x.to(device), 2.0, addend.to(device), -1.0, rows.to(device))
        scattered = backend.scatter(a, a_t, batch, 2.0, torch.empty(300, 3, device=device))
    close(gathered, (2 * dense @ x.double() - addend)[rows])
    close(scattered, 2 * dense[rows].T @ addend[: len(rows)].double())
    assert all(len(call.args[0].col) < 200 for call in product.call_args_list)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_mirrored_matrix_and_its_renumbering(device, weighted):
    edge_index, weight = random_edges(9, 6, 40), torch.rand(40) if weighted else None
    left, right, order = torch.rand(15), torch.rand(15), torch.randperm(15)
    dense = left[:, None] * mirrored(edge_index, weight, 9, 6) * right
    parts = [
        None if part is None else part.to(device) for part in (*edge_index, weight, left, right)
    ]
    a = compress(*parts, 9)
    close(kernels.to_torch(a).to_dense(), dense)
    close(kernels.dense_rows(a, order.to(device)), dense[order])
    close(
        kernels.to_torch(kernels.renumbered(a, order.to(device))).to_dense(), dense[order][:, order]
    )


@pytest.mark.parametrize("width", WIDTHS)
def test_a_product_gives_each_edges_dot_too(device, width):
    col, row = edge_index = random_edges(11, 8, 70)  # with repeats
    weight, x, y = torch.rand(70), torch.randn(11, width), torch.randn(9, width)
    backend, ones = kernels.backend(x.to(device)), torch.ones(11, device=device)
    places = backend.sort(row.to(device), col.to(device), (9, 11), None, True)
    a = backend.fill(places, weight.to(device), ones[:9], ones)
    out, dots = backend.product_and_dots(a, places, x.to(device), y.to(device))
    close(out, adjacency(edge_index, weight, 11, 9) @ x.double())
    close(dots, (y.double() @ x.double().T)[row, col])


@pytest.mark.parametrize("one_set", [False, True])
@pytest.mark.parametrize("powers", [(0.5, 0.5), (1.0, 0.0), (0.2, 0.9)])
def test_the_weights_gradient_passes_the_degrees(device, one_set, powers):
    cols = 7 if one_set else 5
    col, row = edge_index = random_edges(cols, 6, 400)  # the last row has no edge
    weight, upstream = torch.rand(400, requires_grad=True), torch.randn(400)
    a = adjacency(edge_index, weight, cols, 7)
    degrees = a.sum(1), a.sum(1 if one_set else 0)
    left, right = map(power, degrees, powers)
    (expected,) = torch.autograd.grad(left[row] * weight * right[col], weight, upstream.double())
    slopes = -power(torch.cat(degrees[one_set:]), 1)
    floats = [part.detach().float().to(device) for part in (weight, left, right, slopes)]
    edges = edge_index.int().to(device).flip(0)
    scaling = kernels.Scaling(*edges, *floats[:3], powers, floats[3], 0 if one_set else 7)
    backend = kernels.backend(floats[0])
    close(backend.weight_gradient(upstream.to(device), scaling), expected)
    close(backend.sums(edges[0], floats[0], 7, torch.float32), degrees[0])
    close(backend.sums(edges[0], None, 7, torch.float32), torch.bincount(row, minlength=7))


@pytest.mark.parametrize("used", [40] if INTERPRETED else [0, 3, 40, 600])  # one path in Triton
def test_a_gradient_with_few_rows_or_many(device, used, monkeypatch):
    monkeypatch.setattr("tgl_lightgcn.kernels.cpu._WORTH_SCANNING", 0)
    cols = 20 if INTERPRETED else 500  # the interpreter takes 8 ms to start each one's program
    a, a_t, dense = matrices(device, 600, cols, random_edges(cols, 599, 3000))
    gradient = torch.zeros(600, 3)
    gradient[torch.randperm(600)[:used], torch.randint(3, (used,))] = -0.5
    found = kernels.plan_gradient(a, a_t, gradient.to(device), kernels.Plan())
    close(found, dense.T @ gradient.double())
    rows = kernels.backend(a.value).nonzero_rows(gradient.to(device))
    is_scanned = type(kernels.backend(a.value)).__name__ == "NumbaBackend" and used < 600
    assert (rows is not None) == is_scanned


def test_same_finds_a_change_anywhere(device):
    index = torch.arange(2000, device=device).view(2, -1)
    same, narrow = kernels.backend(torch.ones(1, device=device)).same, index.int()
    assert same(index, narrow) and same(index.T.contiguous().T, narrow)
    for place in (0, 999, 1999):
        changed = index.clone()
        changed.view(-1)[place] += 2**32  # equal in its low half
        assert not same(changed, narrow)


def test_nth_absent_counts_the_columns_without_an_entry(device):
    present = torch.rand(30, 37) < torch.linspace(0, 0.85, 30)[:, None]
    present[:, 5] = False
    entries = present.nonzero().repeat(2, 1)
    row, col = entries[torch.randperm(len(entries))].T.to(device)
    a = kernels.backend(torch.ones(1, device=device)).distinct_entries(row, col, (30, 37))
    assert torch.equal(torch.stack([a.entry_rows(), a.col], 1).cpu(), present.nonzero())
    rows = torch.randint(30, (200,))
    nth = torch.randint(1000, (200, 3)) % (~present).sum(1)[rows, None]
    expected = torch.stack([(~present[r]).nonzero()[n, 0] for r, n in zip(rows, nth, strict=True)])
    found = kernels.backend(a.value).nth_absent(a, rows.to(device), nth.to(device))
    assert torch.equal(found.cpu(), expected)


def test_rows_longer_than_any_segment(device):
    hub = torch.stack([torch.arange(2500), torch.zeros(2500, dtype=torch.long)])
    a, a_t, dense = matrices(device, 5, 2500, torch.cat([hub, random_edges(2500, 4, 900)], 1))
    x, rows, backend = torch.randn(2500, 3), torch.tensor([0]), kernels.backend(a.value)
    expected = dense @ x.double()
    close(kernels.polynomial(a, x.to(device), (0.0, 1.0)), expected)
    close(kernels.polynomial(a, x.to(device), (0.0, 1.0), rows.to(device)), expected[rows])
    batch, out = Rows(rows.to(device), x[:1].to(device)), torch.empty(2500, 3, device=device)
    close(backend.scatter(a, a_t, batch, 1.0, out), dense[:1].T @ x[:1].double())


@pytest.mark.parametrize(("alpha", "width"), [((0.5, 0.5), 130), ((0.1, 0.2, 0.3, 0.4), 3)])
def test_adam_step_follows_torch_adam_for_rows_in_any_order(device, alpha, width):
    a, a_t, dense = matrices(device)
    expected = torch.randn(NODES, width, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([expected], lr=0.1)
    table = expected.detach().float().to(device)
    mean, square, *scratch = (torch.zeros_like(table) for _ in range(4))
    for step in (1, 2, 3):
        rows = torch.randperm(NODES)[[0, 1, 2, 3, 0 if step == 2 else 4]]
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


def test_a_mixed_adam_step_is_near_and_keeps_its_copy_current(device):
    a, a_t, dense = matrices(device)
    alpha, rows, upstream = (0.1, 0.2, 0.3, 0.4), torch.tensor([7, 2, 9]), torch.randn(3, 64)
    table = torch.randn(NODES, 64, device=device)
    moments, step_size = table.new_zeros(2, NODES, 64), table.new_tensor([1.0, 1000**0.5])
    adam, before = Adam(table, *moments, step_size, table.bfloat16()), table.clone()
    scratch = cycle(torch.empty(2, NODES, 64, dtype=torch.bfloat16, device=device))
    final = kernels.polynomial(a, table, alpha, rows.to(device), scratch, adam.rounded)
    assert final.dtype == torch.float32
    close(final, polynomial(dense, table.cpu(), alpha)[rows], 4e-3)
    gradient = Rows(rows.to(device), upstream.to(device))
    kernels.adam_step(a, a_t, gradient, torch.zeros_like(final), alpha, adam, scratch)
    spread = torch.zeros(NODES, 64).index_add(0, rows, upstream)
    close(10 * adam.exp_avg, polynomial(dense.T, spread, alpha), 4e-3)
    close(table, before - adam.exp_avg / ((1000 * adam.exp_avg_sq).sqrt() + 1e-8))
    assert torch.equal(adam.rounded, table.bfloat16())


def test_a_noisy_contrastive_step_is_that_of_float64(device):
    table, edges = torch.randn(14, 50), random_edges(8, 6, 30)

    def step(x):
        torch.manual_seed(1)
        graph, x = Graph(edges.to(x.device), num_nodes=(8, 6)), x.requires_grad_()
        final, first = nn.propagate(x, graph, [0, 1, 1], rows=[9, 2, 5], layers=[1], noise=0.2)
        loss = nn.info_nce(final, first) + nn.uniformity_loss(final)
        return loss, *torch.autograd.grad(loss, x)

    for found, expected in zip(
        step(table.to(device, copy=True)), step(table.double()), strict=True
    ):
        close(found, expected)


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
@pytest.mark.parametrize("ties", [False, True])
def test_top_k_is_exact_and_the_lower_key_wins_a_tie(device, queries, keys, k, restricted, ties):
    q, table = torch.randn(queries, 13), torch.randn(keys, 13) * torch.rand(keys, 1)
    q, table = (q.mul(0.4).round(), table.round()) if ties else (q, table)
    excluded = random_edges(keys, 50, 20 * keys)
    exclude = matrices(device, 50, keys, excluded)[0]
    rows = torch.randint(50, (queries,))
    candidates = torch.randperm(keys)[: keys // 2] if restricted else torch.arange(keys)
    scores = torch.full((queries, keys + k), -torch.inf, dtype=torch.float64)
    scores[:, candidates] = q.double() @ table[candidates].double().T
    scores[:, :keys].masked_fill_(adjacency(excluded, None, keys, 50)[rows] > 0, -torch.inf)
    expected, columns = (part[:, :k] for part in scores.sort(descending=True, stable=True))
    options = k, exclude, rows.to(device), candidates.to(device) if restricted else None
    q, table = q.to(device), table.to(device)
    for best, found in (kernels.top_k(q, table, *options), kernels.select(q @ table.T, *options)):
        assert torch.equal(found.cpu(), columns.masked_fill(expected == -torch.inf, -1))
        torch.testing.assert_close(best.cpu().double(), expected, atol=1e-4, rtol=0)
