"""Compiled programs run the kernels, through operators, and give the eager results."""

from unittest import mock

import pytest
import torch

from tests.support import close, random_edges, same_gradients, undirected
from tgl_lightgcn import Graph, HeteroLightGCN, LGConv, LightGCN, kernels, nn
from tgl_lightgcn.graph import operators
from tgl_lightgcn.nn.scores import Score


@pytest.fixture(autouse=True)
def backward_more_than_once():
    with torch._functorch.config.patch(donated_buffer=False):
        yield


def compiled(function, dynamic=None):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=dynamic)


@pytest.mark.parametrize("is_gradient", [False, True])
def test_a_plan_passes_opcheck_and_has_second_derivatives(is_gradient):
    matrix = Graph(undirected(7, 12), None, 7).matrix((0.7, 0.1), False, torch.float64)
    x = torch.randn(12 if is_gradient else 7, 2, dtype=torch.float64, requires_grad=True)
    key, rows = operators.recorded(matrix).key, torch.tensor([3, 0, 3])
    arguments = x, key, [7, 7], is_gradient, torch.rand(2, 3), rows, [0.0, 0.0], None, None
    torch.library.opcheck(torch.ops.tgl_lightgcn.plan, arguments)
    assert torch.autograd.gradgradcheck(torch.ops.tgl_lightgcn.plan, arguments)


@pytest.mark.parametrize(
    "options", [{}, {"norm": "left", "flow": "target_to_source"}, {"aggr": "max"}, {"aggr": "mean"}]
)
def test_a_compiled_layer_equals_the_eager_one(options):
    conv, weight = LGConv(**options), torch.rand(30, requires_grad=True)
    recorded = compiled(conv)
    x, y = torch.randn(9, 4, requires_grad=True), torch.randn(6, 4, requires_grad=True)
    for arguments in ((x, undirected(9, 15)), ((x, y), random_edges(9, 6, 30), weight)):
        same_gradients(recorded(*arguments), conv(*arguments), [x, y, weight])
    with pytest.raises((IndexError, RuntimeError), match="index -1"):
        recorded(x, undirected(9, 15).fill_(-1))
    if options.get("aggr") != "max":  # which takes PyG's path
        with pytest.raises(ValueError, match="negative"):
            recorded((x, y), random_edges(9, 6, 30), -weight)


def test_compiled_layers_check_their_graph_once_and_miss_no_change():
    conv, x, edge_index = LGConv(), torch.randn(9, 4, requires_grad=True), undirected(9, 15)

    def layers(x):
        return conv(conv(conv(x, edge_index), edge_index), edge_index)

    recorded, backend = compiled(layers), kernels.backend(x)
    recorded(x)
    with mock.patch.object(backend, "same", wraps=backend.same) as same:
        recorded(x).sum().backward()
    assert same.call_count == 1
    earlier, expected = recorded(x), layers(x)
    edge_index.numpy()[:] = undirected(9, 15)
    same_gradients(recorded(x), layers(x), [x])
    same_gradients(earlier, expected, [x])


def test_a_compiled_model_takes_as_few_products_as_an_eager_one():
    model, edges, pairs = LightGCN((20, 30), 4), random_edges(20, 30, 90), random_edges(20, 30, 6)
    backend, recorded = kernels.backend(torch.ones(1)), compiled(model)
    with mock.patch.object(backend, "product", wraps=backend.product) as product:
        recorded(edges, pairs).sum().backward()
    assert product.call_count == 4
    with pytest.raises(IndexError, match="edge_label_index"):
        recorded(edges, -pairs)


def every_method(model, edges, weight, pairs):
    scores, rows = model(edges, pairs, weight), pairs[0]
    graph = Graph(edges, weight, model.num_nodes)
    return (
        scores,
        model(edges),
        model.predict_link(edges, pairs, weight, prob=True),
        model.get_embedding(edges, weight),
        model.get_layers(edges, weight),
        model.get_vectors(edges, weight)[1],
        model.combine(model.embedding.weight.tanh(), edges, weight),
        model.embed(graph, rows, layers=[1]),
        nn.propagate(model.embedding.weight, graph, [0.1, 0.2, 0.7], rows=rows),
        *model.recommend(edges, weight, k=2, return_scores=True, exclude_seen=True),
        model.recommend(edges, weight, rows, pairs[1], k=3, exclude=pairs[:, :2]),
        model.link_pred_loss(scores, rows % 2),
        model.recommendation_loss(scores, scores.flip(0), rows),
    )


@pytest.mark.parametrize("kind", ["pyg", "learned"])
def test_every_method_compiles_whole_for_any_size(kind):
    model = LightGCN(
        40 if kind == "pyg" else (20, 20), 4, 2, "learned" if kind == "learned" else None
    )
    model.ranks_by = Score(0.1 if kind == "learned" else None)
    recorded = compiled(every_method, dynamic=True)
    for count in (30, 41)[: 1 + (kind == "pyg")]:
        edges, pairs = undirected(20, count), random_edges(20, 20, count // 6)
        weight = None if kind == "pyg" else torch.rand(2 * count, requires_grad=kind == "learned")
        inputs = [*model.parameters(), *[weight] * (kind == "learned")]
        found, expected = (run(model, edges, weight, pairs) for run in (recorded, every_method))
        for one, other in zip(found, expected, strict=True):
            close(one, other)
        found, expected = (
            sum(out.square().sum() for out in outs if out.requires_grad)
            for outs in (found, expected)
        )
        same_gradients(found, expected, inputs)


def test_noise_dropout_and_mixed_precision_compile():
    model, edges = LightGCN((9, 7), 16, edge_dropout=0.3), random_edges(9, 7, 30)
    model.precision, found = "mixed", []
    for embed in (model.embed, compiled(model.embed)):
        torch.manual_seed(0)
        found.append(embed(edges, torch.tensor([3, 12, 3]), [1], (0.1, 0.2)))
    same_gradients(*found, [model.embedding.weight])


def test_a_compiled_heterogeneous_model():
    buys, knows = ("user", "buys", "item"), ("user", "knows", "user")
    edges = {buys: random_edges(8, 6, 20), knows: undirected(8, 6)}
    weights = {knows: torch.nn.Parameter(torch.tensor(0.3))}
    model = HeteroLightGCN(
        {"user": 8, "item": 6}, 4, 2, weights, {"item": 3}, mirror=True, norm="left"
    )
    x_dict, pairs = {"item": torch.randn(6, 3)}, random_edges(8, 6, 5)

    def calls(model):
        best = model.recommend(edges, knows, k=2, x_dict=x_dict)
        return model(edges, pairs, buys, x_dict=x_dict), best

    recorded = compiled(calls)
    for knows_edges in (edges[knows], random_edges(8, 8, 12)):  # both ways, and one way
        edges[knows] = knows_edges
        found, expected = recorded(model), calls(model)
        same_gradients(found[0], expected[0], list(model.parameters()))
        assert torch.equal(found[1], expected[1])
