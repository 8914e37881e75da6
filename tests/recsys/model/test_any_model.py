import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric.nn as pyg

from tests.recsys.model.support import log_of
from tests.support import RATES
from tgl_lightgcn import Config, Interactions, LightGCN, Recommender, baselines, evaluate

CONFIG = Config.preset("fast", epochs=1, validation=0.0, device="cpu")


@pytest.mark.parametrize("name", ["pyg", "ngcf", "grmf"])
def test_a_model_of_your_own_is_served_as_it_scores(data, name, tmp_path):
    model = pyg.LightGCN(420, 64, 3) if name == "pyg" else baselines.build(name, data, CONFIG)
    rec = Recommender.fit(data, CONFIG, model=model, progress=False)
    assert rec.model is model
    rec.save(tmp_path / "m")
    rec, test = Recommender.load(tmp_path / "m"), Interactions.from_hetero_data(data, test=True)
    assert rec.evaluate(test) == pytest.approx(evaluate(model, data))
    for refused in (
        lambda: rec.explain("jazz-fan-001", "rock-002"),
        lambda: rec.recommend_for("rock-002"),
        lambda: rec.update(test),
        lambda: rec.model,
    ):
        with pytest.raises((ValueError, AttributeError), match="only the vectors"):
            refused()


@pytest.mark.parametrize(
    "options",
    [{}, {"norm": "l1", "alpha": (0.1, 0.2, 0.7)}, {"normalize": False}, {"edge_dropout": 0.2}],
)
def test_a_plain_lightgcn_of_your_own_is_served_as_the_built_in_is(data, options, tmp_path):
    model = LightGCN((240, 180), 16, 2, **options)
    Recommender.fit(data, CONFIG, model=model, progress=False).save(tmp_path / "m")
    rec, test = Recommender.load(tmp_path / "m"), Interactions.from_hetero_data(data, test=True)
    assert rec.evaluate(test) == pytest.approx(evaluate(model, data))
    own = rec.explain("jazz-fan-001", "rock-002").set_index("term").contribution["own embedding"]
    row = model.embedding.weight[rec.user_ids.index("jazz-fan-001")].detach()
    assert own == pytest.approx(
        float(model.alpha[0]) * rec.embeddings().loc["rock-002"] @ row, abs=1e-3
    )
    assert len(rec.recommend_for("rock-002")) == 10
    assert len(rec.update(test, progress=False).history) == 1 and rec.model.embedding_dim == 16


@pytest.mark.filterwarnings("ignore:.*setting")
@pytest.mark.parametrize("preset", ["fast", "auto", "best"])
@pytest.mark.parametrize(
    "options",
    [{"normalize": False}, {"aggr": "mean"}, {"flow": "target_to_source"}, {"alpha": "learned"}],
)
def test_any_form_of_lightgcn_is_served_under_any_preset(data, preset, options):
    config = Config.preset(preset, epochs=1, refit=False, embedding_dim=16, num_layers=2)
    model = LightGCN((240, 180), 16, 2, **options)
    rec = Recommender.fit(data, config, model=model, progress=False)
    final = model.eval().get_embedding(data[RATES].edge_index).detach()
    np.testing.assert_allclose(rec.snapshot.user_vectors, final[:240], atol=1e-4)
    assert len(rec.recommend(k=3)) == 720


def test_ids_without_rows_line_up_and_are_unknown(data):
    user, item = data[RATES].edge_index
    data[RATES].edge_index = data[RATES].edge_index[:, (user != 3) & (item != 5)]
    model = baselines.build("mf", data, CONFIG)
    rec = Recommender.fit(data, CONFIG, model=model, progress=False)
    table = pd.DataFrame(model.embedding.weight.detach()[240:].numpy(), data["item"].ids)
    assert np.array_equal(rec.embeddings(), table.loc[rec.item_ids])
    assert data["user"].ids[3] not in rec.user_ids and data["item"].ids[5] not in rec.item_ids


def test_a_model_with_no_vectors_is_refused_before_training(data):
    with pytest.raises(TypeError, match="no vectors to serve"):
        Recommender.fit(data, CONFIG, model=torch.nn.Linear(1, 1))


def test_given_vectors(tmp_path):
    seen, items = log_of(("b", "x"), ("a", "y")), torch.tensor([[3.0], [2.0]], requires_grad=True)
    by_position = Recommender.from_embeddings(np.array([[1], [2]]), items, seen)
    assert by_position.recommend().values.tolist() == [["a", "x", 3, 1], ["b", "y", 4, 1]]
    more = pd.DataFrame([[5.0], [2.0], [3.0]], ["z", "y", "x"])
    Recommender.from_embeddings(by_position.embeddings("user"), more, seen).save(tmp_path / "m")
    assert Recommender.load(tmp_path / "m").recommend("b").item.tolist() == ["z", "y"]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (np.ones((3, 2)), "the log has 2 items"),
        (np.ones((2, 3)), r"must be float32 \[2, 2\]"),
        (np.ones(2), "must be a table"),
        (np.full((2, 2), np.nan), "NaN"),
        (pd.DataFrame(np.ones((2, 2)), ["x", "x"]), "distinct"),
        (pd.DataFrame(np.ones((2, 2)), ["x", "z"]), "Unknown item 'y'"),
    ],
)
def test_wrong_vectors(items, words):
    with pytest.raises((ValueError, KeyError), match=words):
        Recommender.from_embeddings(np.ones((2, 2)), items, log_of(("b", "x"), ("a", "y")))
