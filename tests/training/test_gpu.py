from dataclasses import replace
from itertools import islice, repeat

import pytest
import torch

from tests.support import RATES, close
from tests.training.test_trainer import fitted, table
from tgl_lightgcn import Config, Recommender, Trainer, evaluate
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


@pytest.mark.parametrize("loss", ["bpr", "softmax"])
def test_a_step_never_waits_for_the_host(data, loss):
    trainer = Trainer(data, Config(loss=loss, batch_size=64, device="cuda"))
    steps = trainer._steps.losses(0, repeat(1e-3))
    list(islice(steps, 6))  # compiles and captures
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = list(islice(steps, 5))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_learns_and_resumes_on_another_device(data, tmp_path):
    config = Config.preset("best", epochs=5, device="cuda")
    trainer, _ = fitted(data, config, checkpoint=tmp_path)
    popular = evaluate(MostPopular((240, 180)), data)["recall@20"]
    assert evaluate(trainer.model, data)["recall@20"] > 1.4 * popular
    on_cpu, _ = fitted(data, replace(config, device="cpu"), checkpoint=tmp_path)
    close(*(one.model.model.embedding.weight for one in (trainer, on_cpu)), 0)


def test_a_saved_model_serves_alike_on_both_devices(data, tmp_path):
    Recommender.fit(data, Config.preset("fast", epochs=2, device="cuda")).save(tmp_path / "m")
    on_cpu, on_gpu = (Recommender.load(tmp_path / "m", device) for device in ("cpu", "cuda"))
    for ask in (
        lambda r: r.recommend(deny="jazz-000").score,
        lambda r: r.recommend_for("jazz-001").score,
        lambda r: r.explain("jazz-fan-000", "rock-000").contribution,
    ):
        assert ask(on_gpu).tolist() == pytest.approx(ask(on_cpu).tolist(), abs=1e-4)
