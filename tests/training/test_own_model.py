"""A user's class is built and trained as the library's own is."""

import pickle
from functools import partial
from itertools import product

import pytest
import torch
from torch_geometric import nn as pyg

from tests.support import RATES, close, is_fused, mirrored, normalized, polynomial
from tests.training.test_trainer import SMALL, fitted, table, validation_split
from tgl_lightgcn import Config, LightGCN, Trainer, baselines, evaluate
from tgl_lightgcn.datasets.edges import train_edges
from tgl_lightgcn.nn import Blend, GraphFilter, bpr_loss, l2_penalty
from tgl_lightgcn.training import Sampler

SIDES, CONFIG = (240, 180), Config(epochs=2, batch_size=1024, l2=0.1, **SMALL)


class Empty(LightGCN):
    pass


class PassesOn(LightGCN):
    def __init__(self, *args, strength=0.1, **kwargs):
        super().__init__(*args, **kwargs)
        self.strength, self.head = strength, torch.nn.Linear(4, 4)
        self.reset_parameters()  # as PyG's modules end

    def describe(self):
        return self.strength


class Named(LightGCN):
    def __init__(self, num_nodes, embedding_dim, num_layers, alpha=None):
        super().__init__(num_nodes, embedding_dim, num_layers, alpha)


class Terms(LightGCN):
    def batch_loss(self, batch, graph):
        parts = self.embed(graph, rows=torch.cat(batch.rows(graph.num_nodes[0]))).chunk(3)
        return {"bpr": bpr_loss(*parts), "constant": torch.tensor(2.0)}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("model", [Empty, PassesOn, partial(PassesOn, strength=1), Named])
@pytest.mark.parametrize("preset", [("paper",), ("fast",), ("fast", "gowalla"), ("auto",)])
def test_a_subclass_that_changes_nothing_is_the_built_in_model(data, model, preset):
    config = Config.preset(*preset, epochs=2, seed=3, **SMALL)
    ours, theirs = (fitted(data, config, one)[0] for one in (None, model))
    assert is_fused(theirs)
    assert torch.equal(*(next(iter(one.model.state_dict().values())) for one in (ours, theirs)))
    assert evaluate(ours.model, data) == evaluate(theirs.model, data)


def test_the_seed_decides_a_classs_other_parameters(data):
    heads = [Trainer(data, CONFIG.replace(seed=n), PassesOn).model.head.weight for n in (0, 0, 1)]
    assert torch.equal(heads[0], heads[1]) and not torch.equal(heads[0], heads[2])


def test_pygs_class_and_the_named_baseline_start_as_the_built_in_does(data):
    config = Config.preset("fast", epochs=1, refit=False, num_layers=2, **SMALL)
    ours = table(fitted(data, config)[0])
    close(table(fitted(data, config, pyg.LightGCN)[0]), ours, 1e-4)
    assert torch.equal(
        table(fitted(data, config, baselines.build("lightgcn", data, config))[0]), ours
    )


def test_a_table_that_is_given_or_frozen_is_kept(data):
    class Frozen(LightGCN):
        def __init__(self, num_nodes):
            super().__init__(num_nodes, 16, alpha="learned")
            self.embedding = torch.nn.Embedding.from_pretrained(own)

    own = torch.randn(420, 16)
    for model in (partial(Empty, embeddings=own), Frozen):
        assert torch.equal(table(Trainer(data, CONFIG, model)), own)


def test_a_model_with_a_loss_and_a_scorer_needs_no_embeddings(data):
    class Bias(torch.nn.Module):
        def __init__(self, num_nodes):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.zeros(num_nodes[1]))

        def batch_loss(self, batch, graph):
            return (self.bias[batch.negative[:, 0]] - self.bias[batch.positive]).sigmoid().mean()

        def scorer(self, edge_index):
            return lambda users: self.bias.expand(len(users), -1)

    trainer, history = fitted(data, Config(epochs=3, lr=0.1, l2=0, validation=0.2), Bias)
    assert history[-1]["loss"] < history[0]["loss"] and evaluate(trainer.model, data)["recall@20"]


def test_a_setting_that_a_class_does_not_take_is_named(data):
    with pytest.warns(UserWarning, match="norm='left' cannot apply"):
        Trainer(data, CONFIG.replace(norm="left"), Named)


@pytest.mark.parametrize("norm", ["sym", "left", "l1"])
def test_embed_has_the_configs_norm_and_named_terms_reach_the_history(data, norm):
    config = CONFIG.replace(norm=norm)
    (ours, plain), (theirs, history) = (fitted(data, config, one) for one in (None, Terms))
    close(table(theirs), table(ours))
    assert history[-1]["constant"] == 2 and 0 < history[-1]["bpr"] < plain[-1]["loss"]
    assert history[-1]["loss"] == pytest.approx(plain[-1]["loss"] + 2)


@pytest.mark.parametrize("name", ["loss", "epoch", "val_ndcg@20", 3])
def test_a_term_may_not_take_a_name_of_the_history(data, name):
    with pytest.raises(ValueError, match="term named"):
        fitted(data, CONFIG, loss=lambda *parts: {name: bpr_loss(*parts)})


