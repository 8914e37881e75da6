import pytest
import torch
import torch.nn.functional as F
from hypothesis import given

from tests.ranking.test_evaluation import hetero
from tests.support import adjacency, close, graphs, power
from tests.training.test_trainer import SMALL, fitted
from tgl_lightgcn import Config, LightGCN, evaluate
from tgl_lightgcn.analysis import (
    fit_alpha,
    influential_neighbours,
    second_order_coefficients,
    smoothness,
)


def coefficients(r):
    shared = torch.einsum("ui,vi,i->uv", r, r, power(r.sum(0), 1))
    return shared * power(r.sum(1)[:, None] * r.sum(1), 0.5)


@given(graphs(bipartite=True))
def test_coefficients_and_smoothness_equal_their_sums(graph):
    edge_index, _, users, items = graph
    data, r = hetero(edge_index, None, users, items), adjacency(edge_index, None, users, items).T
    close(second_order_coefficients(data, 0), coefficients(r)[0], 1e-12)
    others = coefficients(r)[0, 1:]
    found, values = influential_neighbours(data, 0, 3)
    close(values, others[others > 0].sort(descending=True).values[:3])
    close(values, others[found - 1])
    x = torch.randn(users + items, 4).index_fill(0, torch.tensor(0), 0)
    expected = {
        name: float((coefficients(rows) * (units[:, None] - units).square().sum(2)).sum())
        for name, rows, units in zip(
            ("user", "item"), (r, r.T), F.normalize(x.double()).split([users, items]), strict=True
        )
    }
    assert smoothness(x, data) == pytest.approx(expected, abs=1e-9)


def test_fitting_alpha_mends_a_bad_one(data):
    table = fitted(data, Config(epochs=1, **SMALL))[0].model.embedding.weight
    model = LightGCN((240, 180), 16, 3, [1, 0, 0, 0], embeddings=table)
    before = evaluate(model, data)["recall@20"]
    model.alpha.copy_(fit_alpha(model, data))
    assert model.alpha.argmax() > 0 and evaluate(model, data)["recall@20"] > 1.5 * before
