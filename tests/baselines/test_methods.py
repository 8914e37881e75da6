"""Each method's loss and gradient against dense float64 formulas."""

import ast
import inspect
from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F

import tgl_lightgcn
from benchmarks import methods
from benchmarks.data import both_ways
from benchmarks.usual_methods import USUAL
from tests.support import RATES, close, mirrored, normalized, polynomial, same_gradients
from tests.training.test_trainer import SMALL, fitted
from tgl_lightgcn import Config, Graph, Trainer, baselines, evaluate, nn, training
from tgl_lightgcn.presets import METHODS
from tgl_lightgcn.training import Sampler

SIDES = (240, 180)


def cross_entropy(a, b, temperature):
    logits = F.normalize(a) @ F.normalize(b).T / temperature
    return (logits.logsumexp(1) - logits.diagonal()).mean()


def bpr(final, user, positive, negative):
    return -(final[user] * (final[positive] - final[negative])).sum(1).sigmoid().log().mean()


class Case:
    """A method as its preset builds it, with one batch on a weighted graph."""

    def __init__(self, name, data, layers):
        index = data[RATES].edge_index
        self.graph = Graph(index, torch.rand(index.size(1)) + 0.5, SIDES)
        self.model = baselines.build(name, data, Config.preset(name, num_layers=layers, **SMALL))
        self.a, self.x = self.dense(self.graph), self.model.embedding.weight
        self.batch = batch = next(Sampler(index, SIDES, 200).epoch(0))
        self.rows = batch.user, batch.positive + 240, batch.negative[:, 0] + 240
        self.distinct = [sorted(set(rows.tolist())) for rows in self.rows[:2]]

    def dense(self, graph):
        return normalized(mirrored(graph.edge_index, graph.edge_weight, *SIDES))

    def noisy_passes(self, noise):
        """Layers 1 to K of each pass, made from the noise that the next ``batch_loss`` draws."""
        layers, state = self.model.num_layers, torch.get_rng_state()
        every = range(1, layers + 1)
        drawn = nn.propagate(self.x, self.graph, self.model.alpha, layers=every, noise=noise)
        torch.set_rng_state(state)
        for outputs, length in zip(drawn.detach().double(), noise, strict=True):
            own = [self.x.double()]
            for output in outputs[1:]:
                clean = self.a @ own[-1]
                added = output - clean.detach()
                connected = self.a.sum(1) > 0  # the sign of a lone node's zeros is 0
                close(added.norm(dim=1), length * connected)
                assert (added * clean).min() > -1e-6
                own.append(clean + added)
            yield torch.stack(own[1:])

    def check(self, expected):
        loss = self.model.batch_loss(self.batch, self.graph)
        same_gradients(loss, expected, [self.x], 1e-4)


@pytest.fixture(params=["auto", "torch"])
def backend(request, monkeypatch):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", request.param)


@pytest.mark.parametrize("layers", [2, 3])
def test_xsimgcl(data, backend, layers):
    case = Case("xsimgcl", data, layers)
    (noisy,) = case.noisy_passes([0.2])
    final = noisy.mean(0)
    contrast = sum(cross_entropy(final[rows], noisy[0, rows], 0.15) for rows in case.distinct)
    case.check(bpr(final, *case.rows) + 0.2 * contrast)
    close(case.model.get_embedding(case.graph), next(case.noisy_passes([0])).mean(0))


@pytest.mark.parametrize("layers", [1, 3])
def test_simgcl(data, backend, layers):
    case = Case("simgcl", data, layers)
    clean, one, other = (noisy.mean(0) for noisy in case.noisy_passes([0, 0.1, 0.1]))
    contrast = sum(cross_entropy(one[rows], other[rows], 0.2) for rows in case.distinct)
    case.check(bpr(clean, *case.rows) + 0.5 * contrast)
    assert (one - other).abs().mean() > 1e-3
    close(case.model.get_embedding(case.graph), clean)


@pytest.mark.parametrize("layers", [1, 3])
def test_sgl(data, backend, layers):
    case, alpha = Case("sgl", data, layers), [1 / (layers + 1)] * (layers + 1)
    case.model.before_epoch(0, case.graph)
    whole, *views = (
        mirrored(g.edge_index, g.edge_weight, *SIDES) for g in (case.graph, *case.model.views)
    )
    for view in views:
        assert torch.equal(view, whole * (view > 0))
        assert view.count_nonzero() / whole.count_nonzero() == pytest.approx(0.9, abs=1e-3)
    assert not torch.equal(*views)
    clean, one, other = (polynomial(normalized(a), case.x, alpha) for a in (whole, *views))
    rows = case.distinct[0] + case.distinct[1]
    case.check(bpr(clean, *case.rows) + 0.1 * cross_entropy(one[rows], other[rows], 0.2))


