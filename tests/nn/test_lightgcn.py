import inspect

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric import nn as pyg
from torch_geometric.utils import to_torch_csr_tensor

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
from tgl_lightgcn import Graph, LightGCN
from tgl_lightgcn.nn import appnp_alpha, sgcn_alpha

pytestmark = pytest.mark.filterwarnings("ignore:The edges run in one direction")
METHODS = "get_embedding forward predict_link recommend link_pred_loss recommendation_loss"


def twins(*arguments, **options):
    """Ours and PyG's, sharing one table."""
    ours, theirs = LightGCN(*arguments, **options), pyg.LightGCN(*arguments, **options)
    theirs.embedding.weight = ours.embedding.weight
    return ours, theirs


@pytest.mark.parametrize("method", METHODS.split())
def test_signatures_begin_as_pygs(method):
    def named(model):
        parameters = inspect.signature(getattr(model, method)).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    assert named(LightGCN) == named(pyg.LightGCN)


def test_seed_repr_and_weights_are_pygs():
    models = []
    for model in (LightGCN, pyg.LightGCN):
        torch.manual_seed(3)
        models.append(model(9, 4, 2))
    ours, theirs = models
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert repr(ours) == repr(theirs)
    ours.load_state_dict(pyg.LightGCN(9, 4, 2, alpha=torch.tensor([3.0, 2, 1])).state_dict())
    theirs.load_state_dict(ours.state_dict())
    close(ours(edge_index := undirected(9, 20)), theirs(edge_index))


@given(
    graphs(),
    st.integers(0, 4),
    st.sampled_from([None, 0.5, "vector"]),
    st.sampled_from([{}, {"normalize": False}, {"flow": "target_to_source"}, {"aggr": "mean"}]),
    st.integers(1, 9),
)
def test_every_method_equals_pygs(graph, layers, alpha, options, count):
    edge_index, weight, nodes, _ = graph
    if "normalize" in options:  # deeper sums grow until a loss's gradient is all rounding
        layers = min(layers, 2)
    alpha = torch.rand(layers + 1) if alpha == "vector" else alpha
    pairs, labels = random_edges(nodes, nodes, 2 * count), torch.rand(2 * count).round()

    def results(model):
        scores = model(edge_index, pairs, weight)
        return (
            model.get_embedding(edge_index, weight),
            model(edge_index, None, weight),
            model.predict_link(edge_index, pairs, weight, prob=True),
            model.link_pred_loss(scores, labels, reduction="sum"),
            model.recommendation_loss(*scores.chunk(2), pairs.unique(), 0.1),
            model.recommendation_loss(*scores.chunk(2)),
        )

    ours, theirs = twins(nodes, 5, layers, alpha, **options)
    for mine, expected in zip(results(ours), results(theirs), strict=True):
        same_gradients(mine, expected, [ours.embedding.weight], 1e-4)


@given(graphs(bipartite=True), st.integers(0, 4), st.integers(0, 12), st.booleans(), st.booleans())
def test_the_pair_form_equals_the_dense_formula(graph, layers, count, symmetric, learned):
    edge_index, weight, users, items = graph
    alpha, norm = torch.rand(layers + 1).tolist(), (0.5, 0.5) if symmetric else (1.0, 0.25)
    model = LightGCN((users, items), 5, layers, alpha, norm=norm)
    inputs = [model.embedding.weight]
    inputs += [weight.requires_grad_()] if learned and layers and weight is not None else []
    a = normalized(mirrored(edge_index, weight, users, items), *norm)
    expected, (user, item) = polynomial(a, inputs[0], alpha), random_edges(users, items, count)
    same_gradients(model.get_embedding(edge_index, weight), expected, inputs)
    scores = model(edge_index, torch.stack([user, item]), weight)
    same_gradients(scores, (expected[user] * expected[users + item]).sum(1), inputs)
    x = torch.randn(2, users + items, 3)
    close(model.combine(x, edge_index, weight), polynomial(a, x, alpha))


