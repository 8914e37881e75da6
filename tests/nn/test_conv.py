"""The layer against dense float64, and against PyG."""

import warnings
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Batch, Data
from torch_geometric.typing import SparseTensor

from tests.support import adjacency, close, graphs, normalized, same_gradients, undirected
from tgl_lightgcn import Graph, LGConv

pytestmark = pytest.mark.filterwarnings("ignore:The edges run in one direction")

NORMS = {
    "sym": (0.5, 0.5),
    "left": (0.5, 0),
    "right": (0, 0.5),
    "l1": (1, 1),
    "l1-left": (1, 0),
    "l1-right": (0, 1),
    (0.3, -0.2): (0.3, -0.2),
}


def coo(edge_index, weight, sources, targets):
    return torch.sparse_coo_tensor(edge_index.flip(0), weight, (targets, sources))


def sparse_tensor(edge_index, weight, sources, targets):
    return SparseTensor.from_edge_index(edge_index, weight, (sources, targets)).t()


MATRICES = [
    coo,
    pytest.param(lambda *graph: coo(*graph).coalesce().to_sparse_csr(), id="csr"),
    pytest.param(lambda *graph: coo(*graph).coalesce().to_sparse_csc(), id="csc"),
    pytest.param(sparse_tensor, marks=pytest.mark.sparse),
]


@pytest.mark.parametrize("bipartite", [False, True])
@given(
    st.data(),
    st.sampled_from(list(NORMS)),
    st.booleans(),
    st.sampled_from([torch.float32, torch.float64]),
)
def test_equals_the_dense_formula(bipartite, data, norm, learned, dtype):
    edge_index, weight, sources, targets = data.draw(graphs(bipartite))
    inputs = [x := torch.randn(sources, 5, dtype=dtype, requires_grad=True)]
    if weight is not None and learned:
        inputs.append(weight.requires_grad_())
    a = normalized(adjacency(edge_index, weight, sources, targets), *NORMS[norm], bipartite)
    out = LGConv(norm=norm)((x, torch.empty(targets, 1)) if bipartite else x, edge_index, weight)
    assert out.dtype == dtype
    same_gradients(out, a @ x.double(), inputs)


@given(
    graphs(),
    st.booleans(),
    st.sampled_from(["source_to_target", "target_to_source"]),
    st.sampled_from(["add", "sum", "mean", "max", "std", ["sum", "min"]]),
    st.sampled_from([(), (2,), (2, 3)]),
    st.sampled_from([torch.int64, torch.int32]),
)
def test_equals_pyg(graph, normalize, flow, aggr, batch, index_dtype):
    edge_index, weight, nodes, _ = graph
    x, options = torch.randn(*batch, 3, nodes, requires_grad=True), {"flow": flow, "aggr": aggr}
    ours = LGConv(normalize, **options)(x.mT, edge_index.T.to(index_dtype).contiguous().T, weight)
    same_gradients(ours, pyg.LGConv(normalize, **options)(x.mT, edge_index, weight), [x], 1e-4)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("bipartite", [False, True])
@given(st.data(), st.booleans())
def test_every_sparse_format_gives_one_answer_on_the_fast_path(matrix, bipartite, data, learned):
    edge_index, _, sources, targets = data.draw(graphs(bipartite))
    x, weight = torch.randn(sources, 4, requires_grad=True), torch.rand(edge_index.size(1)) + 0.1
    expected = normalized(
        adjacency(edge_index, weight.requires_grad_(learned), sources, targets), bipartite=bipartite
    )
    conv, adj_t = LGConv(), matrix(edge_index, weight, sources, targets)
    with mock.patch("tgl_lightgcn.nn.dispatch._pass_messages", None):
        out = conv((x, None) if bipartite else x, adj_t)
    same_gradients(out, expected @ x.double(), [x, weight] if learned else [x])


