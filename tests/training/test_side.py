"""``Trainer(side=...)``: further edge types, node types and features."""

import copy
import warnings
from dataclasses import replace

import pytest
import torch
from torch_geometric.transforms import ToUndirected

from tests.support import RATES, adjacency, close, is_fused, normalized, polynomial, random_edges
from tests.training.test_own_model import Named, Terms
from tests.training.test_trainer import SMALL, backend, fitted, table  # noqa: F401
from tgl_lightgcn import Config, HeteroLightGCN, LightGCN, Trainer, baselines, evaluate
from tgl_lightgcn.nn import bpr_loss, l2_penalty
from tgl_lightgcn.nn.node_types import weight_of
from tgl_lightgcn.training import Sampler

FRIENDS, VIEWS, TAGS = ("user", "knows", "user"), ("user", "views", "item"), ("item", "has", "tag")
WEIGHTS = {FRIENDS: 0.3, VIEWS: 0.5, TAGS: 0.2, "item": 2.0}
COUNTS, FIRST = {"user": 240, "item": 180, "tag": 7}, {"user": 0, "item": 240, "tag": 420}
CONFIG = Config(epochs=1, batch_size=1024, l2=0.1, **SMALL)


@pytest.fixture
def rich(data):
    data["tag"].num_nodes, data["item"].x = 7, torch.randn(180, 5)
    friends = random_edges(240, 240, 200)
    data[FRIENDS].edge_index = torch.cat([friends, friends.flip(0)], 1)
    data[VIEWS].edge_index = torch.cat([data[RATES].edge_index, random_edges(240, 180, 500)], 1)
    data[TAGS].edge_index = random_edges(180, 7, 300)
    return data


def trained(data, config=CONFIG, model=None, folder=None, **options):
    trainer = Trainer(data, config, model, **options)
    trainer.fit(folder, progress=False)
    return trainer


def block_matrix(data):
    a = torch.zeros(427, 427, dtype=torch.float64)
    for kind in (RATES, FRIENDS, VIEWS, TAGS):
        source, target = (slice(FIRST[end], FIRST[end] + COUNTS[end]) for end in kind[::2])
        block = adjacency(data[kind].edge_index, None, COUNTS[kind[0]], COUNTS[kind[2]])
        block = WEIGHTS.get(kind, 1) * normalized(block, bipartite=True)
        a[target, source] += block
        if kind != FRIENDS:
            a[source, target] += block.T
    return a


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("way", ["fused", "sparse", "autograd", "batch_loss"])
def test_an_epoch_follows_plain_torch(rich, way):
    x, options = (
        rich["item"].x.double(),
        {"optimizer": torch.optim.Adam} if way == "autograd" else {},
    )
    rich["item"].x = rich["item"].x.to_sparse() if way == "sparse" else rich["item"].x
    trainer = Trainer(rich, CONFIG, Terms if way == "batch_loss" else None, side=WEIGHTS, **options)
    projection, a = trainer.model.projections["item"].weight, block_matrix(rich)
    own = [p.detach().double().requires_grad_() for p in (table(trainer), projection)]
    adam = torch.optim.Adam(own)

    def layer_zero():
        return own[0] + torch.nn.functional.pad(2 * x @ own[1].T, (0, 0, 240, 7))

    for batch in Sampler(rich[RATES].edge_index, (240, 180), 1024):
        first, rows = layer_zero(), torch.stack(batch.rows(240))
        adam.zero_grad()
        ranking = bpr_loss(*polynomial(a, first, [0.25] * 4)[rows])
        (ranking + 0.1 * l2_penalty(*first[rows])).backward()
        adam.step()
    trainer.train_epoch()
    assert is_fused(trainer) == (way in ("fused", "sparse"))
    assert (table(trainer) - own[0]).abs().mean() < 1e-7
    close(projection, own[1])
    final = trainer.model.get_embedding(rich.edge_index_dict, rich.x_dict)
    close(torch.cat(list(final.values())), polynomial(a, layer_zero(), [0.25] * 4), 1e-4)