def test_sparse_input_and_recommend_equal_pygs():
    ours, theirs = twins(130, 8, 2)
    edge_index, some = undirected(130, 300), torch.tensor([5, 1, 77, 5])
    matrix = to_torch_csr_tensor(random_edges(130, 130, 600), size=130)
    close(ours(matrix), theirs(matrix))
    assert torch.equal(ours.predict_link(edge_index), theirs.predict_link(edge_index))
    for options in ({}, {"src_index": some, "k": 4}, {"dst_index": some[:3], "k": 2}):
        assert torch.equal(*(model.recommend(edge_index, **options) for model in (ours, theirs)))


def test_recommend_excludes_restricts_and_pads():
    model, edge_index = LightGCN((3, 5), 4), torch.tensor([[0, 0, 0, 0, 1], [0, 1, 2, 3, 4]])
    found, scores = model.recommend(edge_index, k=3, return_scores=True)
    assert found[0].tolist() == [4, -1, -1] and scores[0, 1] == -torch.inf and 4 not in found[1]
    close(scores[2], model(edge_index, torch.stack([torch.full((3,), 2), found[2]])))
    options = {"dst_index": torch.tensor([4, 2, 2, 0]), "exclude": torch.tensor([[1], [0]]), "k": 2}
    assert model.recommend(edge_index, None, torch.tensor([1]), **options).tolist() == [[2, -1]]
    assert model.recommend(edge_index, k=5, exclude_seen=False).min() == 0
    square = undirected(6, 9)
    unseen = LightGCN(6, 4).recommend(square, k=6, exclude_seen=True)
    others = adjacency(square, None, 6, 6) + torch.eye(6) == 0  # a node has seen itself
    assert torch.equal((unseen >= 0).sum(1), others.sum(0))


def test_several_passes_a_retained_graph_and_second_derivatives():
    def results(model):
        torch.manual_seed(1)
        calls = [(undirected(40, 90), random_edges(40, 40, 4)) for _ in range(3)]
        ranks = [model(*call) for call in calls]
        loss = ranks[2].square().sum() + model.recommendation_loss(
            *ranks[:2], torch.tensor([1, 1]), 1.0
        )
        table = model.embedding.weight
        first = torch.autograd.grad(loss, table, retain_graph=True)[0]
        again = torch.autograd.grad(loss, table, create_graph=True)[0]
        return first, again, torch.autograd.grad(again.square().sum(), table)[0]

    for ours, theirs in zip(*map(results, twins(40, 6, 3)), strict=True):
        close(ours, theirs)


def test_no_tensor_has_a_row_for_each_edge():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            sizes.extend([out.numel()] if torch.is_tensor(out) else [])
            return out

    edge_index, weight = random_edges(30, 30, 5000), torch.rand(5000, requires_grad=True)
    with Watch():
        for learned in (None, weight):
            LightGCN((30, 30), 64)(edge_index, None, learned).sum().backward()
    assert 5000 <= max(sizes) <= 4 * 5000


def test_alpha_gives_single_sgcn_and_appnp():
    edge_index, x = undirected(9, 20), torch.randn(9, 4)
    a = normalized(adjacency(edge_index, None, 9, 9))
    single = sgcn = appnp = x.double()
    for _ in range(3):
        single, sgcn, appnp = a @ single, a @ sgcn + sgcn, 0.8 * a @ appnp + 0.2 * x
    for alpha, expected in (
        ("single", single),
        (sgcn_alpha(3), sgcn),
        (appnp_alpha(3, 0.2), appnp),
    ):
        close(LightGCN(9, 4, 3, alpha).combine(x, edge_index), expected)
    close(appnp, pyg.APPNP(3, 0.2, add_self_loops=False)(x, edge_index))


