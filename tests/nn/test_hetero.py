"""``HeteroLightGCN`` against PyG's ``HeteroConv`` over dense float64 layers."""

import copy
from unittest import mock

import pytest
import torch
from torch.nn import Parameter
from torch_geometric.nn import HeteroConv, MessagePassing

from tests.support import adjacency, close, normalized, random_edges, same_gradients, undirected
from tgl_lightgcn import Graph, HeteroLightGCN, LightGCN, kernels
from tgl_lightgcn.nn import fast_path
from tgl_lightgcn.nn.node_types import weight_of
from tgl_lightgcn.nn.stack import stack_of

COUNTS = {"user": 8, "item": 6, "tag": 3}
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought_by", "user")
KNOWS, TAGS = ("user", "knows", "user"), ("tag", "marks", "item")


class Dense(MessagePassing):
    def __init__(self, factor, powers):
        super().__init__()
        self.factor, self.powers = [factor], powers

    def forward(self, x, edge_index, edge_weight=None):
        source, target = x if isinstance(x, tuple) else (x, x)
        a = adjacency(edge_index, edge_weight, len(source), len(target))
        return self.factor[0] * normalized(a, *self.powers, isinstance(x, tuple)) @ source


def reference(model, edges, x_dict=None, edge_weights=None, powers=(0.5, 0.5)):
    conv = HeteroConv({kind: Dense(model.weights.get(kind, 1), powers) for kind in edges})
    layer = dict(zip(COUNTS, model.embedding.weight.double().split([8, 6, 3]), strict=True))
    for kind, x in (x_dict or {}).items():
        projected = x.to_dense().double() @ model.projections[kind].weight.double().T
        layer[kind] = layer[kind] + model.weights.get(kind, 1) * projected
    total = model.alpha[0] * torch.cat(list(layer.values()))
    for factor in model.alpha[1:]:
        out = conv(layer, edges, edge_weight_dict=edge_weights or {})
        layer = {kind: out.get(kind, 0 * layer[kind]) for kind in COUNTS}
        total = total + factor * torch.cat(list(layer.values()))
    return total


def joined(by_type):
    assert list(by_type) == list(COUNTS)
    return torch.cat(list(by_type.values()))


@pytest.fixture
def edges():
    buys = random_edges(8, 5, 20)  # the last item has no edge
    return {BUYS: buys, BOUGHT: buys.flip(0), KNOWS: undirected(8, 6), TAGS: random_edges(3, 5, 7)}


pytestmark = pytest.mark.filterwarnings("ignore:There exist node types", "ignore:Sparse CSR")


@pytest.mark.parametrize("learned", ["nothing", "types", "edges", "alpha", "hooked"])
@pytest.mark.parametrize("layout", [None, torch.strided, torch.sparse_coo, torch.sparse_csr])
def test_numbers_and_gradients_are_those_of_hetero_conv(edges, learned, layout):
    weights = {KNOWS: Parameter(torch.tensor(0.3)) if learned == "types" else 0.3, TAGS: -2}
    features, x_dict = torch.randn(6, 4).relu(), None
    if layout is not None:
        x_dict = {
            "item": features if layout == torch.strided else features.to_sparse(layout=layout)
        }
    options = {"alpha": "learned" if learned == "alpha" else None, "norm": (0.7, 0.2)}
    model = HeteroLightGCN(
        COUNTS, 5, 3, {**weights, "item": 0.5}, x_dict and {"item": 4}, **options
    )
    for parameter in model.projections.parameters():
        torch.nn.init.normal_(parameter)
    if learned == "hooked":
        model.convs[1].register_forward_hook(lambda *_: None)
    of_edges = {BUYS: torch.rand(20).add(0.1).requires_grad_(learned == "edges")}
    inputs = [*model.parameters(), *[of_edges[BUYS]] * (learned == "edges")]
    expected = reference(model, edges, x_dict, of_edges, (0.7, 0.2))
    same_gradients(joined(model.get_embedding(edges, x_dict, of_edges)), expected, inputs)
    blocks = {**edges, BUYS: Graph(edges[BUYS], of_edges[BUYS], (8, 6))}
    rows = torch.tensor([13, 2, 16, 2])
    same_gradients(model.embed(blocks, rows, x_dict=x_dict), expected[rows], inputs)
    assert (fast_path.fused_form(model) is not None) == (learned in ("nothing", "edges"))