@pytest.mark.parametrize("matrix", [MATRICES[0], MATRICES[1], MATRICES[3]])
@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.filterwarnings("ignore:Converting sparse tensor")
def test_sparse_input_equals_pyg(matrix, aggr):
    edge_index, x = undirected(9, 20).unique(dim=1), torch.randn(9, 4)
    adj_t = matrix(edge_index, torch.rand(edge_index.size(1)), 9, 9)
    theirs = adj_t.coalesce() if matrix is coo else adj_t
    close(LGConv(aggr=aggr)(x, adj_t), pyg.LGConv(aggr=aggr)(x, theirs))


@pytest.mark.parametrize("matrix", MATRICES[:3])
@pytest.mark.parametrize("options", [{}, {"aggr": "max"}])
@pytest.mark.filterwarnings("ignore:Converting sparse tensor")
def test_the_callers_matrix_is_left_as_it_was(matrix, options):
    parts = undirected(9, 40), torch.rand(80), 9, 9
    used, untouched = matrix(*parts), matrix(*parts)
    LGConv(**options)(torch.randn(9, 4), used)
    assert not (used.is_sparse and used.is_coalesced())
    assert torch.equal(used.to_sparse_csr().col_indices(), untouched.to_sparse_csr().col_indices())
    assert torch.equal(used.to_dense(), untouched.to_dense())


@pytest.mark.sparse
def test_a_sparse_tensor_with_no_values_scripted_too():
    edge_index, x = undirected(9, 20), torch.randn(9, 4)
    for conv in (LGConv(), torch.jit.script(LGConv())):
        close(conv(x, sparse_tensor(edge_index, None, 9, 9)), pyg.LGConv()(x, edge_index))


def test_edge_index_class_graph_and_batch():
    parts = [Data(torch.randn(nodes, 4), undirected(nodes, 9)) for nodes in (5, 8)]
    expected = torch.cat([pyg.LGConv()(part.x, part.edge_index) for part in parts])
    batch = Batch.from_data_list(parts)
    for form in (torch.clone, EdgeIndex, lambda index: Graph(index, num_nodes=13)):
        close(LGConv()(batch.x, form(batch.edge_index)), expected)


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (3, 4), (0, 3, 4)])
def test_no_edges_give_zeros(shape):
    x = torch.randn(shape, requires_grad=True)
    out = LGConv()(x, torch.empty(2, 0, dtype=torch.long))
    out.sum().backward()
    assert torch.equal(out, torch.zeros(shape)) and torch.equal(x.grad, torch.zeros(shape))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast(dtype):
    x, edge_index = torch.randn(9, 16), undirected(9, 20)
    with torch.autocast("cpu", dtype):
        for features in (x, x.to(dtype), x.double()):
            out = LGConv()(features, edge_index)
            assert out.dtype == pyg.LGConv()(features, edge_index).dtype
            close(out, pyg.LGConv()(x, edge_index), 2e-2)


def test_dtypes_promote_as_in_pyg():
    edge_index, counts = undirected(9, 20), torch.randint(9, (9, 2))
    for x, weight in ((torch.randn(9, 4), torch.rand(40).double()), (counts, None)):
        ours, theirs = (layer(False)(x, edge_index, weight) for layer in (LGConv, pyg.LGConv))
        torch.testing.assert_close(ours, theirs)


def test_second_derivatives_through_the_normalisation():
    edge_index = undirected(5, 6)
    inputs = [torch.rand(shape).double().add(0.1).requires_grad_() for shape in ((6, 2), (12,))]
    assert torch.autograd.gradgradcheck(lambda x, w: LGConv()(x, edge_index, w), inputs)
    assert torch.autograd.gradgradcheck(
        lambda x: LGConv()(x, edge_index), inputs[0], check_fwd_over_rev=True
    )


def test_function_transforms():
    x, edge_index = torch.randn(3, 9, 4), undirected(9, 20)

    def gradients(conv):
        return torch.func.vmap(torch.func.grad(lambda one: conv(one, edge_index).square().sum()))(x)

    close(gradients(LGConv()), gradients(pyg.LGConv()))


