import copy
import gc
import weakref

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.utils import to_torch_csr_tensor

from tests.support import close, undirected
from tgl_lightgcn import Graph, LGConv, LightGCN
from tgl_lightgcn.graph.cache import prepare

CPU = torch.device("cpu")
WRITES = {
    "in place": lambda tensor: tensor[..., 0].fill_(5),
    "through data": lambda tensor: tensor.data[..., 0].fill_(5),
    "through numpy": lambda tensor: tensor.numpy()[..., :1].fill(5),
    "by swapping storage": lambda tensor: tensor.set_(tensor.roll(1, -1) // 2 + 1),
}


def test_the_same_edges_are_prepared_once():
    edge_index = undirected(9, 20)
    assert prepare(edge_index, None, 9, CPU) is prepare(edge_index, None, 9, CPU)
    assert prepare(edge_index, None, 10, CPU).num_nodes == 10


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("changed", [0, 1], ids=["edges", "weights"])
@pytest.mark.parametrize("inference", [False, True])
def test_a_changed_graph_is_never_served(write, changed, inference):
    with torch.inference_mode(inference):
        x, graph = torch.randn(9, 4), (undirected(9, 20), torch.rand(40))
        before = LGConv()(x, *graph)
        write(graph[changed])
        after = LGConv()(x, *graph)
        close(after, pyg.LGConv()(x, *graph))
        assert not torch.allclose(before, after)


def test_a_changed_sparse_matrix_is_never_served():
    x, matrix = torch.randn(9, 4), to_torch_csr_tensor(undirected(9, 20), size=9)
    LGConv()(x, matrix)
    matrix.values().numpy()[0] = 9
    close(LGConv()(x, matrix), pyg.LGConv()(x, matrix))


def test_an_index_made_wrong_in_place_is_caught():
    x, edge_index = torch.randn(9, 4), undirected(9, 20)
    LGConv()(x, edge_index)
    edge_index.numpy()[0, 3] = 10**9
    with pytest.raises(IndexError):
        LGConv()(x, edge_index)


def test_backward_uses_the_graph_of_its_forward():
    x, edge_index = torch.randn(9, 4, requires_grad=True), undirected(9, 20)
    ours, theirs = LGConv()(x, edge_index), pyg.LGConv()(x, edge_index.clone())
    edge_index.fill_(10**9)
    close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (ours, theirs)))


def test_nothing_outlives_its_edges_even_with_no_collector():
    edge_index, model = undirected(9, 20), LightGCN(9, 4)
    model(edge_index).sum().backward()
    graph = prepare(edge_index, None, 9, CPU)
    csr = graph.matrix((0.5, 0.5), False, torch.float32).t().csr
    alive = [weakref.ref(part) for part in (edge_index, graph, csr)]
    gc.disable()
    try:
        del edge_index, graph, csr
        assert [reference() for reference in alive] == [None] * 3
    finally:
        gc.enable()


def test_a_graph_is_a_snapshot_but_reads_learned_weights():
    x, edge_index = torch.randn(9, 4), undirected(9, 20).int()
    weight = torch.rand(40, requires_grad=True)
    fixed, learned = Graph(edge_index, weight.detach(), 9), Graph(edge_index, weight, 9)
    original, before = edge_index.long(), LGConv()(x, learned)
    edge_index.zero_()
    weight.detach().add_(1)
    close(LGConv()(x, fixed), before)
    close(LGConv()(x, copy.deepcopy(fixed)), before)
    close(LGConv()(x, learned), pyg.LGConv()(x, original, weight))


def test_side_data_leaves_all_that_a_graph_holds_shared():
    graph = Graph(undirected(9, 20), torch.rand(40), 9, time=torch.arange(40))
    graph.follow(torch.rand(50), torch.arange(40))
    larger = graph.with_side_data({}, {"node": torch.randn(9, 3)})
    assert all(getattr(larger, name) is value for name, value in vars(graph).items())


@pytest.mark.parametrize("starts_frozen", [False, True])
@pytest.mark.parametrize("num_nodes", [9, (9, 9)])
def test_a_graph_follows_a_parameter_that_is_frozen_and_trained_in_turn(starts_frozen, num_nodes):
    edge_index, model = undirected(9, 20), LightGCN(num_nodes, 4)
    weight = torch.nn.Parameter(torch.ones(40), requires_grad=not starts_frozen)
    graph = Graph(edge_index, weight, num_nodes)
    for trains in (False, True, False, False, True):
        weight.requires_grad_(trains)
        out = model.get_embedding(graph)
        close(out, model.get_embedding(edge_index.clone(), weight.detach().clone()))
        assert not trains or torch.autograd.grad(out.square().sum(), weight)[0].any()
        weight.data.add_(torch.rand(40))


@pytest.mark.parametrize("aggr", ["add", "max"])
def test_training_after_inference_mode(aggr):
    x, graph = torch.randn(9, 4, requires_grad=True), (undirected(9, 20), torch.rand(40))
    with torch.inference_mode():
        LGConv(False, aggr=aggr)(x, *graph)
    outs = LGConv(False, aggr=aggr)(x, *graph), pyg.LGConv(False, aggr=aggr)(x, *graph)
    close(*(torch.autograd.grad(out.sum(), x)[0] for out in outs))
