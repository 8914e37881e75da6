"""Whatever a user changes, and however the arguments are spelt, the result is PyG's."""

import functools
import warnings
from contextlib import ExitStack
from types import MethodType
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.nn import Embedding, Parameter
from torch.nn.modules.module import register_module_forward_hook
from torch.nn.utils import parametrize, prune
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

import tgl_lightgcn as tgl
from tests.support import close, random_edges

NODES, WIDTH = 9, 4
CHANGES = {}


def change(function):
    """Register ``function(model, library)``. It may return a context to run inside."""
    CHANGES[function.__name__] = function
    return function


def subclass(module, **methods):
    module.__class__ = type("Mine", (type(module),), methods)


def doubled(function):
    return functools.wraps(function)(lambda *args, **kwargs: 2 * function(*args, **kwargs))


@change
def nothing(model, _):
    pass


@change
def get_embedding_in_a_subclass(model, _):
    base = type(model).get_embedding
    subclass(model, get_embedding=lambda self, edges, weight: base(self, edges, weight).tanh())


@change
def get_embedding_with_other_rows_and_columns(model, _):
    base = model.get_embedding
    model.get_embedding = lambda *graph: base(*graph).repeat(2, 2)


@change
def get_embedding_that_loops_over_convs(model, _):
    subclass(model, get_embedding=pyg.LightGCN.get_embedding)


@change
def get_embedding_patched_on_the_class(_, library):
    return mock.patch.object(
        library.LightGCN, "get_embedding", doubled(library.LightGCN.get_embedding)
    )


@change
def forward_in_a_subclass(model, _):
    subclass(model, forward=doubled(type(model).forward))


@change
def fewer_layers(model, _):
    model.num_layers -= 1


@change
def one_more_layer(model, library):
    model.convs.append(library.LGConv(normalize=False))
    model.num_layers += 1
    model.alpha = torch.linspace(0.5, 0.1, len(model.convs) + 1)


@change
def alpha_written_in_place(model, _):
    model.alpha.data[1] = -0.7


@change
def alpha_made_a_parameter(model, _):
    model.alpha = Parameter(model.alpha.detach().clone())


@change
def alpha_for_each_column(model, _):
    alpha = torch.rand(len(model.alpha), WIDTH)
    del model.alpha
    model.alpha = alpha


@change
def a_stale_node_count(model, _):
    model.num_nodes, model.embedding_dim = 3, 1


@change
def a_larger_table(model, _):
    model.embedding = Embedding(NODES + 3, WIDTH)


@change
def a_table_with_options(model, _):
    model.embedding = Embedding(NODES, WIDTH, padding_idx=0, max_norm=0.1, sparse=True)


@change
def a_table_that_is_not_contiguous(model, _):
    model.embedding = Embedding.from_pretrained(torch.randn(WIDTH, NODES).T, freeze=False)


@change
def a_random_parametrisation(model, _):
    parametrize.register_parametrization(model.embedding, "weight", torch.nn.Dropout(0.3))


@change
def a_pruned_table(model, _):
    model.embedding = prune.l1_unstructured(Embedding(NODES, WIDTH), "weight", 0.3)


@change
def a_gradient_hook(model, _):
    next(model.embedding.parameters()).register_hook(lambda gradient: gradient.clamp(min=0))


@change
def a_global_hook(_, library):
    def hook(module, inputs, out):
        return out + 1 if isinstance(module, (library.LGConv, pyg.aggr.Aggregation)) else out

    return register_module_forward_hook(hook)


@change
def a_hook_that_reads_the_edges(model, _):
    def hook(module, inputs):
        return inputs[0] * inputs[1].size(1) / 20, *inputs[1:]

    model.convs[0].register_forward_pre_hook(hook)


@change
def a_backward_hook(model, _):
    model.convs[0].register_full_backward_pre_hook(lambda module, out: (3 * out[0],))


@change
def a_hook_on_the_aggregation(model, _):
    model.convs[0].aggr_module.register_forward_hook(lambda module, inputs, out: out.sin())


@change
def a_hook_on_propagate(model, _):
    model.convs[0].register_propagate_forward_hook(lambda module, inputs, out: out.sin())


