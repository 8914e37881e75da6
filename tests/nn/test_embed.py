"""``initial_embedding`` and ``embed`` against dense float64, on every path."""

from unittest import mock

import pytest
import torch
from hypothesis import given

from tests.support import close, graphs, mirrored, normalized, random_edges, same_gradients
from tgl_lightgcn import Graph, LightGCN, kernels
from tgl_lightgcn.nn import fast_path, propagate

SIZE, ROWS = (9, 7), torch.tensor([3, 12, 3, 0, 15])


class Doubled(LightGCN):
    def initial_embedding(self):
        return 2 * self.embedding.weight.sin()


def hooked(model):
    model.convs[0].register_forward_hook(lambda *_: None)
    return model


@pytest.fixture
def edges():
    return random_edges(*SIZE, 40)


@pytest.mark.parametrize("alpha", [None, "single", "learned", "per-node"])
@pytest.mark.parametrize("change", [lambda model: model, hooked], ids=["plain", "hooked"])
@pytest.mark.parametrize("rows", [None, ROWS])
@pytest.mark.parametrize("learned_edges", [False, True])
def test_embed_has_the_models_own_settings(edges, alpha, change, rows, learned_edges):
    model = change(Doubled(SIZE, 50, 3, alpha, norm="left"))
    weight = torch.rand(40).add(0.1).requires_grad_(learned_edges)
    a, x = normalized(mirrored(edges, weight, *SIZE), 0.5, 0), model.initial_embedding().double()
    layers = [torch.matrix_power(a, k) @ x for k in range(4)]
    total = sum(factor * layer for factor, layer in zip(model.alpha, layers, strict=True))
    expected = torch.stack([total, layers[2], layers[0]])[:, slice(None) if rows is None else rows]
    inputs, graph = [*model.parameters(), *[weight] * learned_edges], Graph(edges, weight, SIZE)
    same_gradients(model.embed(graph, rows, layers=[2, 0]), expected, inputs)
    same_gradients(model.embed(graph, rows), expected[0], inputs)


@pytest.mark.parametrize("alpha", [None, "learned"])
@pytest.mark.parametrize("noise", [0.0, 0.2, [0.0, 0.1]])
def test_noise_and_dropout_are_the_same_on_every_path(edges, alpha, noise):
    model = LightGCN(SIZE, 50, 2, alpha, edge_dropout=0.3)

    def run():
        torch.manual_seed(1)
        return model.embed(edges, ROWS, [1], noise)

    fast = run()
    assert not torch.allclose(fast, model.embed(edges, ROWS, [1], noise))
    hooked(model)
    same_gradients(fast, run(), list(model.parameters()))


def test_every_method_reads_layer_0_through_initial_embedding(edges):
    mine, pairs, scores = Doubled(SIZE, 50), random_edges(*SIZE, 4), torch.randn(2, 4)
    plain = LightGCN(SIZE, 50, embeddings=mine.initial_embedding())
    for call in (
        lambda model: model.get_embedding(edges),
        lambda model: model.get_layers(edges),
        lambda model: model(edges, pairs),
        lambda model: model.recommend(edges, return_scores=True)[1].clamp(min=-9),
        lambda model: model.recommendation_loss(*scores, ROWS, lambda_reg=1),
    ):
        close(call(mine), call(plain))


def test_a_batch_takes_four_full_products_for_three_layers(edges):
    model, backend = LightGCN(SIZE, 50), kernels.backend(torch.ones(1))
    with mock.patch.object(backend, "product", wraps=backend.product) as product:
        model.embed(edges, ROWS, layers=[0]).square().sum().backward()
    assert product.call_count == 4


def test_precision_applies_to_training_only(edges):
    model, graph = LightGCN(SIZE, 50), Graph(edges, None, SIZE)
    exact, model.precision = model.embed(graph, ROWS), "mixed"
    mixed = propagate(model.embedding.weight, graph, model.alpha, rows=ROWS, precision="mixed")
    assert torch.equal(model.embed(graph, ROWS), mixed) and not torch.equal(mixed, exact)
    assert torch.equal(model.eval().embed(graph, ROWS), exact)


def test_an_override_of_embed_is_followed(edges):
    class Negated(LightGCN):
        def embed(self, graph, rows=None, layers=(), noise=0.0):
            return -super().embed(graph, rows, layers, noise)

    plain, weight = LightGCN(SIZE, 50), torch.rand(40)
    negated = Negated(SIZE, 50, embeddings=plain.embedding.weight)
    close(negated.get_embedding(edges, weight), -plain.get_embedding(edges, weight))
    assert fast_path.keeps_propagation(negated)
    assert fast_path.fused_form(negated) is None


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 1, 1), (4, 1, 50), (4, 16, 1)])
def test_a_learned_alpha_of_any_shape_broadcasts(edges, shape):
    model = LightGCN(SIZE, 50, 3, torch.nn.Parameter(torch.rand(shape)))
    expected = sum(a * layer for a, layer in zip(model.alpha, model.get_layers(edges), strict=True))
    same_gradients(model.embed(edges, ROWS), expected[ROWS], list(model.parameters()))


def test_a_model_with_one_count_mirrors_a_bipartite_graph(edges):
    pair_form = LightGCN(SIZE, 50)
    single = LightGCN(sum(SIZE), 50, embeddings=pair_form.embedding.weight)
    close(single.embed(Graph(edges, None, SIZE), ROWS), pair_form.embed(edges, ROWS))


@given(graphs(bipartite=True))
def test_a_graph_gives_its_normalised_matrix(graph):
    edge_index, weight, *size = graph
    matrix = Graph(edge_index, weight, size).normalized_matrix("left")
    assert matrix.layout == torch.sparse_csr
    close(matrix.to_dense(), normalized(mirrored(edge_index, weight, *size), 0.5, 0))


def test_a_graph_carries_values_for_its_edges(edges):
    graph = Graph(edges, None, SIZE, e_id=torch.arange(40), edge_attr=torch.ones(40, 3))
    moved = graph.to("meta")
    assert graph.to("cpu") is graph and graph.time is None and graph.e_id.is_cpu
    assert moved.e_id.is_meta and moved.edge_attr.is_meta and moved.edge_index.is_meta
    with pytest.raises(ValueError, match="time needs a row for each of 40"):
        Graph(edges, time=torch.ones(39))
