import pytest
import torch

from tests.support import close, random_edges, same_gradients, undirected
from tgl_lightgcn import Graph, LGConv, LightGCN

assert LGConv  # importing it registers the operators
OPS = torch.ops.tgl_lightgcn


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
def test_convolve_passes_opcheck_and_gradcheck(flip, transpose):
    x = torch.randn(5 if flip == transpose else 7, 3, dtype=torch.float64, requires_grad=True)
    index, weight = random_edges(5, 7, 12), torch.rand(12, dtype=torch.float64, requires_grad=True)
    plain = x.detach().float().requires_grad_()
    torch.library.opcheck(OPS.convolve, (plain, index, None, [5, 7], 0.5, 0.5, flip, transpose))
    arguments = x, index, weight, [5, 7], 0.0, 0.0, flip, transpose
    assert torch.autograd.gradcheck(OPS.convolve, arguments)
    assert torch.autograd.gradgradcheck(OPS.convolve, arguments)


def test_the_other_operators_pass_opcheck():
    x, y = torch.randn(5, 3, requires_grad=True), torch.randn(7, 3, requires_grad=True)
    for op, arguments in (
        (OPS.pair_dots, (x, y, random_edges(5, 7, 12))),
        (OPS.checked_index, (torch.arange(4), 4, "index")),
        (OPS.checked_weight, (torch.rand(4, requires_grad=True), True)),
    ):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def compiled(module):
    torch.compiler.reset()
    return torch.compile(module, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("record", [compiled, torch.jit.script])
@pytest.mark.parametrize(
    "options", [{}, {"norm": "left", "flow": "target_to_source"}, {"aggr": "max"}]
)
def test_a_recorded_layer_equals_the_eager_one(record, options):
    conv, weight = LGConv(**options), torch.rand(30, requires_grad=True)
    recorded = record(conv)
    x, y = torch.randn(9, 4, requires_grad=True), torch.randn(6, 4, requires_grad=True)
    for arguments in ((x, undirected(9, 15)), ((x, y), random_edges(9, 6, 30), weight)):
        same_gradients(recorded(*arguments), conv(*arguments), [x, y, weight])
    with pytest.raises((IndexError, RuntimeError), match="index -1"):
        recorded(x, undirected(9, 15).fill_(-1))
    with pytest.raises((ValueError, RuntimeError), match="negative"):
        recorded((x, y), random_edges(9, 6, 30), -weight)


@pytest.mark.parametrize("num_nodes", [9, (4, 5)])
def test_a_compiled_model(num_nodes):
    model, pairs = LightGCN(num_nodes, 4), random_edges(4, 5, 6)
    edge_index = undirected(9, 15) if num_nodes == 9 else random_edges(4, 5, 30)
    for graph in (edge_index, Graph(edge_index, num_nodes=num_nodes)):
        same_gradients(compiled(model)(graph, pairs), model(graph, pairs), [model.embedding.weight])
    with pytest.raises(IndexError, match="edge_label_index"):
        compiled(model)(edge_index, -pairs)


def test_recorded_code_runs_the_operator():
    graphs = []
    record = torch.compile(
        LGConv(), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    record(torch.randn(9, 4), undirected(9, 15))
    assert "convolve" in graphs[0].code
    assert torch.jit.script(LGConv())._scripted_as_product


def test_a_trace_follows_new_edges():
    x, traced_on, other = torch.randn(9, 4), undirected(9, 15), undirected(9, 15)
    with pytest.warns(torch.jit.TracerWarning):
        traced = torch.jit.trace(LGConv(), (x, traced_on))
    close(traced(x, other), LGConv()(x, other))
