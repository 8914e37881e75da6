"""A fast path is taken exactly where it skips no hook, override or parametrisation."""

from contextlib import nullcontext
from unittest import mock

import pytest
import torch
from hypothesis import given
from torch.nn import ModuleList
from torch_geometric import nn as pyg

import tgl_lightgcn as tgl
from tests.nn.test_drop_in import CHANGES, NODES, PAIRS, WIDTH, agree, every_method
from tests.support import adjacency, close, graphs, mirrored, normalized, random_edges, undirected
from tgl_lightgcn import Graph, GraphFilter, LGConv, LightGCN, kernels
from tgl_lightgcn.nn import Blend, fast_path
from tgl_lightgcn.nn.calling import graph_arguments

LIKED = torch.tensor([[0, 0, 1, 2, 3, 3], [0, 4, 1, 1, 2, 3]])
STILL_FUSED = {
    "nothing",
    "fewer_layers",
    "alpha_written_in_place",
    "decomposed_layers",
    "forward_in_a_subclass",  # training calls embed, and never forward
}


class Loops(LightGCN):
    get_embedding = pyg.LightGCN.get_embedding


@pytest.mark.parametrize("name", CHANGES)
def test_the_fused_step_is_allowed_only_for_changes_that_it_follows(name):
    model = LightGCN(NODES, WIDTH, 3)
    with CHANGES[name](model, tgl) or nullcontext():
        form = fast_path.fused_form(model)
    assert (form is not None) == (name in STILL_FUSED)
    assert form is None or form.alpha == model.alpha.tolist()[: model.num_layers + 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model.embedding, "max_norm", 1.0),
        lambda model: setattr(model.embedding, "padding_idx", 0),
        lambda model: setattr(model.embedding, "sparse", True),
        lambda model: model.embedding.weight.register_post_accumulate_grad_hook(print),
        lambda model: model.requires_grad_(False),
    ],
)
def test_what_only_training_could_tell_rules_out_the_fused_step(change):
    change(model := LightGCN((4, 5), WIDTH))
    assert fast_path.fused_form(model) is None


def test_a_subclass_that_only_adds_things_keeps_the_fused_form():
    class Adds(LightGCN):
        def describe(self):
            return "mine"

    class Starts(LightGCN):
        def initial_embedding(self):
            return -self.embedding.weight

    model = Adds((4, 5), WIDTH, 1, edge_dropout=0.1)
    model.head = torch.nn.Linear(2, 2)
    assert fast_path.fused_form(model) == ((0.5, 0.5), False, [0.5, 0.5], 0.1)
    assert fast_path.keeps_propagation(Starts(9)) and fast_path.fused_form(Starts(9)) is None
    assert not any(map(fast_path.keeps_propagation, (Loops(9), pyg.LightGCN(9, 4, 1))))


def test_only_the_shipped_get_embedding_is_handed_a_graph():
    graph = Graph(LIKED, num_nodes=(4, 5))
    assert graph_arguments(LightGCN((4, 5)), graph) == (graph,)
    assert torch.equal(*graph_arguments(Loops((4, 5)), graph), LIKED)
    (both,) = graph_arguments(pyg.LightGCN(9, 4, 1), graph)
    assert both.shape == (2, 12) and both.max() == 8


def test_a_subclass_that_overrides_get_embedding_stays_on_the_kernels():
    model, edge_index = Loops(NODES, WIDTH), undirected(NODES, 20)
    with (
        mock.patch("tgl_lightgcn.nn.dispatch._pass_messages", None),
        mock.patch.object(kernels, "run_plan", wraps=kernels.run_plan) as products,
    ):
        model(edge_index, PAIRS)
    assert products.call_count == 3


@pytest.mark.parametrize("form", ["edges", "learned", "csr"])
def test_a_device_with_no_sparse_product_takes_message_passing(form, monkeypatch):
    monkeypatch.setattr(fast_path, "SPARSE_PRODUCT_DEVICES", ("cuda",))
    monkeypatch.setattr(tgl.graph.matrix.Matrix, "csr", None)
    agree([], form, every_method)


