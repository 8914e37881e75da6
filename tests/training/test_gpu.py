from dataclasses import replace
from itertools import islice, repeat

import pytest
import torch

from tests.nn.test_gpu import no_waits
from tests.support import RATES, close, random_edges
from tests.training.test_trainer import fitted, table
from tgl_lightgcn import Config, LightGCN, Recommender, Trainer, evaluate
from tgl_lightgcn.baselines import SGL, DirectAU, SimGCL, XSimGCL
from tgl_lightgcn.nn import bpr_loss
from tgl_lightgcn.ranking import MostPopular
from tgl_lightgcn.training import Batch, Sampler

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True, params=["torch", "triton"])
def backend(request, monkeypatch, gpu):
    """The pretend GPU cannot run Triton's kernels, so it replays its steps from torch's."""
    if gpu and request.param == "triton":
        monkeypatch.setattr("tgl_lightgcn.kernels.Backend.captures_steps", True)
    else:
        monkeypatch.setenv("TGL_LIGHTGCN_BACKEND", request.param)
    return request.param


@pytest.mark.parametrize("loss", ["bpr", "softmax"])
def test_steps_match_the_cpu(data, monkeypatch, loss):
    trainers = [Trainer(data, Config(loss=loss, device=device)) for device in ("cpu", "cuda")]
    shared = {"shared_by": 64, "negatives": 64} if loss == "softmax" else {}
    batches = list(Sampler(data[RATES].edge_index, (240, 180), 256, **shared).epoch(0))
    for trainer in trainers:
        moved = [Batch(*(part.to(trainer.config.device) for part in batch)) for batch in batches]
        monkeypatch.setattr(Sampler, "epoch", lambda *_, moved=moved: moved)
        trainer.train_epoch()
    close(*map(table, trainers), 1e-4)


def with_side_data(data):
    data["user", "knows", "user"].edge_index = random_edges(240, 240, 500)
    data["item"].x = torch.randn(180, 6)
    return {"side": {("user", "knows", "user"): 0.2, "item": 0.1}}


RUNS = {
    "bpr": lambda data: ({}, {}),
    "softmax": lambda data: ({"loss": "softmax", "sample_by": "edge", "precision": "mixed"}, {}),
    "dropout": lambda data: ({"edge_dropout": 0.1, "candidates": 3}, {}),
    "learned alpha": lambda data: ({"alpha": "learned", "clip_norm": 1.0}, {}),
    "optimizer": lambda data: ({}, {"optimizer": torch.optim.SGD}),
    "side data": lambda data: ({}, with_side_data(data)),
    **{
        method.__name__: lambda data, method=method: ({}, {"model": method})
        for method in (SGL, SimGCL, XSimGCL, DirectAU)
    },
}


@pytest.mark.parametrize("run", RUNS)
def test_a_step_never_waits_for_the_host(data, run, backend):
    settings, parts = RUNS[run](data)
    config = Config(embedding_dim=16, batch_size=16, device="cuda", **settings)
    trainer = Trainer(data, config, **parts)
    steps = trainer._steps.losses(0, repeat(1e-3))
    list(islice(steps, 5 if backend == "triton" else 1))  # compiles and captures
    with no_waits():
        losses = list(islice(steps, 2))
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("given", [False, True])
def test_a_gpu_that_nobody_asked_for_trains_and_gives_the_model_back(data, given, monkeypatch):
    model, devices = LightGCN((240, 180), 16) if given else None, set()

    def loss(*parts):
        devices.add(parts[0].device.type)
        return bpr_loss(*parts)

    trainer = Trainer(data, Config(epochs=2, validation=0.1, refit=True), model, loss=loss)
    before = table(trainer).clone()
    trainer.fit(progress=False)
    assert devices == {"cuda"} and table(trainer).is_cpu and not torch.equal(table(trainer), before)
    assert trainer.model.recommend(data[RATES].edge_index).is_cpu


def test_weighted_sampling_runs_with_deterministic_algorithms(data):
    index = data[RATES].edge_index.cuda()
    options = {"by": "edge", "shared_by": 4, "power": 0.5, "edge_weight": index[1].float()}
    torch.use_deterministic_algorithms(True)
    try:
        assert next(iter(Sampler(index, (240, 180), **options))).positive.min() > 0
    finally:
        torch.use_deterministic_algorithms(False)


def test_learns_and_resumes_on_another_device(data, tmp_path):
    config = Config.preset("best", epochs=5, device="cuda")
    trainer, _ = fitted(data, config, checkpoint=tmp_path)
    popular = evaluate(MostPopular((240, 180)), data)["recall@20"]
    assert evaluate(trainer.model, data)["recall@20"] > 1.4 * popular
    on_cpu, _ = fitted(data, replace(config, device="cpu"), checkpoint=tmp_path)
    close(*(one.model.embedding.weight for one in (trainer, on_cpu)), 0)


def test_a_saved_model_serves_alike_on_both_devices(data, tmp_path):
    Recommender.fit(data, Config.preset("fast", epochs=2, device="cuda")).save(tmp_path / "m")
    on_cpu, on_gpu = (Recommender.load(tmp_path / "m", device) for device in ("cpu", "cuda"))
    for ask in (
        lambda r: r.recommend(deny="jazz-000").score,
        lambda r: r.recommend_for("jazz-001").score,
        lambda r: r.explain("jazz-fan-000", "rock-000").contribution,
    ):
        assert ask(on_gpu).tolist() == pytest.approx(ask(on_cpu).tolist(), abs=1e-4)