@change
def a_hook_on_the_fused_stage(model, _):
    model.convs[0].register_message_and_aggregate_forward_hook(lambda module, inputs, out: -out)


@change
def a_layers_forward_in_a_subclass(model, library):
    def forward(self, x, edge_index, edge_weight):
        return library.LGConv.forward(self, x, edge_index, edge_weight) / edge_index.size(0)

    subclass(model.convs[0], forward=forward)


@change
def a_layers_forward_on_the_instance(model, _):
    model.convs[1].forward = doubled(model.convs[1].forward)


@change
def propagate_on_the_instance(model, _):
    conv = model.convs[1]
    conv.propagate = MethodType(doubled(type(conv).propagate), conv)


@change
def update_patched_on_the_class(_, library):
    return mock.patch.object(library.LGConv, "update", lambda self, inputs: inputs.tanh())


@change
def a_layer_no_longer_normalises(model, _):
    model.convs[1].normalize = None


@change
def another_aggregation_module(model, _):
    model.convs[0].aggr_module = pyg.aggr.MeanAggregation()


@change
def another_aggregation_name(model, _):
    model.convs[0].aggr = "mean"


@change
def decomposed_layers(model, _):
    model.convs[0].decomposed_layers = 2


@change
def another_kind_of_layer(model, _):
    model.convs[2] = pyg.GCNConv(WIDTH, WIDTH)


ADJACENCIES = {
    "edges": lambda edges, weight: (edges, None),
    "weighted": lambda edges, weight: (edges, weight),
    "learned": lambda edges, weight: (edges, weight.requires_grad_()),
    "EdgeIndex": lambda edges, weight: (EdgeIndex(edges, sparse_size=(None, None)), weight),
    "csr": lambda edges, weight: (to_torch_csr_tensor(edges, weight, NODES), None),
}
NEED_EDGES = {"a_larger_table", "a_backward_hook"}  # PyG fails on these with a sparse matrix
PAIRS = torch.tensor([[0, 3, 3, 8], [5, 0, 7, 1]])
MASK = torch.arange(NODES) % 3 == 0
LABELS = [
    None,
    PAIRS[:, 0],
    PAIRS[:, :0],
    PAIRS.view(2, 2, 2),
    PAIRS.T.contiguous().T.int(),
    PAIRS.numpy(),
    PAIRS.tolist(),
    EdgeIndex(PAIRS),
    (PAIRS[0][:, None], PAIRS.T),
    (2, PAIRS[1]),
    (MASK, slice(1, 4)),
]
NODE_IDS = [
    None,
    2,
    [],
    [0, 2, 2],
    range(3),
    slice(2, 5),
    np.array([4, 1]),
    MASK,
    PAIRS,
    PAIRS[0, 1],
]


def outcome(library, names, adjacency, use):
    """``use``'s results and every gradient, from a seeded model with these changes."""
    torch.manual_seed(1)
    edges = to_undirected(torch.cat([random_edges(NODES, NODES, 12), PAIRS], 1))
    edges, weight = ADJACENCIES[adjacency](edges, torch.rand(edges.size(1)) + 0.1)
    model = library.LightGCN(NODES, WIDTH, 3)
    with ExitStack() as stack:
        for name in names:
            if (context := CHANGES[name](model, library)) is not None:
                stack.enter_context(context)
        results = use(model, edges, weight)
        sum(result.sin().sum() for result in results).backward()
    return [*results, *(leaf.grad for leaf in (*model.parameters(), weight) if leaf is not None)]


def agree(names, adjacency, use):
    if adjacency == "csr" and NEED_EDGES.intersection(names):
        adjacency = "weighted"
    ours, theirs = (outcome(library, names, adjacency, use) for library in (tgl, pyg))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def every_method(model, edges, weight):
    scores = model(edges, PAIRS, weight)
    best = model.recommend(edges, weight, PAIRS[0], k=2)
    return [
        model.get_embedding(edges, weight),
        model(edges, None, weight),
        model.predict_link(edges, PAIRS, weight, prob=True),
        model.recommendation_loss(*scores.chunk(2), PAIRS.unique(), 0.1),
        model(edges, (PAIRS[0][:, None], best), weight),  # scores, as ties may fall either way
    ]