@pytest.mark.parametrize("own_layers", [False, True])
def test_the_pair_form_refuses_a_loop_over_unmirrored_edges(own_layers):
    model = Loops((4, 5), WIDTH)
    if own_layers:
        model.convs = ModuleList([LGConv(norm="l1") for _ in range(3)])
    with pytest.raises(ValueError, match="get_layers"):
        model(LIKED)
    both = torch.stack([LIKED[0], LIKED[1] + 4])
    by_hand = model.get_embedding(torch.cat([both, both.flip(0)], 1))
    close(by_hand, LightGCN.get_embedding(model, LIKED))


def test_a_layer_of_the_users_sees_the_mirrored_edges_as_tensors():
    model, seen = LightGCN((4, 5), WIDTH), []
    expected = model.get_embedding(LIKED)
    model.convs[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1].shape))
    close(model.get_embedding(LIKED), expected)
    assert seen == [(2, 12)]


def test_compiling_something_else_costs_no_shortcut():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert fast_path.fused_form(LightGCN((4, 5), WIDTH, 2)) is not None


def test_sizes_that_no_longer_fit_are_named():
    model = LightGCN((4, 5), WIDTH, 2)
    model.num_layers = 3
    with pytest.raises(IndexError, match="num_layers=3"):
        model(LIKED)
    model.embedding = torch.nn.Embedding(12, WIDTH)
    with pytest.raises(ValueError, match="12 rows"):
        model(LIKED)


@given(graphs(bipartite=True))
def test_get_layers_gives_each_power(graph):
    edge_index, weight, users, items = graph
    model = LightGCN((users, items), WIDTH, 3, "single")
    a, table = normalized(mirrored(edge_index, weight, users, items)), model.embedding.weight
    layers = model.get_layers(edge_index, weight)
    expected = torch.stack([torch.matrix_power(a, k) @ table.double() for k in range(4)])
    close(layers, expected)
    close(*(torch.autograd.grad(out.sin().sum(), table)[0] for out in (layers, expected)))


def test_the_symmetry_checksum_survives_overflow():
    edge_index = undirected(2**31 - 1, 500)
    assert Graph(edge_index).is_symmetric()
    assert not any(Graph(edge_index[:, start:]).is_symmetric() for start in range(1, 50))


@pytest.mark.parametrize("model", [pyg.LightGCN, LightGCN, Loops])
@pytest.mark.parametrize("weight", [None, torch.linspace(1, 2, 20)])
def test_a_model_with_one_count_blends_as_the_pair_form_does(model, weight):
    edge_index, users, other = random_edges(4, 5, 20), torch.arange(4), model(9, WIDTH, 2)
    pair_form = LightGCN((4, 5), WIDTH, 2, embeddings=other.embedding.weight)
    blends = (Blend(part, GraphFilter((4, 5)), 0.3) for part in (other, pair_form))
    close(*(blend.scorer(edge_index, weight)(users) for blend in blends))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_reaches_the_kernel_uncopied(dtype):
    x, edge_index = torch.randn(NODES, 16).to(dtype), undirected(NODES, 20)
    with mock.patch.object(kernels, "run_plan", wraps=kernels.run_plan) as product:
        out = LGConv()(x, edge_index)
    assert product.call_args.args[1].data_ptr() == x.data_ptr() and out.dtype == dtype
    close(out, normalized(adjacency(edge_index, None, NODES, NODES)) @ x.double(), 2**-8)
    assert LGConv(False, aggr="mean")(torch.full_like(x, 6e4), edge_index).isfinite().all()


def test_a_pair_of_features_follows_the_flow_in_message_passing():
    x, edge_index = (torch.randn(4, 2), torch.randn(5, 2)), LIKED
    conv = LGConv(flow="target_to_source")
    expected = conv(x, edge_index)
    conv.register_message_forward_hook(lambda *_: None)
    close(conv(x, edge_index), expected)
