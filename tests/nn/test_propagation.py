import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.support import (
    adjacency,
    close,
    graphs,
    mirrored,
    normalized,
    polynomial,
    random_edges,
    same_gradients,
    undirected,
)
from tgl_lightgcn import Graph, kernels
from tgl_lightgcn.nn import propagate

ALPHA = [0.1, 0.2, 0.3, 0.4]
pytestmark = pytest.mark.filterwarnings("ignore:The edges run in one direction")


@pytest.fixture
def edges():
    return Graph(random_edges(20, 12, 90), num_nodes=(20, 12))


def dense(edges):
    return normalized(mirrored(edges.edge_index, None, 20, 12))


def single(k):
    return [0] * k + [1]


@given(
    graphs(),
    st.lists(st.sampled_from([0.0, 0.5, -1.0]), min_size=1, max_size=5),
    st.sampled_from([None, 0, 3, 30]),
    st.booleans(),
    st.data(),
)
def test_rows_and_layers_equal_the_dense_formula(graph, alpha, count, learned, data):
    edge_index, weight, nodes, _ = graph
    # Edges that fit side by side as users and items are taken for such, and refused.
    assume(not edge_index.numel() or edge_index.amax(1).sum() + 2 > nodes)
    layers = data.draw(st.lists(st.integers(0, len(alpha) - 1), max_size=3))
    x = torch.randn(nodes, 50, requires_grad=True)
    inputs = [x, weight.requires_grad_()] if learned and weight is not None else [x]
    rows = None if count is None else torch.randint(nodes, (count,))
    a = normalized(adjacency(edge_index, weight, nodes, nodes), 1.0, 0.0)
    expected = torch.stack([polynomial(a, x, c) for c in (alpha, *map(single, layers))])
    expected = expected if rows is None else expected[:, rows]
    found = propagate(
        x, Graph(edge_index, weight, nodes), alpha, rows=rows, layers=layers, norm="l1-left"
    )
    same_gradients(found, expected if layers else expected[0], inputs, 1e-4)


def test_takes_plain_edges_a_sparse_matrix_and_a_mask():
    edge_index, x, mask = undirected(9, 20), torch.randn(9, 50), torch.rand(9) < 0.5
    a = adjacency(edge_index, None, 9, 9)
    for form in (edge_index, a.float().to_sparse()):
        found = propagate(x, form, torch.tensor(ALPHA), rows=mask)
        close(found, polynomial(normalized(a), x, ALPHA)[mask])


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("learned", [False, True])
def test_noise_is_simgcls_and_has_no_gradient(edges, depth, learned):
    graph = Graph(edges.edge_index, torch.ones(90, requires_grad=learned), (20, 12))
    x, a, noise = torch.randn(32, 50, requires_grad=True), dense(edges), (0.1, 0, 0.1, 0.3)
    alpha = torch.rand(depth + 1).tolist()
    out = propagate(x, graph, alpha, layers=range(depth + 1), noise=noise)
    final, layers = out[:, 0], out[:, 1:].double()
    close(final, torch.einsum("k,pknf->pnf", torch.tensor(alpha).double(), layers))
    close(layers[:, 0], x.expand(4, -1, -1))
    clean = a @ layers[:, :-1]
    added = layers[:, 1:] - clean
    close(added.norm(dim=3), torch.tensor(noise)[:, None, None] * (a.sum(1) > 0).expand(depth, -1))
    assert (added * clean.sign() > -1e-5).all()
    drawn = added[[0, 2]].abs().flatten(0, 1)  # each pass and layer has its own
    assert torch.pdist(drawn.flatten(1)).min() > 0.1
    direction = torch.randn(out.shape)
    quiet = torch.stack([polynomial(a, x, c) for c in (alpha, *map(single, range(depth + 1)))])
    (expected,) = torch.autograd.grad(quiet, x, direction.sum(0).double())
    close(torch.autograd.grad(out, x, direction)[0], expected)