@pytest.mark.parametrize("adjacency", ["edges", "learned", "csr"])
@pytest.mark.parametrize("name", CHANGES)
def test_each_change_gives_pygs_result(name, adjacency):
    agree([name], adjacency, every_method)


@given(st.sets(st.sampled_from(list(CHANGES)), max_size=4), st.sampled_from(list(ADJACENCIES)))
def test_changes_together_give_pygs_result(names, adjacency):
    agree([name for name in CHANGES if name in names], adjacency, every_method)


@pytest.mark.parametrize("name", ["nothing", "get_embedding_in_a_subclass"])
def test_indices_take_the_forms_that_pyg_takes(name):
    def use(model, edges, weight):
        scores = torch.tensor([1.0, 2.0])
        sources = [1, [2, 2], slice(2, 4), MASK, PAIRS, np.array([7])]
        return [
            *(model(edges, labels, weight) for labels in LABELS),
            *(model.recommendation_loss(scores, -scores, node_id, 0.5) for node_id in NODE_IDS),
            *(model.recommend(edges, weight, source, PAIRS[1], k=2) for source in sources),
        ]

    agree([name], "weighted", use)


@pytest.mark.parametrize(
    "options",
    [
        *({"normalize": value} for value in (None, 0, 1.0, "", np.False_, torch.tensor(True))),
        *({"alpha": value} for value in (1, np.float32(0.5), torch.tensor([1, 0, 2]))),
        {"alpha": torch.linspace(0, 1, 3 * NODES).view(3, NODES, 1)},
        {"aggr": pyg.aggr.SumAggregation()},
        {"aggr": "softmax", "aggr_kwargs": {"t": 2.0}},
        {"node_dim": 0, "flow": "target_to_source"},
    ],
)
def test_the_constructor_takes_what_pygs_takes(options):
    def embeddings(library):
        torch.manual_seed(1)
        model = library.LightGCN(torch.tensor(NODES), np.int64(WIDTH), np.int8(2), **options)
        return model.get_embedding(to_undirected(PAIRS))

    close(embeddings(tgl), embeddings(pyg))


@pytest.mark.parametrize("aggr", ["add", "max"])
def test_a_negative_weight_is_refused_only_where_pyg_gives_nan(aggr):
    x, edges = torch.randn(3, 2), torch.tensor([[0, 1, 0, 2, 1, 2], [1, 0, 2, 0, 2, 1]])
    ours, theirs = tgl.LGConv(aggr=aggr), pyg.LGConv(aggr=aggr)
    mild, strong = (torch.tensor([-low, -low, 2, 2, 2, 2]) for low in (1.0, 3.0))
    close(ours(x, edges, mild), theirs(x, edges, mild))
    assert theirs(x, edges, strong).isnan().any()
    with pytest.raises(ValueError, match="sum of edge_weight"):
        ours(x, edges, strong)


def test_forward_mode_follows_alpha_and_weights_that_were_seen_before():
    def tangents(library):
        torch.manual_seed(1)
        model, edges = library.LightGCN(NODES, WIDTH, 2), to_undirected(PAIRS)
        model(edges, PAIRS, weight := torch.rand(edges.size(1)) + 0.1)
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(weight, torch.rand_like(weight))
            outs = [model.get_embedding(edges, dual)]
            model.alpha = forward_ad.make_dual(model.alpha, torch.rand(3))
            outs.append(model.get_embedding(edges))
            return torch.stack([forward_ad.unpack_dual(out).tangent for out in outs])

    close(tangents(tgl).nan_to_num(), tangents(pyg).nan_to_num())


@pytest.mark.parametrize(
    ("edges", "count"),
    [
        ([[0, 0, 1], [2, 3, 3]], 1),  # user -> item only
        ([[0, 1, 1, 2], [1, 0, 2, 2]], 1),  # items that were not numbered after the users
        ([[0, 1, 2], [1, 2, 0]], 1),  # a cycle, in which each node has equal degrees
        ([[0, 1, 2], [1, 0, 2]], 0),
    ],
)
def test_edges_that_are_not_symmetric_get_one_warning(edges, count):
    model, edges = tgl.LightGCN(4, 2), torch.tensor(edges)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(to_undirected(edges))
        for _ in range(3):
            model(edges.clone())
    assert ["not symmetric" in str(warning.message) for warning in caught] == [True] * count