def test_without_side_the_result_is_unchanged_and_one_warning_names_the_rest(rich):
    with pytest.warns(UserWarning, match=r"knows.*views.*has.*data\['item'\]\.x") as seen:
        ignoring = trained(rich)
    assert ["rated_by" in str(w.message) for w in seen if w.category is UserWarning] == [False]
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        silent = trained(rich, side=[])
        plain = trained(rich.edge_type_subgraph([RATES]), side=[])
    assert torch.equal(table(ignoring), table(plain)) and torch.equal(table(silent), table(plain))


@pytest.mark.parametrize("own", [False, True], ids=["built by Trainer", "built by the user"])
def test_a_held_out_pair_is_in_no_edge_type(rich, own):
    del rich["item", "rated_by", "user"]
    data = ToUndirected()(rich)
    model = HeteroLightGCN(COUNTS, 16, in_channels={"item": 5}) if own else None
    trainer = Trainer(data, CONFIG.replace(validation=0.3), model, side=None if own else WEIGHTS)
    held, blocks = trainer._held.keys(), trainer._steps.graph().blocks
    between = [kind for kind in blocks if {*kind[::2]} == {"user", "item"}]
    assert len(between) == (4 if own else 2)
    for kind in between:
        user, item = (
            blocks[kind].edge_index if kind[0] == "user" else blocks[kind].edge_index.flip(0)
        )
        assert len(user) > 1000 and not torch.isin(user * 180 + item, held).any()


@pytest.mark.parametrize("preset", ["fast", "best", "auto"])
def test_validation_is_that_of_the_model_which_also_recommends(rich, preset):
    config = Config.preset(preset, epochs=2, refit=False, **SMALL)
    trainer = Trainer(rich, config, side={FRIENDS: 0.3, TAGS: 0.2, "item": 1.0})
    best = max(record["val_ndcg@20"] for record in trainer.fit(progress=False))
    inner, model = rich.clone(), trainer.model
    inner[RATES].edge_index, inner[RATES].edge_label_index = (
        rich[RATES].edge_index[:, ~trainer._setup.validation.mask],
        trainer._held.pairs,
    )
    unblended = copy.copy(model)
    unblended.ranks_by = replace(model.ranks_by, graph_filter=None)
    assert evaluate(unblended, inner)["ndcg@20"] == pytest.approx(best, abs=1e-4)
    found = model.recommend(rich.edge_index_dict, RATES, k=20, x_dict=rich.x_dict)
    test = adjacency(rich[RATES].edge_label_index, None, 240, 180).T
    hit_rate = test.gather(1, found).amax(1)[test.any(1)].mean()
    assert evaluate(model, rich)["hit_rate@20"] == pytest.approx(hit_rate)


def test_any_edge_type_may_be_predicted_in_a_table_of_any_order(rich):
    del rich["item", "rated_by", "user"]
    likes = ("user", "likes", "item")
    rich[likes].update(rich[RATES])
    del rich[RATES]
    ours = Trainer(rich, CONFIG, edge_type=likes, side=WEIGHTS)
    theirs = HeteroLightGCN(dict(reversed(COUNTS.items())), 16, in_channels={"item": 5})
    with torch.no_grad():
        theirs.embedding.weight.copy_(torch.cat(table(ours).split([240, 180, 7])[::-1]))
        theirs.projections["item"].weight.zero_()
    ours.fit(progress=False)
    trained(rich, CONFIG, theirs, edge_type=likes, side=WEIGHTS)
    close(theirs.embedding.weight[187:], table(ours)[:240], 1e-4)
    assert evaluate(theirs, rich) == pytest.approx(evaluate(ours.model, rich), abs=1e-3)


