"""``Trainer``'s optimizer, scheduler, clipping, metric, split seed and stopping."""

from functools import partial

import pytest
import torch
from torch.optim import LBFGS, SGD, Adagrad, Adam, AdamW, RMSprop, SparseAdam
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR

from tests.support import RATES, close, mirrored, normalized, polynomial
from tests.training.losses import Learned, hinge
from tests.training.test_own_model import Terms
from tests.training.test_trainer import SMALL, fitted, table
from tgl_lightgcn import Config, LightGCN, Trainer, baselines
from tgl_lightgcn.nn import bpr_loss
from tgl_lightgcn.training import Sampler, tune

CONFIG = Config(epochs=3, batch_size=1024, lr=0.01, l2=0.0, **SMALL)
HALVING = partial(StepLR, step_size=1, gamma=0.5)
RECIPES = {
    "class": (RMSprop, None, None),
    "partial": (partial(AdamW, weight_decay=0.5), None, None),
    "own rate": (partial(SGD, lr=5.0, momentum=0.9), HALVING, None),
    "function": (lambda parameters: Adagrad(parameters, lr=0.01), None, None),
    "scheduler": (None, HALVING, None),
    "clipped": (partial(SGD, lr=5.0), None, 1e-3),
}


@pytest.mark.parametrize("name", RECIPES)
def test_training_follows_a_plain_loop(data, name):
    optimizer, scheduler, clip = RECIPES[name]
    config, index = CONFIG.replace(clip_norm=clip), data[RATES].edge_index
    trainer = Trainer(data, config, optimizer=optimizer, scheduler=scheduler)
    x, a = table(trainer).double().requires_grad_(), normalized(mirrored(index, None, 240, 180))
    rate = {} if name in ("own rate", "function", "clipped") else {"lr": 0.01}
    own = (optimizer or torch.optim.Adam)([x], **rate)
    schedule, sampler = scheduler and scheduler(own), Sampler(index, (240, 180), 1024)
    for _ in range(3):
        for batch in sampler:
            own.zero_grad()
            bpr_loss(*polynomial(a, x, [0.25] * 4)[torch.stack(batch.rows(240))]).backward()
            torch.nn.utils.clip_grad_norm_([x], clip or torch.inf)
            own.step()
        if schedule:
            schedule.step()
    trainer.fit(progress=False)
    assert (table(trainer) - x).abs().mean() < 1e-6


@pytest.mark.parametrize(
    "parts",
    [
        {"optimizer": partial(SGD, lr=5.0, momentum=0.9), "scheduler": HALVING},
        {"scheduler": partial(ReduceLROnPlateau, mode="max", patience=0, threshold=0.5)},
    ],
)
def test_a_resumed_run_keeps_the_optimizers_and_the_schedulers_state(data, tmp_path, parts):
    def stop(record):
        raise KeyboardInterrupt

    config = CONFIG.replace(epochs=4, validation=0.2, refit=True)
    whole = Trainer(data, config, **parts)
    for _ in whole.fit(progress=False):
        with pytest.raises(KeyboardInterrupt):
            Trainer(data, config, **parts).fit(tmp_path, callback=stop, progress=False)
    (resumed := Trainer(data, config, **parts)).fit(tmp_path, progress=False)
    assert torch.equal(table(resumed), table(whole))
    assert whole._steps.step.optimizer._optimizer.param_groups[0]["lr"] not in (0.01, 5.0)
    with pytest.raises(ValueError, match="other optimizer"):
        Trainer(data, config, **parts | {"optimizer": AdamW}).fit(tmp_path)


class Biased(LightGCN):
    """Has one dense gradient, and one that may be sparse."""

    def __init__(self, num_nodes, sparse=True, **options):
        super().__init__(num_nodes, **options)
        self.bias = torch.nn.Embedding(sum(num_nodes), 1, sparse=sparse)

    def initial_embedding(self):
        return self.embedding.weight + 0.1 * self.bias(torch.arange(420))


KINDS = [
    kind for kind in torch.optim.Optimizer.__subclasses__() if kind in vars(torch.optim).values()
]


@pytest.mark.parametrize("kind", [*KINDS, AdamW], ids=lambda kind: kind.__name__)
def test_each_of_torchs_optimizers_learns_with_sparse_gradients_and_resumes(data, tmp_path, kind):
    def run(epochs, folder):
        config = CONFIG.replace(epochs=epochs, batch_size=4096)
        optimizer = partial(kind, max_iter=3) if kind is LBFGS else kind
        trainer = Trainer(data, config, Biased, optimizer=optimizer)
        before = [parameter.detach().clone() for parameter in trainer.model.parameters()]
        trainer.fit(folder, progress=False)
        assert not any(map(torch.equal, before, trainer.model.parameters()))
        return trainer.model.state_dict()

    run(1, tmp_path)
    torch.testing.assert_close(run(3, tmp_path), run(3, None), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("optimizer", "clip", "stays_sparse"),
    [
        (partial(SGD, lr=5.0, momentum=0.9), None, True),
        (Adagrad, None, True),
        (SparseAdam, 1e-3, True),
        (partial(SGD, lr=5.0, weight_decay=0.01), None, False),
        (partial(SGD, lr=5.0, fused=True), None, False),
        (partial(SGD, lr=5.0), 1e-3, False),
        (Adam, None, False),
        (None, None, False),
    ],
)
def test_a_sparse_gradient_trains_as_a_dense_one(data, optimizer, clip, stays_sparse):
    config = CONFIG.replace(epochs=1, clip_norm=clip)
    sparse, dense = (
        Trainer(data, config, partial(Biased, sparse=flag), optimizer=optimizer)
        for flag in (True, False)
    )
    for trainer in (sparse, dense):
        trainer.train_epoch()
    assert sparse.model.bias.weight.grad.is_sparse == stays_sparse
    close(sparse.model.bias.weight, dense.model.bias.weight)
    close(table(sparse), table(dense))


