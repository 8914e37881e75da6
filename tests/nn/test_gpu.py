"""The layers, models and losses give the CPU's results on a GPU, and a batch makes it no wait."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch.nn import Parameter

from tests.nn.test_hetero import BUYS, COUNTS, KNOWS, TAGS
from tests.support import close, random_edges, undirected
from tgl_lightgcn import Graph, GraphFilter, HeteroLightGCN, LGConv, LightGCN, nn

pytestmark = pytest.mark.gpu
SIZE = (300, 200)
OPTIONS = [{}, {"edge_dropout": 0.2}, {"alpha": "per-node"}, {"norm": "left"}]


@contextmanager
def no_waits():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def agree(model, call, *arguments):
    """``call(model, *arguments)`` and the parameters' gradients are the same on both devices."""
    found = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(1)
        moved = copy.deepcopy(model).to(device)
        out = call(moved, *(argument.to(device) for argument in arguments))
        assert out.device.type == device
        if out.requires_grad:
            out.square().sum().backward()
        found.append([out, *(part.grad for part in moved.parameters() if part.grad is not None)])
    for on_cpu, on_gpu in zip(*found, strict=True):
        close(on_gpu, on_cpu, 1e-4)


@pytest.mark.parametrize("aggr", ["add", "mean", "max"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_layer(aggr, sparse):
    def call(conv, x, edge_index, weight):
        if sparse:
            return conv(x, torch.sparse_coo_tensor(edge_index, weight, (9, 9)).coalesce())
        return torch.autograd.grad(conv(x, edge_index, weight.requires_grad_()).sum(), weight)[0]

    agree(
        LGConv(aggr=aggr),
        call,
        torch.randn(9, 4),
        undirected(9, 15).unique(dim=1)[:, :20],
        torch.rand(20),
    )


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_model(options):
    model, edges = LightGCN(SIZE, 16, **options), random_edges(*SIZE, 3000)
    rows, graph = torch.randint(500, (20,)), Graph(edges, torch.rand(3000), SIZE)
    agree(model, LightGCN.forward, edges, random_edges(*SIZE, 9))
    agree(model, LightGCN.get_layers, graph)
    agree(model, lambda m, g, rows: m.embed(g, rows, [0, 2], [0.0, 0.1]), graph, rows)
    agree(model, lambda m, g: m.recommend(g, k=5, return_scores=True)[1], graph)
    agree(model, lambda m, g: g.normalized_matrix().to_dense(), graph)
    blend = nn.Blend(model, GraphFilter(SIZE), 0.5)
    agree(blend, lambda m, g, users: m.scorer(g)(users), graph, rows % 300)


def hetero(weight):
    model = HeteroLightGCN(
        COUNTS, 16, 2, {KNOWS: weight}, {"item": 4}, mirror=True, edge_dropout=0.2
    )
    torch.nn.init.normal_(model.projections["item"].weight)
    edges = {
        BUYS: random_edges(8, 6, 20),
        KNOWS: random_edges(8, 8, 9),
        TAGS: random_edges(3, 6, 7),
    }
    counts = {BUYS: (8, 6), KNOWS: 8, TAGS: (3, 6)}
    blocks = {kind: Graph(edges[kind], None, counts[kind]) for kind in edges}
    return model, blocks[BUYS].with_side_data(blocks, {"item": torch.randn(6, 4)})


@pytest.mark.parametrize("learned", [False, True])
def test_a_heterogeneous_model(learned):
    model, graph = hetero(Parameter(torch.tensor(0.3)) if learned else 0.3)
    agree(model, HeteroLightGCN.embed, graph, torch.tensor([16, 2, 9]))
    agree(model, lambda m, g: m.recommend(g, BUYS, k=2), graph)


@pytest.mark.parametrize("options", [*OPTIONS, "hetero"], ids=str)
def test_a_batch_makes_no_wait(options):
    if options == "hetero":
        model, graph = hetero(0.3)
    else:
        model, graph = LightGCN(SIZE, 16, **options), Graph(random_edges(*SIZE, 3000), None, SIZE)
    model, graph, rows = model.cuda(), graph.to("cuda"), torch.randint(17, (20,), device="cuda")

    def step():
        final, first = model.embed(graph, rows, layers=[1], noise=0.1)
        contrast = nn.info_nce(final, first, ids=rows) + nn.info_nce(final, first, 0.2, rows)
        ranking = nn.bpr_loss(final, first, first.flip(0)) + nn.softmax_loss(final, first, first)
        (contrast + ranking + nn.uniformity_loss(final)).backward()

    step()  # prepares the graph
    with no_waits():
        step()
    assert model.embedding.weight.grad.any()


def test_a_batch_takes_four_full_products_and_rounds_no_table(gpu):
    if gpu is None:
        pytest.skip("only the pretend GPU lists its operators")
    model, rows = LightGCN(SIZE, 16).cuda(), torch.randint(500, (20,), device="cuda")
    graph = Graph(random_edges(*SIZE, 3000), None, SIZE).to("cuda")
    model.precision, gpu.keeps_operators = "mixed", True
    model.embed(graph, rows, layers=[0]).sum().backward()
    products = [inputs[1] for name, inputs in gpu.operators if name.startswith("addmm")]
    assert sorted(matrix._nnz() > 1000 for matrix in products) == [False] * 2 + [True] * 4
    assert all(part.dtype != torch.bfloat16 for _, inputs in gpu.operators for part in inputs)
