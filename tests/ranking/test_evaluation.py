from statistics import mean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import metrics as pyg_metrics
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData

from tests.support import RATES
from tgl_lightgcn import GraphFilter, LightGCN, evaluate
from tgl_lightgcn.ranking import MostPopular, evaluation
from tgl_lightgcn.ranking.metrics import pair_metrics

PYG = {
    "recall": "Recall",
    "ndcg": "NDCG",
    "precision": "Precision",
    "hit_rate": "HitRatio",
    "map": "MAP",
    "mrr": "MRR",
}


def hetero(train, test, users, items, kind=RATES):
    data = HeteroData()
    data[kind[0]].num_nodes, data[kind[2]].num_nodes = users, items
    data[kind].edge_index, data[kind].edge_label_index = train, test
    return data


@given(st.integers(0, 999), st.sampled_from([3, 130]), st.sampled_from([0.03, 0.3]))
def test_equals_pygs_metrics_on_a_dense_ranking(monkeypatch, seed, users, density):
    monkeypatch.setattr(evaluation, "_RANKED_AT_ONCE", 2000)
    torch.manual_seed(seed)
    draw = torch.rand(users, 70)
    draw[0, 0] = 1
    seen, held = draw < 0.2, draw > 1 - density
    data, model = hetero(seen.nonzero().T, held.nonzero().T, users, 70), LightGCN((users, 70), 8, 1)
    model.alpha.copy_(torch.tensor([1, 0]))
    # Scores that float32 holds exactly, with the item's number to break ties.
    out = model.embedding.weight.detach().copy_(torch.randint(-30, 30, (users + 70, 8)))
    out[:users, 0], out[users:, 0] = 1, torch.arange(70) / 128
    ranking = (out[:users] @ out[users:].T).masked_fill(seen, -torch.inf).argsort(descending=True)
    ours = evaluate(model, data, k=[1, 5, 20])
    assert len(ours) == 18
    for key, value in ours.items():
        name, k = key.split("@")
        metric = getattr(pyg_metrics, f"LinkPred{PYG[name]}")(int(k))
        metric.update(ranking[:, : int(k)], held.nonzero().T)
        assert value == pytest.approx(float(metric.compute()), abs=1e-5), key


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("scores_itself", [True, False])
def test_the_further_metrics_follow_from_each_users_list(data, exclude_seen, scores_itself):
    train, test = data[RATES].edge_index, data[RATES].edge_label_index
    data[RATES].edge_label_index = test = test[:, test[0] % 5 > 0]
    if scores_itself:
        model = GraphFilter((240, 180))
        scores = model.scorer(train)(torch.arange(240))
    else:
        model = LightGCN((240, 180), 16)
        users, items = model.get_embedding(train).detach().split([240, 180])
        scores = users @ items.T
    if exclude_seen:
        scores[train[0], train[1]] = -torch.inf
    wanted = {u: set(test[1, test[0] == u].tolist()) for u in test[0].unique().tolist()}
    degree = train[1].bincount(minlength=180)
    # An item's band is where the middle of its degree's edges falls among all edges.
    band = [
        int(5 * (degree[degree < d].sum() + degree[degree == d].sum() / 2) / degree.sum())
        for d in degree
    ]
    options = {"exclude_seen": exclude_seen, "popularity": True, "per_user": True}
    got = evaluate(model, data, [3, 10], **options)
    assert got["per_user"]["user"].tolist() == list(wanted)
    for k in (3, 10):
        lists = {user: set(scores[user].topk(k).indices.tolist()) for user in wanted}
        recalls = [len(lists[user] & items) / len(items) for user, items in wanted.items()]
        listed = [item for items in lists.values() for item in items]
        assert got["per_user"][f"recall@{k}"].tolist() == pytest.approx(recalls)
        assert got[f"recall@{k}"] == pytest.approx(mean(recalls))
        assert got[f"coverage@{k}"] == len(set(listed)) / 180
        assert got[f"mean_popularity@{k}"] == pytest.approx(mean(degree[listed].tolist()))
        for number, recall in enumerate(got[f"recall_by_popularity@{k}"]):
            own = {u: {i for i in items if band[i] == number} for u, items in wanted.items()}
            shares = [len(lists[u] & items) / len(items) for u, items in own.items() if items]
            assert recall == pytest.approx(mean(shares))


def test_a_case_worked_by_hand_with_k_past_the_items():
    train = torch.tensor(
        [[0, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 2]]
    )  # popularity falls from item 0 to 3
    test = torch.tensor([[0, 0, 0, 1], [2, 3, 3, 2]])  # user 0 has a repeat; user 2 has nothing
    got = evaluate(
        MostPopular((3, 4)), hetero(train, test, 3, 4, ("user", "buys", "book")), k=[2, 10]
    )
    assert got["recall@2"] == (1 / 2 + 1) / 2 and got["mrr@2"] == (1 / 2 + 1) / 2
    assert got["recall@10"] == 1 and got["precision@10"] == pytest.approx((0.2 + 0.1) / 2)


def test_takes_pygs_model_and_leaves_modes_alone(data):
    ours, theirs = LightGCN((240, 180), 16, edge_dropout=0.5), pyg.LightGCN(420, 16, 3)
    theirs.load_state_dict(ours.state_dict())
    assert evaluate(ours, data) == pytest.approx(evaluate(theirs, data), abs=1e-6)
    assert ours.training


def test_negative_samples_are_not_test_edges(data):
    model, store = LightGCN((240, 180), 16), data[RATES]
    expected, count = evaluate(model, data), store.edge_label_index.size(1)
    store.edge_label_index = torch.cat([store.edge_label_index, store.edge_index], 1)
    with pytest.warns(UserWarning, match="also training edges"):
        assert evaluate(model, data) == expected
    store.edge_label = (torch.arange(store.edge_label_index.size(1)) < count).float()
    assert evaluate(model, data).items() > expected.items()


def test_mistakes_are_named(data):
    model = LightGCN((240, 180), 16)
    for arguments, words in (
        ((LightGCN((180, 240), 8), data), "num_nodes"),
        ((model, data, 0), "k must"),
        ((model, data, []), "k must"),
        ((model, [data]), "HeteroData"),
        ((torch.nn.Linear(1, 1), data), "get_embedding"),
    ):
        with pytest.raises((ValueError, TypeError), match=words):
            evaluate(*arguments)
    model.embedding.weight.detach()[3] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        evaluate(model, data)
    del data[RATES].edge_label_index
    with pytest.raises(ValueError, match="no edge_label_index"):
        evaluate(model, data)


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_and_average_precision_with_ties(edges, others):
    wins = [(edge > other) + (edge == other) / 2 for edge in edges for other in others]
    precisions = [
        sum(score >= edge for score in edges) / sum(score >= edge for score in edges + others)
        for edge in edges
    ]
    found = pair_metrics(torch.tensor(edges).float(), torch.tensor(others).float())
    assert found == pytest.approx({"auc": mean(wins), "ap": mean(precisions)})