def test_a_subgraph_with_the_whole_degrees_gives_the_whole_result():
    x, edge_index = torch.randn(9, 4), undirected(9, 20)
    degree, into_first = (
        torch.bincount(edge_index[1], minlength=9),
        edge_index[:, edge_index[1] < 2],
    )
    for conv in (LGConv(), LGConv(aggr="max")):
        close(conv(x, Graph(into_first, num_nodes=9, degree=degree))[:2], conv(x, edge_index)[:2])


def test_one_way_edges_keep_their_zeros_and_warn_once():
    x, edge_index = torch.randn(4, 3), torch.tensor([[0, 0, 1], [2, 3, 3]])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outs = [LGConv()(x, edge_index) for _ in range(3)]
        LGConv()(x, torch.tensor([[0, 1], [1, 2]]))  # directed, and not degenerate
    assert not torch.stack(outs).any()
    assert ["to_undirected" in str(w.message) for w in caught if w.category is UserWarning] == [
        True
    ]


X, EDGES = torch.ones(3, 2), torch.tensor([[0, 1, 2], [1, 0, 1]])


@pytest.mark.parametrize("aggr", ["add", "max"])
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((X, EDGES + 1), IndexError, "index 3"),
        ((X, EDGES - 1), IndexError, "index -1"),
        ((X, EDGES + 2**32), IndexError, "out of range"),
        (((X, X[:1]), EDGES), IndexError, r"edge_index\[1\]"),
        (((X, None), EDGES), ValueError, "how many targets"),
        ((X, EDGES.T), ValueError, "shape"),
        ((X, EDGES.float()), ValueError, "integer dtype"),
        ((X, EDGES.tolist()), TypeError, "tensor"),
        ((X.to("meta"), EDGES), ValueError, "device"),
        ((X.long(), EDGES), ValueError, "floating"),
        ((X[0], EDGES), ValueError, "shape"),
        ((X.numpy(), EDGES), TypeError, "tensor"),
        ((X, EDGES, torch.ones(2)), ValueError, "shape"),
        ((X, EDGES, torch.tensor([1, -1.0, 3])), ValueError, "negative"),
        ((X, EDGES, torch.tensor([1, torch.nan, 1])), ValueError, "finite"),
        ((X, EDGES, torch.tensor([1, torch.inf, 1], requires_grad=True)), ValueError, "finite"),
        ((X, EDGES, torch.full((3,), 3e38)), ValueError, "finite"),
        ((X, Graph(EDGES), torch.ones(3)), ValueError, "cannot apply"),
        ((X, Graph(EDGES, num_nodes=4)), ValueError, "num_nodes=3"),
        ((X, torch.eye(3).to_sparse(), torch.ones(3)), ValueError, "cannot apply"),
        ((X, torch.eye(4).to_sparse()), ValueError, "shape"),
    ],
)
def test_bad_input_is_named(aggr, arguments, error, words):
    with pytest.raises(error, match=words):
        LGConv(aggr=aggr)(*arguments)


@pytest.mark.parametrize(
    "make",
    [
        lambda: LGConv(norm="symmetric"),
        lambda: LGConv(norm=(1, float("nan"))),
        lambda: LGConv(False, "l1"),
        lambda: LGConv("l1"),
        lambda: LGConv(cached=True),
        lambda: LGConv(flow="target_to_source")(X, torch.eye(3).to_sparse()),
        lambda: LGConv(False)(X, Graph(EDGES, degree=torch.ones(3))),
        lambda: Graph(EDGES, num_nodes=2**31),
        lambda: Graph(EDGES, degree=-torch.ones(3)),
    ],
)
def test_arguments_that_cannot_apply_are_refused(make):
    with pytest.raises((ValueError, TypeError)):
        make()
