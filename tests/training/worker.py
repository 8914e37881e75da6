"""What each process of ``test_sharding.py`` runs: ``main``, given ``FOLDER JOB...``."""

import json
import os
import signal
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import save_file

from tests.training.losses import Learned
from tgl_lightgcn import Config, Trainer, evaluate
from tgl_lightgcn.datasets import Synthetic
from tgl_lightgcn.kernels import backends

# The whole, its halves and its uneven thirds all take the same kernels, which compile only once.
WIDTH = 100
CONFIGS = {
    "bpr": Config(embedding_dim=WIDTH, epochs=2, batch_size=1024, device="cpu"),
    "softmax": Config.preset("fast", embedding_dim=WIDTH, epochs=3, device="cpu"),
}


def with_side(data):
    """A run on friends and features, whose one open weight is chosen by the group."""
    random, data = torch.Generator().manual_seed(0), data.clone()
    data["user", "knows", "user"].edge_index = torch.randint(240, (2, 300), generator=random)
    data["item"].x = torch.randn(180, 5, generator=random)
    side = {("user", "knows", "user"): None, "item": 0.5}
    return Trainer(data, CONFIGS["bpr"], side=side)


def train(data, folder):
    for name, config in CONFIGS.items():
        trainer = Trainer(data, config)
        assert trainer._steps.step.state()["embedding.weight.exp_avg"].size(1) <= -(
            -WIDTH // dist.get_world_size()
        )
        loss = trainer.fit(progress=False)[-1]["loss"]
        ndcg = evaluate(trainer.model, data, group=dist.group.WORLD)["ndcg@20"]
        path = folder / f"{name}-{dist.get_rank()}"
        save_file(trainer.model.state_dict(), path, {"loss": str(loss), "ndcg": str(ndcg)})
    torch.manual_seed(dist.get_rank())  # so that the processes' losses start apart
    with_loss = Trainer(data, CONFIGS["bpr"], loss=(loss := Learned()))
    with_loss.fit(progress=False)
    metrics = evaluate(with_loss.model, data, group=dist.group.WORLD, popularity=True)
    state = with_loss.model.state_dict() | loss.state_dict()
    save_file(state, folder / f"own-{dist.get_rank()}", {"metrics": json.dumps(metrics)})
    with pytest.raises(ValueError, match="same data and config"):
        Trainer(data, replace(CONFIGS["bpr"], seed=dist.get_rank()))
    return trainer


def side(data, folder):
    (trainer := with_side(data)).fit(folder / "side", progress=False)
    save_file(trainer.model.state_dict(), folder / f"side-{dist.get_rank()}")
    return trainer


def die(data, folder):
    def kill_one(record):
        if record["epoch"] == 2 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    Trainer(data, CONFIGS["softmax"]).fit(folder, callback=kill_one, progress=False)


def resume(data, folder):
    new, trainer = [], Trainer(data, CONFIGS["softmax"])
    trainer.fit(folder, callback=new.append, progress=False)
    assert (new[0]["phase"], new[0]["epoch"]) == ("train", 2)
    save_file(trainer.model.state_dict(), folder / f"resumed-{dist.get_rank()}")
    return trainer


def main():
    backends._CACHE_BYTES = 0  # so that this small graph is renumbered, as large ones are
    folder, jobs = Path(sys.argv[1]), sys.argv[2:]
    place = {name: int(os.environ[name.upper()]) for name in ("rank", "world_size")}
    dist.init_process_group("gloo", f"file://{folder}/{jobs[0]}.meeting", **place)
    group = weakref.ref(dist.group.WORLD)
    for job in jobs:
        trainer = globals()[job](Synthetic(240, 180, 3600)[0], folder)  # kept, as a script keeps it
    dist.destroy_process_group()
    assert group() is None, "Something holds the group, so gloo's threads can abort the exit."
    with pytest.raises(ValueError, match="process group"):  # it must not train its columns alone
        trainer.train_epoch()