def test_noise_follows_the_seed_and_not_the_rows(edges):
    x, rows = torch.randn(32, 50), torch.tensor([31, 4, 4, 0])
    torch.manual_seed(1)
    whole, later = (propagate(x, edges, ALPHA, noise=0.2) for _ in range(2))
    torch.manual_seed(1)
    close(propagate(x, edges, ALPHA, rows=rows, noise=0.2), whole[rows])
    assert (whole - later).abs().max() > 1e-3


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 4), ({"layers": [1], "noise": 0.2}, 4), ({"noise": (0, 0.1, 0.1)}, 6)],
)
def test_counts_its_full_products_and_keeps_no_activation(edges, monkeypatch, options, expected):
    x, products, saved = torch.randn(32, 50, requires_grad=True), [], []
    kind = type(kernels.backend(x))
    product = kind.product
    monkeypatch.setattr(kind, "product", lambda *args: products.append(1) or product(*args))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        out = propagate(x, edges, ALPHA, rows=[3, 30, 3], **options)
    out.sum().backward()
    assert len(products) == expected
    assert not any(tensor.is_floating_point() for tensor in saved)


@pytest.mark.parametrize("options", [{}, {"rows": [3, 30, 3]}, {"rows": [9, 1], "layers": [1, 0]}])
def test_mixed_precision_and_16_bit_tables_are_near(edges, options):
    x = torch.randn(32, 50, requires_grad=True)
    exact = propagate(x.double(), edges, ALPHA, **options)
    mixed = propagate(x, edges, ALPHA, precision="mixed", **options)
    assert mixed.dtype == torch.float32
    assert (mixed - exact).abs().max() > 1e-5
    same_gradients(mixed, exact, [x], 5e-3)
    for dtype, tolerance in ((torch.bfloat16, 2e-2), (torch.float16, 3e-3)):
        low = propagate(x.to(dtype), edges, ALPHA, **options)
        assert low.dtype == dtype
        same_gradients(low, exact, [x], tolerance)


def test_has_a_second_derivative(edges):
    x = torch.randn(32, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        lambda x: propagate(x, edges, ALPHA, rows=[1, 25, 1], layers=[2]), x, fast_mode=True
    )


def test_rows_changed_before_the_backward_pass_reach_no_kernel(edges):
    x, rows = torch.randn(32, 50, requires_grad=True), torch.tensor([5, 2])
    out, expected = (
        propagate(x, edges, ALPHA, rows=rows),
        polynomial(dense(edges), x, ALPHA)[[5, 2]],
    )
    rows += 1
    same_gradients(out, expected, [x])


def test_runs_inside_compiled_code(edges):
    x = torch.randn(32, 50, requires_grad=True)
    compiled = torch.compile(lambda x: propagate(2 * x, edges, ALPHA), backend="eager")
    same_gradients(compiled(x), polynomial(dense(edges), 2 * x, ALPHA), [x])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(31, 4)}, "31 rows"),
        ({"x": torch.zeros(32)}, r"\[nodes, F\]"),
        ({"x": torch.zeros(32, 4).long()}, "floats"),
        ({"x": torch.zeros(32, 4).double(), "precision": "mixed"}, "float64"),
        ({"edge_index": torch.tensor([[0], [32]])}, "out of range"),
        ({"alpha": []}, "alpha"),
        ({"alpha": 0.25}, "alpha"),
        ({"alpha": [1, float("nan")]}, "alpha"),
        ({"alpha": torch.ones(3, requires_grad=True)}, "no gradient"),
        ({"rows": [32]}, "out of range"),
        ({"rows": [-1]}, "out of range"),
        ({"rows": [0.5]}, "integers"),
        ({"layers": [4]}, "at most 3"),
        ({"layers": 1}, "a list"),
        ({"noise": -0.1}, "noise"),
        ({"noise": ()}, "noise"),
        ({"norm": "max"}, "norm"),
        ({"precision": "half"}, "precision"),
    ],
)
def test_wrong_input_is_named(edges, change, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        propagate(**{"x": torch.zeros(32, 4), "edge_index": edges, "alpha": ALPHA, **change})