@pytest.mark.parametrize("cls", [Named, HeteroLightGCN, baselines.XSimGCL])
def test_a_subclass_gets_the_side_data(rich, cls):
    model = trained(rich, CONFIG, cls, side=WEIGHTS).model
    assert isinstance(model, cls) and model.projections["item"].weight.any()
    assert model.embedding.weight[420:].any() and evaluate(model, rich)["recall@20"] > 0


def test_a_weight_may_be_learned(rich):
    weight = torch.nn.Parameter(torch.tensor(0.5))
    model = trained(rich, side={VIEWS: weight}).model
    assert weight_of(model, VIEWS) != 0.5 and weight == 0.5


def test_validation_gives_noise_little_weight_and_a_resume_agrees(data, tmp_path):
    index = data[RATES].edge_index
    sparse = torch.rand(index.size(1)) < 0.3
    data[RATES].edge_index, data[VIEWS].edge_index = index[:, sparse], index[:, ~sparse]
    data[FRIENDS].edge_index = random_edges(240, 240, 240)
    config = Config.preset("fast", epochs=3, validation=0.3, refit_epochs=1, **SMALL)
    first = trained(data, config, folder=tmp_path, side="all")
    assert first.side_weights[VIEWS] > 0 and first.side_weights[FRIENDS] < 0.25
    again = Trainer(data, config, side="all")
    again.fit(tmp_path, progress=False)
    assert again.side_weights == first.side_weights and torch.equal(table(again), table(first))
    assert again.model.weights == first.model.weights
    assert torch.equal(table(trained(data, config, side=first.side_weights)), table(first))


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ({}, 1 / 16),
        ({1 / 4: 1, 1.0: 1}, 1 / 16),
        ({1 / 4: 3, 1.0: 4}, 1 / 4),
        ({1 / 16: -3, 1.0: 3}, 1.0),
        ({1 / 16: -3}, 0.0156),
        ({1 / 16: -3, 0.0156: -3}, 0),
    ],
)
def test_a_small_weight_must_not_harm_and_a_large_one_must_help(rich, gains, expected):
    def score(weights):
        """100 users, whose mean gain is ``gains`` of the weight, in standard errors."""
        noise = torch.nn.functional.layer_norm(torch.randn(100), [100]) * bool(weights[VIEWS])
        return noise + gains.get(weights[VIEWS], 0) / 10

    assert Trainer(rich, CONFIG, side=[VIEWS])._setup.side.choose_weights(score) == [expected]


@pytest.mark.parametrize("change", ["edges", "features", "weight"])
def test_a_checkpoint_of_other_side_data_is_refused(rich, tmp_path, change):
    trained(rich, folder=tmp_path, side=WEIGHTS)
    rich[TAGS].edge_index[1, 0] += (change == "edges") * (
        1 - 2 * rich[TAGS].edge_index[1, 0].sign()
    )
    rich["item"].x[0, 0] += change == "features"
    with pytest.raises(ValueError, match="other side data"):
        trained(rich, folder=tmp_path, side=WEIGHTS | {VIEWS: 0.5 + (change == "weight")})


def test_mistakes_are_named(rich):
    for options, words in (
        ({"side": ["user"]}, "neither an edge type"),
        ({"side": {VIEWS: "much"}}, "finite number"),
        ({"side": {RATES: 0}}, "the weight 0"),
        ({"side": "all", "model": LightGCN((240, 180), 16)}, "Pass its class"),
        ({"side": "all", "model": baselines.NGCF}, "needs a LightGCN"),
        ({"edge_type": ("user", "buys", "item")}, "edge_type="),
        ({"model": HeteroLightGCN(COUNTS | {"tag": 6}, 16)}, "has 7 nodes"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            Trainer(rich, CONFIG, **options)
    rich["item"].x[3, 3] = torch.nan
    with pytest.raises(ValueError, match=r"data\['item'\]\.x"):
        Trainer(rich, CONFIG, side="all")
    rich[TAGS].edge_index[1, 0] = 7
    with pytest.raises(IndexError, match="index 7"):
        Trainer(rich, CONFIG, side=[TAGS])