@pytest.mark.parametrize("norm", [(0.5, 0.5), (1.0, 0.0)])
@pytest.mark.parametrize("one_way", [False, True])
def test_mirror_adds_each_reverse(edges, norm, one_way):
    model = HeteroLightGCN(COUNTS, 5, weights={TAGS: 0.4}, mirror=True, norm=norm)
    given = {BUYS: edges[BUYS], TAGS: edges[TAGS], KNOWS: edges[KNOWS][:, : 6 if one_way else 12]}
    found, marked = joined(model.get_embedding(given)), ("item", "marked_by", "tag")
    model.weights[marked] = 0.4
    expected = reference(model, {**edges, marked: edges[TAGS].flip(0)}, powers=norm)
    same_gradients(found, expected, [model.embedding.weight])


def test_one_mirrored_edge_type_is_the_pair_form(edges):
    model = HeteroLightGCN({"user": 8, "item": 6}, 5, mirror=True, edge_dropout=0.3)
    pair_form = LightGCN((8, 6), 5, embeddings=model.embedding.weight, edge_dropout=0.3)
    graph, found = Graph(edges[BUYS], None, (8, 6)), []
    graph = graph.with_side_data({BUYS: graph}, {})
    for one in (model, pair_form):
        torch.manual_seed(3)
        found.append(one.embed(graph))
        one.eval()
    close(*found)
    given, pairs = {BUYS: edges[BUYS]}, random_edges(8, 6, 5)
    close(model(given, pairs, BUYS), pair_form(graph, pairs))
    assert torch.equal(model.recommend(given, BUYS, k=3), pair_form.recommend(graph, k=3))


def test_dropout_is_the_same_in_one_matrix_and_block_by_block(edges):
    model, found = HeteroLightGCN(COUNTS, 5, edge_dropout=0.4), []
    for _ in range(2):
        torch.manual_seed(3)
        found.append(model.embed(edges))
        model.convs[0].register_forward_hook(lambda *_: None)
    same_gradients(*found, [model.embedding.weight])
    assert not torch.allclose(found[0], model.eval().embed(edges))


def test_the_matrix_is_made_once_and_follows_every_change(edges):
    model = HeteroLightGCN(COUNTS, 5, 1, alpha="single")

    def matrix():
        return stack_of(model, dict(edges)).matrix((0.5, 0.5), False)

    assert matrix() is matrix()
    for change in (lambda: edges[TAGS][1].fill_(2), lambda: model.weights.update({KNOWS: 3})):
        change()
        product = kernels.to_torch(matrix().csr) @ model.embedding.weight
        close(product, reference(model, edges))


def test_what_has_the_weight_0_is_not_read(edges):
    other = ("user", "visits", "shop")
    model = HeteroLightGCN(COUNTS, 5, weights={other: 0, "item": 0})
    found = model.get_embedding({**edges, other: None}, {"item": None})
    close(joined(found), reference(model, edges))


def test_learned_weights_are_parameters_that_copy_and_reset(edges):
    weight = Parameter(torch.tensor([0.5]))
    model = HeteroLightGCN(COUNTS, 5, weights={BUYS: weight, BOUGHT: weight})
    twin = copy.deepcopy(model)
    assert len(list(twin.parameters())) == 2
    twin.embed(edges).square().sum().backward()
    torch.optim.SGD(twin.parameters(), 1.0).step()
    assert weight == 0.5 != weight_of(twin, BOUGHT)
    twin.reset_parameters()
    assert weight_of(twin, BUYS) == 0.5


@pytest.mark.parametrize("norm", [(0.5, 0.5), (1.0, 0.0)])
def test_learned_weights_of_mirrored_types_run_as_one_matrix(edges, norm):
    weight, of_edges = Parameter(torch.tensor(0.3)), torch.rand(20, requires_grad=True)
    weights = {KNOWS: weight, TAGS: 0.0}
    model = HeteroLightGCN(COUNTS, 5, weights=weights, mirror=True, norm=norm)
    backend = kernels.backend(weight)
    given = {BUYS: edges[BUYS], KNOWS: edges[KNOWS]}
    model.get_embedding(given, None, {BUYS: of_edges})["user"].sum().backward()
    with mock.patch.object(backend, "sort", None):  # the edges are sorted already
        found = joined(model.get_embedding(given, None, {BUYS: of_edges}))
        both = {**given, BOUGHT: edges[BOUGHT]}
        expected = reference(model, both, None, {BUYS: of_edges, BOUGHT: of_edges}, norm)
        same_gradients(found, expected, [*model.parameters(), of_edges])


