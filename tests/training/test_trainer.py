import gc
import os
import re
import weakref
from dataclasses import replace
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn as pyg

from tests.support import RATES, close, mirrored, normalized, polynomial
from tgl_lightgcn import Config, LightGCN, Trainer, evaluate
from tgl_lightgcn.datasets.edges import Edges, train_edges
from tgl_lightgcn.kernels import index_dtype
from tgl_lightgcn.ranking import MostPopular
from tgl_lightgcn.training import Sampler, plot_history, tune
from tgl_lightgcn.training.validation import split_edges, validation_mask

SMALL = {"embedding_dim": 16, "device": "cpu"}


def validation_split(config, edges, given=None):
    return split_edges(edges, validation_mask(config, edges, given))


def table(trainer):
    return trainer.model.embedding.weight.detach()


def fitted(data, config, model=None, loss=None, validation=None, **options):
    trainer = Trainer(data, config, model, loss=loss, validation=validation)
    return trainer, trainer.fit(progress=False, **options)


@pytest.fixture(params=["auto", "renumbered", "torch"])
def backend(request, monkeypatch):
    if request.param == "renumbered":
        monkeypatch.setattr("tgl_lightgcn.kernels.backends._CACHE_BYTES", 0)
    else:
        monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", request.param)


@pytest.mark.parametrize(
    ("layers", "norm"), [(3, (0.5, 0.5)), (2, (1, 0)), (1, (0, 0.5)), (0, (0.5, 0.5))]
)
@pytest.mark.parametrize("size", [16, 600], ids=["few rows", "most rows"])
def test_twenty_steps_follow_plain_torch(data, monkeypatch, backend, layers, norm, size):
    edge_index = data[RATES].edge_index
    sampler = Sampler(edge_index, (240, 180), size)
    triples = [next(sampler.epoch(n)) for n in range(20)]
    trainer = Trainer(data, Config(num_layers=layers, norm=norm, l2=0.01, **SMALL))
    monkeypatch.setattr(Sampler, "epoch", lambda *_: triples)
    x = table(trainer).double().requires_grad_()
    a, optimizer, losses = (
        normalized(mirrored(edge_index, None, 240, 180), *norm),
        torch.optim.Adam([x]),
        [],
    )
    for user, positive, negative in triples:
        rows = torch.stack([user, positive + 240, negative[:, 0] + 240])
        u, p, n = polynomial(a, x, [1 / (layers + 1)] * (layers + 1))[rows]
        loss = (
            F.softplus((u * n).sum(1) - (u * p).sum(1)).mean()
            + 0.01 / 2 * x[rows].square().sum() / size
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert trainer.train_epoch() == pytest.approx(sum(losses) / 20, abs=1e-6)
    close(table(trainer), x, 1e-5)


@pytest.mark.parametrize("changes", [{}, {"candidates": 4}, {"loss": "softmax", "negatives": 32}])
def test_pygs_model_trains_as_ours_does(data, changes):
    config = Config(epochs=2, l2=0.1, batch_size=512, lr_decay=0.5, **SMALL, **changes)
    data[RATES].edge_weight = torch.rand(data[RATES].num_edges) + 0.5
    ours, theirs = LightGCN((240, 180), 16), pyg.LightGCN(420, 16, 3)
    theirs.load_state_dict(ours.state_dict())
    histories = [fitted(data, config, model)[1] for model in (ours, theirs)]
    assert histories[0][-1]["loss"] == pytest.approx(histories[1][-1]["loss"], rel=1e-5)
    close(ours.embedding.weight, theirs.embedding.weight, 1e-4)


@pytest.mark.parametrize(
    "config",
    [
        Config.preset("fast", **SMALL),
        Config.preset("best", epochs=4, **SMALL),
        Config.preset("fast", epochs=8, alpha="learned", edge_dropout=0.1, **SMALL),
        Config.preset("paper", epochs=40, lr=0.02, **SMALL),
    ],
)
def test_beats_most_popular(data, config):
    recall = evaluate(fitted(data, config)[0].model, data)["recall@20"]
    assert recall > 1.4 * evaluate(MostPopular((240, 180)), data)["recall@20"]


@pytest.mark.parametrize("changes", [{}, {"edge_dropout": 0.2}])
def test_a_seed_gives_one_model_and_test_edges_change_nothing(data, changes):
    config, state = Config.preset("fast", epochs=3, **SMALL, **changes), torch.get_rng_state()
    first = table(fitted(data, config)[0])
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(9)
    data[RATES].edge_label_index = "not to be read"
    assert torch.equal(first, table(fitted(data, config)[0]))
    assert not torch.equal(first, table(fitted(data, replace(config, seed=1))[0]))


def test_early_stopping_restores_the_best_and_refit_trains_as_long(data):
    config, seen = Config(lr=0.1, epochs=200, validation=0.2, patience=2, **SMALL), []
    trainer, history = fitted(data, config, callback=seen.append)
    best = max(history, key=lambda record: record["val_ndcg@20"])
    assert seen == history and len(history) == best["epoch"] + 2
    inner = data.clone()
    train, held = validation_split(config, trainer._setup.edges)
    inner[RATES].edge_index, inner[RATES].edge_label_index = train.pairs, held.pairs
    assert evaluate(trainer.model, inner)["ndcg@20"] == best["val_ndcg@20"]
    plain = replace(config, validation=0.0, patience=None, epochs=best["epoch"])
    assert torch.equal(table(trainer), table(fitted(inner, plain)[0]))
    assert torch.equal(
        table(fitted(data, replace(config, refit=True))[0]), table(fitted(data, plain)[0])
    )


@pytest.mark.parametrize("layers", [0, 1, 3])
@pytest.mark.parametrize("size", [16, 600], ids=["few rows", "most rows"])
def test_each_epochs_validation_is_that_of_the_model(data, monkeypatch, backend, layers, size):
    whole = Sampler.epoch
    monkeypatch.setattr(Sampler, "epoch", lambda *arguments: islice(whole(*arguments), 5))
    config = Config(num_layers=layers, batch_size=size, epochs=2, validation=0.2, **SMALL)
    trainer, inner = Trainer(data, config), data.clone()
    train, held = validation_split(config, train_edges(data))
    inner[RATES].edge_index, inner[RATES].edge_label_index = train.pairs, held.pairs

    def spoil_the_scratch():
        for scratch in trainer._steps.step._scratch:
            scratch.fill_(torch.nan)

    def compare(record):
        expected = {f"val_{name}": value for name, value in evaluate(trainer.model, inner).items()}
        assert {name: record[name] for name in expected} == pytest.approx(expected)
        spoil_the_scratch()

    spoil_the_scratch()
    assert len(trainer.fit(callback=compare, progress=False)) == 2


@pytest.mark.parametrize("edge_dropout", [0, 0.1], ids=["table step", "autograd step"])
def test_a_refit_and_a_dropped_trainer_free_their_tables_at_once(data, edge_dropout):
    config = Config.preset("fast", epochs=1, edge_dropout=edge_dropout, **SMALL)
    fitted(data, config)  # compiling and importing leave cycles of their own
    gc.disable()
    try:
        trainer = Trainer(data, config)
        first = [
            weakref.ref(part) for part in (trainer._steps, trainer._model, trainer._steps.sampler)
        ]
        assert trainer.fit(progress=False)[-1]["phase"] == "refit"
        assert [part() for part in first] == [None] * 3
        last = [weakref.ref(part) for part in (trainer, trainer._steps, trainer.model)]
        del trainer
        assert [part() for part in last] == [None] * 3
    finally:
        gc.enable()


def test_given_validation_edges_choose_the_epoch_and_the_refit_has_them(data):
    config, whole = Config.preset("fast", epochs=4, **SMALL), train_edges(data)
    held = whole.pairs[1] % 7 == 0
    trainer, history = fitted(whole, replace(config, refit=False), validation=held)
    inner = data.clone()
    inner[RATES].edge_index, inner[RATES].edge_label_index = (
        whole.pairs[:, mask] for mask in (~held, held)
    )
    best = max(history, key=lambda record: record["val_ndcg@20"])
    assert evaluate(trainer.model, inner)["ndcg@20"] == pytest.approx(best["val_ndcg@20"])
    plain = Trainer(data, replace(config, validation=0.0))
    for _ in range(best["epoch"]):
        plain.train_epoch()
    assert torch.equal(table(fitted(data, config, validation=held)[0]), table(plain))
    for wrong in (0.1, held[1:], held.long(), held | True, held & False):
        with pytest.raises(ValueError, match="validation must"):
            Trainer(data, config, validation=wrong)


def test_a_repeat_of_a_validation_edge_is_not_trained_on():
    edges = Edges(torch.tensor([[0, 0, 0], [1, 2, 1]]), None, (1, 3))
    train, _ = validation_split(Config(), edges, torch.tensor([False, False, True]))
    assert train.pairs.tolist() == [[0], [2]]


def test_mixed_precision_follows_float32_and_validates_exactly(data, backend):
    config = Config(epochs=2, batch_size=256, validation=0.2, **SMALL)
    (full, history), (mixed, ours) = (
        fitted(data, replace(config, precision=precision)) for precision in ("float32", "mixed")
    )
    assert ours[-1]["loss"] == pytest.approx(history[-1]["loss"], rel=1e-4)
    difference = (table(mixed) - table(full)).abs().mean()
    reads_16_bits = os.environ.get("TGL_LIGHTGCN_BACKEND") != "torch"
    assert 0 < difference < 1e-4 if reads_16_bits else difference == 0
    assert mixed._steps.step.final().dtype == torch.float32


def test_a_large_graph_validates_on_a_sample_of_its_users(data):
    whole = train_edges(data)
    train, held = validation_split(Config(validation=0.5, validation_users=50), whole)
    assert 45 <= len(held.pairs[0].unique()) <= 50
    assert torch.equal(torch.cat([train.keys(), held.keys()]).sort().values, whole.keys())


@pytest.mark.parametrize("validation", [0.0, 0.2])
def test_a_loss_that_is_not_finite_stops_the_run(data, validation):
    config = Config(init_scale=1e25, epochs=1, validation=validation, **SMALL)
    with pytest.raises(FloatingPointError, match="not finite"):
        fitted(data, config)


def test_a_last_step_that_spoils_the_weights_stops_the_run(data):
    model = LightGCN((240, 180), 16, alpha="learned")
    model.alpha.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(FloatingPointError, match="not finite"):
        fitted(data, Config(epochs=1, batch_size=4096, **SMALL), model)


def test_what_cannot_work_is_refused_at_once(data):
    with pytest.raises(ValueError, match="no device"):
        Trainer(data, Config(device="cuda:99"))
    with pytest.raises(ValueError, match="nothing to train"):
        Trainer(data, Config(), MostPopular((240, 180)))
    with pytest.raises(ValueError, match="edge_weight"):
        Trainer(train_edges(data)._replace(weight=torch.arange(data[RATES].num_edges) - 0.5))
    data[RATES].edge_index[1, 0] = 180
    with pytest.raises(IndexError, match="index 180"):
        Trainer(data)


def test_progress_goes_to_standard_error_and_history_to_a_picture(data, capsys, tmp_path):
    plot_history(Trainer(data, Config.preset("fast", epochs=2, **SMALL)).fit(), tmp_path / "a.png")
    out, err = capsys.readouterr()
    assert not out and "train epoch 2: loss" in err and "refit epoch 1/" in err and "\r" not in err
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("patience", "totals"), [(None, {"/4"}), (2, {""})])
def test_progress_shows_a_total_only_if_it_is_fixed(data, capsys, patience, totals):
    Trainer(data, Config(epochs=4, lr=0.01, validation=0.2, patience=patience, **SMALL)).fit()
    assert set(re.findall(r"train epoch \d(.*?):", capsys.readouterr().err)) == totals


