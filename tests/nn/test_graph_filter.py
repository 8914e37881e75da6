import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RATES, adjacency, close, graphs, normalized, power, same_gradients
from tgl_lightgcn import GraphFilter, LightGCN, evaluate
from tgl_lightgcn.nn import Blend
from tgl_lightgcn.ranking import MostPopular


@given(
    graphs(bipartite=True),
    st.integers(1, 9),
    st.sampled_from([1, 1.5, 10]),
    st.sampled_from([0, 0.4]),
)
def test_equals_the_filter_on_the_spectrum(graph, order, flatness, beta):
    edge_index, weight, users, items = graph
    r = adjacency(edge_index, weight, users, items).T
    values, vectors = torch.linalg.eigh((tilde := normalized(r, bipartite=True)).T @ tilde)
    nodes = np.cos((np.arange(order + 1) + 0.5) * np.pi / (order + 1))
    curve = np.polyfit(nodes, 0.5 - np.sign(nodes) * np.abs(nodes) ** flatness / 2, order)
    core = vectors * torch.from_numpy(np.polyval(curve, 1 - 2 * values.numpy())) @ vectors.T
    rows = torch.rand(3, items, requires_grad=True)
    expected = (rows * power(r.sum(0), beta)) @ core * power(r.sum(0), -beta)
    out = GraphFilter((users, items), order, flatness, beta)(rows, edge_index, weight)
    same_gradients(out, expected, [rows], 1e-4)


def test_beats_most_popular_with_no_training(data):
    filtered, popular = (evaluate(model((240, 180)), data) for model in (GraphFilter, MostPopular))
    assert filtered["recall@20"] > 1.4 * popular["recall@20"]


def test_a_blend_scales_each_part_by_its_best_unseen_scores(data):
    edge_index, users = data[RATES].edge_index, torch.tensor([0, 7, 239])
    model, low_pass = LightGCN((240, 180), 16), GraphFilter((240, 180))
    out, seen = model.get_embedding(edge_index), adjacency(edge_index, None, 240, 180).T[users]
    parts = out[users] @ out[240:].T, low_pass(seen.float(), edge_index)
    learned, filtered = (
        part / part.masked_fill(seen > 0, -torch.inf).topk(20).values.mean(1, keepdim=True)
        for part in parts
    )
    with torch.no_grad():
        close(Blend(model, low_pass, 0.3).scorer(edge_index)(users), 0.7 * learned + 0.3 * filtered)


@pytest.mark.parametrize("arguments", [(9,), ((3, 3), 0), ((3, 3), 8, -1)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match="must be"):
        GraphFilter(*arguments)