def test_sparse_adam_takes_a_parameter_of_no_dimensions(data):
    before = (loss := Learned()).margin.item()
    Trainer(data, CONFIG, loss=loss, optimizer=SparseAdam).train_epoch()
    assert loss.margin.item() != before


def test_lbfgs_follows_a_plain_loop_and_counts_each_term_once(data):
    make, index = partial(LBFGS, lr=1.0, max_iter=3), data[RATES].edge_index
    trainer = Trainer(data, CONFIG.replace(epochs=1, batch_size=4096), Terms, optimizer=make)
    x, a = table(trainer).double().requires_grad_(), normalized(mirrored(index, None, 240, 180))
    (batch,), own = Sampler(index, (240, 180), 4096), make([x])

    def closure():
        own.zero_grad()
        loss = bpr_loss(*polynomial(a, x, [0.25] * 4)[torch.stack(batch.rows(240))])
        loss.backward()
        return loss

    own.step(closure)
    (record,) = trainer.fit(progress=False)
    close(table(trainer), x, 1e-2 * x.abs().max().item())
    assert record["constant"] == 2 and record["loss"] == pytest.approx(record["bpr"] + 2)


@pytest.mark.filterwarnings("ignore:.* cannot apply")
def test_a_closure_cannot_repeat_a_models_own_batches(data):
    with pytest.raises(ValueError, match="several times"):
        Trainer(data, CONFIG, baselines.MultVAE((240, 180), 8, 4), optimizer=LBFGS).train_epoch()


def test_a_decay_beside_a_scheduler_is_warned_of(data):
    with pytest.warns(UserWarning, match="lr_decay=0.5 cannot apply"):
        Trainer(data, CONFIG.replace(lr_decay=0.5), scheduler=HALVING)


def test_an_optimizer_that_is_already_made_is_refused(data):
    model = LightGCN((240, 180), 16)
    with pytest.raises(TypeError, match="partial"):
        Trainer(data, CONFIG, model, optimizer=AdamW(model.parameters()))


@pytest.mark.parametrize("metric", ["recall@20", "mrr@3"])
def test_the_metric_chooses_the_epoch(data, metric):
    config = CONFIG.replace(lr=0.3, epochs=8, validation=0.2, refit=True, metric=metric)
    history = fitted(data, config)[1]
    assert history[-1]["epoch"] == max(history[:8], key=lambda r: r[f"val_{metric}"])["epoch"]


def test_the_split_seed_alone_decides_the_validation_edges(data):
    def held(**seeds):
        return Trainer(data, CONFIG.replace(validation=0.2, **seeds))._held.pairs

    assert torch.equal(held(seed=1, split_seed=5), held(seed=5))
    assert not torch.equal(held(seed=1), held(seed=5))


def test_a_callback_may_stop_the_run_and_log_a_tensor(data, tmp_path):
    def callback(record):
        record["norm"] = table(trainer).norm()
        if record["epoch"] == 2:
            trainer.stop()

    trainer = Trainer(data, CONFIG.replace(epochs=9))
    history = trainer.fit(tmp_path, callback=callback, progress=False)
    assert len(history) == 2 and history[-1]["norm"] == table(trainer).norm().item()
    assert fitted(data, CONFIG.replace(epochs=9), checkpoint=tmp_path)[1] == history


def test_a_warm_refit_goes_on_from_the_best_weights(data, tmp_path):
    def stop(record):
        if record["phase"] == "refit":
            raise KeyboardInterrupt

    config = CONFIG.replace(validation=0.2, refit=True, refit_epochs=2)
    (best, _), (warm, history) = (
        fitted(data, config.replace(refit=False, refit_epochs=None)),
        fitted(data, config),
    )
    assert [record["phase"] for record in history].count("refit") == 2
    assert 0 < (table(warm) - table(best)).abs().max() <= 6 * 0.01 / 4
    with pytest.raises(KeyboardInterrupt):
        fitted(data, config, checkpoint=tmp_path, callback=stop)
    assert torch.equal(table(fitted(data, config, checkpoint=tmp_path)[0]), table(warm))


@pytest.mark.parametrize("own", [{"model": Terms}, {"loss": hinge}, {"model": LightGCN(420, 16)}])
def test_tuning_takes_a_model_and_a_loss(data, monkeypatch, own):
    clock = iter(range(1000))
    monkeypatch.setattr("tgl_lightgcn.training.tuning.monotonic", lambda: next(clock))
    config = Config.preset("fast", epochs=1, metric="recall@5", **SMALL)
    best = tune(data, config, 4, **own)[0]
    assert ("num_layers" in best["settings"]) != isinstance(own.get("model"), LightGCN)
    history = fitted(data, config.replace(**best["settings"]), **own)[1]
    close(*map(torch.tensor, (history[0]["val_recall@5"], best["val_recall@5"])))