def test_tuning_starts_from_the_config_and_keeps_its_budget(data, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr("tgl_lightgcn.training.tuning.monotonic", lambda: next(clock))
    config, order = Config.preset("fast", epochs=2, **SMALL), []
    trials = tune(data, config, 9, order.append)
    assert (
        len(trials) == 3 and order[0]["settings"]["lr"] == config.lr != order[1]["settings"]["lr"]
    )
    history = fitted(data, replace(config, **trials[0]["settings"]))[1]
    assert max(r.get("val_ndcg@20", 0) for r in history) == max(t["val_ndcg@20"] for t in trials)


def test_tuning_drops_layer_weights_that_are_for_another_depth(data, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr("tgl_lightgcn.training.tuning.monotonic", lambda: next(clock))
    config = Config.preset("fast", "gowalla", epochs=1, **SMALL)
    tried = [replace(config, **trial["settings"]) for trial in tune(data, config, 10)]
    assert {one.alpha for one in tried} == {config.alpha, None}


def test_edges_are_numbered_in_64_bits_only_when_they_must_be():
    assert index_dtype(torch.iinfo(torch.int32).max) == torch.int32
    assert index_dtype(torch.iinfo(torch.int32).max + 1) == torch.int64


@pytest.mark.parametrize("module", ["training.sampler", "kernels.reference"])
def test_64_bit_edge_numbers_train_the_same_model(data, monkeypatch, module):
    monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", "torch")
    config, counts = Config.preset("fast", epochs=2, refit=False, **SMALL), []
    narrow, _ = fitted(data, config)
    monkeypatch.setattr(
        f"tgl_lightgcn.{module}.index_dtype", lambda count: counts.append(count) or torch.int64
    )
    close(table(fitted(data, config)[0]), table(narrow))
    assert counts