def test_a_layer_zero_of_ones_own_follows_plain_torch(data):
    class Projected(LightGCN):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.register_buffer("x", torch.randn(420, 5))
            self.project = torch.nn.Parameter(0.1 * torch.randn(5, 16))

        def initial_embedding(self):
            return self.embedding.weight + self.x @ self.project

    trainer, index = Trainer(data, CONFIG, Projected), data[RATES].edge_index
    model, a = trainer.model, normalized(mirrored(index, None, *SIDES))
    own = [p.detach().double().requires_grad_() for p in (table(trainer), model.project)]
    adam = torch.optim.Adam(own)
    for batch in Sampler(index, SIDES, 1024):
        first, rows = own[0] + model.x.double() @ own[1], torch.stack(batch.rows(240))
        adam.zero_grad()
        ranking = bpr_loss(*polynomial(a, first, [0.25] * 4)[rows])
        (ranking + 0.1 * l2_penalty(*first[rows])).backward()
        adam.step()
    trainer.train_epoch()
    close(table(trainer), own[0])
    close(model.project, own[1])


@pytest.mark.parametrize("preset", ["paper", "fast", "best", "auto"])
def test_a_model_sees_which_edges_it_was_given(data, preset):
    store, seen = data[RATES], set()
    store.edge_attr, store.time = store.edge_index.T.float(), store.edge_index[1] * 2

    class PerEdge(LightGCN):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.logit = torch.nn.Parameter(torch.zeros(store.num_edges))

        def get_embedding(self, edge_index, e_id, edge_attr, time):
            assert torch.equal(store.edge_index[:, e_id], edge_index)
            assert torch.equal(edge_attr.T.long(), edge_index) and torch.equal(
                time, 2 * edge_index[1]
            )
            seen.add(len(e_id))
            return super().get_embedding(edge_index, self.logit[e_id].sigmoid())

    config = Config.preset(preset, epochs=1, **SMALL)
    model = fitted(data, config, PerEdge)[0].model
    assert evaluate(model, data)["recall@20"] > 0 and getattr(model, "model", model).logit.any()
    assert seen == {store.num_edges, validation_split(config, train_edges(data))[0].pairs.size(1)}


class Unusual(LightGCN):
    """Has a lazy layer, a sparse buffer that changes, and a buffer that is filled later."""

    def __init__(self, num_nodes=SIDES, layout=torch.sparse_coo):
        super().__init__(num_nodes, 16)
        self.project, self.layout = pyg.Linear(-1, 16), layout
        self.register_buffer("near", torch.eye(420).to_sparse(layout=layout))
        self.register_buffer("centre", None)

    def before_epoch(self, epoch, graph):
        if epoch == 1:
            self.centre = self.embedding.weight.detach().mean(0)
            self.near = (torch.eye(420) + torch.eye(420).roll(1, 0)).to_sparse(layout=self.layout)

    def initial_embedding(self):
        x = self.project(self.near @ self.embedding.weight)
        return x if self.centre is None else x - self.centre


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("is_class", [False, True])
def test_lazy_layers_and_changing_buffers_are_refitted_and_resumed(
    data, tmp_path, layout, is_class
):
    def run(folder, stop_after=None):
        def stop(record):
            if record["epoch"] == stop_after:
                raise KeyboardInterrupt

        torch.manual_seed(0)
        model = partial(Unusual, layout=layout) if is_class else Unusual(layout=layout)
        config = Config.preset("fast", epochs=3, **SMALL)
        return fitted(data, config, model, checkpoint=folder, callback=stop)[0]

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 2)
    assert torch.equal(table(run(tmp_path)), table(run(None)))


class Unchanged(LightGCN):
    pass


@pytest.mark.parametrize(
    ("preset", "make"),
    [("fast", None), *product(["best", "auto"], [None, Unchanged, pyg.LightGCN])],
)
def test_the_trained_model_gives_the_score_that_it_ranks_by(data, preset, make):
    config = Config.preset(preset, epochs=1, precision="float32", **SMALL)
    model = pickle.loads(pickle.dumps(fitted(data, config, make)[0].model))
    assert make is pyg.LightGCN or type(model) is (make or LightGCN)
    index, users, items = data[RATES].edge_index, torch.arange(5, 200), torch.arange(10, 150)
    scores = model(index, (torch.arange(240)[:, None], torch.arange(180)))
    if preset == "best":
        blend = Blend(model, GraphFilter((240, 180), flatness=3.0), 0.2)
        close(scores, blend.scorer(index)(torch.arange(240)))
    else:
        sources, targets = model.get_vectors(index)
        close(scores, sources @ targets.T)
    scores = scores.detach().index_put(tuple(index), torch.tensor(-torch.inf))[users][:, items]
    found, best = model.recommend(index, None, users, items, k=5, return_scores=True)
    close(best, scores.topk(5).values)
    close(best, scores.gather(1, found - 10))
