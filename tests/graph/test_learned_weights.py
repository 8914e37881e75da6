"""Edge weights with a gradient: the numbers of dense formulas, with the work done once."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import MACHINES, adjacency, close, graphs, normalized, same_gradients, undirected
from tgl_lightgcn import Graph, LGConv, LightGCN, kernels

NORMS = st.sampled_from([(0.5, 0.5), (1.0, 0.0), (0.3, 0.8)])


def three_layers(x, edge_index, weight, **options):
    conv = LGConv(**options)
    return conv(conv(conv(x, edge_index, weight), edge_index, weight), edge_index, weight)


def dense(x, edge_index, weight, norm=(0.5, 0.5)):
    a = normalized(adjacency(edge_index, weight, len(x), len(x)), *norm)
    return a @ a @ a @ x.double()


@pytest.mark.filterwarnings("ignore:The edges run")
@given(graphs(), NORMS, st.booleans())
def test_layers_that_share_weights_give_the_dense_gradients(graph, norm, flip):
    edge_index, _, count, _ = graph
    x = torch.randn(count, 3, requires_grad=True)
    gate = torch.randn(edge_index.size(1), requires_grad=True)
    flow = "target_to_source" if flip else "source_to_target"
    found = three_layers(x, edge_index, gate.sigmoid(), norm=norm, flow=flow)
    expected = dense(x, edge_index.flip(0) if flip else edge_index, gate.sigmoid(), norm)
    same_gradients(found, expected, [x, gate], 1e-4)


@pytest.mark.parametrize("machine", MACHINES)
def test_new_weights_sort_nothing_and_are_normalised_once(machine):
    edge_index, x = undirected(9, 20).to(machine), torch.randn(9, 4, device=machine)
    gate, backend = torch.randn(40, device=machine, requires_grad=True), kernels.backend(x)
    three_layers(x, edge_index, gate.sigmoid()).sum().backward()
    gate.detach().normal_()
    gate.grad = None
    names = "sort", "fill", "weight_gradient", "product_and_dots"
    spies = {name: mock.Mock(wraps=getattr(backend, name)) for name in names}
    with mock.patch.multiple(backend, **spies):
        three_layers(x, edge_index, gate.sigmoid()).sum().backward()
    assert [spy.call_count for spy in spies.values()] == [0, 2, 1, 3]
    own = gate.detach().cpu().requires_grad_()
    expected = dense(x.cpu(), edge_index.cpu(), own.sigmoid()).sum()
    close(gate.grad, torch.autograd.grad(expected, own)[0])


def test_each_user_of_the_same_weights_may_call_backward():
    edge_index, x = undirected(9, 20), torch.randn(9, 4)
    weight = torch.nn.Parameter(torch.rand(40))
    outs = [three_layers(x, edge_index, weight).sum() for _ in range(2)]
    for out in (*outs, three_layers(x, edge_index, weight).sum()):
        out.backward()
    close(weight.grad, torch.autograd.grad(3 * dense(x, edge_index, weight).sum(), weight)[0])


def test_equal_weights_with_another_history_get_their_own_gradient():
    edge_index, x = undirected(9, 20), torch.randn(9, 4)
    one, factor = torch.rand(40, requires_grad=True), torch.ones(40, requires_grad=True)
    other = one.detach().requires_grad_()

    def total(layers):
        weight = one.clone()
        first = layers(x, edge_index, other) + 2 * layers(x, edge_index, weight)
        return first + 4 * layers(x, edge_index, weight.mul_(factor))

    same_gradients(total(three_layers), total(dense), [one, other, factor])


def test_weights_changed_in_place_are_followed_and_leave_an_earlier_pass_alone():
    edge_index, x = undirected(9, 20), torch.randn(9, 4, requires_grad=True)
    weight = torch.rand(40, requires_grad=True)
    before = weight.detach().clone().requires_grad_()
    earlier = three_layers(x, edge_index, weight)
    weight.detach().numpy()[3] += 1
    same_gradients(three_layers(x, edge_index, weight), dense(x, edge_index, weight), [weight])
    found = torch.autograd.grad(earlier.sum(), weight)[0]
    close(found, torch.autograd.grad(dense(x, edge_index, before).sum(), before)[0])


@pytest.mark.parametrize("num_nodes", [6, (6, 6)])
@pytest.mark.parametrize("has_degrees", [False, True])
def test_second_derivatives_of_a_model(num_nodes, has_degrees):
    edge_index, model = undirected(6, 5), LightGCN(num_nodes, 2, 2).double()
    degree = torch.rand(6).add(1).double() if has_degrees else None
    degree = (degree, degree) if has_degrees and num_nodes != 6 else degree
    inputs = torch.randn_like(model.embedding.weight), torch.rand(10).add(0.2).double()

    def combine(x, weight):
        return model.combine(x, Graph(edge_index, weight, num_nodes, degree=degree))

    inputs = [part.requires_grad_() for part in inputs]
    assert torch.autograd.gradcheck(combine, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(combine, inputs, check_batched_grad=True)


def test_no_autograd_graph_is_kept_with_the_edges():
    edge_index = undirected(9, 20)
    weight = torch.rand(9, requires_grad=True)[edge_index[0]]  # its history holds the edges
    gc.disable()
    try:
        three_layers(torch.randn(9, 4), edge_index, weight)
        alive = weakref.ref(weight), weakref.ref(edge_index)
        del weight, edge_index
        assert [reference() for reference in alive] == [None, None]
    finally:
        gc.enable()
