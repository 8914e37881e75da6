"""Exports, traces and transforms take plain operators, and give PyG's numbers."""

import pytest
import torch
from torch.func import functional_call, grad, vmap
from torch_geometric import nn as pyg

from tests.support import close, python, random_edges, same_gradients, undirected
from tgl_lightgcn import HeteroLightGCN, LGConv, LightGCN, nn
from tgl_lightgcn.nn.scores import Score

BUYS, KNOWS = ("user", "buys", "item"), ("user", "knows", "user")
ANY_EDGES = {1: torch.export.Dim.DYNAMIC}
ALONE = """
import sys, torch
edges, pairs, expected = torch.load(sys.argv[1] + ".pt")
torch.testing.assert_close(torch.export.load(sys.argv[1] + ".pt2").module()(edges, pairs), expected)
assert not {"tgl_lightgcn", "torch_geometric"} & set(sys.modules)
"""


class Friends(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = HeteroLightGCN({"user": 9, "item": 9}, 4, 2, {}, {"item": 3}, mirror=True)
        self.register_buffer("x", torch.randn(9, 3))

    def forward(self, edges, pairs):
        return self.model({BUYS: edges, KNOWS: edges}, pairs, BUYS, x_dict={"item": self.x})


class Lists(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = LightGCN((9, 9), 4, 2)

    def forward(self, edges, pairs):
        return self.model.recommend(edges, src_index=pairs[0], k=2)


def by_cosines():
    model = LightGCN(9, 4, 2)
    model.ranks_by = Score(0.2)
    return model


MODELS = {
    "pyg": lambda: LightGCN(9, 4, 2),
    "pair": lambda: LightGCN((9, 9), 4, 2, "learned"),
    "cosines": by_cosines,
    "hetero": Friends,
    "lists": Lists,
}


def inputs(count):
    return undirected(9, count), random_edges(9, 9, count // 3)


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_an_export_has_plain_operators_and_takes_other_edges(make):
    model, other = make().eval(), inputs(20)
    program = torch.export.export(model, inputs(12), dynamic_shapes=(ANY_EDGES,) * 2)
    assert "tgl_lightgcn" not in {getattr(n.target, "namespace", "") for n in program.graph.nodes}
    close(program.module()(*other), model(*other))
    # The program may fail with gradients turned off.
    with torch.enable_grad(), pytest.raises((IndexError, RuntimeError), match="out of"):
        program.module()(other[0], other[1] + 9)


def test_an_export_runs_without_the_package(tmp_path):
    model, other = LightGCN(9, 4, 2).eval(), inputs(12)
    torch.export.save(torch.export.export(model, inputs(12), strict=True), tmp_path / "model.pt2")
    torch.save((*other, model(*other).detach()), tmp_path / "model.pt")
    python("-c", ALONE, tmp_path / "model")


def test_onnx_gives_the_scores_of_other_edges(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, path, (edges, pairs) = MODELS["pair"]().eval(), tmp_path / "model.onnx", inputs(20)
    model.ranks_by = Score(0.2)
    options = {"input_names": ["edges", "pairs"], "dynamic_shapes": (ANY_EDGES,) * 2}
    torch.onnx.export(model, inputs(12), path, dynamo=True, verbose=False, **options)
    session = onnxruntime.InferenceSession(path)
    (found,) = session.run(None, {"edges": edges.numpy(), "pairs": pairs.numpy()})
    close(torch.from_numpy(found), model(edges, pairs))


@pytest.mark.parametrize(
    "options", [{}, {"norm": "left", "flow": "target_to_source"}, {"aggr": "max"}]
)
def test_a_scripted_layer_equals_the_eager_one(options):
    conv, weight = LGConv(**options), torch.rand(30, requires_grad=True)
    scripted = torch.jit.script(conv)
    x, y = torch.randn(9, 4, requires_grad=True), torch.randn(6, 4, requires_grad=True)
    for arguments in ((x, undirected(9, 15)), ((x, y), random_edges(9, 6, 30), weight)):
        same_gradients(scripted(*arguments), conv(*arguments), [x, y, weight])
    with pytest.raises(RuntimeError, match="out of"):
        scripted(x, undirected(9, 15).fill_(-1))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["pyg", "pair"])
def test_a_trace_follows_new_edges(name):
    model, other = MODELS[name](), inputs(20)
    close(torch.jit.trace(model, inputs(12))(*other), model(*other))


def test_vmap_over_samples_weights_and_tables():
    (edges, pairs), tables, weights = inputs(12), torch.randn(3, 9, 4), torch.rand(3, 24)

    def results(module):
        conv, model = module.LGConv(), module.LightGCN(9, 4, 2)

        def score(table, pair, weight=None):
            call = edges, pair, weight
            return functional_call(model, {"embedding.weight": table}, call).sum()

        model.embedding.weight.data = tables[0]
        return (
            vmap(conv, (0, None))(tables, edges),
            vmap(conv, (None, None, 0))(tables[0], edges, weights),
            vmap(grad(score), (None, 1))(tables[0], pairs[:, :, None]),
            vmap(grad(score, 2), (0, None, 0))(tables, pairs, weights),
            vmap(lambda weight: model.recommend(edges, weight, k=1))(weights),
        )

    for found, expected in zip(results(nn), results(pyg), strict=True):
        close(found, expected)


@pytest.mark.parametrize("learns_weights", [False, True])
def test_vectorised_jacobians_and_hessians(learns_weights):
    (edges, pairs), table = inputs(12), torch.randn(9, 3)
    point = (table, torch.rand(24))[: 1 + learns_weights]

    def results(module):
        model = module.LightGCN(9, 3, 2)

        def scores(table, weight=None):
            own = {"embedding.weight": table}
            some = functional_call(model, own, (edges, pairs, weight))
            return torch.cat([some, functional_call(model, own, (edges, None, weight))])

        functional = torch.autograd.functional
        hessian = functional.hessian(lambda *x: scores(*x).sin().sum(), point, vectorize=True)
        return *functional.jacobian(scores, point, vectorize=True), *sum(hessian, ())

    for found, expected in zip(results(nn), results(pyg), strict=True):
        close(found, expected.nan_to_num(), 1e-4)


@pytest.mark.parametrize("name", ["pair", "cosines", "hetero"])
def test_autocast_changes_no_list(name):
    model, edges = MODELS[name](), undirected(9, 12)
    arguments, options = (edges,), {"k": 4, "return_scores": True}
    if name == "hetero":
        model, arguments = model.model, ({BUYS: edges}, BUYS)
        options["x_dict"] = {"item": torch.randn(9, 3)}
    with torch.autocast("cpu"):
        inside = model.recommend(*arguments, **options)
    torch.testing.assert_close(inside, model.recommend(*arguments, **options), rtol=0, atol=0)


def test_propagate_refuses_the_edges_of_the_pair_form_and_takes_dropped_ones():
    x, alpha = torch.randn(16, 4), [0.5, 0.5]
    with pytest.raises(ValueError, match="from users to items"):
        nn.propagate(x, random_edges(9, 7, 40), alpha)
    dropped = undirected(16, 60)[:, 10:]
    close(nn.propagate(x, dropped, alpha), (x + pyg.LGConv()(x, dropped)) / 2)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_sample_whose_edges_run_one_way_gives_no_warning():
    edges, n_id = torch.tensor([[1, 2, 3], [0, 0, 0]]), torch.tensor([7, 2, 5, 0])
    model = LightGCN(9, 4)
    close(model.get_embedding(edges, n_id=n_id), model.embedding.weight[n_id] / 4)