def test_every_method_takes_features(edges):
    model = HeteroLightGCN(COUNTS, 5, in_channels={"item": 4})
    x_dict, pairs = {"item": torch.randn(6, 4)}, random_edges(8, 6, 5)
    final = reference(model, edges, x_dict)
    scores = final[:8] @ final[8:14].T
    close(model.get_layers(edges, x_dict=x_dict).mean(0), final)
    close(model.embed(edges, x_dict=x_dict), final)
    close(model.combine(model.embedding.weight, edges, x_dict=x_dict), final)
    close(model(edges, pairs, BUYS, x_dict=x_dict), scores[pairs[0], pairs[1]])
    found = model.predict_link(edges, pairs, edge_type=BUYS, prob=True, x_dict=x_dict)
    close(found, scores[pairs[0], pairs[1]].sigmoid())
    users, items = model.get_vectors(edges, BUYS, x_dict=x_dict)
    close(users @ items.T, scores)
    best = model.recommend(edges, BUYS, exclude_seen=False, x_dict=x_dict)
    assert torch.equal(best[:, 0], scores.argmax(1))
    first, same = model.get_layers(edges, x_dict=x_dict)[0], torch.zeros(1)
    loss = model.recommendation_loss(same, same, lambda_reg=1.0, x_dict=x_dict)
    close(loss, first.square().sum() + torch.tensor(2.0).log())


def test_a_sample_counts_along_its_ids(edges):
    whole = HeteroLightGCN({"user": 20, "item": 10, "tag": 5}, 5, in_channels={"item": 4})
    n_id = {kind: torch.randperm(whole.num_nodes[kind])[:count] for kind, count in COUNTS.items()}
    rows = torch.cat([n_id[kind] + whole.offsets[kind] for kind in COUNTS])
    part = HeteroLightGCN(COUNTS, 5, embeddings=whole.embedding.weight[rows])
    part.projections = whole.projections
    x_dict, pairs = {"item": torch.randn(6, 4)}, random_edges(8, 6, 5)
    expected = reference(part, edges, x_dict)
    close(joined(whole.get_embedding(edges, x_dict, n_id=n_id)), expected)
    found = whole(edges, pairs, BUYS, x_dict=x_dict, n_id=n_id)
    close(found, (expected[pairs[0]] * expected[8 + pairs[1]]).sum(1))


def test_a_type_within_one_node_type_never_lists_a_node_or_its_neighbours(edges):
    one_way = edges[KNOWS][:, :6]
    best = HeteroLightGCN(COUNTS, 5, mirror=True).recommend({KNOWS: one_way}, KNOWS, k=8)
    allowed = adjacency(edges[KNOWS], None, 8, 8) + torch.eye(8) == 0
    assert [sorted(set(row) - {-1}) for row in best.tolist()] == [
        row.nonzero().view(-1).tolist() for row in allowed
    ]


def test_wrong_input_is_named(edges):
    plain, x = HeteroLightGCN(COUNTS, 5), torch.ones(6, 4)
    featured = HeteroLightGCN(COUNTS, 5, in_channels={"item": 4})
    for call, message in (
        (lambda: HeteroLightGCN((8, 6)), "dict by node type"),
        (lambda: HeteroLightGCN(COUNTS, weights={("user", "x", "shop"): 1}), "shop"),
        (lambda: HeteroLightGCN(COUNTS, weights={BUYS: float("nan")}), "finite"),
        (lambda: HeteroLightGCN(COUNTS, in_channels={"shop": 3}), "shop"),
        (lambda: plain.get_embedding(edges[BUYS]), "edge_index_dict"),
        (lambda: plain.get_embedding({BUYS: edges[BUYS] + 6}), "buys.*out of range"),
        (lambda: plain.get_embedding({BUYS: edges[BUYS]}, None, {TAGS: x}), "marks"),
        (lambda: plain.get_embedding(edges, {"item": x}), "in_channels"),
        (lambda: featured.get_embedding(edges), "pass them as x_dict"),
        (lambda: featured.get_embedding(edges, {"item": x[1:]}), r"\[6, 4\]"),
    ):
        with pytest.raises((TypeError, ValueError, IndexError), match=message):
            call()
    with pytest.warns(UserWarning, match="knows"):
        HeteroLightGCN(COUNTS, weights={KNOWS: 2}).get_embedding({BUYS: edges[BUYS]})
