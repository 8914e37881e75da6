"""Link prediction in PyG's own form: one node type, the parts of a split, and no leak."""

import pickle
import random

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import remove_self_loops, to_undirected

from tests.support import MACHINES, RATES, adjacency, close, is_fused, undirected
from tgl_lightgcn import Config, HeteroLightGCN, LightGCN, Trainer, baselines, evaluate
from tgl_lightgcn.ranking import MostPopular
from tgl_lightgcn.training import Sampler, tune

NODES, LINKS, RATED_BY = 120, ("page", "links", "page"), ("item", "rated_by", "user")
BRIEF = Config.preset("links", epochs=2, embedding_dim=16)
SPLITS = [
    {},
    {"split_labels": True},
    {"split_labels": True, "neg_sampling_ratio": 0.0},
    {"disjoint_train_ratio": 0.3, "add_negative_train_samples": False},
    {"neg_sampling_ratio": 2.0},
]


class Unchanged(LightGCN):
    pass


class Recording:
    """A loss that notes the pairs that it is given."""

    def __init__(self):
        self.pairs = set()

    def __call__(self, user, positive, negative, batch):
        self.pairs |= set(zip(batch.user.tolist(), batch.positive.tolist(), strict=True))
        return (user * (negative - positive)).mean()


@pytest.fixture
def groups():
    """Six groups of 20 nodes with edges inside them, and features that tell the groups."""
    random.seed(0)
    source = torch.randint(NODES, (500,))
    edges = torch.stack([source, source // 20 * 20 + torch.randint(20, (500,))])
    x = torch.eye(6).repeat_interleave(20, 0) + 0.3 * torch.randn(NODES, 6)
    return Data(x, to_undirected(remove_self_loops(edges)[0]))


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def held_out(store):
    if "pos_edge_label_index" in store:
        return store.pos_edge_label_index
    return store.edge_label_index[:, store.edge_label > 0]


def graph_of(trainer):
    return trainer._steps.graph()


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("side", [[], {"node": 0.5}], ids=["ids", "features"])
def test_a_data_is_learned_on_the_fused_step(groups, side, machine):
    train, valid, test = RandomLinkSplit(is_undirected=True)(groups)
    trainer = Trainer(train, BRIEF.replace(epochs=8, device=machine), validation=valid, side=side)
    trainer.fit(progress=False)
    assert is_fused(trainer)
    assert evaluate(trainer.model, test)["auc"] > 0.85
    model = pickle.loads(pickle.dumps(trainer.model.cpu()))
    assert type(model) is LightGCN and model.num_nodes == NODES
    inputs = {"x": test.x} if side else {}
    everyone = torch.arange(NODES)
    scores = model(test.edge_index, (everyone[:, None], everyone), **inputs).detach()
    close(scores, scores.T)
    known = adjacency(test.edge_index, None, NODES, NODES) + torch.eye(NODES) > 0
    _, best = model.recommend(test.edge_index, k=5, exclude_seen=True, return_scores=True, **inputs)
    close(best, scores.masked_fill(known, -torch.inf).topk(5).values)


@pytest.mark.parametrize("options", SPLITS, ids=str)
def test_the_metrics_of_any_split_are_those_of_dense_scores(groups, options):
    test = RandomLinkSplit(is_undirected=True, **options)(groups)[2]
    model, edges = LightGCN(NODES, 16), held_out(test)
    final = model.get_embedding(test.edge_index).detach()
    scores, found = final @ final.T, evaluate(model, test, k=5)
    known = adjacency(test.edge_index, None, NODES, NODES) + torch.eye(NODES) > 0
    wanted = adjacency(to_undirected(edges), None, NODES, NODES)
    hits = wanted.gather(1, scores.masked_fill(known, -torch.inf).topk(5).indices).sum(1)
    assert found["recall@5"] == pytest.approx(float((hits / wanted.sum(1)).nanmean()))
    if options.get("neg_sampling_ratio") == 0:
        assert "auc" not in found
        return
    others = test.get("neg_edge_label_index")
    others = test.edge_label_index[:, test.edge_label == 0] if others is None else others
    wins = scores[edges[0], edges[1]][:, None] > scores[others[0], others[1]]
    assert found["auc"] == pytest.approx(float(wins.double().mean()), abs=1e-3)
    assert 0 <= evaluate(MostPopular(NODES), test)["ap"] <= 1


@pytest.mark.parametrize("options", SPLITS, ids=str)
def test_the_supervision_edges_are_trained_on_and_no_held_out_one(groups, options):
    train, valid, test = RandomLinkSplit(is_undirected=True, **options)(groups)
    loss = Recording()
    trainer = Trainer(train, Config.preset("fast", epochs=1), loss=loss, validation=valid, side=[])
    trainer.fit(progress=False)
    assert loss.pairs == as_set(valid.edge_index) == as_set(graph_of(trainer).edge_index)
    assert loss.pairs >= as_set(held_out(train))
    assert not loss.pairs & as_set(to_undirected(torch.cat([held_out(valid), held_out(test)], 1)))


@pytest.mark.parametrize("is_given", [False, True])
def test_a_validation_edge_is_held_out_in_both_directions(groups, is_given):
    mask = torch.rand(groups.num_edges) < 0.1 if is_given else None
    trainer = Trainer(groups, BRIEF, validation=mask, side=[])
    trained, held = graph_of(trainer).edge_index, trainer._held.pairs
    assert as_set(held) == as_set(held.flip(0)) == as_set(groups.edge_index) - as_set(trained)


def test_a_repeat_of_a_held_out_edge_is_left_out(groups):
    groups.edge_index = groups.edge_index.repeat(1, 2)
    train, valid, _ = RandomLinkSplit(is_undirected=True)(groups)
    trained = graph_of(Trainer(train, BRIEF, validation=valid, side=[])).edge_index
    assert not as_set(trained) & as_set(to_undirected(held_out(valid)))


def test_a_directed_graph_or_split_is_refused(groups):
    train, valid, test = RandomLinkSplit()(groups)
    for call in (
        lambda: Trainer(train, validation=valid, side=[]),
        lambda: evaluate(LightGCN(NODES, 4), test),
    ):
        with pytest.raises(ValueError, match=r"no reverse.*is_undirected=True"):
            call()


def test_a_node_is_not_its_own_negative():
    edges = undirected(6, 5)
    known = adjacency(edges, None, 6, 6) + torch.eye(6) > 0
    user, positive, negative = next(iter(Sampler(edges, 6, negatives=50, by="edge")))
    assert as_set(torch.stack([user, positive])) <= as_set(edges)
    assert not known[user[:, None], negative].any()


@pytest.mark.parametrize("make", [None, Unchanged, baselines.XSimGCL])
def test_an_edge_type_within_one_node_type_has_one_table(groups, make):
    data, tags = HeteroData(), ("page", "has", "tag")
    data["page"].num_nodes, data["tag"].num_nodes = NODES, 6
    data[LINKS].edge_index = groups.edge_index
    data[tags].edge_index = torch.stack([torch.arange(NODES), torch.arange(NODES) // 20])
    train, valid, test = RandomLinkSplit(is_undirected=True, edge_types=LINKS)(data)
    config = Config.preset("fast", epochs=2, embedding_dim=16)
    assert len(Trainer(train, config, make, side=[]).model.embedding.weight) == NODES
    trainer = Trainer(train, config, make, validation=valid, side={tags: 1.0})
    trainer.fit(progress=False)
    model = pickle.loads(pickle.dumps(trainer.model))
    assert type(model) is (make or HeteroLightGCN) and len(model.embedding.weight) == NODES + 6
    best = model.recommend(test.edge_index_dict, LINKS, k=5)
    assert (best != torch.arange(NODES)[:, None]).all()
    assert evaluate(model, test)["auc"] > 0.7


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr])
def test_features_rank_before_any_step_and_noise_loses_its_weight(groups, layout):
    groups.x = groups.x.relu() if layout == torch.strided else groups.x.relu().to_sparse_csr()
    few = Data(groups.x, to_undirected(groups.edge_index[:, ::25]))
    few.edge_label_index, few.edge_label = groups.edge_index, torch.ones(groups.num_edges)
    found = [
        evaluate(Trainer(few, BRIEF, side=side).model, few, exclude_seen=False)["recall@20"]
        for side in ([], "all")
    ]
    assert found[1] > 2 * found[0]
    setup = Trainer(few, BRIEF, side="all")._setup.side
    first = setup.filled([])["node"]
    chosen = setup.choose_weights(lambda w: torch.full((9,), -float(w["node"] > first / 2)))
    assert chosen == pytest.approx([first / 4], rel=0.01)


def test_features_are_refused_by_a_model_without_and_needed_by_one_with(groups):
    with pytest.raises(TypeError, match="takes no x"):
        LightGCN(NODES, 4)(groups.edge_index, x=groups.x)
    with pytest.raises(ValueError, match="pass them as x"):
        Trainer(groups, BRIEF, side={"node": 1.0}).model(groups.edge_index)


@pytest.mark.parametrize("name", ["liked_by", "rev_rates"])
def test_a_reverse_type_that_the_split_forgot_is_never_read(data, name):
    reverse = ("item", name, "user")
    del data[RATED_BY], data[RATES].edge_label_index
    data[reverse].edge_index = data[RATES].edge_index.flip(0)
    train, valid, test = RandomLinkSplit(edge_types=RATES)(data)
    built = HeteroLightGCN({"user": 240, "item": 180}, 16)
    with pytest.raises(ValueError, match=f"{name}.*rev_edge_types"):
        evaluate(built, test)
    if name == "rev_rates":  # its name tells, and the model mirrors the edges itself
        assert not graph_of(Trainer(train, validation=valid, side="all")).blocks
    else:
        with pytest.raises(ValueError, match=f"{name}.*rev_edge_types"):
            Trainer(train, validation=valid, side="all")


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("owner", ["user", "item"])
def test_a_node_that_belongs_to_one_end_gives_no_held_out_edge_away(data, owner, is_split):
    other = "item" if owner == "user" else "user"
    owns, holds = (owner, "owns", "order"), ("order", "holds", other)
    del data[RATES].edge_label_index
    own, held = data[RATES].edge_index if owner == "user" else data[RATES].edge_index.flip(0)
    data["order"].num_nodes = count = 3 * data[owner].num_nodes
    data[owns].edge_index = torch.stack([torch.arange(count) // 3, torch.arange(count)])
    data[holds].edge_index = torch.stack([3 * own + held % 3, held])
    valid = None
    if is_split:
        data, valid, _ = RandomLinkSplit(edge_types=RATES, rev_edge_types=RATED_BY)(data)
    graph = graph_of(Trainer(data, validation=valid, side={owns: 1.0, holds: 1.0}))
    order, held = graph.blocks[holds].edge_index
    pairs = torch.stack([order // 3, held])
    assert as_set(pairs if owner == "user" else pairs.flip(0)) == as_set(graph.edge_index)
    assert graph.blocks[owns].num_edges == count


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("make", [None, LightGCN], ids=["built", "instance"])
def test_a_parameter_as_edge_weight_is_learned_and_resumes(data, make, machine, tmp_path):
    def run(folder, stop_at=None):
        def stop(record):
            if record["epoch"] == stop_at:
                raise KeyboardInterrupt

        torch.manual_seed(0)
        data[RATES].edge_weight = torch.nn.Parameter(torch.full((data[RATES].num_edges,), 0.1))
        config = Config(epochs=2, lr=0.05, validation=0.2, embedding_dim=16, device=machine)
        trainer = Trainer(data, config, make and make((240, 180), 16))
        trainer.fit(folder, callback=stop, progress=False)
        return data[RATES].edge_weight.detach().cpu(), trainer._setup.validation.mask.cpu()

    weight, is_held = run(None)
    assert (weight[is_held] == 0.1).all() and weight[~is_held].std() > 0.01 and weight.min() >= 0
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, stop_at=1)
    close(run(tmp_path)[0], weight, 1e-3)


@pytest.mark.parametrize("search", ["side", "tune"])
def test_each_run_of_a_search_starts_from_the_given_edge_weights(groups, search, monkeypatch):
    groups.edge_weight = weight = torch.nn.Parameter(torch.ones(groups.num_edges))
    starts, make = [], Trainer.__init__

    def noting(*arguments, **options):
        starts.append(weight.detach().clone())
        make(*arguments, **options)

    monkeypatch.setattr(Trainer, "__init__", noting)
    monkeypatch.setattr("tgl_lightgcn.training.tuning.monotonic", iter(range(99)).__next__)
    if search == "side":
        Trainer(groups, BRIEF, side="all").fit(progress=False)
    else:
        tune(groups, BRIEF, 6, side=[])
    assert len(starts) > 1 and (torch.stack(starts) == 1).all()
    assert (weight == 1).all() == (search == "tune")


def test_the_weights_of_a_type_that_loses_held_out_pairs_are_learned(data):
    owns, holds = ("user", "owns", "order"), ("order", "holds", "item")
    del data[RATES].edge_label_index
    data["order"].num_nodes = 240
    data[owns].edge_index = torch.arange(240).repeat(2, 1)
    data[holds].edge_index = data[RATES].edge_index
    train, valid, _ = RandomLinkSplit(edge_types=RATES, rev_edge_types=RATED_BY)(data)
    valid[holds].edge_weight = weight = torch.nn.Parameter(torch.ones(data[RATES].num_edges))
    trainer = Trainer(train, BRIEF, validation=valid, side={owns: 1.0, holds: 1.0})
    trainer.fit(progress=False)
    assert as_set(data[holds].edge_index[:, weight != 1]) <= as_set(valid[RATES].edge_index)
    assert (weight != 1).any()


def test_autocast_changes_no_metric(groups):
    test = RandomLinkSplit(is_undirected=True)(groups)[2]
    model = Trainer(test, BRIEF, side={"node": 1.0}).model
    with torch.autocast("cpu"):
        inside = evaluate(model, test)
    assert inside == evaluate(model, test)