@pytest.mark.parametrize("layers", [0, 3])
def test_directau(data, backend, layers):
    case = Case("directau", data, layers)
    final = F.normalize(polynomial(case.a, case.x, [1 / (layers + 1)] * (layers + 1)))
    user, item = final[case.rows[0]], final[case.rows[1]]
    m, n = torch.triu_indices(200, 200, 1)
    spread = sum((-2 * (x[m] - x[n]).square().sum(1)).exp().mean().log() for x in (user, item))
    case.check((user - item).square().sum(1).mean() + 2 / 2 * spread)


def test_sgl_draws_new_graphs_for_each_epoch(data):
    config = Config.preset("sgl", validation=0.0, **SMALL)
    trainer, drawn = Trainer(data, config, baselines.build("sgl", data, config)), []
    for _ in range(2):
        trainer.train_epoch()
        drawn.append(trainer.model.views[0].edge_index)
    assert not torch.equal(*drawn)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", METHODS)
def test_a_preset_needs_its_model_and_hands_it_its_settings(data, name):
    edges = data[RATES].num_edges
    changes = {"epochs": 1, "validation": 0.0, "batch_size": edges - 1, "precision": "mixed"}
    config = Config.preset(name, "yelp2018", **changes, **SMALL)
    with pytest.raises(ValueError, match=f"baselines.build\\('{name}'"):
        Trainer(data, config)
    model = baselines.build(name, data, config)
    for side in model.embedding.weight.detach().split(SIDES):
        assert side.abs().max() == pytest.approx((6 / (len(side) + 16)) ** 0.5, rel=0.01)
    assert model.precision == "mixed" and len(fitted(data, config, model)[1]) == 1


def test_a_temperature_is_the_users_or_else_the_methods_own(data):
    for config, options, temperature in (
        (Config.preset("fast"), {}, 0.2),
        (Config.preset("fast", temperature=0.3), {}, 0.3),
        (Config.preset("simgcl", temperature=0.1), {}, 0.1),
        (Config.preset("simgcl"), {"temperature": 0.4}, 0.4),
    ):
        assert baselines.build("simgcl", data, config, **options).temperature == temperature


@pytest.mark.parametrize("name", METHODS)
def test_a_method_uses_public_names_only(name):
    tree = ast.parse(inspect.getsource(getattr(baselines, name)))
    public = {*tgl_lightgcn.__all__, *nn.__all__, *training.__all__, *baselines.__all__}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            assert {alias.name for alias in node.names} <= public
        if isinstance(node, ast.Attribute):
            assert node.attr == "__init__" or not node.attr.startswith("_")


@pytest.mark.parametrize("name", METHODS)
def test_the_benchmarks_usual_form_computes_the_same_loss(data, name):
    ours = {"sgl": {"edge_dropout": 0.0}, "directau": {}}.get(name, {"noise": 0.0})
    model = baselines.build(name, data, Config.preset(name, **SMALL), **ours)
    index, table = data[RATES].edge_index, model.embedding.weight
    batch = next(Sampler(index, SIDES, 200).epoch(0))
    usual = USUAL[name](table, both_ways(data), *ours.values())(torch.stack(batch.rows(240)))
    same_gradients(model.batch_loss(batch, Graph(index, None, SIDES)), usual, [table], 1e-4)


def test_the_benchmark_times_steps_and_scores_the_best_validated_epoch(data, tmp_path):
    run = {"epochs": 3, "patience": 9, "precision": "float32"}
    options = Namespace(**run, dataset="tiny", out=tmp_path, rounds=1, burst=0)
    assert methods.speed("directau", data, options)["usual / mixed"] > 0
    assert set(methods.own_loss(data, options)) == {"built in", "function", "module"}
    config = Config.preset("sgl", **run, validation=0.01, refit=False)
    model = fitted(data, config, baselines.build("sgl", data, config))[0].model
    found = methods.train("sgl", data, options)
    assert found["best epoch"] < found["epochs"] == 3
    assert found["ndcg@20"] == round(evaluate(model, data)["ndcg@20"], 4)