@pytest.mark.parametrize("alpha", ["learned", "per-node"])
def test_learned_alpha_has_the_dense_gradient_and_resets(alpha):
    model, edge_index = LightGCN(9, 4, 2, alpha), undirected(9, 20)
    model.alpha.detach().uniform_()
    a = normalized(adjacency(edge_index, None, 9, 9))
    layers = (torch.matrix_power(a, k) @ model.embedding.weight.double() for k in range(3))
    expected = sum(weight * layer for weight, layer in zip(model.alpha, layers, strict=True))
    same_gradients(model.get_embedding(edge_index), expected, list(model.parameters()))
    model.reset_parameters()
    assert (model.alpha == 1 / 3).all()


@pytest.mark.parametrize("num_nodes", [9, (4, 5)])
def test_edge_dropout_is_unbiased_and_for_training_only(num_nodes):
    edge_index = undirected(9, 20) if num_nodes == 9 else random_edges(4, 5, 20)
    model = LightGCN(num_nodes, 4, 1, edge_dropout=0.4).requires_grad_(False)
    samples = torch.stack([model.get_embedding(edge_index) for _ in range(600)])
    whole = LightGCN(num_nodes, 4, 1, embeddings=model.embedding.weight).get_embedding(edge_index)
    assert samples.std(0).mean() > 0.03
    close(samples.mean(0), whole, 0.02)
    close(model.eval().get_embedding(edge_index), whole)


def test_a_sampled_subgraph_counts_along_n_id():
    model, edge_index = LightGCN((6, 7), 4, 1, "per-node"), random_edges(6, 7, 25)
    model.alpha.detach().uniform_()
    around = edge_index[:, (edge_index[0] == 2) | (edge_index[1] == 3)]
    (users, user), (items, item) = (side.unique(return_inverse=True) for side in around)
    degree = torch.bincount(edge_index[0])[users], torch.bincount(edge_index[1])[items]
    graph = Graph(torch.stack([user, item]), num_nodes=(len(users), len(items)), degree=degree)
    local = torch.stack([(users == 2).nonzero()[0], (items == 3).nonzero()[0]])
    ours, whole = (
        model(graph, local, n_id=(users, items)),
        model(edge_index, torch.tensor([[2], [3]])),
    )
    same_gradients(ours, whole, list(model.parameters()))


def test_other_layers_may_stand_in_convs():
    models, edge_index = twins(9, 4, 2), undirected(9, 20)
    models[0].convs[1] = models[1].convs[1] = pyg.GCNConv(4, 4)
    close(*(model(edge_index) for model in models))


EDGES = torch.tensor([[0, 1], [2, 0]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model(EDGES.flip(0)), r"edge_index\[0\]"),
        (lambda model: model(EDGES, EDGES.flip(0)), r"edge_label_index\[0\]"),
        (lambda model: model(EDGES, -EDGES), "index -1"),
        (lambda model: model(EDGES, EDGES.float()), "integer"),
        (lambda model: model(EDGES, n_id=torch.arange(3)), "pair"),
        (lambda model: model.recommend(EDGES, dst_index=torch.tensor([3])), "dst_index"),
        (lambda model: model.recommend(EDGES, src_index=torch.tensor([-1])), "src_index"),
        (lambda model: model.recommend(EDGES, k=-1), "k must"),
        (lambda model: model.combine(torch.ones(4, 2), EDGES), "shape"),
        (lambda model: model.recommendation_loss(*torch.ones(2, 2), torch.tensor([5])), "node_id"),
        (lambda model: model.recommendation_loss(torch.ones(2), torch.ones(2, 1)), "pair up"),
        (lambda _: LightGCN(5, 4, 2, [1, 2]), "need 3"),
        (lambda _: LightGCN(5, 4, 2, "last"), "single"),
        (lambda _: LightGCN(5, 4, 2, float("nan")), "finite"),
        (lambda _: LightGCN(5, 0), "embedding_dim"),
        (lambda _: LightGCN(5, 4, edge_dropout=1), "edge_dropout"),
        (lambda _: LightGCN(5, 4, embeddings=torch.ones(5, 3)), "shape"),
        (lambda _: LightGCN((2**30, 2**30)), "at most"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises((ValueError, IndexError), match=words):
        call(LightGCN((2, 3), 4))
